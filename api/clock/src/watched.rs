//! A value that several tasks follow. Tokio's `watch` wakes its receivers in an order that no seed decides, so it
//! suits only values that one task follows. This wakes them in the order in which they began to wait.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::RwLock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Watched<T> {
    value: RwLock<T>,
    signal: Arc<Signal>,
}

#[derive(Default)]
struct Signal {
    version: AtomicU64,
    changed: Notify,
}

/// Tells of the changes after it was made.
pub struct Changes {
    signal: Arc<Signal>,
    seen: u64,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self { value: RwLock::new(value), signal: Arc::default() }
    }

    /// Holds up every change until the result is dropped.
    pub fn borrow(&self) -> impl Deref<Target = T> {
        self.value.read_recursive()
    }

    pub fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        self.send_if_modified(|value| {
            modify(value);
            true
        });
    }

    /// `modify` returns whether it changed the value.
    pub fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) {
        if modify(&mut self.value.write()) {
            self.signal.version.fetch_add(1, Ordering::SeqCst);
            self.signal.changed.notify_waiters();
        }
    }

    pub fn subscribe(&self) -> Changes {
        Changes { signal: self.signal.clone(), seen: self.signal.version.load(Ordering::SeqCst) }
    }
}

impl Changes {
    /// Waits for a change that it has not yet told of. Safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            // Made before the look at the version, so that no change falls between the two.
            let notified = self.signal.changed.notified();
            let version = self.signal.version.load(Ordering::SeqCst);
            if std::mem::replace(&mut self.seen, version) != version {
                return;
            }
            notified.await;
        }
    }

    pub fn mark_unchanged(&mut self) {
        self.seen = self.signal.version.load(Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn followers_wake_in_the_order_in_which_they_waited() {
        let (value, woken) = (Watched::new(0), Arc::new(Watched::new(Vec::new())));
        for number in 0..20 {
            let (mut changes, woken) = (value.subscribe(), woken.clone());
            tokio::spawn(async move {
                changes.changed().await;
                woken.send_modify(|woken| woken.push(number));
            });
        }
        sleep(Duration::from_secs(1)).await;
        value.send_modify(|value| *value = 1);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(*woken.borrow(), (0..20).collect::<Vec<_>>());
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_is_told_once_even_if_nobody_was_waiting() {
        let value = Watched::new(0);
        let mut changes = value.subscribe();
        value.send_modify(|value| *value = 1);
        assert!(timeout(Duration::from_secs(1), changes.changed()).await.is_ok());
        value.send_if_modified(|_| false);
        assert!(timeout(Duration::from_secs(1), changes.changed()).await.is_err());
    }
}
