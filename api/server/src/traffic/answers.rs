//! Room for the stored bytes that reads are sending. A list cannot be refused once it has begun, so it waits its turn.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Account, Load, Traffic,
    ledger::{Holder, entries, refusal},
    limits::SMALL_ANSWER,
};
use crate::Failure;

#[derive(Default)]
pub(super) struct Answers(Mutex<BTreeMap<Holder, Weak<Semaphore>>>);

/// It is given back when this is dropped.
#[derive(Default)]
pub(crate) struct Room(Vec<OwnedSemaphorePermit>);

impl Traffic {
    pub(crate) fn room_now(&self, account: &Account, bytes: usize) -> Result<Room, Failure> {
        let permit = |(pool, bytes): (Arc<Semaphore>, _)| pool.try_acquire_many_owned(bytes).map_err(|_| no_room());
        self.pools(account, bytes).into_iter().map(permit).collect::<Result<_, _>>().map(Room)
    }

    /// The caller must hold no other room.
    pub(crate) async fn room(&self, account: &Account, bytes: usize) -> Room {
        let mut room = Room::default();
        for (pool, bytes) in self.pools(account, bytes) {
            room.0.extend(pool.acquire_many_owned(bytes).await);
        }
        room
    }

    /// What the bytes count towards, and how many of them each can be asked for.
    fn pools(&self, account: &Account, bytes: usize) -> Vec<(Arc<Semaphore>, u32)> {
        if bytes <= SMALL_ANSWER || *account == Account::Own {
            return Vec::new();
        }
        let mut known = self.answers.0.lock();
        known.retain(|_, pool| pool.strong_count() > 0);
        let pool = |(holder, limit, _)| {
            let entry = known.entry(holder).or_default();
            let pool = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(limit)));
            *entry = Arc::downgrade(&pool);
            (pool, bytes.min(limit) as u32)
        };
        entries(account, Load::AnswerBytes).map(pool).collect()
    }
}

pub(crate) fn no_room() -> Failure {
    refusal(format_args!("the {} are at their limit", Load::AnswerBytes.limit().what))
}
