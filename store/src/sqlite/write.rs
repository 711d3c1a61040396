//! The only writer: it checks conditions, numbers the writes, commits them together and then publishes them.

use std::{collections::BTreeMap, sync::Arc};

use rusqlite::Connection;
use tokio::time::Instant;

use super::{
    history::cost,
    memory::{Change, Memory},
    table,
};
use crate::{Error, Event, Key, Revision, Version, Write};

/// Revisions reserved on disk at a time. A restart skips what is left of them.
pub(super) const BLOCK: u64 = 10_000_000;
/// A commit ends with the write that reaches this many bytes, counting the values that it replaces.
const COMMIT_BYTES: usize = 1 << 20;

pub(super) type Outcome = Result<Revision, Error>;

pub(super) struct Writer {
    pub connection: Connection,
    pub memory: Arc<Memory>,
    /// The newest revision handed out. Those of a failed commit are not taken back: it may have reached the disk.
    pub issued: u64,
    pub reserved: u64,
}

impl Writer {
    /// Begins a run, at a revision above all that earlier runs may have issued.
    pub fn start(connection: Connection) -> rusqlite::Result<Self> {
        let issued = table::reserved(&connection)? + 1;
        let reserved = issued - 1 + BLOCK;
        table::reserve(&connection, reserved)?;
        Ok(Self { connection, memory: Memory::new(Revision(issued)), issued, reserved })
    }

    /// Settles as many of the first `writes` as fit in a commit, one at least, and returns their outcomes.
    pub fn apply(&mut self, writes: &[(Key, Write)]) -> Vec<Outcome> {
        match self.commit(writes) {
            Ok(outcomes) => outcomes,
            // A write that does not fit on the disk must not take a touch or a deletion down with it.
            Err(_) if writes.len() > 1 => writes.chunks(1).flat_map(|write| self.apply(write)).collect(),
            Err(error) => vec![Err(error)],
        }
    }

    fn commit(&mut self, writes: &[(Key, Write)]) -> Result<Vec<Outcome>, Error> {
        let Self { connection, memory, issued, reserved } = self;
        let committed = table::transaction(connection, || {
            let (outcomes, changes) = stage(connection, memory, issued, writes)?;
            // Top up early when the disk is written anyway, so that touches all but never have to.
            let margin = if changes.iter().any(|change| change.durable) { BLOCK / 2 } else { 0 };
            let mut limit = *reserved;
            if *issued + margin > limit && !changes.is_empty() {
                limit = *issued + BLOCK;
                table::reserve(connection, limit)?;
            }
            // Readers may find the batch in the table from the commit on, and need this to hide it.
            memory.state.lock().committing = changes;
            Ok((outcomes, limit))
        });
        let (outcomes, limit) = committed.inspect_err(|_| memory.state.lock().committing.clear())?;
        *reserved = limit;
        memory.publish(Instant::now());
        Ok(outcomes)
    }
}

/// Makes the writes whose conditions hold, in the open transaction. Touches and conflicts only read.
fn stage(
    connection: &Connection,
    memory: &Memory,
    issued: &mut u64,
    writes: &[(Key, Write)],
) -> Result<(Vec<Outcome>, Vec<Change>), Error> {
    let (mut outcomes, mut changes, mut bytes) = (Vec::new(), Vec::new(), 0);
    let mut staged: BTreeMap<&Key, Option<Version>> = BTreeMap::new();
    for (key, write) in writes {
        let known = staged.get(key).cloned().or_else(|| memory.state.lock().touched(key).map(Some));
        let previous = known.map_or_else(|| table::get(connection, key), Ok)?;
        let (expect, value) = match write {
            Write::Create(value) => (None, Some(value)),
            Write::Update { expect, value } | Write::Touch { expect, value } => (Some(*expect), Some(value)),
            Write::Delete { expect } => (Some(*expect), None),
        };
        if previous.as_ref().map(|version| version.revision) != expect {
            outcomes.push(Err(Error::Conflict));
            continue;
        }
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
    Ok((outcomes, changes))
}
