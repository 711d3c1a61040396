//! Pods at any point of their lives, for the tests of workload controllers. Times are seconds from [`START`].

use std::sync::Arc;

use coracle_clock::Timestamp;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::testing::{Cluster, START};

pub(crate) fn at(second: i64) -> Timestamp {
    START + SignedDuration::from_secs(second)
}

#[derive(Clone)]
pub(crate) struct PodBuilder(pub(crate) Value);

/// A pending pod, made 1000 s ago, whose UID is its name.
pub(crate) fn pod(name: &str) -> PodBuilder {
    let spec = json!({"containers": [{"name": "main", "image": "app:1"}]});
    PodBuilder(json!({"metadata": {"name": name, "namespace": "default", "uid": name}, "spec": spec})).created(-1000)
}

impl PodBuilder {
    /// Sets the field at a path such as `status.phase`.
    pub(crate) fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.0, |object, field| &mut object[field]) = value.into();
        self
    }

    pub(crate) fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub(crate) fn annotation(mut self, key: &str, value: impl ToString) -> Self {
        self.0["metadata"]["annotations"][key] = value.to_string().into();
        self
    }

    pub(crate) fn created(self, second: i64) -> Self {
        self.with("metadata.creationTimestamp", json!(at(second)))
    }

    pub(crate) fn on(self, node: &str) -> Self {
        self.with("spec.nodeName", node)
    }

    pub(crate) fn running(self) -> Self {
        self.with("status.phase", "Running")
    }

    pub(crate) fn ready(self, since: i64) -> Self {
        self.running()
            .with("status.conditions", json!([{"type": "Ready", "status": "True", "lastTransitionTime": at(since)}]))
    }

    pub(crate) fn restarts(self, count: i32) -> Self {
        self.container(count, json!({"running": {}}))
    }

    pub(crate) fn exited(self, code: i32, second: i64) -> Self {
        self.with("status.phase", if code == 0 { "Succeeded" } else { "Failed" })
            .with("status.conditions", json!([{"type": "Ready", "status": "False"}]))
            .container(0, json!({"terminated": {"exitCode": code, "finishedAt": at(second)}}))
    }

    pub(crate) fn deleted(self, second: i64) -> Self {
        self.with("metadata.deletionTimestamp", json!(at(second + 30))).with("metadata.deletionGracePeriodSeconds", 30)
    }

    pub(crate) fn build(self) -> Arc<Pod> {
        serde_json::from_value(self.0).unwrap()
    }

    /// Plays the node: gives the stored pod of this name this status.
    pub(crate) async fn report(self, cluster: &Cluster) {
        cluster.patch_status::<Pod>(self.0["metadata"]["name"].as_str().unwrap(), self.0["status"].clone()).await;
        cluster.settle().await;
    }

    fn container(self, restarts: i32, state: Value) -> Self {
        let status = json!({"name": "main", "image": "app:1", "imageID": "", "ready": false, "restartCount": restarts, "state": state});
        self.with("status.containerStatuses", json!([status]))
    }
}

/// The cluster's date, cut to the second as a node would report it.
pub(crate) fn second(cluster: &Cluster) -> i64 {
    cluster.context.clock.now().as_second() - START.as_second()
}

/// `base` with the fields of `changes` set, or removed where they are null.
pub(crate) fn overlay(mut base: Value, changes: Value) -> Value {
    for (field, value) in changes.as_object().unwrap() {
        base[field] = value.clone();
    }
    base.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    base
}
