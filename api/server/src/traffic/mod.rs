//! What keeps one client from harming the others: shares of the server, and limits of size and time.
//!
//! Nothing here runs in the background, or sets a timer while no client is being waited for.

mod answers;
mod connection;
mod gzip;
mod intake;
mod ledger;
pub(crate) mod limits;
mod outflow;

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use self::{answers::Answers, ledger::Ledger, outflow::Backlog};
pub(crate) use self::{
    answers::{Room, no_room},
    connection::{Connection, Strangers},
    intake::{discard, read},
    ledger::{Account, Share, tied},
    limits::Load,
    outflow::{metered, supervised},
};

pub(crate) struct Traffic {
    ledger: Arc<Ledger>,
    answers: Answers,
    backlog: Arc<Backlog>,
    compressors: Arc<Semaphore>,
    large_write: Semaphore,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            ledger: Arc::default(),
            answers: Answers::default(),
            backlog: Arc::default(),
            compressors: Arc::new(Semaphore::new(limits::MAX_COMPRESSORS)),
            large_write: Semaphore::new(1),
        }
    }
}

impl Traffic {
    /// A write takes several times the memory of its body, so large ones are made one at a time.
    pub(crate) async fn turn_to_unfold(&self, body_bytes: usize) -> Option<SemaphorePermit<'_>> {
        if body_bytes > limits::SMALL_BODY { self.large_write.acquire().await.ok() } else { None }
    }
}
