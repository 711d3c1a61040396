//! Removes each Event an hour after its last write, and the oldest ones when there are too many.
//!
//! It keeps only a name, a revision and a deadline for each, and sets no timer while there are none. The hour is
//! monotonic time. Only for the Events that it finds at its start does it go by their dates, and no date can make
//! their wait longer than the hour.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use coracle_client::{Client, Error, Metadata, Object, ObjectKey, Propagation, Query, Write, retry::Backoff};
use coracle_clock::{Clock, Instant, Timestamp, remaining};
use coracle_model::kinds::EVENT;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{sleep, sleep_until};

const LIFETIME: Duration = Duration::from_secs(3600);
/// The first Event that is due waits this long for others, so that they share a wake-up and a commit.
const GATHERING: Duration = Duration::from_secs(60);
/// Some 4 MiB of disk. Beyond it, a tenth go at once.
pub(crate) const MAX_EVENTS: usize = 4000;
/// How many are deleted at once.
const BATCH: usize = 128;
const RETRY: Backoff = Backoff::seconds(1, 300);

#[derive(Clone, Copy)]
struct Known {
    due: Instant,
    revision: u64,
    has_finalizers: bool,
}

struct Expiry {
    client: Client,
    clock: Clock,
    limit: usize,
    events: BTreeMap<ObjectKey, Known>,
    failures: u32,
}

pub(crate) async fn run(client: Client, clock: Clock, limit: usize) {
    let mut expiry = Expiry { client, clock, limit, events: BTreeMap::new(), failures: 0 };
    loop {
        let began = Instant::now();
        let outcome = expiry.follow().await;
        if began.elapsed() > LIFETIME {
            expiry.failures = 0;
        }
        if let Err(error) = outcome {
            tracing::debug!("Events cannot expire for now: {error}");
        }
        expiry.failures = expiry.failures.saturating_add(1);
        sleep(RETRY.after(expiry.failures)).await;
    }
}

impl Expiry {
    /// Lists, and then works until the watch ends.
    async fn follow(&mut self) -> Result<(), Error> {
        let revision = self.list().await?;
        self.remove_due().await?;
        let mut changes = self.client.watch_events(revision).await?;
        // Never later than the earliest deadline.
        let mut first_due = self.first_due();
        loop {
            let is_time = tokio::select! {
                biased;
                () = sleep_until(first_due.unwrap_or_else(Instant::now) + GATHERING), if first_due.is_some() => true,
                change = changes.next() => {
                    let Some((event, exists)) = change? else { return Ok(()) };
                    if exists {
                        let known = Known::of(&event, LIFETIME);
                        first_due.get_or_insert(known.due);
                        self.events.insert(event.key(), known);
                    } else {
                        self.events.remove(&event.key());
                    }
                    self.events.len() > self.limit || self.events.is_empty()
                }
            };
            if is_time {
                self.remove_due().await?;
                first_due = self.first_due();
            }
        }
    }

    async fn list(&mut self) -> Result<u64, Error> {
        let (mut listed, now) = (BTreeMap::new(), self.clock.now());
        let mut keep = |json: &[u8]| {
            let event: Metadata = serde_json::from_slice(json)?;
            let known = self.events.get(&event.key()).copied().filter(|known| known.revision == event.revision());
            let dated = || Known::of(&event, remaining(LIFETIME, last_written(&event), now));
            listed.insert(event.key(), known.unwrap_or_else(dated));
            Ok(())
        };
        let query = Query { metadata_only: true, ..Query::default() };
        let revision = self.client.list_each(&EVENT, &query, &mut keep).await?;
        self.events = listed;
        Ok(revision)
    }

    fn first_due(&self) -> Option<Instant> {
        self.events.values().map(|known| known.due).min()
    }

    async fn remove_due(&mut self) -> Result<(), Error> {
        let doomed = doomed(&self.events, self.limit, Instant::now());
        for batch in doomed.chunks(BATCH) {
            let outcomes = join_all(batch.iter().map(|(key, known)| remove(&self.client, key, *known))).await;
            for ((key, _), outcome) in batch.iter().zip(outcomes) {
                match outcome {
                    // If it has been written since, the watch will tell.
                    Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error),
                    _ => self.events.remove(key),
                };
            }
            self.failures = 0;
        }
        Ok(())
    }
}

impl Known {
    fn of(event: &Metadata, left: Duration) -> Self {
        Self { due: Instant::now() + left, revision: event.revision(), has_finalizers: !event.finalizers().is_empty() }
    }
}

/// By the server's clock. The times in an Event's own fields are its writer's.
fn last_written(event: &Metadata) -> Timestamp {
    let managers = event.metadata.managed_fields.iter().flatten();
    managers.filter_map(|manager| Some(manager.time.as_ref()?.0)).fold(event.created_at(), Timestamp::max)
}

/// Those that are due, and those least recently written if there are too many.
fn doomed(events: &BTreeMap<ObjectKey, Known>, limit: usize, now: Instant) -> Vec<(ObjectKey, Known)> {
    let surplus = if events.len() > limit { events.len() - limit + limit / 10 } else { 0 };
    let mut all: Vec<_> = events.iter().collect();
    all.sort_unstable_by_key(|(_, known)| known.revision);
    let doomed = all.into_iter().enumerate().filter(|(rank, (_, known))| *rank < surplus || known.due <= now);
    doomed.map(|(_, (key, known))| (key.clone(), *known)).collect()
}

/// Unless it has been written since. As in Kubernetes, no finalizer holds an Event that has expired.
async fn remove(client: &Client, key: &ObjectKey, known: Known) -> Result<(), Error> {
    let mut event = Metadata::default();
    event.metadata.namespace = Some(key.namespace.clone());
    event.metadata.name = Some(key.name.clone());
    event.metadata.resource_version = Some(known.revision.to_string());
    if known.has_finalizers {
        let metadata = json!({"resourceVersion": event.metadata.resource_version, "finalizers": null});
        event = client.write(&Write::merge(&EVENT, key.clone(), &json!({"metadata": metadata}))).await?.parse()?;
    }
    client.write(&Write::delete_unchanged(&EVENT, &event, Propagation::Background)).await.map(drop)
}
