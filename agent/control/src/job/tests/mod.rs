//! Tables for the planner, and stories against the real API server.

mod cluster;
mod tables;

use k8s_openapi::api::batch::v1::Job;
use serde_json::{Value, json};

use crate::workload::builders::overlay;

/// The Job `job`, with these changes to a defaulted spec. Its pods come bound, as no scheduler runs.
fn job(changes: Value) -> Job {
    let pod = json!({"restartPolicy": "Never", "nodeName": "n1", "containers": [{"name": "main", "image": "app:1"}]});
    let spec =
        overlay(json!({"completions": 1, "parallelism": 1, "backoffLimit": 6, "template": {"spec": pod}}), changes);
    serde_json::from_value(json!({"metadata": {"name": "job", "namespace": "default", "uid": "job-uid"}, "spec": spec}))
        .unwrap()
}

fn indexed(count: i32, changes: Value) -> Value {
    overlay(json!({"completionMode": "Indexed", "completions": count, "parallelism": count}), changes)
}

fn on_exit(code: i32, action: &str) -> Value {
    json!({"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [code]}}]})
}
