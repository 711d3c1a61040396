//! One lock for each name, which exists only while somebody holds it or waits for it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

pub type Guard = OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Locks(parking_lot::Mutex<BTreeMap<String, Weak<Mutex<()>>>>);

impl Locks {
    pub async fn lock(&self, name: &str) -> Guard {
        self.find_or_add(name).lock_owned().await
    }

    fn find_or_add(&self, name: &str) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.insert(name.to_owned(), Arc::downgrade(&lock));
            lock
        })
    }
}
