//! What became of a Job's pods that did not succeed, including those of which only Events are left.
//!
//! Events can be lost, so their absence proves nothing. None holds an exit code, and a drain leaves none of its own.

use std::{collections::BTreeSet, sync::Arc};

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};

use crate::snapshot::{Snapshot, last_seen};

const PREEMPTED: &str = "was preempted by a pod of higher priority";
const TAINTED: &str = "was evicted by a NoExecute taint on its node";

/// A pod that has failed, is being deleted, or is gone.
pub struct Loss {
    pub pod: String,
    created: Timestamp,
    /// The rest of a sentence about the pod, if something other than its Job stopped it.
    pub eviction: Option<&'static str>,
    /// The last warning about it, if it is gone.
    pub warning: Option<String>,
}

/// Whether the Job has counted failures of pods that no longer exist.
pub fn has_gaps(job: &Job, snapshot: &Snapshot) -> bool {
    let Some(status) = &job.status else { return false };
    let kept = || snapshot.pods_of(job).iter().filter(|pod| pod.phase() == "Failed").count();
    status.failed.is_some_and(|failed| failed > 0 && failed.unsigned_abs() as usize > kept())
}

/// The oldest first.
pub fn losses(job: &Job, pods: &[Arc<Pod>], snapshot: &Snapshot) -> Vec<Loss> {
    let named = |prefix: &'static str| {
        let events = snapshot.events_of(job.uid()).iter();
        events.filter_map(move |event| Some((event.message.as_deref()?.strip_prefix(prefix)?, last_seen(event))))
    };
    let withdrawn: BTreeSet<_> = named("Deleted pod: ").map(|(name, _)| name).collect();
    let mut known: BTreeSet<_> = pods.iter().map(|pod| pod.name()).collect();
    let ending = pods.iter().filter(|pod| pod.phase() == "Failed" || pod.is_deleting() && !pod.is_finished());
    let mut losses: Vec<_> = ending
        .map(|pod| Loss { pod: pod.name().into(), created: pod.created_at(), eviction: stated(pod), warning: None })
        .collect();
    // A pod's own deadline stops its containers in the same way as a deletion does.
    let template = job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let has_deadline = template.is_some_and(|spec| spec.active_deadline_seconds.is_some());
    for (name, created) in named("Created pod: ").filter(|(name, _)| known.insert(name)) {
        let mut events = snapshot.events_of_pod(job.namespace(), name);
        events.retain(|event| last_seen(event) >= job.created_at());
        let warnings = events.iter().filter(|event| event.type_.as_deref() == Some("Warning"));
        let warning = warnings.max_by_key(|event| last_seen(event)).and_then(|event| event.message.clone());
        let eviction = recorded(&events, has_deadline || withdrawn.contains(name));
        losses.push(Loss { pod: name.into(), created, eviction, warning });
    }
    losses.sort_by_key(|loss| loss.created);
    losses
}

fn stated(pod: &Pod) -> Option<&'static str> {
    let target = pod.condition("DisruptionTarget").filter(|condition| condition.status == "True")?;
    Some(match target.reason.as_deref() {
        Some("PreemptionByScheduler") => PREEMPTED,
        Some("DeletionByTaintManager") => TAINTED,
        Some("EvictionByEvictionAPI") => "was evicted, as by a drain",
        Some("DeletionByPodGC") => "was lost when its node was deleted",
        _ => "was evicted by its node",
    })
}

fn recorded(events: &[&Event], is_stop_expected: bool) -> Option<&'static str> {
    let says = |reason: &str, start: &str| {
        events.iter().any(|event| {
            // Sidecars are stopped whenever a pod ends.
            let path = event.involved_object.field_path.as_deref().unwrap_or_default();
            event.reason.as_deref() == Some(reason)
                && event.message.as_deref().is_some_and(|text| text.starts_with(start))
                && !path.starts_with("spec.initContainers")
        })
    };
    if says("Preempted", "") {
        Some(PREEMPTED)
    } else if says("TaintManagerEviction", "Marking") {
        Some(TAINTED)
    } else {
        (!is_stop_expected && says("Killing", "Stopping")).then_some("was evicted or deleted while it ran")
    }
}
