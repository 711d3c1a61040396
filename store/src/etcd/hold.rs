//! Holds among processes. Each that wants a name puts a key in its line, and the oldest key holds it.
//!
//! Whoever is first stays first until its key changes or goes, so that key's revision is the fence. A process that
//! restarts writes its key anew, which ends its former hold at once.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    Shared,
    client::PAUSE,
    layout::HOLDS,
    wire::{self, Found, Range, Txn},
};
use crate::{Error, Guard, Hold, Key, Revision, turns::Turn};

/// The collection that the guard of a hold names. Its name is the key in etcd.
const COLLECTION: &str = "";

pub fn is_hold(guard: &Guard) -> bool {
    *guard.key.collection == *COLLECTION
}

/// Holds under which a write went unanswered. It might still land, after its maker has looked and planned anew. So the
/// hold is given up, and whoever has it next knows that it never will.
#[derive(Default)]
pub struct Spoiled(Mutex<BTreeMap<String, Revision>>);

impl Spoiled {
    pub fn add(&self, guard: &Guard) {
        let mut spoiled = self.0.lock();
        let newest = spoiled.entry(guard.key.name.clone()).or_default();
        *newest = guard.revision.max(*newest);
    }

    pub fn contains(&self, guard: &Guard) -> bool {
        self.0.lock().get(&guard.key.name).is_some_and(|newest| guard.revision <= *newest)
    }
}

pub fn lost() -> Error {
    Error::Unavailable("this server was out of touch with etcd, and another may have taken over; try again".into())
}

pub struct Ticket {
    shared: Arc<Shared>,
    /// None only while it is dropped.
    turn: Option<Turn>,
    line: Range,
    guard: Guard,
    /// The guard's revision in etcd.
    number: i64,
    lease: i64,
}

impl Ticket {
    pub async fn wait(shared: &Arc<Shared>, name: &str) -> Result<Self, Error> {
        let mut changes = shared.session.lease.subscribe();
        let (turn, lease) = loop {
            // Without a lease all who wait fail together, and not one after another.
            let Some(lease) = shared.session.living_lease().await else {
                return Err(shared.client.line().await.err().unwrap_or_else(lost));
            };
            tokio::select! {
                biased;
                _ = changes.wait_for(|present| *present != Some(lease)) => {}
                turn = shared.turns.take(name) => break (Some(turn), lease),
            }
        };
        let (prefix, line) = (format!("{HOLDS}{name}/"), shared.client.line().await?);
        let key = Key { collection: COLLECTION.into(), name: format!("{prefix}{}", shared.holder) };
        let guard = Guard { key, revision: Revision(0) };
        let mut ticket = Self { shared: shared.clone(), turn, line: Range::prefix(&prefix), guard, number: 0, lease };
        let txn = Txn::of([wire::put(ticket.guard.key.name.clone(), "", lease), ticket.line.clone().read()]);
        changes.mark_unchanged();
        let mut outcome = line.run(txn, super::client::PATIENCE).await.map_err(|fault| line.error(fault))?;
        (ticket.number, ticket.guard.revision) = (outcome.header.revision, line.era.revision(outcome.header.revision));
        let mut waiting = outcome.found(1);
        while ticket.ahead(&waiting).ok_or_else(lost)? > 0 {
            let _ = changes.changed().await;
            changes.borrow_and_update().filter(|present| *present == lease).ok_or_else(lost)?;
            waiting = ticket.look().await?;
        }
        Ok(ticket)
    }

    async fn look(&self) -> Result<Found, Error> {
        Ok(self.shared.client.get(std::slice::from_ref(&self.line)).await?.0.found(0))
    }

    /// None if it has lost its place.
    fn ahead(&self, Found { entries, .. }: &Found) -> Option<usize> {
        entries.iter().find(|entry| entry.revision == self.number && entry.key == self.guard.key.name)?;
        Some(entries.iter().filter(|entry| entry.revision < self.number).count())
    }
}

#[async_trait]
impl Hold for Ticket {
    fn guard(&self) -> Option<Guard> {
        Some(self.guard.clone())
    }

    async fn lost(&self) {
        let (mut known, mut changes) = (self.shared.session.lease.subscribe(), self.shared.session.lease.subscribe());
        let displaced = async {
            loop {
                match self.look().await {
                    Ok(waiting) if self.ahead(&waiting).is_none() => return,
                    Ok(_) => drop(changes.changed().await),
                    Err(_) => sleep(PAUSE).await,
                }
            }
        };
        let in_doubt = |lease: &Option<i64>| *lease != Some(self.lease) || self.shared.spoiled.contains(&self.guard);
        tokio::select! {
            _ = async { known.wait_for(in_doubt).await.is_ok() } => {}
            () = displaced => {}
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.turn = None;
        self.shared.session.stir();
    }
}
