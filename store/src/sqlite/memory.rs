//! All that the store knows beyond its table, behind one lock that is never held across I/O.
//!
//! A write exists once it is published here. The table runs ahead of that between a commit and its publication, and
//! lags behind it for touched keys. [`State::corrections`] gives readers the difference.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::recent::Recent;
use crate::{Error, Event, Key, Revision, Version, cursor::Published, history::History};

/// How often history is swept while there is any.
const SWEEP: Duration = Duration::from_secs(60);

pub(super) struct Memory {
    pub state: Mutex<State>,
    /// Signals that an empty history has got an event.
    filled: Notify,
}

pub(super) struct State {
    /// The newest published revision.
    pub revision: Revision,
    pub history: History,
    pub closed: bool,
    /// Versions that are newer than their rows, by collection and name.
    touched: BTreeMap<Arc<str>, BTreeMap<String, Version>>,
    /// Always as of `revision`.
    recent: Recent,
    /// The batch being committed, in revision order. The table may or may not show it yet.
    pub committing: Vec<Change>,
    /// The keys that the writer is at work on.
    pub claimed: Vec<Key>,
    /// The newest revision handed out, but for those of the writer's present batch. Those of a failed commit are not
    /// taken back: it may have reached the disk.
    pub issued: u64,
    /// The last revision that a touch may take: it is reserved on disk, and below those of the writer's batch.
    pub ceiling: u64,
}

#[derive(Clone)]
pub(super) struct Change {
    pub collection: Arc<str>,
    pub event: Event,
    pub durable: bool,
}

/// What to show for a name instead of its row: a version, or nothing.
pub(super) type Corrections = BTreeMap<String, Option<Version>>;

impl Memory {
    pub fn new(start: Revision) -> Arc<Self> {
        let history = History::new(start);
        let state = State {
            revision: start,
            history,
            closed: false,
            touched: BTreeMap::new(),
            recent: Recent::default(),
            committing: Vec::new(),
            claimed: Vec::new(),
            issued: start.0,
            ceiling: 0,
        };
        Arc::new(Self { state: Mutex::new(state), filled: Notify::new() })
    }

    /// Ends the writer's batch, and shows what it has committed to readers and watchers, all at once.
    pub fn publish(&self, issued: u64, reserved: u64, now: Instant) {
        let state = &mut *self.state.lock();
        (state.claimed, state.issued, state.ceiling) = (Vec::new(), state.issued.max(issued), reserved);
        let changes = std::mem::take(&mut state.committing);
        self.show(state, changes, now);
    }

    /// Publishes a touch of a key that was read at `seen_at`, ahead of the batch being committed. Returns none if the
    /// key is in that batch or has changed since, or if no revision is left.
    pub fn overtake(
        &self,
        key: &Key,
        seen_at: Revision,
        event: impl FnOnce(Revision) -> Event,
        now: Instant,
    ) -> Option<Revision> {
        let state = &mut *self.state.lock();
        if !state.is_unchanged(key, seen_at) || state.claimed.contains(key) || state.issued >= state.ceiling {
            return None;
        }
        state.issued += 1;
        let change =
            Change { collection: key.collection.clone(), event: event(Revision(state.issued)), durable: false };
        self.show(state, vec![change], now);
        Some(state.revision)
    }

    fn show(&self, state: &mut State, changes: Vec<Change>, now: Instant) {
        if changes.is_empty() {
            return;
        }
        // Trimming comes first, so that no event is dropped by its own publication, whatever its size.
        state.history.trim(now);
        if state.history.bytes() == 0 {
            self.filled.notify_one();
        }
        for Change { collection, event, durable } in changes {
            let touched = state.touched.entry(collection.clone()).or_default();
            match event.version() {
                Some(version) if !durable => touched.insert(event.name.clone(), version),
                _ => touched.remove(&event.name),
            };
            state.recent.set(Key { collection: collection.clone(), name: event.name.clone() }, event.version());
            state.revision = event.revision;
            state.history.push(collection, event, now);
        }
    }

    /// Ends every watch.
    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.closed, state.recent) = (true, Recent::default());
        state.history.clear();
        state.history.wake_all();
    }

    /// Frees history that no later write comes to push out. With none left it sets no timer.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            while self.state.lock().history.bytes() == 0 {
                self.filled.notified().await;
            }
            tokio::time::sleep(SWEEP).await;
            self.state.lock().history.trim(Instant::now());
        }
    }
}

impl Published for Memory {
    fn lend<T>(&self, borrower: impl FnOnce(&mut History, Revision) -> Result<T, Error>) -> Result<T, Error> {
        let state = &mut *self.state.lock();
        if state.closed { Err(closed()) } else { borrower(&mut state.history, state.revision) }
    }
}

impl State {
    pub fn touched(&self, key: &Key) -> Option<Version> {
        self.touched.get(&key.collection)?.get(&key.name).cloned()
    }

    /// The present version, if that is at hand.
    pub fn recall(&self, key: &Key) -> Option<Version> {
        self.recent.get(key).cloned()
    }

    /// Keeps at hand what was read at `seen_at`, if it still holds.
    pub fn remember(&mut self, key: &Key, version: &Version, seen_at: Revision) {
        if self.is_unchanged(key, seen_at) {
            self.recent.set(key.clone(), Some(version.clone()));
        }
    }

    fn is_unchanged(&self, key: &Key, since: Revision) -> bool {
        self.since(&key.collection, since).is_ok_and(|mut events| events.all(|event| event.name != key.name))
    }

    /// The published events of a collection after `revision`.
    pub fn since(&self, collection: &str, revision: Revision) -> Result<impl Iterator<Item = &Arc<Event>>, Error> {
        if self.closed {
            return Err(closed());
        }
        self.history.since(collection, revision, self.revision)
    }

    /// What turns the `wanted` names of a snapshot of the table into their state at `revision`. The snapshot must
    /// have been taken after that revision was published, and before this call.
    pub fn corrections(
        &self,
        collection: &str,
        revision: Revision,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Corrections, Error> {
        let published = self.since(collection, revision)?.map(Arc::as_ref);
        let committing = self.committing.iter().filter(|change| &*change.collection == collection);
        let mut corrections = Corrections::new();
        // The first later write to a name tells what it held.
        for event in published.chain(committing.map(|change| &change.event)).filter(|event| wanted(&event.name)) {
            corrections.entry(event.name.clone()).or_insert_with(|| event.previous.clone());
        }
        for (name, version) in self.touched.get(collection).into_iter().flatten().filter(|(name, _)| wanted(name)) {
            corrections.entry(name.clone()).or_insert_with(|| Some(version.clone()));
        }
        Ok(corrections)
    }
}

impl Event {
    /// What the key holds after this event.
    pub(super) fn version(&self) -> Option<Version> {
        self.value.clone().map(|value| Version { value, revision: self.revision })
    }
}

pub(super) fn closed() -> Error {
    Error::Unavailable("the store is closed; try again once the server has restarted".into())
}
