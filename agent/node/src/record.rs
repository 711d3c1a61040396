//! What the node remembers across a crash or a power cut, and the form in which it is stored.
//!
//! A record is JSON with a `version`. Fields may be added within a version if they have a default.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::Object;
use coracle_clock::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{claims::Binding, feed::Copies};

const VERSION: u32 = 1;

/// The name of the node's own record, which is a `ClusterMap`. Every other record is named for a pod's UID.
pub const NODE: &str = "node";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    content: T,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: VERSION, content }).expect("records have string keys, so they serialize")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    // The parser's own message may quote the record, which holds Secrets.
    let damaged = |error: serde_json::Error| format!("it is damaged near byte {}", error.column());
    let Versioned::<serde::de::IgnoredAny> { version, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version != VERSION {
        return Err(format!("it has version {version}, and this coracle reads version {VERSION}"));
    }
    serde_json::from_slice::<Versioned<T>>(bytes).map(|stored| stored.content).map_err(damaged)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PodRecord {
    pub pod: Arc<Pod>,
    /// The machine's session when this was written.
    pub session: String,
    pub started_at: Timestamp,
    /// The pod's own address, if it has had one.
    pub address: Option<String>,
    /// By container name.
    pub histories: BTreeMap<String, History>,
    pub verdict: Option<Verdict>,
    /// The verdict is for the node's reasons, not the pod's own.
    #[serde(default)]
    pub is_disrupted: bool,
    /// Nothing runs, and nothing will again.
    pub finished: bool,
    /// The ConfigMaps and Secrets that it mounts or reads, until it has finished.
    #[serde(default)]
    pub copies: Copies,
    /// By the name of each claim that it mounts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, Binding>,
}

/// An end that the containers' exit codes do not decide.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub phase: String,
    pub reason: Option<String>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub current: Run,
    pub previous: Option<Run>,
}

/// One run of a container. With neither a start nor an end it is an intent: it may have been started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// How many runs came before it.
    pub attempt: u32,
    /// How many restarts in a row led to it. The delay after it grows with this.
    pub streak: u32,
    /// As the pod's spec had it.
    pub image: String,
    pub image_reference: String,
    pub image_id: String,
    pub started_at: Option<Timestamp>,
    pub end: Option<End>,
    /// Its `postStart` hook has yet to succeed.
    pub owes_post_start: bool,
    pub passed_startup_probe: bool,
    /// The node stopped it in order to run another, whatever its exit code.
    pub replaced: bool,
    /// It belongs to an earlier session of the machine.
    pub stale: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub code: i32,
    pub reason: String,
    pub message: Option<String>,
    pub at: Timestamp,
}

impl PodRecord {
    pub fn new(pod: Arc<Pod>, session: &str, now: Timestamp) -> Self {
        let started_at = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map_or(now, |time| time.0);
        let (session, histories, copies) = (session.to_owned(), BTreeMap::new(), Copies::default());
        Self {
            pod,
            session,
            started_at,
            address: None,
            histories,
            verdict: None,
            is_disrupted: false,
            finished: false,
            copies,
            claims: BTreeMap::new(),
        }
    }

    pub fn run(&self, container: &str) -> Option<&Run> {
        self.histories.get(container).map(|history| &history.current)
    }

    pub fn run_mut(&mut self, container: &str) -> Option<&mut Run> {
        self.histories.get_mut(container).map(|history| &mut history.current)
    }

    /// Of every run that is kept.
    pub fn container_ids(&self) -> impl Iterator<Item = String> {
        self.histories.iter().flat_map(|(name, history)| {
            history.previous.iter().chain([&history.current]).map(|run| container_id(self.pod.uid(), name, run.attempt))
        })
    }

    /// Makes `run` the container's current one, and returns the run that is no longer kept.
    pub fn push(&mut self, container: &str, run: Run) -> Option<Run> {
        let (previous, dropped) = self.histories.remove(container).map(|old| (old.current, old.previous)).unzip();
        self.histories.insert(container.to_owned(), History { current: run, previous });
        dropped.flatten()
    }

    /// The stored form leaves out the pod's status, which is derived from the rest.
    pub fn encode(&self) -> Vec<u8> {
        let pod = Pod { metadata: self.pod.metadata.clone(), spec: self.pod.spec.clone(), status: None };
        encode(&Self { pod: Arc::new(pod), ..self.clone() })
    }
}

impl Verdict {
    pub fn failed(reason: &str, message: String) -> Self {
        Self { phase: "Failed".into(), reason: Some(reason.into()), message: Some(message) }
    }
}

impl Run {
    pub fn is_running(&self) -> bool {
        self.started_at.is_some() && self.end.is_none()
    }

    pub fn is_intent(&self) -> bool {
        self.started_at.is_none() && self.end.is_none()
    }

    pub fn succeeded(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.code == 0)
    }
}

/// The runtime's name for a run. Neither a UID nor a container's name has an underscore.
pub fn container_id(uid: &str, container: &str, attempt: u32) -> String {
    format!("{uid}_{container}_{attempt}")
}

/// The UID, the container's name and the attempt.
pub fn parse_container_id(id: &str) -> Option<(&str, &str, u32)> {
    let (uid, rest) = id.split_once('_')?;
    let (container, attempt) = rest.rsplit_once('_')?;
    Some((uid, container, attempt.parse().ok()?))
}

/// Whether the text is safe as a file's name and in a container's id.
pub fn is_uid(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text != NODE
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
