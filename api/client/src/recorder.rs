//! Events: what a component did to an object, for `kubectl describe` and for the log.
//!
//! Recording never waits. Events are delivered one at a time from a bounded queue, and may be lost.

mod changes;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use coracle_clock::{Clock, Instant, Timestamp};
use coracle_model::{Kind, kinds, names::stable_hash};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{Client, Error, Object, ObjectKey, Typed, Write};

const QUEUE: usize = 1000;
const TRIES: u32 = 12;
const TRY_INTERVAL: Duration = Duration::from_secs(10);
const MAX_MESSAGE: usize = 1024;
/// How many Events are remembered.
const MEMORY: usize = 256;
/// How many allowances that are not whole are remembered. One that is forgotten is whole again.
const ALLOWANCES: usize = 4096;
/// One object gets this many Events of one severity at once, and then one for each `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<Box<Note>>,
    clock: Clock,
    component: &'static str,
    host: Option<Arc<str>>,
}

/// The other end of a [`Recorder`].
pub struct Delivery {
    queue: mpsc::Receiver<Box<Note>>,
    /// Most recently used last.
    series: VecDeque<Series>,
    /// For the hash of an object's UID and a severity: when its allowance will be whole again.
    allowances: VecDeque<(u64, Instant)>,
    last_suffix: i128,
}

struct Note {
    at: Timestamp,
    what: What,
}

/// Notes that agree in all of this are one Event with a count.
#[derive(Clone, PartialEq)]
struct What {
    uid: String,
    reason: &'static str,
    message: String,
    kind: &'static Kind,
    key: ObjectKey,
    field_path: Option<String>,
    severity: Severity,
    component: &'static str,
    host: Option<Arc<str>>,
}

#[derive(Clone)]
struct Series {
    what: What,
    name: String,
    first: Timestamp,
    count: u32,
}

impl Recorder {
    pub fn new(clock: Clock) -> (Self, Delivery) {
        let (sender, queue) = mpsc::channel(QUEUE);
        let delivery = Delivery { queue, series: VecDeque::new(), allowances: VecDeque::new(), last_suffix: 0 };
        (Self { queue: sender, clock, component: "coracle", host: None }, delivery)
    }

    /// A recorder on the same queue that signs as `component`, on the node `host` if there is one.
    pub fn signed(&self, component: &'static str, host: Option<&str>) -> Self {
        Self { component, host: host.map(Arc::from), ..self.clone() }
    }

    pub fn normal<K: Typed>(&self, object: &K, reason: &'static str, message: impl Into<String>) {
        self.record(K::kind(), object, None, Severity::Normal, reason, message.into());
    }

    pub fn warning<K: Typed>(&self, object: &K, reason: &'static str, message: impl Into<String>) {
        self.record(K::kind(), object, None, Severity::Warning, reason, message.into());
    }

    /// `field_path` names a part of the object, such as `spec.containers{main}`.
    pub fn record(
        &self,
        kind: &'static Kind,
        object: &dyn Object,
        field_path: Option<String>,
        severity: Severity,
        reason: &'static str,
        mut message: String,
    ) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let (uid, key, component, host) = (object.uid().to_owned(), object.key(), self.component, self.host.clone());
        let what = What { uid, reason, message, kind, key, field_path, severity, component, host };
        // Dropping is the bound.
        let _ = self.queue.try_send(Box::new(Note { at: self.clock.now(), what }));
    }
}

impl Delivery {
    /// Logs and stores Events until every recorder is gone. The log does not wait for a server that is away.
    pub async fn run(self, client: Client) {
        let (outbox, mut waiting) = mpsc::channel::<Box<(Series, Timestamp)>>(QUEUE);
        let store = async {
            while let Some(next) = waiting.recv().await {
                for _ in 0..TRIES {
                    match next.0.store(&client, next.1).await {
                        Err(Error::Transport(_)) => tokio::time::sleep(TRY_INTERVAL).await,
                        _ => break,
                    }
                }
            }
        };
        tokio::join!(biased; self.log(outbox), store);
    }

    async fn log(mut self, outbox: mpsc::Sender<Box<(Series, Timestamp)>>) {
        while let Some(note) = self.queue.recv().await {
            let Note { at, what } = *note;
            let allowed = self.spend_allowance(&what);
            let series = self.count(what, at);
            if !allowed {
                continue;
            }
            let What { kind, key, message, severity, .. } = &series.what;
            match severity {
                Severity::Normal => tracing::info!("{} {key}: {message}", kind.name),
                Severity::Warning => tracing::warn!("{} {key}: {message}", kind.name),
            }
            // A full queue means that the server is away or slow; dropping is the bound.
            let _ = outbox.try_send(Box::new((series.clone(), at)));
        }
    }

    fn spend_allowance(&mut self, what: &What) -> bool {
        let now = Instant::now();
        let subject = stable_hash(&[what.uid.as_bytes(), &[what.severity as u8]]);
        self.allowances.retain(|(_, whole_at)| *whole_at > now);
        self.allowances.shrink_to(2 * self.allowances.len());
        let known = self.allowances.iter().rposition(|(other, _)| *other == subject);
        let whole_at = known.and_then(|index| self.allowances.remove(index)).map_or(now, |(.., at)| at.max(now));
        let allowed = whole_at - now <= REFILL * (BURST - 1);
        remember(&mut self.allowances, ALLOWANCES, (subject, if allowed { whole_at + REFILL } else { whole_at }));
        allowed
    }

    fn count(&mut self, what: What, at: Timestamp) -> &Series {
        let known = self.series.iter().rposition(|series| series.what == what);
        let mut series = known.and_then(|index| self.series.remove(index)).unwrap_or_else(|| {
            self.last_suffix = at.as_nanosecond().max(self.last_suffix + 1);
            let stem = what.key.name[..what.key.name.floor_char_boundary(230)].trim_end_matches(['.', '-']);
            Series { name: format!("{stem}.{:x}", self.last_suffix), what, first: at, count: 0 }
        });
        series.count = series.count.saturating_add(1);
        remember(&mut self.series, MEMORY, series)
    }
}

fn remember<T>(recent: &mut VecDeque<T>, most: usize, item: T) -> &T {
    if recent.len() == most {
        recent.pop_front();
    }
    recent.push_back(item);
    &recent[recent.len() - 1]
}

impl Series {
    async fn store(&self, client: &Client, at: Timestamp) -> Result<(), Error> {
        let namespace = if self.what.key.namespace.is_empty() { "default" } else { &self.what.key.namespace };
        let key = ObjectKey::new(namespace, &self.name);
        if self.count > 1 {
            match client
                .write(&Write::merge(&kinds::EVENT, key.clone(), &json!({"count": self.count, "lastTimestamp": at})))
                .await
            {
                Err(error) if error.is_not_found() => {}
                outcome => return outcome.map(drop),
            }
        }
        client.write(&Write::create_value(&kinds::EVENT, key, &self.event(at))).await.map(drop)
    }

    fn event(&self, at: Timestamp) -> Value {
        let What { uid, reason, message, kind, key, field_path, severity, component, host } = &self.what;
        json!({
            "metadata": {"name": self.name},
            "involvedObject": {
                "apiVersion": kind.api_version(), "kind": kind.name,
                "namespace": key.namespace, "name": key.name, "uid": uid, "fieldPath": field_path,
            },
            "type": if *severity == Severity::Normal { "Normal" } else { "Warning" },
            "reason": reason, "message": message,
            "count": self.count, "firstTimestamp": self.first, "lastTimestamp": at,
            "source": {"component": component, "host": host},
            "reportingComponent": component, "reportingInstance": host,
        })
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http::{Request, Response};
    use k8s_openapi::api::core::v1::Pod;

    use super::*;
    use crate::transport::{Body, Transport, TransportError};

    struct Away;

    #[async_trait::async_trait]
    impl Transport for Away {
        async fn send(&self, _: Request<Bytes>) -> Result<Response<Body>, TransportError> {
            Err(TransportError::Refused("away".into()))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn many_objects_that_fail_steadily_get_one_event_each_in_five_minutes() {
        let (recorder, mut delivery) = Recorder::new(Clock::starting_at(Timestamp::UNIX_EPOCH));
        recorder.warning(&Pod::default(), "Unhealthy", "");
        let (mut what, mut allowed) = (delivery.queue.recv().await.unwrap().what, 0);
        for _ in 0..=40 {
            for uid in 0..300 {
                what.uid = uid.to_string();
                allowed += u32::from(delivery.spend_allowance(&what));
            }
            tokio::time::sleep(Duration::from_secs(30)).await;
        }
        assert_eq!(allowed, 300 * (BURST + 20 / 5));
    }

    #[tokio::test(start_paused = true)]
    async fn no_event_waits_for_the_server_before_it_is_logged() {
        let (recorder, delivery) = Recorder::new(Clock::starting_at(Timestamp::UNIX_EPOCH));
        tokio::spawn(delivery.run(Client::new(Arc::new(Away))));
        ["Pulled", "Created", "Started"].into_iter().for_each(|reason| recorder.normal(&Pod::default(), reason, ""));
        tokio::time::sleep(Duration::from_millis(1)).await;
        assert_eq!(recorder.queue.capacity(), QUEUE);
    }
}
