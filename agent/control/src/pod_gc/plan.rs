//! Which pods no node will ever clear away, and the writes that do it in a node's stead.

use std::sync::Arc;

use coracle_client::{Object, Write};
use coracle_clock::Timestamp;
use coracle_model::{kinds::POD, placement::taints, pod::PodExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::json;

use crate::{node::health, pod_status};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Why {
    /// Its node does not exist. That needs confirming.
    Orphaned,
    /// It is terminating, and has no node or one that was declared dead.
    Stranded,
    /// There are too many finished pods.
    Surplus,
}

/// `node` is the one that the pod is bound to, if that exists.
pub(super) fn judge(pod: &Pod, node: Option<&Node>) -> Option<Why> {
    match (pod.node_name(), node) {
        _ if pod.is_finished() && is_released(pod) => None,
        (Some(_), None) => Some(Why::Orphaned),
        _ => (pod.is_terminating() && node.is_none_or(is_out_of_service)).then_some(Why::Stranded),
    }
}

pub(super) fn is_out_of_service(node: &Node) -> bool {
    !health::is_ready(node) && taints(node).iter().any(|taint| taint.key == OUT_OF_SERVICE)
}

/// Whether the pod counts against the limit on finished pods.
pub(super) fn is_kept(pod: &Pod) -> bool {
    pod.is_finished() && !is_released(pod)
}

/// The finished pods beyond `limit`: those that a node evicted go first, and then those that ended first.
pub(super) fn surplus(pods: impl Iterator<Item = Arc<Pod>>, limit: usize) -> Vec<Arc<Pod>> {
    let mut kept: Vec<_> = pods.filter(|pod| is_kept(pod)).collect();
    let reason = |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.reason.as_deref() == Some("Evicted"));
    kept.sort_by_cached_key(|pod| (!(pod.phase() == "Failed" && reason(pod)), ended_at(pod)));
    kept.truncate(kept.len().saturating_sub(limit));
    kept
}

/// By its creation alone, a pod that ran for long would lose its logs the moment that it ended.
fn ended_at(pod: &Pod) -> Timestamp {
    let ends =
        pod_status::containers(pod).filter_map(|it| it.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
    ends.map(|end| end.0).fold(pod.created_at(), Timestamp::max)
}

/// To be sent in order. The pod fails before it goes, so that whoever holds it by a finalizer sees how it ended.
pub(super) fn writes(pod: &Pod, why: Why, now: Timestamp) -> Vec<Write> {
    let mut status = json!({"phase": "Failed", "observedGeneration": pod.metadata.generation});
    if why == Why::Orphaned {
        let target = pod_status::disruption_target(pod, "DeletionByPodGC", "PodGC: node no longer exists", now);
        status["conditions"] = json!([target]);
    }
    let fail = (!pod.is_finished()).then(|| pod_status::patch(pod, &status));
    fail.into_iter().chain((!is_released(pod)).then(|| Write::delete_with(&POD, pod, Some(0), None))).collect()
}

/// Only finalizers hold it.
fn is_released(pod: &Pod) -> bool {
    pod.is_terminating() && pod.metadata.deletion_grace_period_seconds.unwrap_or(0) == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Builder, START, node, pod};

    fn deleted(pod: Builder<Pod>, grace: i64) -> Builder<Pod> {
        pod.metadata("deletionTimestamp", START.to_string()).metadata("deletionGracePeriodSeconds", grace)
    }

    #[test]
    fn only_pods_that_no_node_will_clear_are_collected() {
        let (bound, done) = (|| pod("p").on("n"), || pod("p").on("n").status("phase", "Succeeded"));
        let down = || node("n").status("conditions", json!([{"type": "Ready", "status": "Unknown"}]));
        let retired = |node: Builder<Node>| Some(node.taint(OUT_OF_SERVICE, "NoExecute"));
        for (case, pod, node, expected) in [
            ("waiting for a node", pod("p"), None, None),
            ("its node is gone", bound(), None, Some((Why::Orphaned, 2))),
            ("finished, and its node is gone", done(), None, Some((Why::Orphaned, 1))),
            ("already collected", deleted(done(), 0), None, None),
            ("deleted before it was bound", deleted(pod("p"), 0), None, Some((Why::Stranded, 1))),
            ("its node may be running it", deleted(bound(), 30), Some(down()), None),
            ("out of service", deleted(bound(), 30), retired(down()), Some((Why::Stranded, 2))),
            ("out of service, but Ready", deleted(bound(), 30), retired(node("n")), None),
            ("out of service, but not deleted", bound(), retired(down()), None),
        ] {
            let (pod, node) = (pod.build(), node.map(Builder::build));
            assert_eq!(judge(&pod, node.as_ref()).map(|why| (why, writes(&pod, why, START).len())), expected, "{case}");
        }
    }

    #[test]
    fn the_surplus_is_the_evicted_and_then_the_first_to_end() {
        let made = |name, year: u32, phase| {
            pod(name).metadata("creationTimestamp", format!("{year}-01-01T00:00:00Z")).status("phase", phase)
        };
        let ended = json!({"terminated": {"exitCode": 0, "finishedAt": "2003-01-01T00:00:00Z"}});
        let pods = [
            made("long", 2000, "Succeeded").status("containerStatuses", json!([{"state": ended}])),
            made("old", 2002, "Failed"),
            made("evicted", 2004, "Failed").status("reason", "Evicted"),
            made("running", 2001, "Running"),
            deleted(made("going", 2001, "Failed"), 0),
        ]
        .map(|pod| Arc::new(pod.build()));
        for (limit, expected) in [(4, ""), (3, ""), (2, "evicted"), (1, "evicted old")] {
            let surplus = surplus(pods.iter().cloned(), limit);
            assert_eq!(Vec::from_iter(surplus.iter().map(|pod| pod.name())).join(" "), expected, "{limit}");
        }
    }
}
