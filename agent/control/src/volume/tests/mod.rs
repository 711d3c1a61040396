//! Tables for the planners, and the binder against the real API server.

mod cluster;
mod tables;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::objects::{Claim, Class, Volume};

fn merged<K: DeserializeOwned>(mut object: Value, changes: Value) -> K {
    for (part, fields) in changes.as_object().unwrap() {
        match fields.as_object() {
            Some(fields) => fields.iter().for_each(|(name, value)| object[part][name] = value.clone()),
            None => object[part] = fields.clone(),
        }
    }
    serde_json::from_value(object).unwrap()
}

/// Available, in the class `disk`.
pub(crate) fn volume(name: &str, size: &str, changes: Value) -> Volume {
    let spec = json!({
        "storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size},
        "hostPath": {"path": "/data"},
    });
    merged(json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}}), changes)
}

/// For 1Gi of the class `disk`. Its UID is its name.
pub(crate) fn claim(name: &str, changes: Value) -> Claim {
    let spec = json!({
        "storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
    });
    merged(json!({"metadata": {"name": name, "namespace": "default", "uid": name}, "spec": spec}), changes)
}

/// The class `disk`, of the built-in provisioner, which waits for a pod.
pub(crate) fn class(changes: Value) -> Class {
    let class = json!({
        "metadata": {"name": "disk"}, "provisioner": "coracle/local-path", "volumeBindingMode": "WaitForFirstConsumer",
    });
    merged(class, changes)
}
