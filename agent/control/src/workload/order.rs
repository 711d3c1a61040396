//! Which pods to delete first when there are too many: those in which the least is lost.

use std::cmp::Reverse;

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

/// Sorts the pod that should go first lowest.
pub(crate) fn deletion_rank(pod: &Pod) -> impl Ord + use<> {
    let progress = ["Unknown", "Running"].iter().position(|phase| *phase == pod.phase());
    let restarts = containers(pod).map(|container| container.restart_count).max().unwrap_or(0);
    let ready_since = pod.is_ready().then(|| Reverse(pod.ready_since()));
    (pod.node_name().is_some(), progress, ready_since, Reverse(restarts), Reverse(pod.created_at()))
}

/// The statuses of a pod's main containers, and then of its init containers.
pub(crate) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.container_statuses, &status.init_container_statuses])
        .flatten()
        .flatten()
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
