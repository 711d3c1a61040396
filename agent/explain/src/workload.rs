//! What several kinds have in common: being deleted, and having pods.

use std::sync::Arc;

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_control::job::TRACKING;
use coracle_model::{
    finalizers::{FOREGROUND, ORPHAN},
    pod::PodExt,
};
use k8s_openapi::api::core::v1::Pod;

use crate::{
    explanation::{Explanation, Health},
    pod,
    snapshot::{Snapshot, last_seen},
    text::{age, count, some_of},
};

/// How long something may take that normally takes a moment, before it counts as trouble.
pub const PATIENCE_SECONDS: u64 = 60;

/// Progressing at first, and blocked once it has lasted.
pub fn patience(since: Timestamp, snapshot: &Snapshot) -> Health {
    match age(since, snapshot.now) {
        Some(PATIENCE_SECONDS..) => Health::Blocked,
        _ => Health::Progressing,
    }
}

pub fn deletion(it: &mut Explanation, object: &dyn Object, snapshot: &Snapshot) {
    let Some(due) = &object.meta().deletion_timestamp else { return };
    let health = patience(due.0, snapshot);
    // The cluster removes these by itself.
    let is_own = |name: &&String| [TRACKING, FOREGROUND, ORPHAN].contains(&&***name);
    let foreign: Vec<_> = object.finalizers().iter().filter(|name| !is_own(name)).collect();
    if foreign.is_empty() {
        return it.find(health, "Deleting", "It is being deleted, and waits for what it runs to stop.");
    }
    let text = format!("It is being deleted, but is held by a finalizer: {}.", some_of(&foreign));
    it.find(Health::Blocked, "Finalizer", text);
    it.advise(format!(
        "The program that added a finalizer should remove it. If that program is gone, remove it from \
         metadata.finalizers with `kubectl edit {}`.",
        it.target()
    ));
}

/// Tells of a refusal to create a pod, unless one has been created since.
pub fn failed_create(it: &mut Explanation, owner: &dyn Object, pods: &[Arc<Pod>], snapshot: &Snapshot) {
    let Some(&event) = snapshot.warnings(owner, "FailedCreate").first() else { return };
    if pods.iter().all(|pod| pod.created_at() <= last_seen(event)) {
        let message = event.message.as_deref().unwrap_or_default().trim_start_matches("Error creating: ");
        it.find(Health::Blocked, "FailedCreate", format!("The server refuses to create its pods: {message}"));
        it.advise("Mend what the refusal names. Creating the pods is tried again by itself.");
    }
}

pub fn troubled<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, snapshot: &Snapshot) -> Vec<Explanation> {
    pods.map(|pod| pod::explain(pod, snapshot)).filter(|pod| pod.health.is_trouble()).collect()
}

/// For an owner with no trouble to show: the oldest pod that is still on its way.
pub fn starting(pods: &[Arc<Pod>], snapshot: &Snapshot) -> Option<Explanation> {
    let on_its_way = pods.iter().filter(|pod| !pod.is_ready() && !pod.is_finished());
    on_its_way.min_by_key(|pod| pod.created_at()).map(|pod| pod::explain(pod, snapshot))
}

/// Makes the trouble of an owner's pods its own. An offline node, which `status` lists itself, never hides other trouble.
pub fn inherit(it: &mut Explanation, pods: &[Explanation]) {
    let is_own = |pod: &Explanation| pod.reason != pod::NODE_OFFLINE;
    let Some(worst) = pods.iter().rev().max_by_key(|pod| (is_own(pod), pod.health)) else { return };
    if worst.health > it.health && (is_own(worst) || !it.health.is_trouble()) {
        it.find(worst.health, &worst.reason, format!("{} in trouble. {}", count(pods.len(), "pod"), worst.summary));
        it.facts.next_try_seconds = it.facts.next_try_seconds.or(worst.facts.next_try_seconds);
    }
}
