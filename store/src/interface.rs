//! What every backend promises. The contract suite holds each of them to it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;

/// The position of a write among all writes of a store. None is ever used twice, even across a crash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where a value lives. Each collection has a history of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub collection: Arc<str>,
    pub name: String,
}

/// A value, with the revision of the write that made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub value: Bytes,
    pub revision: Revision,
}

/// The keys of one collection whose names start with `prefix`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub collection: Arc<str>,
    pub prefix: String,
}

/// A request for one page of a range, in byte order of the names.
#[derive(Clone, Debug)]
pub struct Scan {
    pub range: Range,
    /// Start after this name.
    pub after: Option<String>,
    /// Read the range as it was at this revision, rather than as it is now.
    pub at: Option<Revision>,
    /// At most this many entries. The store may return fewer to bound a page's bytes, but one at least.
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    pub entries: Vec<(String, Version)>,
    /// The revision that the page shows. Pass it as [`Scan::at`] for the next page, or watch from it.
    pub revision: Revision,
    /// Whether any entry follows the last one of this page.
    pub more: bool,
}

/// One conditional change of one key.
#[derive(Clone, Debug)]
pub enum Write {
    /// Fails with [`Error::Conflict`] if the key exists.
    Create(Bytes),
    /// Fails with [`Error::Conflict`] unless the key is at `expect`.
    Update { expect: Revision, value: Bytes },
    /// An update that keeps what exists running, or leads to its deletion. A backend that is short of space takes it
    /// from a reserve, for as long as that lasts. To any other it is a [`Write::Update`].
    Upkeep { expect: Revision, value: Bytes },
    /// An update that need not reach the disk. It gets a revision and an event like any other, but after a
    /// restart the key may be back at its last durable version. It need not wait for the writes of other keys.
    Touch { expect: Revision, value: Bytes },
    /// Fails with [`Error::Conflict`] unless the key is at `expect`.
    Delete { expect: Revision },
}

impl Write {
    /// The revision that the key must be at, or none if it must be absent.
    pub fn expect(&self) -> Option<Revision> {
        match self {
            Self::Create(_) => None,
            Self::Update { expect, .. }
            | Self::Upkeep { expect, .. }
            | Self::Touch { expect, .. }
            | Self::Delete { expect } => Some(*expect),
        }
    }

    /// None for a deletion.
    pub fn value(&self) -> Option<&Bytes> {
        match self {
            Self::Create(value)
            | Self::Update { value, .. }
            | Self::Upkeep { value, .. }
            | Self::Touch { value, .. } => Some(value),
            Self::Delete { .. } => None,
        }
    }
}

/// A further condition of a write: that another key, which is never touched, is still at this revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    pub key: Key,
    pub revision: Revision,
}

/// What each living process that shares the store has announced, by name.
pub type Members = BTreeMap<String, Bytes>;

/// One write, as watchers see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub name: String,
    pub revision: Revision,
    /// The new value, or none for a deletion.
    pub value: Option<Bytes>,
    /// What the write replaced, or none for a creation.
    pub previous: Option<Version>,
}

#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    #[error("the key is not at the expected revision")]
    Conflict,
    /// The revision has left the history, or this store never issued it.
    #[error("revision {0} is not in the history")]
    Gone(Revision),
    /// There is no room for this write. Deletions, and updates that add nothing, are the last to be refused.
    #[error("{0}")]
    Full(String),
    /// The backend failed. The message names the cause and the remedy.
    #[error("{0}")]
    Unavailable(String),
}

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Reads a key. Every write acknowledged before the call is visible.
    async fn get(&self, key: &Key) -> Result<Option<Version>, Error>;

    async fn scan(&self, scan: &Scan) -> Result<Page, Error>;

    /// Counts the entries that `scan` would reach with no limit.
    async fn count(&self, scan: &Scan) -> Result<u64, Error>;

    /// Returns once the write survives a power cut ([`Write::Touch`] apart). Nobody sees it any earlier.
    /// Dropping the future does not undo the write.
    async fn write(&self, key: &Key, write: Write) -> Result<Revision, Error> {
        self.write_if(key, write, &[]).await
    }

    /// The same, in one step with checking the guards. One that fails gives [`Error::Conflict`], or
    /// [`Error::Unavailable`] if it is that of a [`Hold`].
    async fn write_if(&self, key: &Key, write: Write, guards: &[Guard]) -> Result<Revision, Error>;

    /// Follows the writes to `range` after the revision `after`, or from now on.
    async fn watch(&self, range: &Range, after: Option<Revision>) -> Result<Box<dyn Watch>, Error>;

    /// Returns once every write that was acknowledged before the call, to any process, is waiting in the open watches.
    async fn catch_up(&self) -> Result<(), Error>;

    /// Waits, in the order of asking, until nobody else among all processes holds this name. Names are few, and have no
    /// slash. Safe to cancel.
    async fn hold(&self, name: &str) -> Result<Box<dyn Hold>, Error>;

    /// Lists this process among the members, for as long as it lives and reaches the store.
    fn announce(&self, name: &str, card: Bytes);

    fn members(&self) -> tokio::sync::watch::Receiver<Members>;
}

/// Dropping it lets the next in line go ahead.
#[async_trait]
pub trait Hold: Send + Sync {
    /// Fences a write, which then cannot happen once anybody else has got the name. None if it cannot be lost.
    fn guard(&self) -> Option<Guard>;

    /// Returns when the name may be another's. That can be late: only the guard makes a write safe.
    async fn lost(&self);
}

/// Delivers in revision order or ends with an error; it never skips. One that is not read holds no memory.
#[async_trait]
pub trait Watch: Send {
    /// Waits for the next events: at least one, and a bounded number of bytes. Safe to cancel.
    async fn next(&mut self) -> Result<Vec<Arc<Event>>, Error>;

    /// The newest revision up to which everything has been delivered. A new watch can resume from it.
    fn progress(&mut self) -> Revision;
}
