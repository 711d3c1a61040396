//! Reading a pod's status, and patches of it that leave its node's part alone.

use coracle_client::Write;
use coracle_clock::Timestamp;
use coracle_model::{kinds::Subresource, pod::PodExt};
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use serde_json::{Value, json};

use crate::as_seen;

pub(crate) const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// The statuses of a pod's main containers, and then of its init containers.
pub(crate) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.container_statuses, &status.init_container_statuses])
        .flatten()
        .flatten()
}

pub(crate) fn is_disruption_target(pod: &Pod) -> bool {
    pod.condition(DISRUPTION_TARGET).is_some_and(|target| target.status == "True")
}

/// The condition which tells that the pod is being removed through no fault of its own.
pub(crate) fn disruption_target(pod: &Pod, reason: &str, message: &str, now: Timestamp) -> Value {
    condition(pod, DISRUPTION_TARGET, "True", reason, message, now)
}

/// A condition to merge into the pod's own. It keeps its time while its status stays the same.
pub(crate) fn condition(pod: &Pod, name: &str, status: &str, reason: &str, message: &str, now: Timestamp) -> Value {
    let earlier = pod.condition(name).filter(|earlier| earlier.status == status);
    json!({
        "type": name,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": earlier.and_then(|earlier| earlier.last_transition_time.clone()).unwrap_or(Time(now)),
        "observedGeneration": pod.metadata.generation,
    })
}

/// Merges `status` into exactly this version of the pod, since what its node has reported meanwhile may change the plan.
pub(crate) fn patch(pod: &Pod, status: &Value) -> Write {
    as_seen::strategic(pod, json!({"status": status})).through(Subresource::Status)
}
