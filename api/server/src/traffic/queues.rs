//! The loads that are waited for, as they soon pass: large answers and large writes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use coracle_clock::Instant;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout_at,
};

use super::{
    Account, Load, Traffic,
    ledger::{Holder, entries, refusal},
    limits::{LONG_LIST, MAX_UNSENT, ROOM_TIMEOUT, SMALL_ANSWER, SMALL_BODY},
    outflow::Unsent,
};
use crate::Failure;

/// Those that are in use.
#[derive(Default)]
pub(super) struct Queues(Mutex<BTreeMap<(Load, Holder), Weak<Semaphore>>>);

/// It is given back when this is dropped.
#[derive(Default)]
pub(crate) struct Room(Vec<OwnedSemaphorePermit>);

impl Queues {
    fn get(&self, load: Load, holder: Holder, size: usize) -> Arc<Semaphore> {
        let mut known = self.0.lock();
        known.retain(|_, queue| queue.strong_count() > 0);
        let entry = known.entry((load, holder)).or_default();
        let queue = entry.upgrade().unwrap_or_else(|| Arc::new(Semaphore::new(size)));
        *entry = Arc::downgrade(&queue);
        queue
    }
}

impl Traffic {
    /// A write takes several times the memory of its body, so a client's large ones are made one at a time.
    pub(crate) async fn turn_to_unfold(&self, account: &Account, body_bytes: usize) -> Option<OwnedSemaphorePermit> {
        let queue = (body_bytes > SMALL_BODY).then(|| self.queues.get(Load::Unfolded, Holder::One(account.clone()), 1));
        queue?.acquire_owned().await.ok()
    }

    /// Room for stored bytes that are about to be sent.
    pub(crate) fn room_now(&self, account: &Account, bytes: usize) -> Option<Room> {
        let permit = |(_, queue, bytes): (_, Arc<Semaphore>, _)| queue.try_acquire_many_owned(bytes).ok();
        self.answer_queues(account, bytes).into_iter().map(permit).collect::<Option<_>>().map(Room)
    }

    pub(crate) async fn room_soon(&self, account: &Account, bytes: usize) -> Result<Room, Failure> {
        // This has the users who are not reading cut off. A node waits only for its own link.
        let _crowding = (!account.is_node()).then(|| Unsent::new(&self.backlog, MAX_UNSENT + 1));
        let (mut room, deadline) = (Room::default(), Instant::now() + ROOM_TIMEOUT);
        for (load, queue, bytes) in self.answer_queues(account, bytes) {
            let (permit, what) = (timeout_at(deadline, queue.acquire_many_owned(bytes)).await, load.limit().what);
            room.0.extend(permit.map_err(|_| refusal(format_args!("the {what} are at their limit")))?);
        }
        Ok(room)
    }

    /// What the bytes count towards, and how many of them each can be asked for.
    fn answer_queues(&self, account: &Account, bytes: usize) -> Vec<(Load, Arc<Semaphore>, u32)> {
        if bytes <= SMALL_ANSWER || *account == Account::Own {
            return Vec::new();
        }
        // Long answers wait in their own queue first, so that they hold up no short one.
        let loads = (bytes >= LONG_LIST).then_some(Load::LongAnswerBytes).into_iter().chain([Load::AnswerBytes]);
        let queue = |load, (holder, limit, _)| (load, self.queues.get(load, holder, limit), bytes.min(limit) as u32);
        loads.flat_map(|load| entries(account, load).map(move |entry| queue(load, entry))).collect()
    }
}
