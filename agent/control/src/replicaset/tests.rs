//! The planner in tables, and the controller against the real API server. No scheduler runs, so deletion is instant.

use std::time::Duration;

use coracle_client::Object;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use serde_json::json;

use super::{
    ReplicaSetController,
    plan::{Memory, Plan, Snapshot, plan},
};
use crate::{
    testing::{Cluster, Fault},
    workload::{
        Stopwatch,
        builders::{PodBuilder, at, pod, second},
        pods::is_active,
    },
};

fn replica_set(replicas: usize) -> ReplicaSet {
    let template =
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}});
    let spec = json!({"replicas": replicas, "minReadySeconds": 10, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    serde_json::from_value(json!({"metadata": {"name": "web", "namespace": "default", "uid": "web"}, "spec": spec}))
        .unwrap()
}

fn plan_for(replicas: usize, pods: &[PodBuilder], memory: &mut Memory) -> Plan {
    let pods: Vec<_> = pods.iter().cloned().map(PodBuilder::build).collect();
    let taken = |name: &str| pods.iter().any(|pod| pod.name() == name);
    let snapshot = Snapshot { set: &replica_set(replicas), pods: &pods, relatives: &|| pods.clone(), taken: &taken };
    plan(&snapshot, &mut Stopwatch::at(at(0)), memory).unwrap()
}

#[test]
fn only_active_pods_count_and_a_sync_is_bounded() {
    for (case, replicas, pods, expected) in [
        ("new", 3, vec![], (3, 0)),
        ("finished or leaving", 3, vec![pod("a"), pod("b").exited(1, -5), pod("c").deleted(-1)], (2, 0)),
        ("too many", 1, vec![pod("a"), pod("b"), pod("c").deleted(-1)], (0, 1)),
        ("burst up", 9000, vec![], (500, 0)),
        ("burst down", 0, vec![pod("a"); 600], (0, 500)),
    ] {
        let plan = plan_for(replicas, &pods, &mut Memory::default());
        assert_eq!((plan.create.len(), plan.delete.len()), expected, "{case}");
    }
}

#[test]
fn scaling_down_takes_the_pod_with_least_to_lose() {
    let cost = |pod: PodBuilder, cost| pod.annotation("controller.kubernetes.io/pod-deletion-cost", cost);
    let (kept, goes) = (pod("a").on("m").ready(-100), pod("z").on("n").ready(-100));
    for (case, pods) in [
        ("unbound", vec![pod("a").on("m"), pod("z")]),
        ("pending", vec![pod("a").on("m").running(), pod("z").on("n")]),
        ("unready, whatever its cost", vec![kept.clone(), cost(pod("z").on("n").running(), 9)]),
        ("not yet available, whatever its cost", vec![kept.clone(), cost(goes.clone().ready(-1), 9)]),
        ("cheaper, though alone", vec![kept.clone(), pod("b").on("m").ready(-100), cost(goes.clone(), -1)]),
        ("doubled up", vec![kept.clone().ready(-20), pod("y").on("n").ready(-900), goes.clone()]),
        ("ready for less long", vec![kept.clone(), goes.clone().ready(-20)]),
        ("restarted", vec![kept.clone(), goes.clone().restarts(1)]),
        ("much newer", vec![kept.clone(), goes.clone().created(-200)]),
    ] {
        let plan = plan_for(pods.len() - 1, &pods, &mut Memory::default());
        assert_eq!(plan.delete.iter().map(|pod| pod.name()).collect::<Vec<_>>(), ["z"], "{case}");
    }
}

#[test]
fn the_status_counts_no_pod_as_available_too_early_or_too_long() {
    let pods = [pod("a").label("app", "web").ready(-50), pod("b").ready(-4), pod("c")];
    for (replicas, ready, available, wake) in
        [(3, Some(2), Some(1), Some(6)), (1, Some(1), Some(1), None), (0, None, None, None)]
    {
        let Plan { status, wake_after, .. } = plan_for(replicas, &pods, &mut Memory::default());
        assert_eq!((status.replicas, status.fully_labeled_replicas), (3, Some(1)));
        assert_eq!((status.ready_replicas, status.available_replicas), (ready, available), "{replicas}");
        assert_eq!(wake_after, wake.map(Duration::from_secs), "{replicas}");
    }
}

#[test]
fn a_name_is_repeated_until_its_pod_exists_and_never_after() {
    let mut memory = Memory::default();
    let mut next = |pods: &[PodBuilder]| plan_for(1, pods, &mut memory).create.first().map(|pod| pod.name().to_owned());
    let first = next(&[]).unwrap();
    assert_eq!(next(&[]).unwrap(), first);
    assert_eq!(next(&[pod(&first)]), None);
    assert_ne!(next(&[]).unwrap(), first);
}

async fn start() -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.drive(ReplicaSetController::default());
    cluster
}

#[tokio::test(start_paused = true)]
async fn a_matching_pod_is_adopted_and_a_relabelled_one_is_replaced_despite_a_lost_reply() {
    let cluster = start().await;
    cluster.create((*pod("stray").label("app", "web").build()).clone()).await;
    cluster.create(replica_set(1)).await;
    cluster.settle().await;
    assert_eq!(cluster.get::<Pod>("stray").await.controller().unwrap().name, "web");
    cluster.faults.once("POST", "/pods", Fault::LoseReply);
    cluster.patch::<Pod>("stray", json!({"metadata": {"labels": {"app": "other"}}})).await;
    cluster.run_for(Duration::from_secs(5)).await;
    assert!(cluster.get::<Pod>("stray").await.controller().is_none());
    assert_eq!((cluster.list::<Pod>().await.len(), cluster.faults.calls("POST", "/pods").len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_refused_pod_costs_one_request_a_try_and_shows_in_a_condition_until_mended() {
    let cluster = start().await;
    cluster.faults.always("POST", "/pods", Fault::Answer(403));
    cluster.create(replica_set(50)).await;
    cluster.run_for(Duration::from_secs(10)).await;
    let conditions = cluster.get::<ReplicaSet>("web").await.status.unwrap().conditions.unwrap();
    assert_eq!((&*conditions[0].type_, conditions[0].reason.as_deref()), ("ReplicaFailure", Some("FailedCreate")));
    assert!(cluster.faults.calls("POST", "/pods").len() < 15);
    assert_eq!(cluster.faults.calls("PUT", "/status").len(), 1);
    cluster.faults.heal();
    cluster.run_for(Duration::from_secs(60)).await;
    let status = cluster.get::<ReplicaSet>("web").await.status.unwrap();
    assert_eq!((status.replicas, status.conditions), (50, None));
}

async fn fail_all(cluster: &Cluster) {
    for doomed in cluster.list::<Pod>().await.into_iter().filter(is_active) {
        pod(doomed.name()).exited(1, second(cluster)).report(cluster).await;
    }
}

#[tokio::test(start_paused = true)]
async fn pods_that_fail_at_once_are_replaced_ever_more_slowly() {
    let cluster = start().await;
    cluster.create(replica_set(1)).await;
    for _ in 0..360 {
        cluster.run_for(Duration::from_secs(10)).await;
        fail_all(&cluster).await;
    }
    // Some ten rounds to reach five minutes, and then one in each.
    let made = cluster.faults.calls("POST", "/pods").len();
    assert!((18..=23).contains(&made), "{made} pods in an hour");
    assert!(!cluster.events("BackOff").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn pods_that_fail_after_long_service_are_replaced_at_once() {
    let cluster = start().await;
    cluster.create(replica_set(6)).await;
    cluster.run_for(Duration::from_secs(3600)).await;
    fail_all(&cluster).await;
    assert_eq!(cluster.list::<Pod>().await.into_iter().filter(is_active).count(), 6);
}
