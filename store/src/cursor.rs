//! A watch is a position in its collection's history. It has no queue, so a slow one costs nothing.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Notify;

use crate::{
    Error, Event, Range, Revision, Watch,
    history::{History, cost},
};

/// A delivery ends with the event that reaches this many bytes.
const DELIVERY_BYTES: usize = 64 << 10;

/// The writes that a backend has shown to its watchers.
pub(crate) trait Published: Send + Sync + 'static {
    /// Lends the history and the newest revision in it, or tells why watches must end.
    fn lend<T>(&self, borrower: impl FnOnce(&mut History, Revision) -> Result<T, Error>) -> Result<T, Error>;
}

pub(crate) struct Cursor<P> {
    published: Arc<P>,
    grown: Arc<Notify>,
    range: Range,
    /// Everything up to here has been delivered.
    position: Revision,
}

impl<P: Published> Cursor<P> {
    pub fn new(published: &Arc<P>, range: &Range, after: Option<Revision>) -> Result<Self, Error> {
        published.lend(|history, newest| {
            let position = after.unwrap_or(newest);
            history.since(&range.collection, position, newest).map(drop)?;
            let grown = history.signal(&range.collection);
            Ok(Self { published: published.clone(), grown, range: range.clone(), position })
        })
    }

    /// Takes events until they fill `room`, and moves on to just before the first one left behind.
    fn advance(&mut self, mut room: usize) -> Result<Vec<Arc<Event>>, Error> {
        self.published.lend(|history, newest| {
            let mut events = Vec::new();
            for event in history.since(&self.range.collection, self.position, newest)? {
                if event.name.starts_with(&self.range.prefix) {
                    if room == 0 {
                        return Ok(events);
                    }
                    room = room.saturating_sub(cost(event));
                    events.push(event.clone());
                }
                self.position = event.revision;
            }
            self.position = newest;
            Ok(events)
        })
    }
}

#[async_trait]
impl<P: Published> Watch for Cursor<P> {
    async fn next(&mut self) -> Result<Vec<Arc<Event>>, Error> {
        let grown = self.grown.clone();
        loop {
            // Made before looking, so that it catches an event published in between.
            let signal = grown.notified();
            let events = self.advance(DELIVERY_BYTES)?;
            if !events.is_empty() {
                return Ok(events);
            }
            signal.await;
        }
    }

    fn progress(&mut self) -> Revision {
        // An error leaves the position as it is, and `next` reports it.
        let _ = self.advance(0);
        self.position
    }
}
