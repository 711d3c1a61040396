//! ReplicaSets as a Deployment's revisions, with the labels and annotations that `kubectl rollout` reads.

use std::collections::BTreeMap;

use coracle_client::{Object, Typed};
use coracle_model::{annotations, kinds};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, ReplicaSet, ReplicaSetSpec},
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde_json::json;

use crate::workload::template;

pub(super) const HASH_LABEL: &str = "pod-template-hash";
pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
pub(super) const HISTORY: &str = "deployment.kubernetes.io/revision-history";
pub(super) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub(super) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";

const NOT_COPIED: [&str; 6] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deprecated.deployment.rollback.to",
    REVISION,
    HISTORY,
    DESIRED_REPLICAS,
    MAX_REPLICAS,
];
/// In bytes.
const MAX_HISTORY: usize = 2000;
/// How much of the Deployment's name fits beside the hash.
const MAX_STEM: usize = 242;

/// An annotation that holds a number.
pub(super) fn number(set: &ReplicaSet, key: &str) -> Option<usize> {
    set.annotation(key)?.parse().ok()
}

/// Whether the ReplicaSet makes pods from this template, whatever its hash.
pub(super) fn holds(set: &ReplicaSet, template: &PodTemplateSpec) -> bool {
    let unhashed = |template: &PodTemplateSpec| {
        let mut metadata = template.metadata.clone().unwrap_or_default();
        metadata.labels.get_or_insert_default().remove(HASH_LABEL);
        metadata.annotations.get_or_insert_default();
        metadata
    };
    let held = set.spec.as_ref().and_then(|spec| spec.template.as_ref());
    held.is_some_and(|held| held.spec == template.spec && unhashed(held) == unhashed(template))
}

/// A ReplicaSet for the Deployment's template, as yet without a number or replicas.
pub(super) fn draft(deployment: &Deployment, spec: &DeploymentSpec, collisions: i32) -> ReplicaSet {
    let hash = template::hash(&json!(spec.template), collisions);
    let (mut template, mut selector) = (spec.template.clone(), spec.selector.clone());
    let labels = &mut template.metadata.get_or_insert_default().labels;
    template::set(labels, HASH_LABEL, &hash);
    template::set(&mut selector.match_labels, HASH_LABEL, &hash);
    let stem = &deployment.name()[..deployment.name().floor_char_boundary(MAX_STEM)];
    let metadata = ObjectMeta {
        name: Some(format!("{}-{hash}", stem.trim_end_matches('.'))),
        namespace: Some(deployment.namespace().to_owned()),
        labels: labels.clone(),
        owner_references: Some(vec![deployment.as_controller()]),
        ..ObjectMeta::default()
    };
    let spec = ReplicaSetSpec { replicas: Some(0), min_ready_seconds: None, selector, template: Some(template) };
    ReplicaSet { metadata, spec: Some(spec), status: None }
}

/// The annotations of the ReplicaSet for the present template: the Deployment's, and a revision of at least `next`.
pub(super) fn current_annotations(deployment: &Deployment, set: &ReplicaSet, next: usize) -> BTreeMap<String, String> {
    let mut all = set.metadata.annotations.clone().unwrap_or_default();
    for (key, value) in deployment.metadata.annotations.iter().flatten() {
        let is_refused =
            key.starts_with(annotations::PREFIX) && annotations::check(&kinds::REPLICA_SET, key, value).is_err();
        if !is_refused && !NOT_COPIED.contains(&key.as_str()) {
            all.insert(key.clone(), value.clone());
        }
    }
    let former = number(set, REVISION);
    if former.is_none_or(|former| former < next) {
        all.insert(REVISION.to_owned(), next.to_string());
        if let Some(former) = former {
            let history = set.annotation(HISTORY).map_or(former.to_string(), |earlier| format!("{earlier},{former}"));
            let mut kept = history.as_str();
            while kept.len() > MAX_HISTORY {
                kept = kept.split_once(',').map_or("", |(_, later)| later);
            }
            all.insert(HISTORY.to_owned(), kept.to_owned());
        }
    }
    all
}
