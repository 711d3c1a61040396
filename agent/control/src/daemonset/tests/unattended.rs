//! Rollouts that nobody watches, against the real API server on the paused clock. The tests play nodes and scheduler.

use std::time::Duration;

use coracle_client::{Object, ObjectKey, Write};
use coracle_clock::SignedDuration;
use coracle_model::{
    annotations::{OfflineNodes, ROLLBACK_AFTER, Rollback},
    kinds,
    pod::PodExt,
};
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet},
    core::v1::{Node, Pod},
};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use super::{daemon_set, rolling, template};
use crate::{
    daemonset::{DaemonSetController, ROLLED_BACK, ROLLOUT_BLOCKED, pin::node_of, plan::condition},
    testing::{Cluster, Fault, node},
    workload::builders::{pod, second},
};

/// The nodes a, b and c, on which a pod becomes ready at once unless its version is `bad`.
struct Fleet {
    cluster: Cluster,
    controller: AbortHandle,
    offline: Vec<&'static str>,
}

impl Fleet {
    /// With this first version rolled out as far as it goes.
    async fn with(version: &str, changes: Value) -> Self {
        let mut cluster = Cluster::start().await;
        for name in ["a", "b", "c"] {
            cluster.create(node(name).build()).await;
        }
        let controller = cluster.drive(DaemonSetController::default());
        let mut set = daemon_set(changes);
        set.spec.as_mut().unwrap().template = serde_json::from_value(template(version)).unwrap();
        cluster.create(set).await;
        let fleet = Self { cluster, controller, offline: Vec::new() };
        fleet.play().await;
        fleet
    }

    async fn rolling_back_after(limit: &str, changes: Value) -> Self {
        let fleet = Self::with("1", changes).await;
        fleet.annotate(ROLLBACK_AFTER, limit).await;
        fleet
    }

    /// Does what the nodes that are online would, until there is nothing left.
    async fn play(&self) {
        let cluster = &self.cluster;
        loop {
            cluster.settle().await;
            let mut pods = cluster.list::<Pod>().await;
            pods.retain(|pod| !self.offline.contains(&node_of(pod).unwrap()));
            let is_bad = |pod: &Pod| pod.label("version") == Some("bad");
            if let Some(next) = pods.iter().find(|pod| pod.is_deleting()) {
                cluster.delete_now::<Pod>(next.name()).await;
            } else if let Some(next) = pods.iter().find(|pod| pod.node_name().is_none()) {
                cluster.user.write(&Write::bind(next, node_of(next).unwrap())).await.unwrap();
            } else if let Some(next) = pods.iter().find(|pod| is_bad(pod) && pod.phase() == "Pending") {
                pod(next.name()).running().report(cluster).await;
            } else if let Some(next) = pods.iter().find(|pod| !is_bad(pod) && !pod.is_ready()) {
                pod(next.name()).ready(second(cluster)).report(cluster).await;
            } else {
                return;
            }
        }
    }

    async fn wait(&self, seconds: u64) {
        self.cluster.run_for(Duration::from_secs(seconds)).await;
        self.play().await;
    }

    async fn update(&self, version: &str) {
        self.cluster.patch::<DaemonSet>("ds", json!({"spec": {"template": template(version)}})).await;
        self.play().await;
    }

    async fn annotate(&self, key: &str, value: &str) {
        self.cluster.patch::<DaemonSet>("ds", json!({"metadata": {"annotations": {key: value}}})).await;
        self.play().await;
    }

    async fn cut(&mut self, name: &'static str) {
        self.offline.push(name);
        let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
        self.cluster.patch::<Node>(name, json!({"spec": {"taints": [taint]}})).await;
        for stranded in self.cluster.list::<Pod>().await.iter().filter(|pod| pod.node_name() == Some(name)) {
            pod(stranded.name()).with("status.conditions", json!([])).report(&self.cluster).await;
        }
        self.play().await;
    }

    async fn heal(&mut self, name: &str) {
        self.offline.retain(|other| *other != name);
        self.cluster.patch::<Node>(name, json!({"spec": {"taints": null}})).await;
        self.play().await;
    }

    async fn restart(&mut self) {
        self.controller.abort();
        self.controller = self.cluster.drive(DaemonSetController::default());
        self.play().await;
    }

    /// The node and version of each ready pod, such as `a1 b2`.
    async fn serving(&self) -> String {
        super::cluster::serving(&self.cluster).await
    }

    async fn version(&self) -> String {
        let template = self.cluster.get::<DaemonSet>("ds").await.spec.unwrap().template;
        template.metadata.unwrap().labels.unwrap()["version"].clone()
    }

    /// `reason: message`, or nothing.
    async fn condition(&self, name: &str) -> String {
        let set = self.cluster.get::<DaemonSet>("ds").await;
        let found = condition(set.status.as_ref(), name).cloned();
        found.map(|it| format!("{}: {}", it.reason.unwrap(), it.message.unwrap())).unwrap_or_default()
    }

    async fn assert_blocked(&self, beginning: &str) {
        let found = self.condition(ROLLOUT_BLOCKED).await;
        assert!(found.starts_with(beginning), "{found:?}");
    }

    async fn assert_silent(&mut self) {
        self.cluster.faults.forget_calls();
        self.wait(3600).await;
        self.restart().await;
        self.wait(3600).await;
        assert!(self.cluster.faults.writes().is_empty(), "{:?}", self.cluster.faults.writes());
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_rollout_never_has_a_condition() {
    for budget in [rolling(1, 0), rolling(0, 1)] {
        let mut fleet = Fleet::rolling_back_after("10s", budget).await;
        fleet.cluster.patch::<DaemonSet>("ds", json!({"spec": {"minReadySeconds": 60}})).await;
        fleet.wait(60).await;
        fleet.update("2").await;
        for _ in 0..3 {
            fleet.wait(61).await;
        }
        assert_eq!(fleet.serving().await, "a2 b2 c2");
        let statuses = fleet.cluster.faults.calls("PUT", "/status");
        assert!(statuses.len() > 3 && statuses.iter().all(|call| call.body["status"]["conditions"].is_null()));
        fleet.assert_silent().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_offline_node_is_named_then_skipped_and_catches_up() {
    let mut fleet = Fleet::with("1", json!({})).await;
    fleet.cut("c").await;
    assert_eq!(fleet.condition(ROLLOUT_BLOCKED).await, "", "no rollout is under way");
    fleet.update("2").await;
    assert_eq!(fleet.serving().await, "a1 b1");
    fleet.assert_blocked("NodeOffline: Waiting for offline node c: ").await;
    fleet.assert_silent().await;
    assert_eq!(fleet.cluster.events(ROLLOUT_BLOCKED).await.len(), 1);

    fleet.annotate(OfflineNodes::KEY, "skip").await;
    assert_eq!((&*fleet.serving().await, &*fleet.condition(ROLLOUT_BLOCKED).await), ("a2 b2", ""));
    fleet.assert_silent().await;
    fleet.heal("c").await;
    assert_eq!((&*fleet.serving().await, &*fleet.condition(ROLLOUT_BLOCKED).await), ("a2 b2 c2", ""));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_drops_after_its_update_halts_the_rollout_even_across_a_restart() {
    for budget in [rolling(1, 0), rolling(0, 1)] {
        let mut fleet = Fleet::rolling_back_after("1m", budget).await;
        fleet.annotate(OfflineNodes::KEY, "skip").await;
        fleet.update("bad").await;
        fleet.cut("a").await;
        fleet.assert_silent().await;
        assert_eq!((&*fleet.serving().await, &*fleet.version().await), ("b1 c1", "bad"));
        fleet.assert_blocked("NodeOffline: Waiting for node a, offline since the update").await;

        fleet.update("3").await;
        assert_eq!(fleet.serving().await, "b3 c3", "it went offline before this update");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_stays_unready_blocks_after_a_while_and_until_it_is_mended() {
    let mut fleet = Fleet::with("1", json!({})).await;
    fleet.update("bad").await;
    fleet.wait(29).await;
    assert_eq!(fleet.condition(ROLLOUT_BLOCKED).await, "");
    fleet.wait(2).await;
    fleet.assert_blocked("PodNotReady: No new pod becomes ready on node a: ").await;
    fleet.assert_silent().await;
    fleet.update("3").await;
    assert_eq!((&*fleet.serving().await, &*fleet.condition(ROLLOUT_BLOCKED).await), ("a3 b3 c3", ""));
}

#[tokio::test(start_paused = true)]
async fn a_bad_update_goes_back_to_the_last_whole_revision_which_is_never_pruned() {
    let mut fleet = Fleet::with("1", super::overlay(rolling(3, 0), json!({"revisionHistoryLimit": 0}))).await;
    fleet.update("2").await;
    fleet.update("bad").await;
    fleet.restart().await;
    fleet.annotate(ROLLBACK_AFTER, "1m30s").await;
    fleet.wait(89).await;
    assert_eq!((&*fleet.serving().await, fleet.cluster.list::<ControllerRevision>().await.len()), ("", 2));
    fleet.wait(2).await;

    assert_eq!((&*fleet.serving().await, &*fleet.condition(ROLLOUT_BLOCKED).await), ("a2 b2 c2", ""));
    let [event] = fleet.cluster.events(ROLLED_BACK).await.try_into().unwrap();
    assert!(event.contains("revision 3 stayed unavailable on node a for 1m30s, so the template of revision 2"));
    assert_eq!(fleet.condition(ROLLED_BACK).await, format!("PodUnavailable: {event}"));
    fleet.assert_silent().await;

    fleet.update("bad").await;
    fleet.wait(89).await;
    assert_eq!((&*fleet.version().await, &*fleet.condition(ROLLED_BACK).await), ("bad", ""), "it gets a whole new try");
    fleet.wait(2).await;
    assert_eq!(fleet.serving().await, "a2 b2 c2");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_undone_without_a_whole_revision_or_from_the_one_gone_back_to() {
    let mut fleet = Fleet::with("bad", json!({})).await;
    fleet.annotate(ROLLBACK_AFTER, "10s").await;
    fleet.cluster.patch::<DaemonSet>("ds", json!({"spec": {"template": {"spec": {"hostname": "other"}}}})).await;
    fleet.play().await;
    fleet.wait(60).await;
    fleet.assert_silent().await;
    assert_eq!(fleet.cluster.get::<DaemonSet>("ds").await.metadata.generation, Some(2));

    fleet.update("1").await;
    fleet.update("2").await;
    fleet.update("bad").await;
    // From here on no pod on a becomes ready, although the node is online.
    fleet.offline.push("a");
    fleet.wait(11).await;
    for _ in 0..2 {
        let pods = fleet.cluster.list::<Pod>().await;
        if let Some(leaving) = pods.iter().find(|pod| pod.is_deleting()) {
            fleet.cluster.delete_now::<Pod>(leaving.name()).await;
        }
        fleet.wait(60).await;
    }
    fleet.assert_silent().await;
    assert_eq!((&*fleet.version().await, &*fleet.serving().await), ("2", "b2 c2"));
    fleet.assert_blocked("PodNotReady").await;
}

#[tokio::test(start_paused = true)]
async fn a_skipped_node_does_not_hold_up_the_way_back_to_its_own_revision() {
    let mut fleet = Fleet::rolling_back_after("10s", json!({})).await;
    fleet.annotate(OfflineNodes::KEY, "skip").await;
    fleet.cut("c").await;
    fleet.update("2").await;
    fleet.update("1").await;
    assert_eq!(fleet.serving().await, "a1 b1");
}

#[tokio::test(start_paused = true)]
async fn neither_time_offline_nor_clock_steps_count() {
    for step in [-86_400, 86_400] {
        let mut fleet = Fleet::rolling_back_after("2m", json!({})).await;
        fleet.update("bad").await;
        fleet.wait(20).await;
        fleet.cluster.context.clock.step(SignedDuration::from_secs(step));
        // The node falls silent after 30 s, which takes 50 s to notice.
        fleet.wait(60).await;
        fleet.cut("a").await;
        fleet.wait(3600).await;
        fleet.heal("a").await;
        fleet.wait(89).await;
        assert_eq!(fleet.version().await, "bad", "{step}");
        fleet.wait(2).await;
        assert_eq!(fleet.serving().await, "a1 b1 c1", "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_the_controller_has_not_seen_wins_over_a_rollback() {
    let fleet = Fleet::rolling_back_after("10s", json!({})).await;
    fleet.update("bad").await;
    fleet.cluster.faults.hold_watches("daemonsets");
    fleet.update("3").await;
    fleet.wait(11).await;
    assert!(!fleet.cluster.faults.calls("PATCH", "/daemonsets/ds").is_empty());
    fleet.cluster.faults.heal();
    fleet.wait(60).await;
    assert_eq!((&*fleet.serving().await, &*fleet.condition(ROLLED_BACK).await), ("a3 b3 c3", ""));
    assert!(fleet.cluster.events(ROLLED_BACK).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_made_and_told_once_whichever_write_fails() {
    for (verb, path) in [("PATCH", "/daemonsets/ds"), ("PUT", "/status")] {
        for fault in [Fault::LoseReply, Fault::Refuse, Fault::Answer(422)] {
            let fleet = Fleet::rolling_back_after("10s", json!({})).await;
            fleet.update("bad").await;
            fleet.cluster.faults.once(verb, path, fault);
            fleet.wait(20).await;
            assert_eq!(fleet.serving().await, "a1 b1 c1", "{verb} {fault:?}");
            assert_eq!(fleet.cluster.get::<DaemonSet>("ds").await.metadata.generation, Some(3));
            assert_ne!(fleet.condition(ROLLED_BACK).await, "");
            assert_eq!(fleet.cluster.events(ROLLED_BACK).await.len(), 1, "{verb} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_malformed_annotation_is_refused() {
    let fleet = Fleet::with("1", json!({})).await;
    for (key, value) in
        [(OfflineNodes::KEY, "yes"), (ROLLBACK_AFTER, "0s"), (ROLLBACK_AFTER, "soon"), (Rollback::KEY, "1")]
    {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        let write = Write::merge(&kinds::DAEMON_SET, ObjectKey::new("default", "ds"), &patch);
        let error = fleet.cluster.user.write(&write).await.map(drop).unwrap_err();
        assert!(error.code() == Some(422) && error.to_string().contains(key), "{key}={value}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_whose_pods_the_server_refuses_is_rolled_back() {
    let fleet = Fleet::rolling_back_after("1m", json!({})).await;
    let refused = json!({"spec": {"template": {"spec": {"serviceAccountName": "absent"}}}});
    fleet.cluster.patch::<DaemonSet>("ds", refused).await;
    fleet.play().await;
    fleet.wait(59).await;
    assert_eq!(fleet.serving().await, "b1 c1");
    fleet.wait(2).await;
    assert_eq!(fleet.serving().await, "a1 b1 c1");
    assert!(fleet.condition(ROLLED_BACK).await.ends_with("the server refused to create it"));
}

#[tokio::test(start_paused = true)]
async fn an_update_that_takes_the_last_node_offline_has_not_rolled_out() {
    for policy in ["skip", "wait"] {
        let mut fleet = Fleet::with("1", json!({})).await;
        fleet.annotate(OfflineNodes::KEY, policy).await;
        fleet.cluster.patch::<DaemonSet>("ds", json!({"spec": {"minReadySeconds": 10}})).await;
        fleet.wait(10).await;
        fleet.update("2").await;
        for _ in 0..2 {
            fleet.wait(11).await;
        }
        assert_eq!(fleet.serving().await, "a2 b2 c2");
        fleet.cut("c").await;
        fleet.wait(60).await;
        fleet.assert_blocked("NodeOffline: Waiting for node c, offline since the update").await;
    }
}

#[tokio::test(start_paused = true)]
async fn skipped_nodes_that_return_together_catch_up_within_the_budget() {
    let mut fleet = Fleet::with("1", json!({"minReadySeconds": 30})).await;
    fleet.annotate(OfflineNodes::KEY, "skip").await;
    fleet.wait(31).await;
    fleet.cut("b").await;
    fleet.cut("c").await;
    fleet.update("2").await;
    fleet.wait(31).await;
    for name in ["b", "c"] {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": fleet.cluster.context.clock.now()});
        fleet.cluster.patch_status::<Node>(name, json!({"conditions": [ready]})).await;
        fleet.heal(name).await;
    }
    for serving in ["a2 b1 c1", "a2 b2 c1", "a2 b2 c2"] {
        assert_eq!(fleet.serving().await, serving);
        fleet.wait(31).await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_skip_a_node_that_falls_silent_after_its_update_halts_the_rollout_before_it_is_found_offline() {
    let fleet = Fleet::with("1", json!({})).await;
    fleet.annotate(OfflineNodes::KEY, "skip").await;
    let lease = ObjectKey::new("kube-node-lease", "a");
    fleet
        .cluster
        .user
        .write(&Write::create_value(&kinds::LEASE, lease.clone(), &json!({"metadata": {"name": "a"}})))
        .await
        .unwrap();
    fleet.update("2").await;
    fleet.wait(45).await;
    assert_eq!(fleet.serving().await, "a2 b1 c1");
    fleet
        .cluster
        .user
        .write(&Write::merge(&kinds::LEASE, lease, &json!({"spec": {"holderIdentity": "a"}})))
        .await
        .unwrap();
    fleet.wait(2).await;
    assert_eq!(fleet.serving().await, "a2 b2 c2");
}
