//! A transport that records every request, and fails those that it is told to.
//!
//! Requests are named by a verb (`WATCH` for a watch, else the HTTP method) and the end of their path, such as
//! `("POST", "/binding")`. An empty string matches any.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Transport,
    transport::{self, Body, BoxError, TransportError},
};
use coracle_clock::Instant;
use http::{Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The connection is refused.
    Refuse,
    /// A `Status` with this code, in the server's stead.
    Answer(u16),
    /// The server acts, and then the connection breaks.
    LoseReply,
    /// The request reaches the server this much later.
    Delay(Duration),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub verb: String,
    pub path: String,
    /// Null if there is none.
    pub body: Value,
}

/// Clones share their rules and their record.
#[derive(Clone)]
pub struct Faults {
    server: Arc<dyn Transport>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    rules: Vec<Rule>,
    /// By the plural of the kind.
    valves: BTreeMap<String, watch::Sender<Valve>>,
}

struct Rule {
    verb: &'static str,
    path_end: String,
    fault: Fault,
    left: usize,
}

#[derive(Clone, Copy, Default)]
struct Valve {
    held: bool,
    cuts: u32,
}

impl Call {
    fn matches(&self, verb: &str, path_end: &str) -> bool {
        (verb.is_empty() || verb == self.verb) && self.path.ends_with(path_end)
    }
}

impl Faults {
    pub fn new(server: Arc<dyn Transport>) -> Self {
        Self { server, state: Arc::default() }
    }

    /// Fails the next matching request. Rules are used in the order in which they were given.
    pub fn once(&self, verb: &'static str, path_end: &str, fault: Fault) {
        self.state.lock().rules.push(Rule { verb, path_end: path_end.into(), fault, left: 1 });
    }

    /// Fails every matching request until [`Faults::heal`].
    pub fn always(&self, verb: &'static str, path_end: &str, fault: Fault) {
        self.state.lock().rules.push(Rule { verb, path_end: path_end.into(), fault, left: usize::MAX });
    }

    /// Keeps the watch events of a kind, such as `pods`, from the cache until [`Faults::heal`].
    pub fn hold_watches(&self, plural: &str) {
        self.valve(plural).send_modify(|valve| valve.held = true);
    }

    /// Breaks the open watches of a kind. What they had held back is lost.
    pub fn cut_watches(&self, plural: &str) {
        self.valve(plural).send_modify(|valve| valve.cuts += 1);
    }

    /// Drops every rule, and releases the events that were held back.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        state.rules.clear();
        state.valves.values().for_each(|valve| valve.send_modify(|valve| valve.held = false));
    }

    /// The matching requests so far, failed ones too.
    pub fn calls(&self, verb: &str, path_end: &str) -> Vec<Call> {
        self.state.lock().calls.iter().filter(|call| call.matches(verb, path_end)).cloned().collect()
    }

    /// Every request so far that was neither a read nor about an Event.
    pub fn writes(&self) -> Vec<Call> {
        let is_write = |call: &Call| !["GET", "WATCH"].contains(&&*call.verb) && !call.path.contains("/events");
        self.calls("", "").into_iter().filter(is_write).collect()
    }

    pub fn forget_calls(&self) {
        self.state.lock().calls.clear();
    }

    fn valve(&self, plural: &str) -> watch::Sender<Valve> {
        self.state.lock().valves.entry(plural.into()).or_default().clone()
    }

    fn admit(&self, call: Call) -> Option<Fault> {
        let mut state = self.state.lock();
        let rule = state.rules.iter_mut().find(|rule| rule.left > 0 && call.matches(rule.verb, &rule.path_end));
        let fault = rule.map(|rule| {
            rule.left -= 1;
            rule.fault
        });
        state.calls.push(call);
        fault
    }
}

#[async_trait]
impl Transport for Faults {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let verb = if is_watch { "WATCH".into() } else { request.method().to_string() };
        let path = request.uri().path().to_owned();
        let body = serde_json::from_slice(request.body()).unwrap_or_default();
        match self.admit(Call { at: Instant::now(), verb, path: path.clone(), body }) {
            Some(Fault::Refuse) => return Err(TransportError::Refused("connection refused".into())),
            Some(Fault::Answer(code)) => return Ok(status(code)),
            Some(Fault::LoseReply) => {
                self.server.send(request).await?;
                return Err(TransportError::Reset("connection reset".into()));
            }
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            None => {}
        }
        let response = self.server.send(request).await?;
        if !is_watch {
            return Ok(response);
        }
        let valve = self.valve(path.rsplit('/').next().unwrap()).subscribe();
        Ok(response.map(|events| through(valve, events)))
    }
}

fn status(code: u16) -> Response<Body> {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    };
    let status = json!({"kind": "Status", "code": code, "reason": reason, "message": format!("injected {reason}")});
    Response::builder().status(code).body(transport::full(status.to_string())).unwrap()
}

fn through(valve: watch::Receiver<Valve>, events: Body) -> Body {
    let cuts = valve.borrow().cuts;
    transport::streamed(futures_util::stream::unfold((valve, events), move |(mut valve, mut events)| async move {
        let frame = tokio::select! {
            biased;
            _ = valve.wait_for(|valve| valve.cuts != cuts) => None,
            frame = events.frame() => Some(frame?),
        };
        let intact = valve.wait_for(|valve| !valve.held || valve.cuts != cuts).await.ok()?.cuts == cuts;
        let chunk = match frame.filter(|_| intact) {
            Some(frame) => frame.map(|frame| frame.into_data().unwrap_or_default()),
            None => Err(BoxError::from("the watch was cut")),
        };
        Some((chunk, (valve, events)))
    }))
}
