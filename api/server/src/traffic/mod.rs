//! What keeps one client from harming the others: shares of the server, and limits of size and time.
//!
//! Nothing here runs in the background, or sets a timer while no client is being waited for.

mod connection;
mod gzip;
mod intake;
mod ledger;
pub(crate) mod limits;
mod outflow;
mod queues;

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) use self::{
    connection::{Connection, Strangers},
    intake::{discard, read},
    ledger::{Account, Share, tied},
    limits::Load,
    outflow::{metered, supervised},
    queues::Room,
};
use self::{ledger::Ledger, outflow::Backlog, queues::Queues};

pub(crate) struct Traffic {
    ledger: Arc<Ledger>,
    queues: Queues,
    backlog: Arc<Backlog>,
    compressors: Arc<Semaphore>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            ledger: Arc::default(),
            queues: Queues::default(),
            backlog: Arc::default(),
            compressors: Arc::new(Semaphore::new(limits::MAX_COMPRESSORS)),
        }
    }
}
