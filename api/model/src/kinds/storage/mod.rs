//! Volumes, claims and their classes.

pub(super) mod claim;
mod class;
#[cfg(test)]
mod tests;
mod volume;
mod volume_sources;

pub use claim::class_of_claim;
pub use class::is_default_class;
pub use volume::date_phase;

use serde_json::Value;

use super::{Kind, Subresource::Status, rules::Policy};
use crate::{
    table::{Column, or_else},
    tree::{Tree, quantity, string},
    validation::Field,
};

pub static PERSISTENT_VOLUME: Kind = Kind::cluster("", "PersistentVolume", "persistentvolumes", &volume::Volume)
    .short_names(&["pv"])
    .subresources(&[Status]);
pub static PERSISTENT_VOLUME_CLAIM: Kind =
    Kind::namespaced("", "PersistentVolumeClaim", "persistentvolumeclaims", &claim::Claim)
        .short_names(&["pvc"])
        .subresources(&[Status]);
pub static STORAGE_CLASS: Kind =
    Kind::cluster("storage.k8s.io", "StorageClass", "storageclasses", &class::Class).short_names(&["sc"]);

/// The finalizer that keeps a claim while a pod uses it.
pub const CLAIM_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The finalizer that keeps a volume while it is bound.
pub const VOLUME_PROTECTION: &str = "kubernetes.io/pv-protection";

const POLICY: Policy = Policy { return_deleted: true, ..Policy::USUAL };
/// Older than `spec.storageClassName`, and stronger.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// With their short forms, in the order of a table's cell.
const ACCESS_MODES: [(&str, &str); 4] =
    [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];

const STATUS: Column = Column::text("Status", "Whether it is bound.");
const CAPACITY: Column = Column::text("Capacity", "The volume's size.");
const MODES: Column = Column::text("Access Modes", "How the volume can be mounted.");
const CLASS: Column = Column::text("StorageClass", "The class that it belongs to.");
const ATTRIBUTES: Column = Column::text("VolumeAttributesClass", "The class of its changeable attributes.");
const VOLUME_MODE: Column = Column::text("VolumeMode", "Whether it is a file system or a block device.").wide();

fn annotated_class(object: &Value) -> Option<&str> {
    object.dig("metadata.annotations").get(CLASS_ANNOTATION).map(string)
}

fn access_modes(modes: &Field) {
    let (mut single_pod, mut others) = (false, false);
    for mode in modes.unindexed() {
        if mode.one_of(&["ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod"]) {
            *if mode.str() == "ReadWriteOncePod" { &mut single_pod } else { &mut others } = true;
        }
    }
    if single_pod && others {
        modes.forbidden("may not use ReadWriteOncePod with other access modes");
    }
}

fn positive(amount: &Field) {
    if quantity(amount).is_some_and(|size| size.is_negative() || size.is_zero()) {
        amount.invalid("must be greater than zero");
    }
}

fn not_negative(amount: &Field) -> bool {
    let negative = quantity(amount).filter(|size| size.is_negative());
    negative.inspect(|size| amount.invalid_as(size.value(), "must be a valid resource quantity")).is_none()
}

/// Kubernetes reports this field without the `spec.` before it.
fn keeps_volume_mode(new: &Field, old: &Value) {
    new.with(new.dig("spec")).keeps(old.dig("spec"), &["volumeMode"]);
}

fn warn_of_class_annotation(object: &Field) {
    if annotated_class(object).is_some() {
        let annotations = object.at("metadata.annotations");
        annotations.key(CLASS_ANNOTATION).note("deprecated since v1.8; use \"storageClassName\" attribute instead");
    }
}

fn status_cell(object: &Value) -> Value {
    if object.has("metadata.deletionTimestamp") { "Terminating" } else { object.text("status.phase") }.into()
}

fn modes_cell(modes: &[Value]) -> Value {
    let held = ACCESS_MODES.into_iter().filter(|(name, _)| modes.iter().any(|mode| mode == name));
    held.map(|(_, short)| short).collect::<Vec<_>>().join(",").into()
}

fn size_cell(object: &Value, path: &str) -> Value {
    or_else(object.text(path), "0")
}

fn class_cell(object: &Value) -> Value {
    annotated_class(object).unwrap_or(object.text("spec.storageClassName")).into()
}

fn or_unset(object: &Value, path: &str) -> Value {
    object.dig(path).as_str().unwrap_or("<unset>").into()
}
