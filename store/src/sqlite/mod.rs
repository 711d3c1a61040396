//! The store of a single server: current values in SQLite, history and touches in memory.
//!
//! `write` and `read` are plain synchronous code over `table` and `memory`. This file only decides where they run:
//! on `threads`, or in the caller.

mod backup;
mod file;
mod mark;
mod memory;
mod read;
mod recent;
mod room;
mod schema;
mod snapshot;
#[cfg(test)]
mod stall_tests;
mod table;
#[cfg(test)]
mod tests;
mod threads;
mod write;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::{sync::watch, task::JoinHandle, time::Instant};

pub use self::backup::{Export, Import};
pub use self::file::OpenError;
use self::{
    memory::{Memory, closed},
    read::Reader,
    threads::Threads,
    write::Writer,
};
use crate::{
    Error, Guard, Hold, Key, Members, Page, Range, Revision, Scan, Store, Version, Watch, Write, cursor::Cursor,
    turns::Turns,
};

/// A [`Store`] on SQLite. Dropping it finishes the queued writes, closes the database and ends its watches.
pub struct Sqlite {
    engine: Engine,
    memory: Arc<Memory>,
    sweeper: Mutex<Option<JoinHandle<()>>>,
    turns: Turns,
    members: watch::Sender<Members>,
    /// After `engine`, so that watches end only when the last write has been published.
    _closer: Closer,
}

enum Engine {
    Threads(Threads),
    /// Empty once [`Sqlite::reopen`] has taken the database.
    Inline(Box<Mutex<Option<Writer>>>),
}

impl Sqlite {
    /// Opens, creates or migrates the database at `path`, which nobody else may have open. It blocks, and needs no
    /// runtime. The files `-wal`, `-shm`, `-lock` and `-mark` appear beside it.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let (threads, memory) = Threads::start(Writer::open(path)?)?;
        Ok(Self::new(Engine::Threads(threads), memory))
    }

    /// An empty store for tests and simulations. It has no file and no threads, so it runs on a paused clock.
    pub fn inline_in_memory() -> Self {
        let mut connection = Connection::open_in_memory().expect("a database in memory needs only memory");
        schema::migrate(&mut connection, 0, schema::MIGRATIONS).expect("the migrations apply to an empty database");
        Self::inline(connection)
    }

    /// The same data as after a crash: touches and history are lost. This store fails from now on, as do its watches.
    ///
    /// # Panics
    /// Unless the store came from [`Sqlite::inline_in_memory`] or from here, and has not been reopened before.
    #[must_use = "the data moves to the returned store"]
    pub fn reopen(&self) -> Self {
        let Engine::Inline(writer) = &self.engine else { panic!("a store on disk is reopened by dropping it") };
        let writer = writer.lock().take().expect("the data has moved to the store that the first reopen returned");
        self.memory.close();
        Self::inline(writer.connection)
    }

    /// For an owner who cannot be sure to hold the last reference. Dropping the result blocks until the queued writes
    /// are done and the database is whole without its log. Later writes fail.
    #[must_use = "the writes end when this is dropped"]
    pub fn closing(self: &Arc<Self>) -> impl Drop + use<> {
        struct Closing(Arc<Sqlite>);
        impl Drop for Closing {
            fn drop(&mut self) {
                if let Engine::Threads(threads) = &self.0.engine {
                    threads.end_writes();
                }
            }
        }
        Closing(self.clone())
    }

    /// Drops all history, as five quiet minutes would.
    pub fn expire_history(&self) {
        self.memory.state.lock().history.clear();
    }

    fn inline(connection: Connection) -> Self {
        let writer = Writer::start(connection, None).expect("a database in memory needs only memory");
        let memory = writer.memory.clone();
        Self::new(Engine::Inline(Box::new(Mutex::new(Some(writer)))), memory)
    }

    fn new(engine: Engine, memory: Arc<Memory>) -> Self {
        Self {
            engine,
            _closer: Closer(memory.clone()),
            memory,
            sweeper: Mutex::new(None),
            turns: Turns::default(),
            members: watch::Sender::default(),
        }
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, Error> + Send + 'static,
        bytes: fn(&T) -> usize,
    ) -> Result<T, Error> {
        match &self.engine {
            Engine::Threads(threads) => threads.read(read, bytes).await,
            Engine::Inline(writer) => {
                // Nothing here waits, so a caller's loop would otherwise starve every other task.
                tokio::task::coop::consume_budget().await;
                let writer = writer.lock();
                read(&Reader { connection: &writer.as_ref().ok_or_else(closed)?.connection, memory: &self.memory })
            }
        }
    }

    /// Started by a write rather than by `open`, which may come before the runtime.
    fn ensure_sweeper(&self) {
        let mut sweeper = self.sweeper.lock();
        if sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            *sweeper = Some(tokio::spawn(self.memory.clone().sweep()));
        }
    }

    /// Makes the answer to a request for the past independent of when the last sweep was.
    fn expire_before_reading(&self, past: Option<Revision>) {
        if past.is_some() {
            self.memory.state.lock().history.trim(Instant::now());
        }
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn get(&self, key: &Key) -> Result<Option<Version>, Error> {
        tokio::task::coop::consume_budget().await;
        if let Some(version) = self.memory.state.lock().recall(key) {
            return Ok(Some(version));
        }
        let key = key.clone();
        self.read(move |reader| reader.get(&key), |found| found.as_ref().map_or(0, |version| version.value.len())).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, Error> {
        self.expire_before_reading(scan.at);
        let scan = scan.clone();
        self.read(
            move |reader| reader.scan(&scan),
            |page| page.entries.iter().map(|(_, version)| version.value.len()).sum(),
        )
        .await
    }

    async fn count(&self, scan: &Scan) -> Result<u64, Error> {
        self.expire_before_reading(scan.at);
        let scan = scan.clone();
        self.read(move |reader| reader.count(&scan), |_| 0).await
    }

    async fn write_if(&self, key: &Key, write: Write, guards: &[Guard]) -> Result<Revision, Error> {
        self.ensure_sweeper();
        match &self.engine {
            Engine::Threads(threads) => {
                if let (Write::Touch { expect, value }, []) = (&write, guards) {
                    let (key, expect, value, now) = (key.clone(), *expect, value.clone(), Instant::now());
                    if let Some(revision) =
                        threads.read(move |reader| reader.touch(&key, expect, &value, now), |_| 0).await?
                    {
                        return Ok(revision);
                    }
                }
                threads.write((key.clone(), write, guards.into())).await
            }
            Engine::Inline(writer) => {
                let outcome =
                    writer.lock().as_mut().ok_or_else(closed)?.apply(&[(key.clone(), write, guards.into())]).remove(0);
                // Watchers get a turn, as they would during a sync.
                tokio::task::yield_now().await;
                outcome
            }
        }
    }

    async fn watch(&self, range: &Range, after: Option<Revision>) -> Result<Box<dyn Watch>, Error> {
        self.expire_before_reading(after);
        Ok(Box::new(Cursor::new(&self.memory, range, after)?))
    }

    async fn catch_up(&self) -> Result<(), Error> {
        // A write is published before it is acknowledged.
        Ok(())
    }

    async fn hold(&self, name: &str) -> Result<Box<dyn Hold>, Error> {
        Ok(Box::new(self.turns.take(name).await))
    }

    fn announce(&self, name: &str, card: Bytes) {
        self.members.send_replace([(name.to_owned(), card)].into());
    }

    fn members(&self) -> watch::Receiver<Members> {
        self.members.subscribe()
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        if let Some(sweeper) = self.sweeper.get_mut() {
            sweeper.abort();
        }
    }
}

struct Closer(Arc<Memory>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.close();
    }
}
