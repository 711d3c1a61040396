//! The next step for a volume: its phase, and what becomes of it after its claim.

use coracle_client::Object;
use coracle_model::volumes::{DATA_FINALIZER, PROVISIONED_BY, PROVISIONER};

use super::{
    local,
    objects::{Claim, Side, Volume, claimant, volume_name},
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Rest,
    Mark(&'static str),
    /// With the reason and the message of its Event.
    Fail(&'static str, &'static str),
    /// Takes back the first half of a binding that the claim did not follow.
    Unbind,
    Delete,
    /// Lets the volume go without a word from its node.
    LeaveData,
}

/// `claim` has the name that the volume gives, though perhaps another UID.
pub(super) fn plan(volume: &Volume, claim: Option<&Claim>, node_exists: bool) -> Step {
    let step = match claimant(volume) {
        None | Some((_, None)) => mark(volume, "Available"),
        Some((_, Some(uid))) => match claim.filter(|claim| claim.uid() == uid).map(volume_name) {
            None => reclaim(volume),
            // The claim's own plan goes on from here.
            Some(None) => Step::Rest,
            Some(Some(name)) if name == volume.name() => mark(volume, "Bound"),
            Some(Some(_)) if volume.annotation(PROVISIONED_BY).is_some() && policy(volume) == "Delete" => {
                reclaim(volume)
            }
            Some(Some(_)) => Step::Unbind,
        },
    };
    let waits_for_node = volume.is_deleting() && volume.has_finalizer(DATA_FINALIZER) && volume.phase() != "Bound";
    match step {
        Step::Rest if waits_for_node && (policy(volume) != "Delete" || !node_exists) => Step::LeaveData,
        step => step,
    }
}

fn reclaim(volume: &Volume) -> Step {
    let maker = volume.annotation(PROVISIONED_BY);
    let is_ours = maker == Some(PROVISIONER);
    match (volume.phase(), policy(volume)) {
        ("Failed", "Delete") if is_ours => Step::Mark("Released"),
        ("Failed", _) => Step::Rest,
        ("Released", _) if volume.is_deleting() => Step::Rest,
        ("Released", "Delete") if is_ours => Step::Delete,
        // Another provisioner deletes its own volumes.
        ("Released", "Delete") if maker.is_none_or(local::is_built_in) => Step::Fail(
            "VolumeFailedDelete",
            "coracle erases only volumes that it made. The data is kept: remove it by hand, then delete the volume",
        ),
        ("Released", "Recycle") => Step::Fail(
            "VolumeFailedRecycle",
            "coracle does not recycle volumes. The data is kept: remove it by hand, then clear spec.claimRef",
        ),
        _ => mark(volume, "Released"),
    }
}

fn mark(volume: &Volume, phase: &'static str) -> Step {
    if volume.phase() == phase { Step::Rest } else { Step::Mark(phase) }
}

fn policy(volume: &Volume) -> &str {
    volume.spec().persistent_volume_reclaim_policy.as_deref().unwrap_or("Retain")
}
