//! Recent events, for each collection, within one budget of bytes and time. It holds no lock and reads no clock.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use crate::{Error, Event, Revision};

pub(crate) const LIFETIME: Duration = Duration::from_secs(300);
pub(crate) const BUDGET: usize = 8 << 20;
/// Events younger than `GRACE` may take the history up to `CEILING`, so that a few large values in a row do not
/// push each other out before a watcher has had its turn.
const GRACE: Duration = Duration::from_secs(1);
pub(crate) const CEILING: usize = BUDGET + BUDGET / 2;
/// An event's own fields, its slot and the allocator's headers.
const OVERHEAD: usize = 256;

/// The bytes that an event is charged for.
pub(crate) fn cost(event: &Event) -> usize {
    let previous = event.previous.as_ref().map_or(0, |previous| previous.value.len());
    OVERHEAD + event.name.len() + event.value.as_ref().map_or(0, |value| value.len()) + previous
}

pub(crate) struct History {
    /// The revision at which this run began. Nothing is known of earlier ones.
    start: Revision,
    logs: BTreeMap<Arc<str>, Log>,
}

#[derive(Default)]
struct Log {
    events: VecDeque<(Instant, Arc<Event>)>,
    bytes: usize,
    /// The newest event dropped. Only this collection's own writes move it, so a quiet one can always be resumed.
    horizon: Revision,
    grown: Arc<Notify>,
}

impl History {
    pub fn new(start: Revision) -> Self {
        Self { start, logs: BTreeMap::new() }
    }

    pub fn bytes(&self) -> usize {
        self.logs.values().map(|log| log.bytes).sum()
    }

    /// Signals each new event of a collection.
    pub fn signal(&mut self, collection: &Arc<str>) -> Arc<Notify> {
        self.logs.entry(collection.clone()).or_default().grown.clone()
    }

    pub fn wake_all(&self) {
        self.logs.values().for_each(|log| log.grown.notify_waiters());
    }

    pub fn push(&mut self, collection: Arc<str>, event: Event, now: Instant) {
        let log = self.logs.entry(collection).or_default();
        log.bytes += cost(&event);
        log.events.push_back((now, Arc::new(event)));
        log.grown.notify_waiters();
    }

    /// A collection's events after `revision`, oldest first. It fails if any is no longer known, or if that
    /// revision lies beyond the `newest`.
    pub fn since(
        &self,
        collection: &str,
        revision: Revision,
        newest: Revision,
    ) -> Result<impl Iterator<Item = &Arc<Event>>, Error> {
        let log = self.logs.get(collection);
        if !(self.start..=newest).contains(&revision) || log.is_some_and(|log| revision < log.horizon) {
            return Err(Error::Gone(revision));
        }
        Ok(log.into_iter().flat_map(move |log| {
            let first = log.events.partition_point(|(_, event)| event.revision <= revision);
            log.events.range(first..).map(|(_, event)| event)
        }))
    }

    /// Drops what has expired, and then what exceeds the budget, always from the collection that holds most.
    pub fn trim(&mut self, now: Instant) {
        for log in self.logs.values_mut() {
            while log.oldest_has_lived(LIFETIME, now) {
                log.pop();
            }
        }
        loop {
            let bytes = self.bytes();
            match self.logs.values_mut().max_by_key(|log| log.bytes) {
                Some(log) if bytes > CEILING || (bytes > BUDGET && log.oldest_has_lived(GRACE, now)) => log.pop(),
                _ => return,
            }
        }
    }

    /// Forgets everything, and goes on from `start`.
    #[cfg(feature = "etcd")]
    pub fn restart(&mut self, start: Revision) {
        self.clear();
        self.start = start;
        self.wake_all();
    }

    pub fn clear(&mut self) {
        for log in self.logs.values_mut() {
            while !log.events.is_empty() {
                log.pop();
            }
        }
    }
}

impl Log {
    fn oldest_has_lived(&self, age: Duration, now: Instant) -> bool {
        self.events.front().is_some_and(|(born, _)| now.saturating_duration_since(*born) >= age)
    }

    fn pop(&mut self) {
        let Some((_, event)) = self.events.pop_front() else { return };
        self.bytes -= cost(&event);
        self.horizon = event.revision;
        if self.events.len() * 4 <= self.events.capacity() {
            self.events.shrink_to(self.events.len() * 2);
        }
    }
}
