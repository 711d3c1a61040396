//! This process's lease, and what goes with it: its entry among the members, and its places in the lines for holds.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    Shared,
    client::{ATTEMPT, PATIENCE, PAUSE},
    layout::{HOLDS, LIVE, MEMBERS},
    wire::{self, Compare, Lease, Number, Range, Txn},
};
use crate::{Error, Members};

/// How long the others wait for a process that has fallen silent. An election in etcd starts it afresh.
const LIFETIME: Duration = Duration::from_secs(5);
/// A renewal writes nothing.
const RENEWAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Session {
    /// The lease, while it is known to live. Its receivers are also woken whenever anything under `live` may have changed.
    pub lease: watch::Sender<Option<i64>>,
    pub members: watch::Sender<Members>,
    card: Mutex<Option<(String, Bytes)>>,
}

impl Session {
    pub fn stir(&self) {
        self.lease.send_modify(|_| {});
    }

    pub fn announce(&self, name: &str, card: Bytes) {
        *self.card.lock() = Some((name.to_owned(), card));
        self.stir();
    }

    pub async fn living_lease(&self) -> Option<i64> {
        *timeout(PATIENCE, self.lease.subscribe().wait_for(Option::is_some)).await.ok()?.ok()?
    }
}

pub async fn keep_lease(shared: Arc<Shared>) {
    let (mut id, mut expires, mut is_told) = (None, Instant::now(), false);
    let publish = |lease| shared.session.lease.send_if_modified(|known| std::mem::replace(known, lease) != lease);
    loop {
        let sent = Instant::now();
        let mut renewal = std::pin::pin!(renew(&shared, id));
        let outcome = match timeout_at(expires, &mut renewal).await {
            Ok(outcome) => outcome,
            Err(_) => {
                publish(None);
                renewal.await
            }
        };
        match outcome {
            Ok(lease) => {
                (id, expires) = (Some(lease.id).filter(|_| lease.seconds > 0), sent + LIFETIME);
                is_told = false;
                publish(id);
                sleep(if id.is_some() { RENEWAL } else { Duration::ZERO }).await;
            }
            Err(error) => {
                match error {
                    Error::Full(_) if !is_told => {
                        tracing::warn!("this server cannot lead or be listed: {error}");
                        is_told = true;
                    }
                    _ => tracing::debug!("renewing the lease: {error}"),
                }
                if Instant::now() >= expires {
                    publish(None);
                }
                sleep(PAUSE).await;
            }
        }
    }
}

async fn renew(shared: &Shared, id: Option<i64>) -> Result<Lease, Error> {
    let (method, number) = id.map_or((wire::GRANT, LIFETIME.as_secs().cast_signed()), |id| (wire::KEEP_ALIVE, id));
    let line = shared.client.line().await?;
    line.call(method, &Number { number }, ATTEMPT).await.map_err(|fault| line.error(fault))
}

/// Follows the members, stays among them, and gives up the places in line that nobody here wants any more.
pub async fn keep_house(shared: Arc<Shared>) {
    let (mut changes, mut announced) = (shared.session.lease.subscribe(), None);
    loop {
        let lease = *changes.borrow_and_update();
        if let Some(lease) = lease
            && let Err(error) = tidy(&shared, lease, &mut announced).await
        {
            tracing::debug!("following the members: {error}");
            sleep(PAUSE).await;
            continue;
        }
        let _ = changes.changed().await;
    }
}

async fn tidy(shared: &Shared, lease: i64, announced: &mut Option<(i64, Bytes)>) -> Result<(), Error> {
    let (mut members, own) = (Members::new(), format!("/{}", shared.holder));
    for entry in shared.client.get(&[Range::prefix(LIVE)]).await?.0.found(0).entries {
        let path = String::from_utf8_lossy(&entry.key).into_owned();
        if let Some(name) = path.strip_prefix(MEMBERS) {
            members.insert(name.to_owned(), entry.value.into());
        } else if let Some(name) = path.strip_prefix(HOLDS).and_then(|rest| rest.strip_suffix(&own))
            && shared.turns.take_if_free(name).is_some()
        {
            let conditions = vec![Compare::at(path.clone(), entry.revision)];
            shared.client.write(Txn { conditions, ..Txn::of([Range::key(path).delete()]) }).await?;
        }
    }
    let card = shared.session.card.lock().clone();
    // An entry that another process has overwritten stays, or two with one name would never stop writing.
    if let Some((name, card)) = card
        && (!members.contains_key(&name) || *announced != Some((lease, card.clone())))
    {
        shared.client.write(Txn::of([wire::put(format!("{MEMBERS}{name}"), card.clone(), lease)])).await?;
        members.insert(name, card.clone());
        *announced = Some((lease, card));
    }
    shared.session.members.send_if_modified(|known| std::mem::replace(known, members) != *known);
    Ok(())
}
