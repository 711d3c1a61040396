//! The built-in provisioner, whose volumes are folders on one node.
//!
//! It only writes the volume's object. The node makes the folder for the first pod, and erases it when the volume is
//! deleted in the phase Released under the policy Delete.

use coracle_client::Object;
use coracle_model::{
    kinds::VOLUME_PROTECTION,
    volumes::{DATA_FINALIZER, FOLDER, NODE_LABEL, PROVISIONED_BY, PROVISIONER},
};
use serde_json::{Value, json};

use super::objects::{Claim, Class, Side, reference, request};

/// Manifests that were written for k3s name Rancher's provisioner.
pub fn is_built_in(provisioner: &str) -> bool {
    [PROVISIONER, "rancher.io/local-path"].contains(&provisioner)
}

/// Whether anyone may be expected to make a volume for the claim.
pub(crate) fn can_provision(class: &Class, claim: &Claim) -> bool {
    match is_built_in(&class.provisioner) {
        true => refusal(claim).is_none(),
        // These were built into Kubernetes, or stand for none.
        false => !class.provisioner.starts_with("kubernetes.io/"),
    }
}

pub(super) fn refusal(claim: &Claim) -> Option<&'static str> {
    let spec = claim.spec();
    let faults = [
        (claim.is_block(), "a folder is no block device; use volumeMode Filesystem"),
        (
            claim.modes().iter().any(|mode| mode.ends_with("Many")),
            "a folder is on one node; use the access mode ReadWriteOnce or ReadWriteOncePod",
        ),
        (spec.data_source.is_some() || spec.data_source_ref.is_some(), "a new folder is empty; remove the dataSource"),
        (spec.selector.is_some(), "a selector chooses among existing volumes; remove it, or create a volume for it"),
        (
            spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty()),
            "a folder has no attributes; remove volumeAttributesClassName",
        ),
    ];
    faults.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// The same at each attempt, so that a claim never gets two.
pub(super) fn name(claim: &Claim) -> String {
    format!("pvc-{}", claim.uid())
}

pub(super) fn volume(claim: &Claim, class: &Class, node: &str) -> Value {
    let name = name(claim);
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": name,
            "labels": {NODE_LABEL: node},
            "annotations": {PROVISIONED_BY: PROVISIONER},
            "finalizers": [VOLUME_PROTECTION, DATA_FINALIZER],
        },
        "spec": {
            "accessModes": claim.modes(),
            "capacity": {"storage": request(claim)},
            "claimRef": reference(claim),
            "local": {"path": format!("{FOLDER}/{name}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "persistentVolumeReclaimPolicy": class.reclaim_policy.as_deref().unwrap_or("Delete"),
            "storageClassName": class.name(),
        },
    })
}
