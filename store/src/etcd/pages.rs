//! Reading ranges in pages of bounded size, although etcd can limit only their number of entries.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    client::{Client, Line},
    grpc::{Fault, MAX_MESSAGE, Refusal},
    layout::{Era, HEAD},
    wire::{Found, Range, Txn},
};
use crate::{Error, Revision};

/// What a page aims at.
const PAGE_BYTES: usize = MAX_MESSAGE / 4;
/// The size that is assumed of values until some have been seen.
const USUAL_BYTES: usize = 8 << 10;
/// How many pages are fetched at once, since nobody can count their memory before they have come.
const AT_ONCE: usize = 4;
/// A caller that is not being polled holds the others up for no longer.
const TURN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Sizes {
    /// Of each collection's values, in the last page of it.
    means: Mutex<BTreeMap<Arc<str>, usize>>,
    turns: Semaphore,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { means: Mutex::default(), turns: Semaphore::new(AT_ONCE) }
    }
}

impl Sizes {
    pub async fn page(
        &self,
        client: &Client,
        collection: &Arc<str>,
        mut range: Range,
        at: Option<Revision>,
        limit: usize,
    ) -> Result<(Found, Revision, Arc<Line>), Error> {
        let _turn = timeout(TURN_TIMEOUT, self.turns.acquire()).await;
        let mut size = self.means.lock().get(collection).copied().unwrap_or(USUAL_BYTES);
        loop {
            let limit = limit.min(PAGE_BYTES / size).max(1);
            range.limit = limit as i64;
            let build = |era: &Era| {
                let revision = at.map_or(Ok(0), |at| era.in_etcd(at).ok_or(Error::Gone(at)))?;
                Ok(Txn::of([Range { revision, ..range.clone() }.read(), Range::key(HEAD).read()]))
            };
            let (outcome, line) = client.read(&build).await?;
            match (outcome, at) {
                (Ok(mut outcome), _) => {
                    let (found, head) = (outcome.found(0), outcome.entry(1).unwrap_or_default().revision);
                    let bytes: usize = found.entries.iter().map(|entry| entry.key.len() + entry.value.len()).sum();
                    if let Some(mean) = bytes.checked_div(found.entries.len()) {
                        self.means.lock().insert(collection.clone(), mean.max(1));
                    }
                    // What came before the era, or lies beyond its head, is no state that the store was ever in.
                    let issued = line.era.revision(line.span.0)..=line.era.revision(head);
                    let revision = at.unwrap_or(*issued.end());
                    return if issued.contains(&revision) {
                        Ok((found, revision, line))
                    } else {
                        Err(Error::Gone(revision))
                    };
                }
                (Err(Fault::Oversized(bytes)), _) if limit > 1 => size = bytes / limit,
                (Err(Fault::Refused(Refusal::Revision, _)), Some(at)) => return Err(Error::Gone(at)),
                (Err(fault), _) => return Err(line.error(fault)),
            }
        }
    }
}
