//! Both controllers against the real API server, on the paused clock. The tests play the nodes.

use std::time::Duration;

use coracle_client::Object;
use coracle_model::pod::PodExt;
use jiff::SignedDuration;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::Pod,
};
use serde_json::{Value, json};

use crate::{
    deployment::{
        DeploymentController,
        plan::size_of,
        revision::{HASH_LABEL, REVISION, number},
        status::{PROGRESSING, find},
    },
    replicaset::ReplicaSetController,
    testing::{Cluster, Fault},
    workload::{
        builders::{overlay, pod, second},
        pods::is_active,
    },
};

fn template(version: u32) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "app:1"}], "nodeName": "n"});
    json!({"metadata": {"labels": {"app": "web", "version": version.to_string()}}, "spec": spec})
}

fn deployment(changes: Value) -> Deployment {
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": template(1)});
    let metadata = json!({"name": "web", "namespace": "default"});
    serde_json::from_value(json!({"metadata": metadata, "spec": overlay(spec, changes)})).unwrap()
}

async fn start(changes: Value) -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.drive(ReplicaSetController::default());
    cluster.drive(DeploymentController::default());
    cluster.create(deployment(changes)).await;
    serve(&cluster).await;
    cluster
}

/// Stops one deleted pod or makes one ready. False if there is neither.
async fn step(cluster: &Cluster) -> bool {
    cluster.run_for(Duration::from_millis(200)).await;
    let Some(next) = cluster.list::<Pod>().await.into_iter().find(|pod| pod.is_deleting() || !pod.is_ready()) else {
        return false;
    };
    if next.is_deleting() {
        cluster.delete_now::<Pod>(next.name()).await;
    } else {
        pod(next.name()).ready(second(cluster)).report(cluster).await;
    }
    true
}

async fn serve(cluster: &Cluster) {
    while step(cluster).await {}
}

async fn change(cluster: &Cluster, spec: Value) {
    cluster.patch::<Deployment>("web", json!({"spec": spec})).await;
    cluster.run_for(Duration::from_millis(200)).await;
}

/// Each ReplicaSet's revision and size.
async fn sets(cluster: &Cluster) -> Vec<(usize, usize)> {
    let sets = cluster.list::<ReplicaSet>().await;
    let mut all: Vec<_> = sets.iter().map(|set| (number(set, REVISION).unwrap_or(0), size_of(set))).collect();
    all.sort_unstable();
    all
}

async fn reason(cluster: &Cluster, condition: &str) -> String {
    let status = cluster.get::<Deployment>("web").await.status.unwrap();
    find(&status, condition).and_then(|it| it.reason.clone()).unwrap_or_default()
}

#[tokio::test(start_paused = true)]
async fn a_rollout_keeps_its_bounds_through_lost_replies_lag_and_restarts_and_then_falls_silent() {
    let mut cluster = Cluster::start().await;
    let mut running = Vec::new();
    cluster
        .create(deployment(json!({"replicas": 4, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}})))
        .await;
    for round in 0..80 {
        if round % 3 == 0 {
            running.iter().for_each(tokio::task::AbortHandle::abort);
            cluster.faults.heal();
            cluster.settle().await;
            running =
                vec![cluster.drive(ReplicaSetController::default()), cluster.drive(DeploymentController::default())];
        }
        match round % 7 {
            _ if round > 65 => {}
            1 => cluster.faults.hold_watches("pods"),
            2 => cluster.faults.once("PUT", "", Fault::LoseReply),
            3 => cluster.faults.once("POST", "/replicasets", Fault::LoseReply),
            4 => cluster.faults.hold_watches("replicasets"),
            5 => cluster.faults.always("PUT", "/status", Fault::Refuse),
            _ => cluster.faults.once("DELETE", "", Fault::LoseReply),
        }
        if round == 17 {
            change(&cluster, json!({"template": template(2)})).await;
        }
        cluster.run_for(Duration::from_millis(200)).await;
        let pods: Vec<_> = cluster.list::<Pod>().await.into_iter().filter(is_active).collect();
        let ready = pods.iter().filter(|pod| pod.is_ready()).count();
        assert!(pods.len() <= 5 && (round < 17 || ready >= 3), "round {round}: {ready} of {}", pods.len());
        step(&cluster).await;
    }
    assert_eq!(sets(&cluster).await, [(1, 0), (2, 4)]);
    assert_eq!(reason(&cluster, PROGRESSING).await, "NewReplicaSetAvailable");
    let done = cluster.get::<Deployment>("web").await;
    assert_eq!((done.annotation(REVISION), done.metadata.generation), (Some("2"), Some(2)));

    cluster.faults.forget_calls();
    running.iter().for_each(tokio::task::AbortHandle::abort);
    cluster.drive(ReplicaSetController::default());
    cluster.drive(DeploymentController::default());
    cluster.run_for(Duration::from_secs(3600)).await;
    assert_eq!(cluster.faults.writes().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn recreate_waits_for_the_last_old_pod_to_stop() {
    let cluster = start(json!({"strategy": {"type": "Recreate"}})).await;
    change(&cluster, json!({"template": template(2)})).await;
    for _ in 0..3 {
        assert_eq!(sets(&cluster).await, [(1, 0)]);
        step(&cluster).await;
    }
    cluster.run_for(Duration::from_secs(1)).await;
    assert_eq!(sets(&cluster).await, [(1, 0), (2, 3)]);
}

#[tokio::test(start_paused = true)]
async fn going_back_renumbers_a_revision_and_the_oldest_is_pruned() {
    let cluster = start(json!({"revisionHistoryLimit": 1})).await;
    for (version, expected) in [(2, [(1, 0), (2, 3)]), (1, [(2, 0), (3, 3)]), (3, [(3, 0), (4, 3)])] {
        change(&cluster, json!({"template": template(version)})).await;
        serve(&cluster).await;
        assert_eq!(sets(&cluster).await, expected);
    }
    assert_eq!(cluster.faults.calls("POST", "/replicasets").len(), 3);
    assert!(cluster.events("ScalingReplicaSet").await.iter().any(|message| message.ends_with("from 0 to 3")));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ignores_clock_steps_and_time_spent_paused() {
    let cluster = start(json!({"progressDeadlineSeconds": 60})).await;
    change(&cluster, json!({"paused": true, "replicas": 2, "template": template(2)})).await;
    serve(&cluster).await;
    cluster.run_for(Duration::from_secs(600)).await;
    assert_eq!((sets(&cluster).await, &*reason(&cluster, PROGRESSING).await), (vec![(1, 2)], "DeploymentPaused"));
    change(&cluster, json!({"paused": false})).await;
    for (hours, expected) in [(100, "ReplicaSetUpdated"), (-200, "ProgressDeadlineExceeded")] {
        cluster.context.clock.step(SignedDuration::from_hours(hours));
        cluster.patch::<Deployment>("web", json!({"metadata": {"labels": {"step": hours.abs().to_string()}}})).await;
        cluster.run_for(Duration::from_secs(35)).await;
        assert_eq!(reason(&cluster, PROGRESSING).await, expected);
    }
    assert_eq!(reason(&cluster, "Available").await, "MinimumReplicasAvailable");
    serve(&cluster).await;
    assert_eq!(reason(&cluster, PROGRESSING).await, "NewReplicaSetAvailable");
}

#[tokio::test(start_paused = true)]
async fn an_orphan_is_adopted_and_a_strangers_name_is_stepped_around() {
    let cluster = start(json!({})).await;
    let name = cluster.list::<ReplicaSet>().await[0].name().to_owned();
    cluster.patch::<ReplicaSet>(&name, json!({"metadata": {"ownerReferences": null}})).await;
    cluster.settle().await;
    assert!(cluster.get::<ReplicaSet>(&name).await.controller().is_some());
    assert_eq!(sets(&cluster).await, [(1, 3)]);
    cluster.patch::<ReplicaSet>(&name, json!({"metadata": {"labels": {"app": "other"}}})).await;
    serve(&cluster).await;
    assert_eq!(cluster.get::<Deployment>("web").await.status.unwrap().collision_count, Some(1));
    assert_eq!(sets(&cluster).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn refusals_show_in_the_conditions_until_they_end() {
    let cluster = start(json!({})).await;
    cluster.faults.always("POST", "/replicasets", Fault::Answer(403));
    change(&cluster, json!({"template": template(2)})).await;
    assert_eq!(reason(&cluster, PROGRESSING).await, "ReplicaSetCreateError");
    cluster.faults.heal();
    cluster.faults.always("POST", "/pods", Fault::Answer(403));
    cluster.run_for(Duration::from_secs(5)).await;
    assert_eq!(reason(&cluster, "ReplicaFailure").await, "FailedCreate");
    cluster.faults.heal();
    cluster.run_for(Duration::from_secs(30)).await;
    assert_eq!(reason(&cluster, "ReplicaFailure").await, "");
}

#[tokio::test(start_paused = true)]
async fn a_selector_that_rejects_the_hash_makes_no_replica_sets() {
    let cluster =
        start(json!({"selector": {"matchExpressions": [{"key": HASH_LABEL, "operator": "DoesNotExist"}]}})).await;
    cluster.run_for(Duration::from_secs(3600)).await;
    assert_eq!((sets(&cluster).await, &*reason(&cluster, PROGRESSING).await), (vec![], "ReplicaSetCreateError"));
    assert_eq!(cluster.faults.writes().len(), 1);
}
