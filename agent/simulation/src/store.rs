//! The store of one server process: SQLite, with each commit handed to the history before anyone else can see it.

use std::{
    sync::OnceLock,
    task::{Context, Poll, Waker},
};

use async_trait::async_trait;
use coracle_clock::Watched;
use coracle_control::scheduler::Scheduler;
use coracle_store::{
    Error, Guard, Hold, Key, Members, Page, Range, Revision, Scan, Sqlite, Store, Version, Watch, Write,
};

use crate::{dice::Dice, history::History};

tokio::task_local! {
    /// Whose request is being served.
    pub static ACTOR: String;
}

pub struct Recorded {
    pub sqlite: Sqlite,
    /// How many more durable writes the process lives to see.
    pub fuse: Watched<Option<usize>>,
    pub scheduler: OnceLock<Scheduler>,
    history: History,
    dice: Dice,
}

impl Recorded {
    pub fn new(sqlite: Sqlite, history: History, dice: Dice) -> Self {
        Self { sqlite, fuse: Watched::default(), scheduler: OnceLock::new(), history, dice }
    }

    pub fn is_dead(&self) -> bool {
        *self.fuse.borrow() == Some(0)
    }

    /// Gives other tasks some turns, so that seeds differ in how requests interleave.
    async fn dawdle(&self) {
        for _ in 0..self.dice.between(0, 2) {
            tokio::task::yield_now().await;
        }
    }
}

/// The inline store commits at once and only then yields. Nothing may run, or be cancelled, between that and the record.
fn at_once<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
    }
}

#[async_trait]
impl Store for Recorded {
    async fn get(&self, key: &Key) -> Result<Option<Version>, Error> {
        self.sqlite.get(key).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, Error> {
        self.sqlite.scan(scan).await
    }

    async fn count(&self, scan: &Scan) -> Result<u64, Error> {
        self.sqlite.count(scan).await
    }

    async fn write_if(&self, key: &Key, write: Write, guards: &[Guard]) -> Result<Revision, Error> {
        let is_heartbeat = matches!(write, Write::Touch { .. });
        if !is_heartbeat {
            self.dawdle().await;
        }
        if self.is_dead() {
            return Err(Error::Unavailable("the server has crashed".into()));
        }
        let value = write.value().cloned();
        let revision = at_once(self.sqlite.write_if(key, write, guards))?;
        let actor = ACTOR.try_with(String::clone).unwrap_or_else(|_| "server".into());
        self.history.commit(&actor, key, value.as_deref(), revision, is_heartbeat);
        if let Some(scheduler) = self.scheduler.get() {
            self.history.require(scheduler.check_invariant());
        }
        if !is_heartbeat {
            self.fuse.send_if_modified(|fuse| fuse.as_mut().map(|left| *left -= 1).is_some());
            self.dawdle().await;
        }
        Ok(revision)
    }

    async fn watch(&self, range: &Range, after: Option<Revision>) -> Result<Box<dyn Watch>, Error> {
        self.sqlite.watch(range, after).await
    }

    async fn catch_up(&self) -> Result<(), Error> {
        self.sqlite.catch_up().await
    }

    async fn hold(&self, name: &str) -> Result<Box<dyn Hold>, Error> {
        self.sqlite.hold(name).await
    }

    fn announce(&self, name: &str, card: bytes::Bytes) {
        self.sqlite.announce(name, card);
    }

    fn members(&self) -> tokio::sync::watch::Receiver<Members> {
        self.sqlite.members()
    }
}
