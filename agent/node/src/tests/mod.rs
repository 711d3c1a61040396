//! The whole node against the real API server, on fakes and the paused clock.

mod endings;
mod ephemeral;
mod faults;
mod hooks;
mod lifecycle;
mod registration;
mod shutdown;
mod volumes;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Client, Object, ObjectKey, Query, Recorder, Transport, Write,
    transport::{Body, TransportError, streamed},
};
use coracle_clock::{Clock, Instant, Random};
use coracle_model::{
    Kind,
    kinds::{self, Subresource},
};
use coracle_runtime::Error;
use futures_util::StreamExt;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinHandle};

use crate::{
    Node,
    fake::{FakeHost, Script},
};

pub(crate) const TOKEN_REQUEST: &str = "POST /api/v1/namespaces/default/serviceaccounts/default/token";

/// The node's connection to the server.
pub(crate) struct Link {
    pub(crate) server: Arc<dyn Transport>,
    pub(crate) is_up: watch::Sender<bool>,
    /// The method and path of each write.
    pub(crate) writes: Mutex<Vec<String>>,
    /// The path and query of each read.
    pub(crate) reads: Mutex<Vec<String>>,
    /// Requests get no answer at all.
    pub(crate) is_silent: Mutex<bool>,
    /// Requests for this path take 5 s.
    pub(crate) slow_path: Mutex<&'static str>,
    /// Whether the next deletion is answered with 409.
    pub(crate) is_contended: Mutex<bool>,
}

#[async_trait]
impl Transport for Link {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let mut is_up = self.is_up.subscribe();
        if !*is_up.borrow() {
            return Err(TransportError::Refused("the link is down".into()));
        }
        if *self.is_silent.lock() {
            std::future::pending::<()>().await;
        }
        if request.uri().path() == *self.slow_path.lock() {
            pass(5.0).await;
        }
        if request.method() == Method::GET {
            self.reads.lock().push(request.uri().to_string());
        } else {
            self.writes.lock().push(format!("{} {}", request.method(), request.uri().path()));
        }
        if request.method() == Method::DELETE && std::mem::take(&mut *self.is_contended.lock()) {
            return Ok(Response::builder().status(409).body(Body::default()).unwrap());
        }
        let cut = async move { drop(is_up.changed().await) };
        Ok(self.server.send(request).await?.map(|body| streamed(body.into_data_stream().take_until(cut))))
    }
}

pub(crate) struct Bench {
    pub(crate) client: Client,
    pub(crate) link: Arc<Link>,
    pub(crate) host: FakeHost,
    pub(crate) clock: Clock,
    pub(crate) recorder: Recorder,
    pub(crate) node: Option<(Arc<Node>, JoinHandle<()>)>,
}

/// Lets this many seconds pass, and then what is due at that very moment.
pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds + 0.002)).await;
}

pub(crate) fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

/// A container that does what `words` say: `exit CODE SECONDS`, `stubborn`, `missing`, or else it runs.
pub(crate) fn container(name: &str, words: &str) -> Value {
    json!({"name": name, "image": "app:1", "command": words.split(' ').collect::<Vec<_>>()})
}

pub(crate) fn one(words: &str, policy: &str) -> Value {
    json!({"restartPolicy": policy, "containers": [container("main", words)]})
}

pub(crate) fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// The whole seconds between neighbours.
pub(crate) fn gaps(times: impl IntoIterator<Item = Instant>) -> Vec<u64> {
    times.into_iter().collect::<Vec<_>>().windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect()
}

impl Bench {
    pub(crate) async fn new() -> Self {
        let bench = Self::without_subnet().await;
        bench.patch_node(json!({"spec": {"podCIDR": "10.42.0.0/24", "podCIDRs": ["10.42.0.0/24"]}})).await;
        bench
    }

    pub(crate) async fn without_subnet() -> Self {
        let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
        let store = Arc::new(coracle_store::Sqlite::inline_in_memory());
        let token_key = Some(coracle_server::pki::Key::generate().unwrap());
        let settings = coracle_server::Settings { token_key, ..Default::default() };
        let api = coracle_server::Api::start_with(store, clock.clone(), Random::seeded(1), settings).await.unwrap();
        let server = api.transport(coracle_server::User::system("test"));
        let (client, (recorder, delivery)) = (Client::new(server.clone()), Recorder::new(clock.clone()));
        tokio::spawn(delivery.run(client.clone()));
        let host = FakeHost::new(clock.clone(), [192, 0, 2, 1].into());
        for runtime in [&host.oci, &host.host] {
            runtime.script(|spec| {
                let script = match spec.argv.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                    ["exit", code, after] => {
                        Script::exit(code.parse().unwrap(), Duration::from_secs(after.parse().unwrap()))
                    }
                    ["stubborn"] => Script { obeys: None, ..Script::default() },
                    ["missing"] => Script { error: Some(Error::Start("no such program".into())), ..Script::default() },
                    _ => Script::default(),
                };
                Script { log: format!("run {}", spec.id.rsplit('_').next().unwrap()), ..script }
            });
        }
        let link = Arc::new(Link {
            server,
            is_up: watch::Sender::new(true),
            writes: Mutex::default(),
            reads: Mutex::default(),
            is_silent: Mutex::default(),
            slow_path: Mutex::default(),
            is_contended: Mutex::default(),
        });
        let mut bench = Self { client, link, host, clock, recorder, node: None };
        // What the controllers give every namespace.
        bench.put(&kinds::SERVICE_ACCOUNT, "default", json!({})).await;
        bench.put(&kinds::CONFIG_MAP, "kube-root-ca.crt", json!({"data": {"ca.crt": "pem"}})).await;
        bench.start().await;
        bench
    }

    pub(crate) async fn start(&mut self) {
        self.spawn_node();
        pass(0.0).await;
    }

    /// The node has not run yet when this returns.
    fn spawn_node(&mut self) {
        let options = self.host.options("n1", Client::new(self.link.clone()), Random::seeded(2), self.recorder.clone());
        let node = Arc::new(Node::new(options));
        self.node = Some((node.clone(), tokio::spawn(async move { node.run().await.unwrap() })));
    }

    pub(crate) async fn crash(&mut self) {
        let (_, task) = self.node.take().unwrap();
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    }

    pub(crate) fn set_link(&self, is_up: bool) {
        self.link.is_up.send_replace(is_up);
    }

    pub(crate) async fn write(&self, write: Write) {
        self.client.write(&write).await.unwrap();
        pass(0.0).await;
    }

    pub(crate) async fn put(&self, kind: &'static Kind, name: &str, fields: Value) {
        self.write(Write::create_value(kind, key(name), &with(fields, json!({"metadata": {"name": name}})))).await;
    }

    /// Returns the pod's UID.
    pub(crate) async fn create(&self, name: &str, spec: Value) -> String {
        let pod = json!({"metadata": {"name": name}, "spec": with(spec, json!({"nodeName": "n1"}))});
        let pod: Pod =
            self.client.write(&Write::create_value(&kinds::POD, key(name), &pod)).await.unwrap().parse().unwrap();
        pass(0.0).await;
        pod.uid().to_owned()
    }

    pub(crate) async fn delete(&self, name: &str, grace: Option<i64>) {
        self.write(Write::delete_with(&kinds::POD, &self.pod(name).await.unwrap(), grace, None)).await;
    }

    pub(crate) async fn patch_node(&self, patch: Value) {
        self.write(Write::strategic(&kinds::NODE, ObjectKey::cluster("n1"), &patch)).await;
    }

    pub(crate) async fn patch_status(&self, name: &str, status: Value) {
        self.write(Write::strategic(&kinds::POD, key(name), &json!({"status": status})).through(Subresource::Status))
            .await;
    }

    pub(crate) async fn pod(&self, name: &str) -> Option<Pod> {
        self.client.get(&key(name)).await.unwrap()
    }

    pub(crate) async fn status(&self, name: &str) -> Value {
        json!(self.pod(name).await.unwrap().status)
    }

    /// The phase, and the first container's state or its reason, its readiness and its restarts.
    pub(crate) async fn summary(&self, name: &str) -> String {
        let status = self.status(name).await;
        let main = &status["containerStatuses"][0];
        let state = main["state"].as_object().and_then(|state| state.values().next()).unwrap_or(&Value::Null);
        let code = state.get("exitCode").map(|code| format!(":{code}")).unwrap_or_default();
        let ready = if condition(&status, "Ready")["status"] == "True" { " ready" } else { "" };
        let (phase, reason) = (status["phase"].as_str().unwrap(), state["reason"].as_str().unwrap_or("up"));
        format!("{phase} {reason}{code}{ready} {}", main["restartCount"])
    }

    pub(crate) async fn reasons(&self, name: &str) -> Vec<String> {
        let events = self.client.list::<Event>(&Query::in_namespace("default")).await.unwrap().items.into_iter();
        events
            .filter(|event| event.involved_object.name.as_deref() == Some(name))
            .filter_map(|event| event.reason)
            .collect()
    }

    pub(crate) fn starts(&self, uid: &str) -> Vec<Instant> {
        self.host.oci.starts().into_iter().filter(|(_, spec)| spec.sandbox == uid).map(|(at, _)| at).collect()
    }

    pub(crate) fn take_writes(&self) -> Vec<String> {
        std::mem::take(&mut self.link.writes.lock())
    }

    pub(crate) async fn log(&self, target: &str) -> (u16, String) {
        let request = Request::get(format!("/logs/default/{target}")).body(Bytes::new()).unwrap();
        let (head, body) = self.node.as_ref().unwrap().0.endpoint().send(request).await.unwrap().into_parts();
        (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
    }
}
