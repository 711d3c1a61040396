//! Lets callers that want the same thing take turns, and leave a value for those waiting behind them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// Keeps a key only while somebody holds it or waits for it.
#[derive(Default)]
pub struct Turns<T>(parking_lot::Mutex<BTreeMap<String, Weak<Mutex<T>>>>);

impl<T: Default> Turns<T> {
    pub async fn wait(&self, key: &str) -> OwnedMutexGuard<T> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(key).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(key.to_owned(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }

    /// Later callers start a queue of their own, and do not see this one's value.
    pub fn close(&self, key: &str) {
        self.0.lock().remove(key);
    }
}
