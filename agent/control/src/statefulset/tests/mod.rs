mod cluster;
mod planner;

use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::{Value, from_value, json};

use crate::workload::builders::overlay;

fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": image}]}})
}

/// The set `web`, of three pods of the image `new`, with these changes to its spec.
fn set(changes: Value) -> StatefulSet {
    let spec = json!({
        "replicas": 3, "serviceName": "peers", "selector": {"matchLabels": {"app": "web"}}, "template": template("new"),
        "updateStrategy": partition(0),
    });
    let metadata = json!({"name": "web", "namespace": "default", "uid": "set"});
    from_value(json!({"metadata": metadata, "spec": overlay(spec, changes)})).unwrap()
}

fn partition(at: i32) -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"partition": at}})
}

/// As [`set`], with the claim template `data`.
fn set_with_claims(replicas: i32, when_deleted: &str, when_scaled: &str) -> StatefulSet {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    set(json!({
        "replicas": replicas, "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": [{"metadata": {"name": "data", "labels": {"tier": "disk"}}, "spec": spec}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted, "whenScaled": when_scaled},
    }))
}
