//! Pods and nodes with everything that does not matter filled in. They suit both planners and the API server.

use std::marker::PhantomData;

use k8s_openapi::api::core::v1::{Node, Pod};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Builder<K>(Value, PhantomData<K>);

/// An unbound pod in the namespace `default`, with one container and no requests.
pub fn pod(name: &str) -> Builder<Pod> {
    let metadata = json!({"name": name, "namespace": "default", "uid": format!("uid-{name}")});
    let spec = json!({"containers": [{"name": "main", "image": "app:1"}]});
    Builder(json!({"metadata": metadata, "spec": spec}), PhantomData)
}

/// A Ready node with 4 CPUs, 8 GiB and room for 110 pods.
pub fn node(name: &str) -> Builder<Node> {
    let metadata = json!({"name": name, "labels": {"kubernetes.io/hostname": name}});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node: Builder<Node> = Builder(json!({"metadata": metadata, "status": status}), PhantomData);
    node.offers("cpu", "4").offers("memory", "8Gi").offers("pods", "110")
}

impl<K: DeserializeOwned> Builder<K> {
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn metadata(self, field: &str, value: impl Into<Value>) -> Self {
        self.set("metadata", field, value.into())
    }

    pub fn spec(self, field: &str, value: impl Into<Value>) -> Self {
        self.set("spec", field, value.into())
    }

    pub fn status(self, field: &str, value: impl Into<Value>) -> Self {
        self.set("status", field, value.into())
    }

    pub fn build(self) -> K {
        serde_json::from_value(self.0).unwrap()
    }

    fn set(mut self, part: &str, field: &str, value: Value) -> Self {
        self.0[part][field] = value;
        self
    }

    fn push(mut self, part: &str, field: &str, item: Value) -> Self {
        match &mut self.0[part][field] {
            Value::Array(items) => items.push(item),
            unset => *unset = json!([item]),
        }
        self
    }
}

impl Builder<Pod> {
    pub fn on(self, node: &str) -> Self {
        self.spec("nodeName", node)
    }

    pub fn requests(mut self, resource: &str, amount: &str) -> Self {
        self.0["spec"]["containers"][0]["resources"]["requests"][resource] = json!(amount);
        self
    }

    pub fn container(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["containers"][0][field] = value.into();
        self
    }

    /// Tolerates every taint with this key.
    pub fn tolerating(self, key: &str) -> Self {
        self.push("spec", "tolerations", json!({"key": key, "operator": "Exists"}))
    }
}

impl Builder<Node> {
    pub fn offers(mut self, resource: &str, amount: &str) -> Self {
        self.0["status"]["capacity"][resource] = json!(amount);
        self.0["status"]["allocatable"][resource] = json!(amount);
        self
    }

    pub fn taint(self, key: &str, effect: &str) -> Self {
        self.push("spec", "taints", json!({"key": key, "effect": effect}))
    }
}
