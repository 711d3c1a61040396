//! Which volume suits a claim.

use coracle_client::Object;
use coracle_model::selector::LabelSelector;

use super::objects::{Claim, Side, Volume, is_meant_for};

/// Why the claim cannot have this volume, even by name.
pub(super) fn mismatch(volume: &Volume, claim: &Claim) -> Option<&'static str> {
    unusable(volume, claim).or((volume.class() != claim.class()).then_some("storageClassName does not match"))
}

fn unusable(volume: &Volume, claim: &Claim) -> Option<&'static str> {
    let attributes = [&volume.spec().volume_attributes_class_name, &claim.spec().volume_attributes_class_name];
    let [offered, wanted] = attributes.map(|name| name.as_deref().unwrap_or_default());
    let faults = [
        (volume.is_deleting(), "the volume is marked for deletion"),
        (volume.size() < claim.size(), "requested PV is too small"),
        (offered != wanted, "volumeAttributesClassName does not match"),
        (volume.is_block() != claim.is_block(), "incompatible volumeMode"),
        (claim.modes().iter().any(|mode| !volume.modes().contains(mode)), "incompatible accessMode"),
    ];
    faults.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// The volume that names the claim. It goes before all others, and neither its class nor its labels matter.
pub(crate) fn promised<'a>(claim: &Claim, volumes: &mut dyn Iterator<Item = &'a Volume>) -> Option<&'a Volume> {
    let is_half_bound =
        |volume: &Volume| volume.spec().claim_ref.as_ref().is_some_and(|it| it.uid == claim.metadata.uid);
    // A Bound volume cannot go before its claim, so one that is deleted halfway would hold the claim up for ever.
    let is_committed = |volume: &Volume| is_half_bound(volume) && volume.phase() == "Bound" && volume.is_deleting();
    volumes
        .filter(|volume| is_meant_for(volume, claim) && (is_committed(volume) || unusable(volume, claim).is_none()))
        .min_by_key(|volume| !is_half_bound(volume))
}

/// The free volumes that would do, smallest first, and equal ones in the order given.
pub(crate) fn candidates<'a>(claim: &Claim, volumes: &mut dyn Iterator<Item = &'a Volume>) -> Vec<&'a Volume> {
    let Ok(selector) = claim.spec().selector.as_ref().map(LabelSelector::from_typed).transpose() else {
        return Vec::new();
    };
    let mut fitting: Vec<_> = volumes
        .filter(|volume| volume.spec().claim_ref.is_none() && volume.phase() == "Available")
        .filter(|volume| mismatch(volume, claim).is_none())
        .filter(|volume| selector.as_ref().is_none_or(|selector| selector.matches(volume.labels())))
        .collect();
    fitting.sort_by_cached_key(|volume| volume.size());
    fitting
}
