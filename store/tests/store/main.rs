//! The contract, run against each form of the store, and what only one of them promises.

mod contract;
mod crash;
mod damage;
#[cfg(feature = "etcd")]
mod etcd;
mod on_disk;
mod retention;
mod shorthand;

use std::sync::Arc;

use contract::Harness;
use coracle_store::{Sqlite, Store};
use tempfile::TempDir;

struct Threaded(Arc<Sqlite>, TempDir);

impl Threaded {
    fn open_in(folder: TempDir) -> Self {
        Self(Arc::new(Sqlite::open(&folder.path().join("db")).unwrap()), folder)
    }
}

impl Harness for Threaded {
    async fn open() -> Self {
        Self::open_in(TempDir::new().unwrap())
    }

    fn store(&self) -> Arc<dyn Store> {
        self.0.clone()
    }

    async fn restart(self) -> Self {
        drop(self.0);
        Self::open_in(self.1)
    }

    async fn compact(&self) {
        self.0.expire_history();
    }
}

struct Inline(Arc<Sqlite>);

impl Harness for Inline {
    async fn open() -> Self {
        Self(Arc::new(Sqlite::inline_in_memory()))
    }

    fn store(&self) -> Arc<dyn Store> {
        self.0.clone()
    }

    async fn restart(self) -> Self {
        Self(Arc::new(self.0.reopen()))
    }

    async fn compact(&self) {
        self.0.expire_history();
    }
}

contract::suite!(threaded, crate::Threaded, tokio::test(flavor = "multi_thread", worker_threads = 2));
contract::suite!(inline, crate::Inline, tokio::test(start_paused = true));
