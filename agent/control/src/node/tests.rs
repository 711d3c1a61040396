use std::{sync::Arc, time::Duration};

use coracle_model::{kinds::NODE, placement};

use super::*;
use crate::testing::{Cluster, Fault, node};

const A_WHILE: Duration = Duration::from_secs(60);

fn controller(prefix: u8) -> NodeController {
    NodeController::new((Ipv4Addr::new(10, 42, 0, 0), prefix))
}

async fn pod_cidrs(cluster: &Cluster) -> Vec<String> {
    cluster.run_for(A_WHILE).await;
    cluster
        .list::<Node>()
        .await
        .into_iter()
        .map(|node| node.spec.and_then(|it| it.pod_cidr).unwrap_or_default())
        .collect()
}

async fn taint_keys(cluster: &Cluster) -> Vec<String> {
    cluster.run_for(A_WHILE).await;
    placement::taints(&cluster.get("n").await).iter().map(|taint| taint.key.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn no_range_is_given_twice_despite_faults_and_a_restart() {
    let mut cluster = Cluster::start().await;
    for name in ["a", "b", "c", "d"] {
        cluster.create(node(name).build()).await;
    }
    cluster.settle().await;
    cluster.faults.once("PATCH", "/a", Fault::Delay(Duration::from_secs(5)));
    cluster.faults.once("PATCH", "/b", Fault::LoseReply);
    cluster.faults.once("PATCH", "/c", Fault::Answer(500));
    let first = cluster.drive(controller(16));
    pod_cidrs(&cluster).await;
    first.abort();
    cluster.drive(controller(16));
    cluster.create(node("e").build()).await;
    assert_eq!(pod_cidrs(&cluster).await, [0, 1, 2, 3, 4].map(|block| format!("10.42.{block}.0/24")));
}

#[tokio::test(start_paused = true)]
async fn a_node_without_a_range_is_told_so_and_gets_the_next_that_is_freed() {
    let mut cluster = Cluster::start().await;
    cluster.drive(controller(24));
    cluster.create(node("a").build()).await;
    cluster.create(node("n").spec("unschedulable", true).build()).await;
    assert_eq!(pod_cidrs(&cluster).await, ["10.42.0.0/24", ""]);
    assert_eq!(cluster.events("CIDRNotAvailable").await.len(), 1);
    assert_eq!(taint_keys(&cluster).await, ["node.kubernetes.io/unschedulable"]);
    cluster.delete::<Node>("a").await;
    assert_eq!(pod_cidrs(&cluster).await, ["10.42.0.0/24"]);
}

#[tokio::test(start_paused = true)]
async fn taints_follow_conditions_and_spare_one_that_was_added_meanwhile() {
    let mut cluster = Cluster::start().await;
    cluster.drive(controller(16));
    let ready = |status| json!([{"type": "Ready", "status": status}]);
    cluster.create(node("n").status("conditions", ready("False")).build()).await;
    assert_eq!(taint_keys(&cluster).await, ["node.kubernetes.io/not-ready"]);
    cluster.patch_status::<Node>("n", json!({"conditions": ready("True")})).await;
    assert!(taint_keys(&cluster).await.is_empty());

    cluster.faults.once("PATCH", "/n", Fault::Delay(Duration::from_secs(5)));
    cluster.patch_status::<Node>("n", json!({"conditions": ready("Unknown")})).await;
    cluster.settle().await;
    cluster.patch::<Node>("n", json!({"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}})).await;
    assert_eq!(taint_keys(&cluster).await, ["own", "node.kubernetes.io/unreachable"]);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_causes_no_sync() {
    let cluster = Cluster::start().await;
    let state = |status, at| -> Option<Arc<dyn Object>> {
        let conditions = json!([{"type": "Ready", "status": status, "lastHeartbeatTime": at}]);
        Some(Arc::new(node("n").status("conditions", conditions).build()))
    };
    for (status, expected) in [("True", 0), ("False", 1)] {
        let (old, new) = (state("True", "2030-01-01T00:00:00Z"), state(status, "2030-01-01T00:00:10Z"));
        let mut syncs = 0;
        controller(16).observe(&Change { kind: &NODE, old, new }, &cluster.context.cache.view(), &mut |_| syncs += 1);
        assert_eq!(syncs, expected, "Ready={status}");
    }
}
