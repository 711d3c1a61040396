//! What follows from a member's ordinal: the names of its pod and claims, and the pod itself.

use std::ops::Range;

use coracle_client::{Object, Typed, Write};
use k8s_openapi::api::{
    apps::v1::{StatefulSet, StatefulSetSpec},
    core::v1::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume},
};
use serde_json::json;

use crate::{
    as_seen,
    workload::{amount, history::HASH_LABEL, template},
};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

pub(super) type Ordinal = u64;

/// The ordinals that should have a pod. There may be billions.
pub(super) fn wanted(spec: &StatefulSetSpec) -> Range<Ordinal> {
    let start = amount(spec.ordinals.as_ref().and_then(|ordinals| ordinals.start)) as Ordinal;
    start..start + amount(spec.replicas.or(Some(1))) as Ordinal
}

/// Takes `web-2` apart. An ordinal has one spelling, so that it can have only one pod: `web-02` has none.
pub(super) fn split(name: &str) -> Option<(&str, Ordinal)> {
    let (stem, digits) = name.rsplit_once('-')?;
    let ordinal = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with(['0', '+']))?;
    Some((stem, ordinal))
}

pub(super) fn ordinal_of(set: &StatefulSet, pod_name: &str) -> Option<Ordinal> {
    split(pod_name).filter(|(stem, _)| *stem == set.name()).map(|(_, ordinal)| ordinal)
}

pub(super) fn pod_name(set: &StatefulSet, ordinal: Ordinal) -> String {
    format!("{}-{ordinal}", set.name())
}

/// Validation lets a name be repeated. The last template of that name counts.
pub(super) fn claim_templates(set: &StatefulSet) -> impl Iterator<Item = &PersistentVolumeClaim> {
    let all = set.spec.as_ref().and_then(|spec| spec.volume_claim_templates.as_deref()).unwrap_or_default();
    let is_last = |index: usize| all[index + 1..].iter().all(|later| later.name() != all[index].name());
    (0..all.len()).filter(move |index| is_last(*index)).map(|index| &all[index])
}

pub(super) fn claim_name(template: &PersistentVolumeClaim, pod_name: &str) -> String {
    format!("{}-{pod_name}", template.name())
}

/// The member that a claim of this name is for.
pub(super) fn ordinal_of_claim(set: &StatefulSet, name: &str) -> Option<Ordinal> {
    claim_templates(set).find_map(|template| ordinal_of(set, name.strip_prefix(template.name())?.strip_prefix('-')?))
}

/// The pod for an ordinal, from the template that the revision of this name holds.
pub(super) fn new_pod(set: &StatefulSet, ordinal: Ordinal, revision: &str, from: &PodTemplateSpec) -> Pod {
    let name = pod_name(set, ordinal);
    let mut pod = template::pod(from, set.namespace(), set.as_controller(), format!("{}-", set.name()), name.clone());
    template::set(&mut pod.metadata.labels, NAME_LABEL, &name);
    template::set(&mut pod.metadata.labels, INDEX_LABEL, ordinal.to_string());
    template::set(&mut pod.metadata.labels, HASH_LABEL, revision);

    let spec = pod.spec.get_or_insert_default();
    let claimed = claim_templates(set).map(|template| Volume {
        name: template.name().to_owned(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: claim_name(template, &name),
            read_only: None,
        }),
        ..Volume::default()
    });
    let others = spec.volumes.take().into_iter().flatten();
    let others = others.filter(|volume| claim_templates(set).all(|template| template.name() != volume.name));
    spec.volumes = Some(claimed.chain(others).collect()).filter(|volumes: &Vec<_>| !volumes.is_empty());
    spec.subdomain = set.spec.as_ref().and_then(|spec| spec.service_name.clone()).filter(|name| !name.is_empty());
    spec.hostname = Some(name);
    pod
}

/// Puts back the labels by which a Service selects one member, if the pod lacks them.
pub(super) fn relabel(pod: &Pod, ordinal: Ordinal) -> Option<Write> {
    let index = ordinal.to_string();
    (pod.label(NAME_LABEL) != Some(pod.name()) || pod.label(INDEX_LABEL) != Some(&index))
        .then(|| as_seen::strategic_metadata(pod, json!({"labels": {NAME_LABEL: pod.name(), INDEX_LABEL: index}})))
}
