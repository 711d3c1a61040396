//! What pods draw from the server besides themselves: ConfigMaps, Secrets, tokens and the bindings of claims.
//!
//! Each is a [`Feed`], kept current by a task for exactly as long as somebody holds it.

mod objects;
mod tokens;

use std::{ops::Deref, sync::Arc};

use coracle_clock::{Changes, Watched};
use futures_util::future::BoxFuture;
pub use objects::{Content, Copies, Held, Reference, Shelf};
pub use tokens::{Token, follow_token};
use tokio::task::AbortHandle;

pub struct Feed<T> {
    latest: Arc<Watched<T>>,
    task: AbortHandle,
}

impl<T: Default> Feed<T> {
    pub fn start(fill: impl FnOnce(Arc<Watched<T>>) -> BoxFuture<'static, ()>) -> Self {
        let latest = Arc::<Watched<T>>::default();
        Self { task: tokio::spawn(fill(latest.clone())).abort_handle(), latest }
    }

    /// Holds up the feed until the result is dropped.
    pub fn latest(&self) -> impl Deref<Target = T> {
        self.latest.borrow()
    }

    pub fn changes(&self) -> Changes {
        self.latest.subscribe()
    }
}

impl<T> Drop for Feed<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
