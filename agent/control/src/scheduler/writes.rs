//! What the scheduler writes into the status of pods.

use std::sync::Arc;

use coracle_client::{Object, Write};
use coracle_clock::Timestamp;
use coracle_model::{
    kinds::{POD, Subresource},
    pod::PodExt,
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{NAME, pod_info::nominated_node};
use crate::pod_status::{self, DISRUPTION_TARGET};

const PREEMPTED: &str = "PreemptionByScheduler";

/// An attempt that did not bind its pod.
pub struct Failure {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    pub message: String,
    pub nominated: Option<String>,
    /// `pod` does not yet show the scheduler's last write, so it cannot tell whether another is needed.
    pub stale: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    NoRoom,
    BindFailed,
}

impl Failure {
    /// None if the pod already says all this.
    pub fn status_write(&self, now: Timestamp) -> Option<Write> {
        let pod = &*self.pod;
        let reason = if self.cause == Cause::NoRoom { "Unschedulable" } else { "SchedulerError" };
        let recorded = pod.condition("PodScheduled").is_some_and(|condition| {
            condition.status == "False"
                && condition.reason.as_deref() == Some(reason)
                && condition.message.as_ref() == Some(&self.message)
                && condition.observed_generation == pod.metadata.generation
        });
        if recorded && !self.stale && nominated_node(pod) == self.nominated.as_deref() {
            return None;
        }
        let condition = pod_status::condition(pod, "PodScheduled", "False", reason, &self.message, now);
        let mut patch = condition_patch(pod, &condition);
        patch["status"]["nominatedNodeName"] = json!(self.nominated);
        if self.cause == Cause::BindFailed {
            // This write runs beside later attempts, and a bind that timed out may yet land. It must not undo either.
            patch["metadata"]["resourceVersion"] = json!(pod.metadata.resource_version);
        }
        Some(status_write(pod, &patch))
    }
}

pub fn mark_preempted(victim: &Pod, now: Timestamp) -> Write {
    let message = format!("{NAME}: preempting to accommodate a higher priority pod");
    status_write(victim, &condition_patch(victim, &pod_status::disruption_target(victim, PREEMPTED, &message, now)))
}

pub fn is_marked_preempted(pod: &Pod) -> bool {
    let target = pod.condition(DISRUPTION_TARGET);
    target.is_some_and(|target| target.status == "True" && target.reason.as_deref() == Some(PREEMPTED))
}

/// Applies to any version of the pod, unlike [`pod_status::patch`].
fn condition_patch(pod: &Pod, condition: &Value) -> Value {
    json!({"metadata": {"uid": pod.uid()}, "status": {"conditions": [condition]}})
}

fn status_write(pod: &Pod, patch: &Value) -> Write {
    Write::strategic(&POD, pod.key(), patch).through(Subresource::Status)
}
