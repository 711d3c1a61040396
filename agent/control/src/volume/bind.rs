//! The next step for a claim.
//!
//! A binding is four writes, each conditional on what was read: the volume names the claim, the volume turns Bound,
//! the claim names the volume, the claim turns Bound. Each is planned from the objects alone, so a crash between two
//! of them loses nothing.

use std::cmp::Reverse;

use coracle_client::{Object, Severity};

use super::{
    fit, local,
    objects::{
        BIND_COMPLETED, Claim, Class, Side, Volume, claimant, has_chosen_class, is_default, is_meant_for,
        selected_node, volume_name, waits_for_pod,
    },
};

/// Both tell a provisioner that a claim is for it.
pub(super) const PROVISIONER_KEYS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];

pub(super) struct Snapshot<'a> {
    pub claim: &'a Claim,
    pub volumes: Vec<&'a Volume>,
    pub classes: Vec<&'a Class>,
    pub selected_node_exists: bool,
}

pub(super) enum Step<'a> {
    Rest,
    /// The claim stays Pending, and an Event says why.
    Wait(Severity, &'static str, String),
    Reserve(&'a Volume),
    MarkVolumeBound(&'a Volume),
    NameVolume(&'a Volume),
    MarkBound(&'a Volume),
    /// With the reason and the message of its Event.
    MarkLost(&'static str, &'static str),
    SetClass(&'a Class),
    Provision(&'a Class, &'a str),
    AskProvisioner(&'a Class),
    Unselect,
}

pub(super) fn plan<'a>(snapshot: &Snapshot<'a>) -> Step<'a> {
    let claim = snapshot.claim;
    let named = volume_name(claim).map(|name| (name, snapshot.volume(name)));
    let is_free = |volume: &Volume| volume.spec().claim_ref.is_none();
    if claim.annotation(BIND_COMPLETED).is_some() {
        return match named {
            Some((_, Some(volume))) if is_free(volume) || is_meant_for(volume, claim) => bind(volume, claim),
            _ if claim.phase() == "Lost" => Step::Rest,
            Some((_, Some(_))) => Step::MarkLost("ClaimMisbound", "The claim's volume is bound to another claim."),
            _ => Step::MarkLost("ClaimLost", "Bound claim has lost its PersistentVolume."),
        };
    }
    let refuse = |reason, message| Step::Wait(Severity::Warning, reason, message);
    match named {
        _ if claim.is_deleting() => Step::Rest,
        None => find_volume(snapshot),
        Some((name, None)) => refuse("FailedBinding", format!("volume {name:?} does not exist.")),
        Some((_, Some(volume))) if is_meant_for(volume, claim) => bind(volume, claim),
        Some((name, Some(volume))) if is_free(volume) => match fit::mismatch(volume, claim) {
            None => bind(volume, claim),
            Some(why) => refuse("VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {why}")),
        },
        Some((name, _)) => refuse("FailedBinding", format!("volume {name:?} already bound to a different claim.")),
    }
}

fn bind<'a>(volume: &'a Volume, claim: &Claim) -> Step<'a> {
    let modes = claim.status.as_ref().and_then(|status| status.access_modes.as_deref()).unwrap_or_default();
    if claimant(volume).is_none_or(|(_, uid)| uid.is_none()) {
        Step::Reserve(volume)
    } else if volume.phase() != "Bound" {
        Step::MarkVolumeBound(volume)
    } else if claim.annotation(BIND_COMPLETED).is_none() {
        Step::NameVolume(volume)
    } else if claim.phase() != "Bound" || modes != volume.modes() {
        Step::MarkBound(volume)
    } else {
        Step::Rest
    }
}

fn find_volume<'a>(snapshot: &Snapshot<'a>) -> Step<'a> {
    let Snapshot { claim, volumes, classes, .. } = snapshot;
    let class = classes.iter().copied().find(|class| class.name() == claim.class());
    let volume = fit::promised(claim, &mut volumes.iter().copied()).or_else(|| {
        if class.is_some_and(waits_for_pod) {
            return None;
        }
        // A volume with more access modes is kept for a claim that needs them, however small it is.
        fit::candidates(claim, &mut volumes.iter().copied()).into_iter().min_by_key(|volume| volume.modes().len())
    });
    if let Some(volume) = volume {
        return bind(volume, claim);
    }
    let defaults = classes.iter().filter(|class| !has_chosen_class(claim) && is_default(class));
    if let Some(newest) = defaults.min_by_key(|class| (Reverse(class.created_at()), class.name())) {
        return Step::SetClass(newest);
    }
    match (class, claim.class()) {
        (Some(class), _) => provision(snapshot, class),
        (None, "") => {
            let message = "no persistent volumes available for this claim and no storage class is set";
            Step::Wait(Severity::Normal, "FailedBinding", message.into())
        }
        (None, name) => cannot_provision(format!("storageclass.storage.k8s.io {name:?} not found")),
    }
}

fn provision<'a>(snapshot: &Snapshot<'a>, class: &'a Class) -> Step<'a> {
    let (claim, provisioner) = (snapshot.claim, class.provisioner.as_str());
    let is_built_in = local::is_built_in(provisioner);
    let refuse =
        |why: &str| cannot_provision(format!("StorageClass {:?} cannot make this volume: {why}", class.name()));
    if let Some(why) = local::refusal(claim).filter(|_| is_built_in) {
        return refuse(why);
    }
    match selected_node(claim) {
        Some(_) if !snapshot.selected_node_exists && waits_for_pod(class) => Step::Unselect,
        // No scheduler would choose another.
        Some(node) if !snapshot.selected_node_exists => refuse(&format!("its selected node {node:?} has not joined")),
        None if waits_for_pod(class) => {
            let message = "waiting for first consumer to be created before binding";
            Step::Wait(Severity::Normal, "WaitForFirstConsumer", message.into())
        }
        None if is_built_in => refuse("a folder needs a node; use a class with volumeBindingMode WaitForFirstConsumer"),
        Some(node) if is_built_in => match snapshot.volume(&local::name(claim)) {
            None => Step::Provision(class, node),
            Some(taken) => refuse(&format!("volume {:?} exists and no longer suits it; delete it", taken.name())),
        },
        _ if !local::can_provision(class, claim) => {
            cannot_provision(format!("no volume plugin matched name: {provisioner}"))
        }
        _ if PROVISIONER_KEYS.iter().any(|key| claim.annotation(key) != Some(provisioner)) => {
            Step::AskProvisioner(class)
        }
        _ => {
            let message = format!(
                "Waiting for a volume to be created either by the external provisioner '{provisioner}' or by hand. \
                 If none comes, check that the provisioner runs."
            );
            Step::Wait(Severity::Normal, "ExternalProvisioning", message)
        }
    }
}

fn cannot_provision(message: String) -> Step<'static> {
    Step::Wait(Severity::Warning, "ProvisioningFailed", message)
}

impl<'a> Snapshot<'a> {
    fn volume(&self, name: &str) -> Option<&'a Volume> {
        self.volumes.iter().copied().find(|volume| volume.name() == name)
    }
}
