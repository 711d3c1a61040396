//! Tables for the planner, and stories against the real API server.

mod cluster;
mod tables;
mod unattended;

use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::{Value, json};

use crate::workload::builders::overlay;

fn template(version: &str) -> Value {
    let labels = json!({"app": "a", "version": version});
    json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}})
}

/// The DaemonSet `ds` at version 1, with these changes to a defaulted spec.
fn daemon_set(changes: Value) -> DaemonSet {
    let spec =
        json!({"selector": {"matchLabels": {"app": "a"}}, "template": template("1"), "revisionHistoryLimit": 10});
    let spec = overlay(overlay(spec, rolling(1, 0)), changes);
    serde_json::from_value(json!({"metadata": {"name": "ds", "namespace": "default", "uid": "ds-uid"}, "spec": spec}))
        .unwrap()
}

fn rolling(unavailable: impl Into<Value>, surge: impl Into<Value>) -> Value {
    let limits = json!({"maxUnavailable": unavailable.into(), "maxSurge": surge.into()});
    json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": limits}})
}
