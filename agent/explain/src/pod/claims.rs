//! Why a pod's PersistentVolumeClaims have no volume.
//!
//! A claim's Events expire, so the cause is worked out from the claim and its class wherever they show it.

use coracle_client::Object;
use coracle_control::volume::{
    local,
    objects::{BIND_COMPLETED, Side, selected_node, volume_name, waits_for_pod},
};
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim as Claim, PersistentVolumeClaimSpec, Pod, PodSpec};

use super::source;
use crate::{
    explanation::{Explanation, Health},
    snapshot::{Snapshot, Storage, last_seen},
    workload::patience,
};

/// The scheduler's words for a node on which a claim can have no volume.
pub const NO_VOLUME: &str = "persistent volumes to bind";

/// What keeps a claim from being bound.
struct Fault {
    /// The rest of a sentence about the claim.
    cause: String,
    remedy: String,
    /// The remedy is a change to the claim, which must be made anew for that.
    needs_new_claim: bool,
    health: Health,
}

/// The name of each volume that has a claim, and of that claim.
pub fn named(spec: &PodSpec) -> impl Iterator<Item = (&str, &str)> {
    let volumes = spec.volumes.iter().flatten();
    volumes.filter_map(|volume| Some((&*volume.name, &*volume.persistent_volume_claim.as_ref()?.claim_name)))
}

/// Returns whether a claim holds the pod up.
pub fn explain(it: &mut Explanation, pod: &Pod, spec: &PodSpec, snapshot: &Snapshot) -> bool {
    let Some(storage) = &snapshot.storage else { return false };
    let mut is_held = false;
    for (volume, name) in named(spec) {
        let target = format!("pvc/{name} -n {}", pod.namespace());
        let Some(claim) = storage.claims.get(&(pod.namespace().to_owned(), name.to_owned())) else {
            it.find(Health::Blocked, "ClaimMissing", format!("Its claim {name} does not exist."));
            it.advise(format!(
                "Create the PersistentVolumeClaim {name} in the namespace {}, or correct claimName in {}.",
                pod.namespace(),
                source(pod, snapshot)
            ));
            is_held = true;
            continue;
        };
        if claim.phase() == "Lost" {
            it.find(Health::Blocked, "ClaimLost", format!("Its claim {name} has lost its PersistentVolume."));
            it.advise(format!("Restore the volume that `kubectl get {target}` names, or make the claim anew, empty."));
        } else if claim.is_deleting() && pod.node_name().is_none() {
            it.find(Health::Blocked, "ClaimDeleting", format!("Its claim {name} is being deleted."));
            it.advise(format!("The claim {name} goes when no pod on a node uses it. Then create it anew."));
        } else if claim.phase() != "Bound"
            && claim.annotation(BIND_COMPLETED).is_none()
            && let Some(Fault { cause, remedy, needs_new_claim, health }) = fault(claim, pod, storage, snapshot)
        {
            it.find(health, "ClaimUnbound", format!("Its claim {name} {cause}."));
            let warnings = snapshot.events_of(claim.uid()).iter().filter(|it| it.type_.as_deref() == Some("Warning"));
            if let Some(message) = warnings.max_by_key(|it| last_seen(it)).and_then(|it| it.message.as_deref()) {
                it.note(format!("The last warning about claim {name}: {message}"));
            }
            it.advise(remedy);
            let is_templated = name == format!("{volume}-{}", pod.name());
            match pod.controller().filter(|owner| owner.kind == "StatefulSet" && is_templated) {
                _ if !needs_new_claim => {}
                // Without `orphan`, a retention policy could take the claims that do hold data.
                Some(set) => it.advise(format!(
                    "Neither a claim nor volumeClaimTemplates can be changed. Run \
                     `kubectl delete statefulset/{} -n {} --cascade=orphan` and \
                     `kubectl delete pod/{} {target}`, then apply the corrected StatefulSet.",
                    set.name,
                    pod.namespace(),
                    pod.name()
                )),
                None => it.advise(format!("To change the claim, `kubectl delete {target}` and apply it anew.")),
            }
        } else {
            continue;
        }
        is_held = true;
    }
    is_held
}

/// None for a claim that only waits for its pod to find a node.
fn fault(claim: &Claim, pod: &Pod, storage: &Storage, snapshot: &Snapshot) -> Option<Fault> {
    let spec = claim.spec.as_ref()?;
    let blocked = |cause, remedy| Some(Fault { cause, remedy, needs_new_claim: true, health: Health::Blocked });
    if let Some(volume) = volume_name(claim) {
        return blocked(
            format!("asks for the volume {volume}, which is missing, taken or does not suit it"),
            format!("Compare the claim with `kubectl get pv/{volume}`. Create that volume, or correct volumeName."),
        );
    }
    let name = claim.class();
    let Some(class) = storage.classes.get(name) else {
        let choose = "or set storageClassName to one that `kubectl get storageclasses` lists.";
        return match name {
            "" => blocked(
                "has no StorageClass, and no PersistentVolume suits it".into(),
                format!("Create a PersistentVolume for the claim, {choose}"),
            ),
            _ => blocked(
                format!("names the StorageClass {name}, which does not exist"),
                format!("Create the StorageClass {name}, {choose}"),
            ),
        };
    };
    let (waits, has_node) = (waits_for_pod(class), selected_node(claim).is_some());
    if waits && !has_node {
        if pod.node_name().is_some() {
            return Some(Fault {
                cause: "gets a volume only when a pod is scheduled, which nodeName skips".into(),
                remedy: format!("Replace nodeName with a nodeSelector in {}.", source(pod, snapshot)),
                needs_new_claim: false,
                health: patience(pod.created_at(), snapshot),
            });
        }
        // Unless the scheduler says otherwise, an existing volume may do.
        pod.condition("PodScheduled")?.message.as_ref().filter(|message| message.contains(NO_VOLUME))?;
    }
    let provisioner = class.provisioner.as_str();
    let is_built_in = local::is_built_in(provisioner);
    if let Some((wish, remedy)) = beyond_a_folder(spec).filter(|_| is_built_in) {
        return blocked(
            format!("asks for {wish}, which the class {name} cannot give"),
            format!("The class {name} makes an empty folder on one node. {remedy}, or create a volume that suits it."),
        );
    }
    if is_built_in && !waits && !has_node {
        return blocked(
            format!("has the class {name}, which binds at once, but a folder needs a node"),
            "Give the claim a class with volumeBindingMode: WaitForFirstConsumer.".into(),
        );
    }
    let (cause, remedy, health) = if provisioner.starts_with("kubernetes.io/") || waits && !has_node {
        let cause = format!("finds no volume of the class {name} that suits it");
        (cause, "Create a PersistentVolume of that class, size and access mode.".into(), Health::Blocked)
    } else {
        let check = if is_built_in { "the claim's selected node has joined" } else { "that provisioner runs" };
        let remedy =
            format!("Check that {check}, and see `kubectl describe pvc/{} -n {}`.", claim.name(), pod.namespace());
        (format!("waits for {provisioner} to make its volume"), remedy, patience(pod.created_at(), snapshot))
    };
    Some(Fault { cause, remedy, needs_new_claim: false, health })
}

/// What the built-in provisioner refuses, and what to do instead.
fn beyond_a_folder(spec: &PersistentVolumeClaimSpec) -> Option<(&str, &'static str)> {
    let shared = spec.access_modes.iter().flatten().find(|mode| mode.ends_with("Many"));
    let has_source = spec.data_source.is_some() || spec.data_source_ref.is_some();
    let has_attributes = spec.volume_attributes_class_name.as_ref().is_some_and(|name| !name.is_empty());
    let wishes = [
        (spec.volume_mode.as_deref() == Some("Block"), "a block device", "Give the claim volumeMode: Filesystem"),
        (
            shared.is_some(),
            shared.map_or("", String::as_str),
            "Give the claim ReadWriteOnce, which pods on one node share",
        ),
        (has_source, "a copy of other data", "Remove the claim's dataSource"),
        (spec.selector.is_some(), "a volume with certain labels", "Remove the claim's selector"),
        (has_attributes, "volume attributes", "Remove the claim's volumeAttributesClassName"),
    ];
    wishes.into_iter().find_map(|(applies, wish, remedy)| applies.then_some((wish, remedy)))
}
