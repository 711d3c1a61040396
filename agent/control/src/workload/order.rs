//! Which pods to delete first when there are too many: those in which the least is lost.

use std::cmp::Reverse;

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::Pod;

use crate::pod_status::containers;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Sorts the pod that should go first lowest.
pub(crate) fn deletion_rank(pod: &Pod) -> impl Ord + use<> {
    let ready_since = pod.is_ready().then(|| Reverse(pod.ready_since()));
    (progress(pod), ready_since, Reverse(restarts(pod)), Reverse(pod.created_at()))
}

/// The same for a ReplicaSet's pod, which shares its node with `crowd` pods of its application, itself included.
///
/// Ages count by their power of two, and then the UID decides, so that scaling down does not just undo the last
/// scaling up. A pod that is not yet available goes before any that is: a Deployment's budget counts on that.
pub(crate) fn replica_rank(pod: &Pod, is_available: bool, crowd: usize, now: Timestamp) -> impl Ord + use<> {
    let cost: i32 = pod.annotation(DELETION_COST).and_then(|text| text.parse().ok()).unwrap_or(0);
    let age = |since| coracle_clock::elapsed(since, now).as_nanos().checked_ilog2();
    let history = (pod.ready_since().map(age), Reverse(restarts(pod)), age(pod.created_at()));
    (progress(pod), pod.is_ready(), is_available, cost, Reverse(crowd), history, pod.uid().to_owned())
}

fn progress(pod: &Pod) -> (bool, Option<usize>) {
    (pod.node_name().is_some(), ["Unknown", "Running"].iter().position(|phase| *phase == pod.phase()))
}

fn restarts(pod: &Pod) -> i32 {
    containers(pod).map(|container| container.restart_count).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::builders::pod;

    #[test]
    fn the_pods_with_least_to_lose_go_first() {
        let in_order = [
            pod("unbound"),
            pod("pending").on("n"),
            pod("not-ready").on("n").running(),
            pod("just-ready").on("n").ready(-1),
            pod("restarted").on("n").ready(-9).restarts(2),
            pod("newer").on("n").ready(-9).created(-20),
            pod("older").on("n").ready(-9).created(-30),
        ];
        for pair in in_order.map(|pod| pod.build()).windows(2) {
            assert!(deletion_rank(&pair[0]) < deletion_rank(&pair[1]), "{} before {}", pair[0].name(), pair[1].name());
        }
    }
}
