//! The only writer: it checks conditions, numbers the writes, commits them together and then publishes them.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use coracle_vitals::Counter;
use rusqlite::Connection;
use tokio::time::Instant;

use super::{
    file::{DatabaseFile, OpenError},
    mark,
    memory::{Change, Memory},
    room::Room,
    table,
};
use crate::{Error, Event, Guard, Key, Revision, Version, Write, history::cost};

/// Revisions reserved on disk at a time. A restart skips what is left of them.
pub(super) const BLOCK: u64 = 10_000_000;
/// A commit ends with the write that reaches this many bytes, counting the values that it replaces.
const COMMIT_BYTES: usize = 1 << 20;

/// The revisions that a commit to a disk leaves free below its own, for the touches that overtake it. A hundred nodes'
/// heartbeats take 100 s to use them up, and only then wait.
pub(super) const GAP: u64 = 1000;

static COMMITS: Counter<0> = Counter::new("coracle_store_commits_total", "Commits that were synced to disk.", &[]);

pub(super) type Order = (Key, Write, Vec<Guard>);
pub(super) type Outcome = Result<Revision, Error>;

pub(super) struct Writer {
    pub connection: Connection,
    pub memory: Arc<Memory>,
    /// None for a database in memory. After `connection`, which must close before the lock is given up.
    pub room: Option<Room>,
    pub reserved: u64,
    /// What the mark was last given.
    marked: u64,
    /// Whether the next commit is the first in the log. It then moves the reservation, so that the mark can tell of it.
    opens_log: bool,
}

impl Writer {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let file = Arc::new(DatabaseFile::lock(path)?);
        let (connection, reader) = (file.open_for_serving()?, file.connect()?);
        let room = Room::take(file.clone(), reader, &connection);
        room.and_then(|room| Self::start(connection, Some(room))).map_err(|error| file.store_failure(error))
    }

    /// Begins a run, at a revision above all that earlier runs may have issued.
    pub fn start(connection: Connection, room: Option<Room>) -> Result<Self, Error> {
        let reserved = table::reserved(&connection)?;
        let memory = Memory::new(Revision(reserved + 1));
        let mut writer = Self { connection, memory, room, reserved, marked: 0, opens_log: false };
        match writer.with_room(|writer| Ok(table::reserve(&writer.connection, reserved + BLOCK)?)) {
            Ok(()) => writer.reserved += BLOCK,
            // Reads need no reservation, and the first write that finds room makes one.
            Err(Error::Full(message)) => tracing::warn!("{message}"),
            Err(error) => return Err(error),
        }
        writer.memory.state.lock().ceiling = writer.reserved;
        writer.tidy();
        Ok(writer)
    }

    /// Settles as many of the first `writes` as fit in a commit, one at least, and returns their outcomes.
    pub fn apply(&mut self, writes: &[Order]) -> Vec<Outcome> {
        match self.with_room(|writer| writer.commit(writes)) {
            Ok(outcomes) => outcomes,
            // A write that does not fit on the disk must not take a touch or a deletion down with it.
            Err(_) if writes.len() > 1 => writes.chunks(1).flat_map(|write| self.apply(write)).collect(),
            Err(error) => vec![Err(error)],
        }
    }

    /// The work between commits, which no caller needs to wait for.
    pub fn tidy(&mut self) {
        let Some(room) = &mut self.room else { return };
        if self.marked != self.reserved {
            self.marked = self.reserved;
            if let Err(error) = mark::write(&room.file.path, self.reserved) {
                tracing::warn!("cannot write the mark of database {:?}: {error}; check its disk", room.file.path);
            }
        }
        match room.tidy(&self.connection) {
            Ok(emptied) => self.opens_log |= emptied,
            Err(error) => tracing::warn!("cannot empty the write-ahead log: {error}"),
        }
    }

    /// What does not fit at the end of the log may fit at its head.
    fn with_room<T>(&mut self, work: impl Fn(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let outcome = work(self);
        match &mut self.room {
            Some(room) if matches!(outcome, Err(Error::Full(_))) && room.log_may_be_in_the_way(&self.connection) => {
                room.empty_log(&self.connection)?;
                self.opens_log = true;
                work(self)
            }
            _ => outcome,
        }
    }

    fn commit(&mut self, writes: &[Order]) -> Result<Vec<Outcome>, Error> {
        let Self { connection, memory, room, reserved, opens_log, .. } = self;
        let before = {
            let mut state = memory.state.lock();
            let before = state.issued + if room.is_some() { GAP } else { 0 };
            state.claimed = writes.iter().map(|(key, ..)| key.clone()).collect();
            state.ceiling = before.min(*reserved);
            before
        };
        let mut issued = before;
        let committed = table::transaction(connection, || {
            let (outcomes, changes, grows) = stage(connection, memory, &mut issued, writes)?;
            let durable = changes.iter().any(|change| change.durable);
            // Top up early when the disk is written anyway, so that touches all but never have to.
            let margin = if durable { BLOCK / 2 } else { 0 };
            let mut limit = *reserved;
            if (issued + margin > limit && !changes.is_empty()) || (durable && *opens_log) {
                limit = (issued + BLOCK).max(limit + 1);
                table::reserve(connection, limit)?;
            }
            if let Some(room) = room.as_mut().filter(|_| durable) {
                room.admit(connection, grows)?;
            }
            // Readers may find the batch in the table from the commit on, and need this to hide it.
            memory.state.lock().committing = changes;
            Ok((outcomes, limit, durable))
        });
        match committed {
            Ok((_, limit, durable)) if durable || limit != *reserved => {
                (*reserved, *opens_log) = (limit, false);
                COMMITS.count([""; 0]);
            }
            Ok(_) => {}
            Err(_) => {
                memory.state.lock().committing.clear();
                room.iter_mut().for_each(|room| room.committed = None);
            }
        }
        memory.publish(if issued == before { 0 } else { issued }, *reserved, Instant::now());
        committed.map(|(outcomes, ..)| outcomes)
    }

    pub fn close(mut self) {
        if let Some(Err(error)) = self.room.as_mut().map(|room| room.close(&self.connection)) {
            tracing::warn!("the write-ahead log stays for the next start: {error}");
        }
    }
}

/// Makes the writes whose conditions hold, in the open transaction. Touches and conflicts only read.
/// Also tells whether any of them is growth, which has no claim on the reserve.
fn stage(
    connection: &Connection,
    memory: &Memory,
    issued: &mut u64,
    writes: &[Order],
) -> Result<(Vec<Outcome>, Vec<Change>, bool), Error> {
    let (mut outcomes, mut changes, mut bytes, mut grows) = (Vec::new(), Vec::new(), 0, false);
    let mut staged: BTreeMap<&Key, Option<Version>> = BTreeMap::new();
    for (key, write, guards) in writes {
        let current = |key: &Key| {
            let known = staged.get(key).cloned().or_else(|| memory.state.lock().touched(key).map(Some));
            known.map_or_else(|| table::get(connection, key), Ok)
        };
        let (previous, mut is_guarded) = (current(key)?, true);
        for guard in guards {
            is_guarded &= current(&guard.key)?.is_some_and(|version| version.revision == guard.revision);
        }
        let (expect, value) = (write.expect(), write.value());
        if !is_guarded || previous.as_ref().map(|version| version.revision) != expect {
            outcomes.push(Err(Error::Conflict));
            continue;
        }
        grows |= match write {
            Write::Create(_) => true,
            Write::Update { value, .. } => previous.as_ref().is_none_or(|old| value.len() > old.value.len()),
            Write::Upkeep { .. } | Write::Touch { .. } | Write::Delete { .. } => false,
        };
        *issued += 1;
        // A copy, since the caller's bytes may keep a larger buffer alive than history is charged for.
        let value = value.map(|value| bytes::Bytes::copy_from_slice(value));
        let event = Event { name: key.name.clone(), revision: Revision(*issued), value, previous };
        let (version, durable) = (event.version(), !matches!(write, Write::Touch { .. }));
        if durable {
            table::set(connection, key, version.as_ref())?;
        }
        staged.insert(key, version);
        outcomes.push(Ok(event.revision));
        bytes += cost(&event);
        changes.push(Change { collection: key.collection.clone(), event, durable });
        if bytes >= COMMIT_BYTES {
            break;
        }
    }
    Ok((outcomes, changes, grows))
}
