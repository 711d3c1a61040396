//! The one watch of etcd, which fills the history that all of this process's watches read.

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    Shared,
    client::{ATTEMPT, Line, PAUSE},
    grpc::Fault,
    layout::{self, ERA, Era, HEAD, LIVE, ROOT},
    wire::{self, Change, Changes, Follow, Range, WatchRequest},
};
use crate::{Error, Event, Revision, cursor::Published, history::History};

/// How far back a new process begins, so that the watches which come over from another can resume.
const REPLAY: i64 = 1000;
/// After this long without etcd, watches end, so that their clients look for a server that has it.
const SILENCE: Duration = Duration::from_secs(5);
/// etcd cuts a backlog into pieces by its `--max-request-bytes`, which it advises to keep under 10 MiB.
const MAX_FRAGMENT: usize = 64 << 20;

pub struct Feed {
    state: Mutex<State>,
    /// The newest revision in the history. None while watches are refused.
    pub reached: watch::Sender<Option<Revision>>,
}

struct State {
    history: History,
    revision: Revision,
    /// Why watches end.
    trouble: Option<Error>,
    /// Of the values seen so far.
    bytes: u64,
}

/// Where in etcd the feed is.
#[derive(Default)]
struct Position {
    era: Vec<u8>,
    /// The last revision that is known to have come whole.
    after: i64,
    broken_since: Option<Instant>,
}

impl Default for Feed {
    fn default() -> Self {
        let (revision, trouble) =
            (Revision(0), Some(Error::Unavailable("etcd has not answered yet; try again".into())));
        let state = Mutex::new(State { history: History::new(revision), revision, trouble, bytes: 0 });
        Self { state, reached: watch::Sender::new(None) }
    }
}

impl Published for Feed {
    fn lend<T>(&self, borrower: impl FnOnce(&mut History, Revision) -> Result<T, Error>) -> Result<T, Error> {
        let state = &mut *self.state.lock();
        state.trouble.clone().map_or_else(|| borrower(&mut state.history, state.revision), Err)
    }
}

impl Feed {
    pub fn end_watches(&self, why: Error) {
        let mut state = self.state.lock();
        state.trouble = Some(why);
        state.history.wake_all();
        self.reached.send_replace(None);
    }

    /// Returns the bytes that have been written so far.
    pub fn sweep(&self) -> u64 {
        let mut state = self.state.lock();
        state.history.trim(Instant::now());
        state.bytes
    }

    pub fn restart(&self, start: Revision) {
        let mut state = self.state.lock();
        state.history.restart(start);
        state.revision = start;
    }

    /// Tells whether the list of members or of holds has changed.
    fn apply(&self, era: &Era, changes: Vec<Change>, position: &mut Position) -> Result<bool, Fault> {
        let (state, now, mut is_live) = (&mut *self.state.lock(), Instant::now(), false);
        // Trimming comes first, so that no event is dropped by its own publication, whatever its size.
        state.history.trim(now);
        for Change { is_deletion, entry, previous } in changes {
            let (number, revision) = (entry.revision, era.revision(entry.revision));
            if entry.key == ERA {
                return Err(Fault::Member("its data has been replaced".into()));
            }
            is_live |= entry.key.starts_with(LIVE.as_bytes());
            // The head comes after the entry, so a revision that was cut in two is read again, and its entry skipped.
            if entry.key == HEAD {
                if revision > state.revision {
                    // It came without its entry: a compaction at the revision of a deletion takes that deletion.
                    state.history.restart(revision);
                }
                (position.after, state.revision) = (number, state.revision.max(revision));
            }
            let Some(key) = layout::key_at(&entry.key).filter(|_| revision > state.revision) else { continue };
            state.revision = revision;
            if previous.is_none() && entry.version != 1 {
                // What it replaced has just been compacted.
                state.history.restart(revision);
                continue;
            }
            state.bytes += entry.value.len() as u64;
            let (value, previous) = ((!is_deletion).then(|| entry.value.into()), previous.map(|it| era.version_of(it)));
            state.history.push(key.collection, Event { name: key.name, revision, value, previous }, now);
        }
        state.trouble = None;
        self.reached.send_replace(Some(state.revision));
        Ok(is_live)
    }
}

pub async fn run(shared: Arc<Shared>) {
    let mut position = Position::default();
    loop {
        let error = match shared.client.line().await {
            Ok(line) => {
                let fault = tokio::select! {
                    biased;
                    () = line.abandoned() => Fault::Member("it has been left for another member".into()),
                    Err(fault) = follow(&shared, &line, &mut position) => fault,
                };
                line.abandon();
                line.error(fault)
            }
            Err(error) => error,
        };
        tracing::debug!("following etcd: {error}");
        if position.broken_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE {
            shared.feed.end_watches(error);
        }
        sleep(PAUSE / 4).await;
    }
}

async fn follow(shared: &Shared, line: &Line, position: &mut Position) -> Result<Infallible, Fault> {
    let (feed, era) = (&shared.feed, &line.era);
    if position.era != line.era_bytes {
        (position.era, position.after) = (line.era_bytes.clone(), line.span.0.max(line.span.1 - REPLAY));
        feed.restart(era.revision(position.after));
    }
    loop {
        let Range { key, end, .. } = Range::prefix(ROOT);
        let follow = Follow { key, end, from: position.after + 1, with_previous: true, in_fragments: true };
        let opened = timeout(ATTEMPT, line.channel.stream(wire::WATCH, &WatchRequest { follow })).await;
        let mut stream = opened.map_err(|_| Fault::Member("it does not answer".into()))??;
        stream.limit = MAX_FRAGMENT;
        loop {
            let Changes { is_cancelled, compacted_to, reason, changes } = stream.next().await?;
            if compacted_to > position.after {
                position.after = compacted_to;
                feed.restart(era.revision(compacted_to));
                break;
            } else if is_cancelled {
                return Err(Fault::Member(format!("it has ended the watch: {reason}")));
            }
            // The first answer is empty, and then anything may have changed.
            if changes.is_empty() | feed.apply(era, changes, position)? {
                shared.session.stir();
            }
            position.broken_since = None;
        }
    }
}
