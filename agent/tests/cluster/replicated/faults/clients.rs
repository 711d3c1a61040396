//! Requests to one chosen server or etcd member. They are never retried unasked, and never wait for ever.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Request, header};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::hosts::{self, HOSTS};
use crate::harness::eventually;

/// Enough for a server to find that it has no quorum.
const LIMIT: Duration = Duration::from_secs(15);
/// The name of the hold under which a server runs the controllers.
const LEADERSHIP: &str = "leader";

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub retry_after: Option<u32>,
    pub body: Value,
}

pub struct Peer(pub Client);

impl Peer {
    fn new(mut config: Config, url: String) -> Self {
        (config.cluster_url, config.proxy_url, config.default_retry) = (url.parse().unwrap(), None, false);
        Self(Client::try_from(config).unwrap())
    }

    /// The first server's kubeconfig must do for all.
    pub async fn server(host: usize) -> Self {
        let path = format!("{}/kubeconfig", hosts::data(0));
        let file = eventually("the first server writes a kubeconfig", async || Kubeconfig::read_from(&path).ok()).await;
        let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        Self::new(config, format!("https://{}:6443", hosts::address(host)))
    }

    pub fn member(host: usize) -> Self {
        let url = format!("http://{}:2379", hosts::address(host));
        Self::new(Config::new(url.parse().unwrap()), url)
    }

    /// None if there was no answer.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Option<Answer> {
        let format = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, format);
        let exchange = async {
            let (head, body) = self.0.send(request.body(bytes.into()).unwrap()).await.ok()?.into_parts();
            let retry_after = head.headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
            let body = serde_json::from_slice(&body.collect_bytes().await.ok()?).unwrap_or_default();
            Some(Answer { code: head.status.as_u16(), retry_after, body })
        };
        timeout(LIMIT, exchange).await.ok()?
    }

    /// None unless it was acknowledged.
    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        self.send(method, path, body).await.filter(|answer| answer.code < 300).map(|answer| answer.body)
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        self.call("GET", path, &Value::Null).await
    }

    /// Tries until the object exists.
    pub async fn create(&self, path: &str, object: &Value) {
        eventually(&format!("{} is created in {path}", name(object)), async || {
            let answer = self.send("POST", path, object).await?;
            assert!(matches!(answer.code, 201 | 409 | 503), "{answer:?}");
            (answer.code != 503).then_some(())
        })
        .await;
    }

    /// What coracle keeps under `live/` in this member: the rest of each key, with its lease and its revision.
    async fn living(&self, folder: &str) -> Option<Vec<(String, Value, u64)>> {
        let prefix = format!("/coracle/live/{folder}/");
        let range = json!({"key": STANDARD.encode(&prefix), "range_end": STANDARD.encode(format!("{prefix}\x7f"))});
        let found = self.call("POST", "/v3/kv/range", &range).await?;
        let read = |entry: &Value| {
            let key = String::from_utf8(STANDARD.decode(text(&entry["key"])).unwrap()).unwrap();
            (key[prefix.len()..].to_owned(), entry["lease"].clone(), number(&entry["mod_revision"]))
        };
        Some(found["kvs"].as_array().into_iter().flatten().map(read).collect())
    }

    /// The hosts whose servers this member takes for living.
    pub async fn living_servers(&self) -> Option<Vec<usize>> {
        let servers = self.living("members").await?;
        Some(HOSTS.into_iter().filter(|host| servers.iter().any(|(name, ..)| *name == hosts::name(*host))).collect())
    }

    pub async fn coracle_leader(&self) -> Option<usize> {
        let line = self.living(&format!("holds/{LEADERSHIP}")).await?;
        let (_, lease, _) = line.into_iter().min_by_key(|(.., revision)| *revision)?;
        let (name, ..) = self.living("members").await?.into_iter().find(|(_, own, _)| *own == lease)?;
        HOSTS.into_iter().find(|host| hosts::name(*host) == name)
    }
}

/// Moves etcd's leadership, until all members agree that `host` has it.
pub async fn make_etcd_leader(members: &[Peer; 3], host: usize) {
    eventually("etcd has the leader that was asked for", async || {
        let mut views = Vec::new();
        for member in members {
            let status = member.call("POST", "/v3/maintenance/status", &json!({})).await?;
            views.push((status["header"]["member_id"].clone(), status["leader"].clone()));
        }
        let wanted = &views[host].0;
        if views.iter().all(|(_, leader)| leader == wanted) {
            return Some(());
        }
        let present = &members[views.iter().position(|(own, leader)| own == leader)?];
        present.call("POST", "/v3/maintenance/transfer-leadership", &json!({"targetID": wanted})).await;
        None
    })
    .await;
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// From a string.
pub fn number(value: &Value) -> u64 {
    text(value).parse().unwrap_or_else(|_| panic!("{value} is no number"))
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn revision(object: &Value) -> u64 {
    number(&object["metadata"]["resourceVersion"])
}

/// The object's condition of this type, if it is true.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind && it["status"] == "True")
}
