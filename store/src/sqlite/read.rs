//! Reads: a snapshot of the table, corrected from memory to one published revision. None waits for a commit.
//! A touch is a read and a change of memory, so it is here too.

use rusqlite::Connection;
use tokio::time::Instant;

use super::{
    memory::{Corrections, Memory},
    table,
};
use crate::{Error, Event, Key, Page, Revision, Scan, Version};

/// A page ends with the entry that reaches this many bytes.
const PAGE_BYTES: usize = 256 << 10;

pub(super) struct Reader<'a> {
    pub connection: &'a Connection,
    pub memory: &'a Memory,
}

impl Reader<'_> {
    pub fn get(&self, key: &Key) -> Result<Option<Version>, Error> {
        let (seen_at, version) = self.get_with_revision(key)?;
        Ok(version.inspect(|version| self.memory.state.lock().remember(key, version, seen_at)))
    }

    /// Makes a touch without the writer. Returns none if it has to take its turn there after all.
    pub fn touch(&self, key: &Key, expect: Revision, value: &[u8], now: Instant) -> Result<Option<Revision>, Error> {
        let (seen_at, previous) = self.get_with_revision(key)?;
        if previous.as_ref().map(|version| version.revision) != Some(expect) {
            return Err(Error::Conflict);
        }
        let value = Some(bytes::Bytes::copy_from_slice(value));
        let event = |revision| Event { name: key.name.clone(), revision, value, previous };
        Ok(self.memory.overtake(key, seen_at, event, now))
    }

    fn get_with_revision(&self, key: &Key) -> Result<(Revision, Option<Version>), Error> {
        table::transaction(self.connection, || {
            let (revision, mut corrections) = self.pin(&key.collection, None, &|name| name == key.name)?;
            Ok((revision, corrections.remove(&key.name).map_or_else(|| table::get(self.connection, key), Ok)?))
        })
    }

    pub fn scan(&self, scan: &Scan) -> Result<Page, Error> {
        table::transaction(self.connection, || {
            let (revision, corrections) = self.pin_range(scan)?;
            let mut corrections = corrections.into_iter().peekable();
            let mut page = Page { entries: Vec::new(), revision, more: false };
            let mut bytes = 0;
            // Returns false once an entry has not fitted.
            let mut offer = |name: String, version: Option<Version>| {
                if let Some(version) = version {
                    page.more = page.entries.len() >= scan.limit.max(1) || bytes >= PAGE_BYTES;
                    if !page.more {
                        bytes += size_of::<(String, Version)>() + name.len() + version.value.len();
                        page.entries.push((name, version));
                    }
                }
                !page.more
            };
            table::walk(self.connection, scan, &mut |name, row| {
                while let Some((earlier, version)) = corrections.next_if(|(other, _)| *other < name) {
                    if !offer(earlier, version) {
                        return false;
                    }
                }
                let corrected = corrections.next_if(|(other, _)| *other == name);
                offer(name, corrected.map_or(Some(row), |(_, version)| version))
            })?;
            corrections.all(|(name, version)| offer(name, version));
            Ok(page)
        })
    }

    pub fn count(&self, scan: &Scan) -> Result<u64, Error> {
        table::transaction(self.connection, || {
            let (_, corrections) = self.pin_range(scan)?;
            let mut count = table::count(self.connection, scan)?;
            for (name, version) in corrections {
                let counted = table::contains(self.connection, &scan.range.collection, &name)?;
                count = count + u64::from(version.is_some()) - u64::from(counted);
            }
            Ok(count)
        })
    }

    fn pin_range(&self, scan: &Scan) -> Result<(Revision, Corrections), Error> {
        let wanted = |name: &str| name.starts_with(&scan.range.prefix) && Some(name) > scan.after.as_deref();
        self.pin(&scan.range.collection, scan.at, &wanted)
    }

    /// Fixes the open transaction's snapshot, and returns the revision to show with the corrections that lead to it.
    fn pin(
        &self,
        collection: &str,
        at: Option<Revision>,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<(Revision, Corrections), Error> {
        loop {
            // The order matters. The snapshot holds every durable write up to a revision read before it, and memory
            // that is read after it knows of every later write that it may hold.
            let published = self.memory.state.lock().revision;
            let revision = at.unwrap_or(published);
            if revision > published {
                return Err(Error::Gone(revision));
            }
            // A transaction takes its snapshot at its first read.
            table::reserved(self.connection)?;
            let corrections = self.memory.state.lock().corrections(collection, revision, wanted);
            match corrections {
                // The whole history has turned over since the first line. The present is never gone.
                Err(Error::Gone(_)) if at.is_none() => {
                    table::run(self.connection, "COMMIT")?;
                    table::run(self.connection, "BEGIN")?;
                }
                result => return Ok((revision, result?)),
            }
        }
    }
}
