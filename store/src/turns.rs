//! Holds among the tasks of one process.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::{Guard, Hold};

#[derive(Default)]
pub(crate) struct Turns(parking_lot::Mutex<BTreeMap<String, Arc<Mutex<()>>>>);

pub(crate) struct Turn {
    _lock: OwnedMutexGuard<()>,
}

impl Turns {
    pub async fn take(&self, name: &str) -> Turn {
        Turn { _lock: self.lock(name).lock_owned().await }
    }

    /// None if somebody has the turn or waits for it.
    #[cfg(feature = "etcd")]
    pub fn take_if_free(&self, name: &str) -> Option<Turn> {
        Some(Turn { _lock: self.lock(name).try_lock_owned().ok()? })
    }

    fn lock(&self, name: &str) -> Arc<Mutex<()>> {
        self.0.lock().entry(name.to_owned()).or_default().clone()
    }
}

#[async_trait]
impl Hold for Turn {
    fn guard(&self) -> Option<Guard> {
        None
    }

    async fn lost(&self) {
        std::future::pending().await
    }
}
