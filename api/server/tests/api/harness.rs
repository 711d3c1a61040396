use std::sync::Arc;

use bytes::Bytes;
use coracle_client::{Transport, transport::read_whole};
use coracle_clock::{Clock, Random};
use coracle_server::{Api, User};
use coracle_store::Sqlite;
use http::{HeaderMap, Request};
use serde_json::{Value, json};

pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const PODS: &str = "/api/v1/namespaces/default/pods";

pub struct Server {
    pub api: Api,
    pub store: Arc<Sqlite>,
    pub transport: Arc<dyn Transport>,
}

pub struct Answer {
    pub code: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Server {
    pub async fn start() -> Self {
        Self::on(Sqlite::inline_in_memory()).await
    }

    pub async fn on(store: Sqlite) -> Self {
        let (store, clock) = (Arc::new(store), Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap()));
        let api = Api::start(store.clone(), clock, Random::seeded(1)).await.unwrap();
        Self { transport: api.transport(User::system("test")), api, store }
    }

    pub async fn raw(&self, method: &str, path: &str, header: (&str, &str), body: impl Into<Bytes>) -> Answer {
        let request = Request::builder().method(method).uri(path).header(header.0, header.1).body(body.into()).unwrap();
        let (head, body) = self.transport.send(request).await.unwrap().into_parts();
        let text = String::from_utf8(read_whole(body, usize::MAX).await.unwrap().to_vec()).unwrap();
        Answer {
            code: head.status.as_u16(),
            headers: head.headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        }
    }

    /// A patch is a merge patch.
    pub async fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        let media = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        self.raw(method, path, ("content-type", media), if body.is_null() { String::new() } else { body.to_string() })
            .await
    }

    pub async fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.send(method, path, body).await;
        assert!(answer.code < 300, "{method} {path}: {}", answer.text);
        answer.json
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, Value::Null).await
    }

    /// All that a watch sends in one second.
    pub async fn watch(&self, path: &str, query: &str) -> Vec<Value> {
        let answer = self.get(&format!("{path}?watch=true&timeoutSeconds=1&{query}")).await;
        answer.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Answer {
    pub fn refusal(&self) -> (u16, &str) {
        (self.code, self.json["reason"].as_str().unwrap_or_default())
    }

    pub fn fields(&self) -> Vec<&str> {
        self.json["details"]["causes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|cause| cause["field"].as_str().unwrap())
            .collect()
    }
}

pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub fn pod(name: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "image": "busybox:1"}]);
    json!({"metadata": {"name": name}, "spec": spec})
}

pub fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

pub fn names(list: &Value) -> String {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}
