//! The DaemonSet controller against the real API server, on the paused clock. The tests play the nodes.
//!
//! No scheduler runs, so pods stay unbound and their deletion is instant.

use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use coracle_client::{
    Client, Error, Object, ObjectKey, Propagation, Query, Write,
    cache::{Change, Target, View},
};
use coracle_clock::Instant;
use coracle_model::{
    kinds::{self, Subresource},
    pod::PodExt,
};
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet},
    core::v1::{Node, Pod},
};
use serde_json::{Value, json};

use super::{daemon_set, rolling, template};
use crate::{
    daemonset::{DaemonSetController, pin::node_of},
    driver::{Controller, Turn},
    testing::{self, Cluster, Fault, Faults, node},
    workload::builders::{at, pod, second},
};

/// Three nodes and the controller.
async fn bare() -> Cluster {
    let mut cluster = Cluster::start().await;
    for name in ["a", "b", "c"] {
        cluster.create(node(name).build()).await;
    }
    cluster.drive(DaemonSetController::default());
    cluster.settle().await;
    cluster
}

async fn start(changes: Value) -> Cluster {
    let cluster = bare().await;
    cluster.create(daemon_set(changes)).await;
    cluster.settle().await;
    cluster
}

async fn pending(cluster: &Cluster) -> Vec<Pod> {
    cluster.list::<Pod>().await.into_iter().filter(|pod| pod.phase() == "Pending").collect()
}

/// Makes pods ready until no more appear.
async fn serve(cluster: &Cluster) {
    cluster.settle().await;
    while let Some(next) = pending(cluster).await.pop() {
        pod(next.name()).ready(second(cluster)).report(cluster).await;
    }
}

/// The node and version of each ready pod, such as `a1 b2`.
pub(super) async fn serving(cluster: &Cluster) -> String {
    let pods = cluster.list::<Pod>().await.into_iter().filter(|pod| pod.is_ready());
    let mut all: Vec<_> =
        pods.map(|pod| format!("{}{}", node_of(&pod).unwrap(), pod.label("version").unwrap())).collect();
    all.sort();
    all.join(" ")
}

async fn update(cluster: &Cluster, version: &str) {
    let cause = json!({"annotations": {"kubernetes.io/change-cause": format!("to {version}")}});
    cluster.patch::<DaemonSet>("ds", json!({"metadata": cause, "spec": {"template": template(version)}})).await;
    cluster.settle().await;
}

async fn history(cluster: &Cluster) -> Vec<ControllerRevision> {
    let mut revisions = cluster.list::<ControllerRevision>().await;
    revisions.sort_by_key(|revision| revision.revision);
    revisions
}

#[tokio::test(start_paused = true)]
async fn g2_a_node_that_fails_every_pod_is_retried_ever_slower_and_stops_no_rollout() {
    let cluster = start(rolling(2, 0)).await;
    let (mut rejected, began) = (Vec::new(), Instant::now());
    for tick in 0..400 {
        if tick == 50 {
            assert_eq!(serving(&cluster).await, "b1 c1");
            update(&cluster, "2").await;
        }
        for next in pending(&cluster).await {
            if node_of(&next) == Some("a") {
                rejected.extend((next.label("version") == Some("2")).then(|| next.name().to_owned()));
                pod(next.name()).with("status.phase", "Failed").report(&cluster).await;
            } else {
                pod(next.name()).ready(second(&cluster)).report(&cluster).await;
            }
            assert!(tick < 50 || !serving(&cluster).await.is_empty(), "b and c are both down");
        }
        cluster.run_for(Duration::from_millis(100)).await;
    }
    assert_eq!(serving(&cluster).await, "b2 c2");

    let deletions: Vec<_> =
        rejected.iter().flat_map(|name| cluster.faults.calls("DELETE", name)).map(|call| call.at - began).collect();
    let gaps: Vec<_> = deletions.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!(gaps, [1, 2, 4, 8, 16]);
    assert_eq!(rejected.iter().collect::<BTreeSet<_>>().len(), rejected.len(), "each pod has a name of its own");
    assert!(!cluster.events("FailedDaemonPod").await.is_empty());
    let status = cluster.get::<DaemonSet>("ds").await.status.unwrap();
    assert_eq!((status.observed_generation, status.number_available), (Some(2), Some(2)));
}

/// The controller in a cluster where each pod for node a has failed before the next sync. No sync may fail.
struct AlwaysFailedOnA(DaemonSetController, Client, Faults);

#[async_trait]
impl Controller for AlwaysFailedOnA {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        self.0.observe(change, view, enqueue);
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        self.0.sync(target, turn).await.expect("a sync failed");
        assert!(self.2.calls("POST", "/pods").len() < 20, "pods are replaced without a pause");
        let pods = self.1.list::<Pod>(&Query::default()).await?.items;
        for pod in pods.iter().filter(|pod| node_of(pod) == Some("a") && !pod.is_finished()) {
            let fail = Write::merge(&kinds::POD, pod.key(), &json!({"status": {"phase": "Failed"}}));
            turn.write(&fail.through(Subresource::Status)).await?;
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn g2_pods_that_are_failed_when_first_seen_fail_no_sync_and_stop_no_rollout() {
    let mut cluster = Cluster::start().await;
    for name in ["a", "b", "c"] {
        cluster.create(node(name).build()).await;
    }
    cluster.drive(AlwaysFailedOnA(DaemonSetController::default(), cluster.user.clone(), cluster.faults.clone()));
    cluster.create(daemon_set(rolling(2, 0))).await;
    serve(&cluster).await;
    update(&cluster, "2").await;
    for expected in ["c1", "b2"] {
        assert_eq!(serving(&cluster).await, expected, "b and c are never both down");
        let [next] = pending(&cluster).await.try_into().unwrap();
        pod(next.name()).ready(second(&cluster)).report(&cluster).await;
    }
    assert_eq!(serving(&cluster).await, "b2 c2");
}

#[tokio::test(start_paused = true)]
async fn undoing_by_a_revisions_data_reuses_and_renumbers_it() {
    let cluster = start(json!({})).await;
    serve(&cluster).await;
    let first = history(&cluster).await.remove(0);
    // The form that Kubernetes 1.34 stores, and that kubectl compares with its own.
    let container = json!({
        "name": "main", "image": "app:1", "imagePullPolicy": "IfNotPresent", "resources": {},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let spec = json!({
        "containers": [container], "dnsPolicy": "ClusterFirst", "restartPolicy": "Always",
        "schedulerName": "default-scheduler", "securityContext": {}, "terminationGracePeriodSeconds": 30,
    });
    let stored = json!({"$patch": "replace", "metadata": {"labels": {"app": "a", "version": "1"}}, "spec": spec});
    assert_eq!(json!(first.data), json!({"spec": {"template": stored}}));

    update(&cluster, "2").await;
    cluster.patch::<DaemonSet>("ds", json!({"spec": {"template": {"spec": {"hostname": "added"}}}})).await;
    serve(&cluster).await;
    assert_eq!(serving(&cluster).await, "a2 b2 c2");
    let undo = Write::strategic(&kinds::DAEMON_SET, ObjectKey::new("default", "ds"), &json!(first.data));
    cluster.user.write(&undo).await.unwrap();
    serve(&cluster).await;

    assert_eq!(serving(&cluster).await, "a1 b1 c1");
    let history = history(&cluster).await;
    assert_eq!(history.iter().map(|revision| revision.revision).collect::<Vec<_>>(), [2, 3, 4]);
    assert_eq!((history[0].annotation("kubernetes.io/change-cause"), history[2].uid()), (Some("to 2"), first.uid()));
}

#[tokio::test(start_paused = true)]
async fn lost_replies_make_no_extra_pods_or_revisions() {
    let cluster = bare().await;
    for (verb, path) in [("POST", "/controllerrevisions"), ("POST", "/pods"), ("PUT", "/status"), ("DELETE", "")] {
        cluster.faults.always(verb, path, Fault::LoseReply);
    }
    cluster.create(daemon_set(json!({}))).await;
    for version in ["1", "2"] {
        update(&cluster, version).await;
        for _ in 0..10 {
            serve(&cluster).await;
            cluster.run_for(Duration::from_secs(10)).await;
        }
    }
    assert_eq!(serving(&cluster).await, "a2 b2 c2");
    assert_eq!((cluster.faults.calls("POST", "/pods").len(), history(&cluster).await.len()), (6, 2));
}

#[tokio::test(start_paused = true)]
async fn min_ready_seconds_is_not_lengthened_by_a_node_that_lives_in_the_future() {
    let cluster = start(json!({"minReadySeconds": 10})).await;
    for next in pending(&cluster).await {
        pod(next.name()).ready(86_400).report(&cluster).await;
    }
    for elapsed in 0..=10 {
        let set =
            cluster.patch::<DaemonSet>("ds", json!({"metadata": {"labels": {"edit": elapsed.to_string()}}})).await;
        assert_eq!(set.status.unwrap().number_available, (elapsed == 10).then_some(3), "after {elapsed} s");
        cluster.run_for(Duration::from_millis(1001)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn labels_bring_a_sync_and_heartbeats_do_not() {
    let cluster = bare().await;
    let mut template = template("1");
    template["spec"]["nodeSelector"] = json!({"sensor": "yes"});
    cluster.create(daemon_set(json!({"template": template}))).await;
    cluster.settle().await;
    // While creation fails, every sync shows as a request.
    cluster.faults.always("POST", "/pods", Fault::Answer(403));
    cluster.patch::<Node>("b", json!({"metadata": {"labels": {"sensor": "yes"}}})).await;
    cluster.run_for(Duration::from_secs(1500)).await;
    assert!(!cluster.faults.calls("POST", "/pods").is_empty());
    assert_eq!(cluster.get::<DaemonSet>("ds").await.status.unwrap().desired_number_scheduled, 1);

    cluster.faults.forget_calls();
    let beat = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": at(1500)});
    cluster.patch_status::<Node>("b", json!({"conditions": [beat]})).await;
    cluster.settle().await;
    assert!(cluster.faults.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_successor_adopts_orphaned_pods_and_history_and_then_writes_nothing() {
    let cluster = start(json!({})).await;
    serve(&cluster).await;
    let set = cluster.get::<DaemonSet>("ds").await;
    cluster.user.write(&Write::delete_with(&kinds::DAEMON_SET, &set, None, Some(Propagation::Orphan))).await.unwrap();
    cluster.settle().await;
    let disown = json!({"metadata": {"ownerReferences": null, "finalizers": null}});
    for pod in cluster.list::<Pod>().await {
        cluster.patch::<Pod>(pod.name(), disown.clone()).await;
    }
    cluster.patch::<ControllerRevision>(history(&cluster).await[0].name(), disown.clone()).await;
    cluster.settle().await;
    cluster.patch::<DaemonSet>("ds", disown).await;

    let successor = cluster.create(daemon_set(json!({}))).await;
    cluster.settle().await;
    let (pods, revisions) = (cluster.list::<Pod>().await, history(&cluster).await);
    let owners = pods.iter().map(Object::controller).chain(revisions.iter().map(Object::controller));
    assert_eq!(owners.map(|owner| owner.unwrap().uid.as_str()).collect::<Vec<_>>(), [successor.uid(); 4]);
    assert_eq!(cluster.faults.calls("POST", "/pods").len(), 3);

    cluster.faults.forget_calls();
    cluster.patch::<DaemonSet>("ds", json!({"metadata": {"labels": {"team": "edge"}}})).await;
    cluster.run_for(Duration::from_secs(3600)).await;
    assert!(cluster.faults.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_only_the_cache_still_has_adopts_nothing() {
    let cluster = start(json!({})).await;
    cluster.faults.hold_watches("daemonsets");
    cluster.delete::<DaemonSet>("ds").await;
    cluster.create(testing::pod("orphan").label("app", "a").build()).await;
    cluster.settle().await;
    assert!(!cluster.faults.calls("GET", "/daemonsets/ds").is_empty());
    assert!(cluster.get::<Pod>("orphan").await.owners().is_empty());
}
