//! What volumes, claims and classes say, read in one way by the binder, the scheduler and `coracle why`.

use std::sync::LazyLock;

use coracle_client::{Object, ObjectKey, Write};
use coracle_model::{placement::term_matches, quantity::Quantity};
use k8s_openapi::api::core::v1::{Node, ObjectReference, PersistentVolumeClaimSpec, PersistentVolumeSpec};
pub(crate) use k8s_openapi::api::{
    core::v1::{PersistentVolume as Volume, PersistentVolumeClaim as Claim},
    storage::v1::StorageClass as Class,
};
use serde_json::{Value, json};

use crate::as_seen;

/// On a claim: it has been bound, so a volume that is missing now is lost. It is set one write before the phase.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// On either side: no user chose the other side, so the choice may be undone.
pub(super) const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Older than `spec.storageClassName`, and stronger.
const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// What both sides of a binding have.
pub trait Side: Object {
    type Spec;

    fn spec(&self) -> &Self::Spec;
    fn phase(&self) -> &str;
    /// Empty for none.
    fn class(&self) -> &str;
    fn modes(&self) -> &[String];
    fn size(&self) -> Option<Quantity>;
    fn is_block(&self) -> bool;
}

impl Side for Volume {
    type Spec = PersistentVolumeSpec;

    fn spec(&self) -> &Self::Spec {
        static EMPTY: LazyLock<Box<PersistentVolumeSpec>> = LazyLock::new(Box::default);
        self.spec.as_ref().unwrap_or_else(|| &EMPTY)
    }

    fn phase(&self) -> &str {
        self.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
    }

    fn class(&self) -> &str {
        self.annotation(CLASS).or(self.spec().storage_class_name.as_deref()).unwrap_or_default()
    }

    fn modes(&self) -> &[String] {
        self.spec().access_modes.as_deref().unwrap_or_default()
    }

    fn size(&self) -> Option<Quantity> {
        Quantity::parse(&self.spec().capacity.as_ref()?.get("storage")?.0).ok()
    }

    fn is_block(&self) -> bool {
        self.spec().volume_mode.as_deref() == Some("Block")
    }
}

impl Side for Claim {
    type Spec = PersistentVolumeClaimSpec;

    fn spec(&self) -> &Self::Spec {
        static EMPTY: LazyLock<Box<PersistentVolumeClaimSpec>> = LazyLock::new(Box::default);
        self.spec.as_ref().unwrap_or_else(|| &EMPTY)
    }

    fn phase(&self) -> &str {
        self.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
    }

    fn class(&self) -> &str {
        self.annotation(CLASS).or(self.spec().storage_class_name.as_deref()).unwrap_or_default()
    }

    fn modes(&self) -> &[String] {
        self.spec().access_modes.as_deref().unwrap_or_default()
    }

    fn size(&self) -> Option<Quantity> {
        Quantity::parse(request(self)?).ok()
    }

    fn is_block(&self) -> bool {
        self.spec().volume_mode.as_deref() == Some("Block")
    }
}

pub(super) fn request(claim: &Claim) -> Option<&str> {
    Some(&claim.spec().resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

pub fn volume_name(claim: &Claim) -> Option<&str> {
    claim.spec().volume_name.as_deref().filter(|name| !name.is_empty())
}

/// The claim's volume, once both name each other.
pub(crate) fn bound_volume(claim: &Claim) -> Option<&str> {
    claim.annotation(BIND_COMPLETED).and(volume_name(claim))
}

pub fn selected_node(claim: &Claim) -> Option<&str> {
    claim.annotation(SELECTED_NODE)
}

/// An empty class is a choice too: that of no class.
pub(super) fn has_chosen_class(claim: &Claim) -> bool {
    claim.annotation(CLASS).is_some() || claim.spec().storage_class_name.is_some()
}

pub fn waits_for_pod(class: &Class) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}

pub(super) fn is_default(class: &Class) -> bool {
    coracle_model::kinds::is_default_class(&json!({"metadata": {"annotations": class.metadata.annotations}}))
}

/// The claim that the volume names, with its UID unless the volume only waits for a claim of that name.
pub(super) fn claimant(volume: &Volume) -> Option<(ObjectKey, Option<&str>)> {
    let ObjectReference { namespace, name, uid, .. } = volume.spec().claim_ref.as_ref()?;
    let key = ObjectKey::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default());
    Some((key, uid.as_deref().filter(|uid| !uid.is_empty())))
}

pub(crate) fn is_meant_for(volume: &Volume, claim: &Claim) -> bool {
    volume.spec().claim_ref.as_ref().is_some_and(|named| {
        named.name == claim.metadata.name
            && named.namespace == claim.metadata.namespace
            && named.uid.as_deref().is_none_or(|uid| uid.is_empty() || uid == claim.uid())
    })
}

pub(crate) fn is_reachable(volume: &Volume, node: &Node) -> bool {
    let required = volume.spec().node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
    required.is_none_or(|required| required.node_selector_terms.iter().any(|term| term_matches(term, node)))
}

pub(super) fn reference(claim: &Claim) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "namespace": claim.namespace(),
        "name": claim.name(),
        "uid": claim.uid(),
        "resourceVersion": claim.metadata.resource_version,
    })
}

/// The first half of a binding. Of two such writes to one volume, the second conflicts.
pub(crate) fn reserve(volume: &Volume, claim: &Claim) -> Write {
    let mut patch = json!({"spec": {"claimRef": reference(claim)}});
    if volume.spec().claim_ref.is_none() {
        patch["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
    }
    as_seen::merge(volume, patch)
}

pub(crate) fn select_node(claim: &Claim, node: Option<&str>) -> Write {
    as_seen::merge(claim, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
}
