//! The record of one run: everything that happened, in order, judged as it happens.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use coracle_clock::{Instant, Watched};
use coracle_store::{Key, Revision};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    check::{Change, Checker, Fact, World},
    trace::{self, Entry},
};

/// How many entries a failure shows, unless `CORACLE_TRACE` gives another number.
const TRACE: usize = 60;
/// Far above what any run needs, so that a loop that lets no time pass ends as a failure.
const MAX_REQUESTS: usize = 300_000;

/// Clones share one history.
#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    began: Instant,
    state: Mutex<State>,
    /// The first violation, with the trace up to it.
    failure: Watched<Option<String>>,
    pod_writes: Watched<()>,
}

#[derive(Default)]
struct State {
    checker: Checker,
    trace: VecDeque<(Duration, Entry)>,
    trace_length: usize,
    digest: DefaultHasher,
    occurred: BTreeSet<&'static str>,
    writes: usize,
    requests: usize,
}

impl History {
    pub fn new() -> Self {
        let trace_length = std::env::var("CORACLE_TRACE").ok().and_then(|text| text.parse().ok()).unwrap_or(TRACE);
        let state = Mutex::new(State { trace_length, ..State::default() });
        Self(Arc::new(Shared {
            began: Instant::now(),
            state,
            failure: Watched::default(),
            pod_writes: Watched::default(),
        }))
    }

    pub fn now(&self) -> Duration {
        self.0.began.elapsed()
    }

    /// A write that the store has committed. A heartbeat changes nothing that the checks look at.
    pub fn commit(&self, actor: &str, key: &Key, value: Option<&[u8]>, revision: Revision, is_heartbeat: bool) {
        (self.now(), actor, key, value, revision).hash(&mut self.0.state.lock().digest);
        if is_heartbeat {
            return;
        }
        let new = value.map(|bytes| Arc::new(serde_json::from_slice::<Value>(bytes).expect("objects are JSON")));
        let (collection, name) = (key.collection.to_string(), key.name.clone());
        let old = self.read(|world| world.find(&collection, &name).cloned());
        self.0.state.lock().writes += 1;
        self.record(Fact::Write(Change { actor: actor.into(), collection, name, revision: revision.0, old, new }));
        if &*key.collection == "pods" {
            self.0.pod_writes.send_modify(|()| {});
        }
    }

    pub fn record(&self, fact: Fact) {
        let (at, mut state) = (self.now(), self.0.state.lock());
        let verdict = state.checker.observe(at, &fact);
        state.occurred.extend(trace::milestones(&fact));
        if !matches!(fact, Fact::CaughtUp(_)) {
            state.push(at, Entry::Fact(fact));
        }
        drop(state);
        self.require(verdict);
    }

    /// Puts a fault or a user's action in the trace.
    pub fn note(&self, kind: &'static str, detail: impl Into<String>) {
        let mut state = self.0.state.lock();
        state.occurred.insert(kind);
        state.push(self.now(), Entry::Note(kind, detail.into()));
    }

    pub fn count_request(&self) {
        let mut state = self.0.state.lock();
        state.requests += 1;
        if state.requests > MAX_REQUESTS {
            drop(state);
            self.require(Err(format!("more than {MAX_REQUESTS} requests were sent, so something is spinning")));
        }
    }

    /// An error ends the run.
    pub fn require(&self, verdict: Result<(), String>) {
        let Some(violation) = verdict.err().filter(|_| self.0.failure.borrow().is_none()) else { return };
        let lines: Vec<_> = self.0.state.lock().trace.iter().map(|(at, entry)| trace::line(*at, entry)).collect();
        let text = format!("at {:.3} s, {violation}\n{}", self.now().as_secs_f64(), lines.join("\n"));
        self.0.failure.send_modify(|failure| *failure = Some(text));
    }

    pub fn failure(&self) -> Option<String> {
        self.0.failure.borrow().clone()
    }

    pub async fn failed(&self) {
        let mut changes = self.0.failure.subscribe();
        while self.0.failure.borrow().is_none() {
            changes.changed().await;
        }
    }

    pub async fn next_pod_write(&self) {
        self.0.pod_writes.subscribe().changed().await;
    }

    pub fn read<T>(&self, read: impl FnOnce(&World) -> T) -> T {
        self.judge(|checker| read(&checker.world))
    }

    pub fn judge<T>(&self, judge: impl FnOnce(&Checker) -> T) -> T {
        judge(&self.0.state.lock().checker)
    }

    pub fn report(&self) -> crate::Report {
        let state = self.0.state.lock();
        crate::Report { digest: state.digest.finish(), writes: state.writes, occurred: state.occurred.clone() }
    }
}

impl State {
    fn push(&mut self, at: Duration, entry: Entry) {
        self.trace.push_back((at, entry));
        if self.trace.len() > self.trace_length {
            self.trace.pop_front();
        }
    }
}
