//! Keeps etcd's history short, which it does not do by default. Every process does so, since it does no harm twice.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Shared,
    client::PATIENCE,
    grpc::{Fault, Refusal},
    wire::{self, Number},
};
use crate::{Error, Revision, history::LIFETIME};

const CHECK: Duration = Duration::from_secs(5);
/// History also goes once this much has been written after it, so that a burst cannot fill etcd's quota.
const BYTES: u64 = 64 << 20;

/// A revision, with the time and the count of written bytes when it was the newest.
#[derive(Clone, Copy)]
struct Mark(Revision, Instant, u64);

impl Mark {
    fn is_due(self, Self(_, now, bytes): Self) -> bool {
        now >= self.1 + LIFETIME || bytes >= self.2 + BYTES
    }
}

pub async fn run(shared: Arc<Shared>) {
    let mut mark = None;
    loop {
        sleep(CHECK).await;
        let (bytes, Some(reached)) = (shared.feed.sweep(), *shared.feed.reached.borrow()) else { continue };
        let present = Mark(reached, Instant::now(), bytes);
        let old = *mark.get_or_insert(present);
        if old.is_due(present) {
            match compact(&shared, old.0).await {
                Ok(()) => mark = Some(present),
                Err(error) => tracing::debug!("compacting: {error}"),
            }
        }
    }
}

/// The revision itself stays readable.
pub async fn compact(shared: &Shared, revision: Revision) -> Result<(), Error> {
    let line = shared.client.line().await?;
    let Some(number) = line.era.in_etcd(revision) else { return Ok(()) };
    match line.call(wire::COMPACT, &Number { number }, PATIENCE).await {
        Ok(()) | Err(Fault::Refused(Refusal::Revision, _)) => Ok(()),
        Err(fault) => Err(line.error(fault)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_goes_when_it_is_old_or_much_has_followed_it() {
        let then = Instant::now();
        let after = |seconds, bytes| Mark(Revision(9), then + Duration::from_secs(seconds), 7 + bytes);
        let due = [after(299, BYTES - 1), after(300, 0), after(1, BYTES)].map(|now| after(0, 0).is_due(now));
        assert_eq!(due, [false, true, true]);
    }
}
