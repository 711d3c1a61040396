//! What `kubectl top` and `kubectl debug` ask of the server.

use std::sync::Arc;

use bytes::Bytes;
use coracle_client::transport::{Body, Transport, TransportError, full};
use http::{Request, Response};
use serde_json::{Value, json};

use crate::harness::*;

const POD_LIST: &str = "/api/v1/namespaces/default/pods";
const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";

/// A node that gives this answer, or none at all.
struct Answering(Option<Value>);

#[async_trait::async_trait]
impl Transport for Answering {
    async fn send(&self, _: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let Some(answer) = &self.0 else { return std::future::pending().await };
        Ok(Response::new(full(answer.to_string())))
    }
}

fn pod_on(name: &str, node: &str) -> Value {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "i"}]});
    json!({"metadata": {"name": name, "labels": {"name": name}}, "spec": spec})
}

#[tokio::test(start_paused = true)]
async fn metrics_come_from_each_pods_own_node_and_a_silent_node_hides_only_itself() {
    let server = Server::start().await;
    let rate = json!({"nanocores": 250_000_000, "memory_bytes": 2048});
    let mut pods = json!({});
    for (name, node) in [("a", "n1"), ("b", "n1"), ("far", "n2")] {
        let made = server.ok("POST", POD_LIST, pod_on(name, node)).await;
        pods[made["metadata"]["uid"].as_str().unwrap()] = json!({"main": rate, "side": rate});
    }
    for (name, answer) in [("n1", Some(json!({"machine": rate, "pods": pods}))), ("n2", None)] {
        server.ok("POST", "/api/v1/nodes", json!({"metadata": {"name": name}})).await;
        server.api.connect_node(name, Arc::new(Answering(answer)));
    }
    for (path, expected) in [("pods", "a b"), ("namespaces/default/pods?labelSelector=name%3Db", "b"), ("nodes", "n1")]
    {
        let list = server.get(&format!("{METRICS}/{path}")).await.json;
        let names = list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap());
        assert_eq!(names.collect::<Vec<_>>().join(" "), expected, "{path}");
    }
    let usage = json!({"cpu": "250000000n", "memory": "2Ki"});
    assert_eq!(server.get(&format!("{METRICS}/nodes/n1")).await.json["usage"], usage);
    let (one, table) = (format!("{METRICS}/namespaces/default/pods/a"), "application/json;as=Table;v=v1;g=meta.k8s.io");
    assert_eq!(server.get(&one).await.json["containers"][0], json!({"name": "main", "usage": usage}));
    assert_eq!(
        server.raw("GET", &one, ("accept", table), "").await.json["rows"][0]["cells"],
        json!(["a", "500m", "4Ki", "500ms"])
    );
    assert_eq!(server.get(&format!("{METRICS}/nodes/n2")).await.code, 404);
    assert_eq!(server.raw("DELETE", &one, ("accept", "*/*"), "").await.code, 405);
}

#[tokio::test(start_paused = true)]
async fn ephemeral_containers_can_only_be_added_and_only_through_their_own_door() {
    let server = Server::start().await;
    let mut of_host_class = pod_on("p", "n1");
    of_host_class["spec"]["runtimeClassName"] = "host".into();
    server.ok("POST", POD_LIST, of_host_class).await;
    let (pod, door) = (format!("{POD_LIST}/p"), format!("{POD_LIST}/p/ephemeralcontainers"));
    let with =
        |container: Value| json!({"metadata": {"labels": {"a": "b"}}, "spec": {"ephemeralContainers": [container]}});
    let first = with(json!({"name": "one", "image": "i", "targetContainerName": "main"}));
    let unrunnable = json!({"name": "two", "image": "i", "securityContext": {"readOnlyRootFilesystem": true}});
    for (path, patch, code) in [
        (&pod, first.clone(), 422),
        (&door, first, 200),
        (&door, with(json!({"name": "one", "image": "other"})), 422),
        (&pod, with(json!({"name": "one", "image": "other"})), 422),
        (&door, with(json!({"name": "one", "$patch": "delete"})), 422),
        (&door, with(json!({"name": "main", "image": "i"})), 422),
        (&door, with(unrunnable), 422),
        (&door, with(json!({"name": "two", "image": "i"})), 200),
    ] {
        let answer =
            server.raw("PATCH", path, ("content-type", "application/strategic-merge-patch+json"), patch.to_string());
        assert_eq!(answer.await.code, code, "{path} {patch}");
    }
    let stored = server.get(&door).await.json;
    assert_eq!(stored["spec"]["ephemeralContainers"].as_array().unwrap().len(), 2);
    assert_eq!((&stored["metadata"]["generation"], &stored["metadata"]["labels"]), (&json!(3), &json!({"name": "p"})));
}

#[tokio::test(start_paused = true)]
async fn debugging_a_host_process_warns_that_the_image_is_not_used() {
    let (server, mut pod) = (Server::start().await, pod_on("p", "n1"));
    pod["spec"]["runtimeClassName"] = "host".into();
    server.ok("POST", POD_LIST, pod).await;
    let patch = json!({"spec": {"ephemeralContainers": [{"name": "e", "image": "tools"}]}}).to_string();
    let (door, merge) = (format!("{POD_LIST}/p/ephemeralcontainers"), ("content-type", "application/merge-patch+json"));
    let answer = server.raw("PATCH", &door, merge, patch).await;
    assert!(answer.headers["warning"].to_str().unwrap().contains("its image is not used"));
}
