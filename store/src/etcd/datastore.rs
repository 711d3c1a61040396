//! An etcd cluster as a whole: founding a cluster in it, and all entries out of it or into it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use prost::Message;
use tokio::task::JoinHandle;
use tokio_rustls::rustls::ClientConfig;

use super::{
    Endpoint,
    client::Client,
    layout::{self, DATA, ERA, Era, HEAD, KEYS, MEMBERS, VERSION},
    pages::Sizes,
    wire::{Compare, Operation, Range, Txn, put},
};
use crate::{Error, Key, Revision, Version};

/// Entries that a restore has under way at a time.
const IN_FLIGHT: usize = 16;

/// Where etcd is. Its requests try every member for some seconds, and then fail with [`Error::Unavailable`].
#[derive(Clone)]
pub struct Datastore {
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) tls: Option<Arc<ClientConfig>>,
}

/// What a cluster is founded with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charter {
    /// Tells it from every other cluster, and stays through a restore.
    pub cluster: String,
    /// Kept for the processes that join.
    pub sealed: Bytes,
}

/// What etcd holds at present.
#[derive(Debug, PartialEq, Eq)]
pub enum Contents {
    Nothing,
    Cluster(Charter),
    /// A restore that has not finished, or data that this version cannot read. The text has the remedy.
    Unusable(String),
}

impl Datastore {
    /// `tls` is for the `https` endpoints.
    pub fn new(endpoints: Vec<Endpoint>, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { endpoints, tls }
    }

    pub async fn contents(&self) -> Result<Contents, Error> {
        let (mut found, _) = Client::new(self.clone(), None).get(&[Range::key(ERA), Range::key(KEYS)]).await?;
        let sealed = found.entry(1).unwrap_or_default().value.into();
        Ok(match found.entry(0).map(|entry| Era::read(&entry.value)) {
            None => Contents::Nothing,
            Some(Ok(era)) if !era.is_restoring => Contents::Cluster(Charter { cluster: era.cluster, sealed }),
            Some(Ok(_)) => Contents::Unusable("a restore has not finished; wait for it, or run it again".into()),
            Some(Err(why)) => Contents::Unusable(why),
        })
    }

    /// Does nothing if etcd holds a cluster already. [`Datastore::contents`] then tells whose it is.
    pub async fn found(&self, charter: &Charter) -> Result<(), Error> {
        let txn = Txn { conditions: vec![Compare::at(ERA, 0)], ..Txn::of(opening(charter, 0)) };
        Client::new(self.clone(), None).write(txn).await.map(drop)
    }

    /// The names of the processes that have announced themselves, and live.
    pub async fn members(&self) -> Result<Vec<String>, Error> {
        let entries = Client::new(self.clone(), None).get(&[Range::prefix(MEMBERS)]).await?.0.found(0).entries;
        Ok(entries
            .iter()
            .map(|entry| String::from_utf8_lossy(entry.key.get(MEMBERS.len()..).unwrap_or_default()).into())
            .collect())
    }

    /// Gives `visit` each entry as it was at one revision, which is returned. They count only if this succeeds.
    pub async fn export<E: From<Error>>(
        &self,
        cluster: &str,
        visit: &mut dyn FnMut(Key, Version) -> Result<(), E>,
    ) -> Result<Revision, E> {
        let (client, sizes) = (Client::new(self.clone(), Some(cluster)), Sizes::default());
        let (mut range, mut at) = (Range::prefix(DATA), None);
        loop {
            let (found, revision, line) = sizes.page(&client, &"".into(), range.clone(), at, usize::MAX).await?;
            for entry in found.entries {
                range.key = [&entry.key[..], &[0]].concat();
                if let Some(key) = layout::key_at(&entry.key) {
                    visit(key, line.era.version_of(entry))?;
                }
            }
            if !found.more {
                return Ok(revision);
            }
            at = Some(revision);
        }
    }

    /// Deletes whatever cluster etcd holds, and begins to put another in its place, which no process can use until it
    /// is finished. Its revisions lie above `start`, and above those that it replaces.
    pub async fn replace(&self, charter: Charter, start: Revision) -> Result<Replacement, Error> {
        let client = Arc::new(Client::new(self.clone(), None));
        let before = client.get(&[Range::key(ERA)]).await?.0.entry(0).unwrap_or_default();
        let base = Era::decode(&before.value[..]).map_or(0, |era| era.base).saturating_add(1).max(start.0);
        let era = Era { version: VERSION, cluster: charter.cluster.clone(), base, is_restoring: true }.encode_to_vec();
        let clear = [put(ERA, era.clone(), 0), Range::prefix(DATA).delete(), Range::prefix(layout::LIVE).delete()];
        client.write(Txn::of(clear)).await?;
        Ok(Replacement { client, charter, base, era, writes: FuturesUnordered::new() })
    }
}

pub struct Replacement {
    client: Arc<Client>,
    charter: Charter,
    base: u64,
    era: Vec<u8>,
    writes: FuturesUnordered<JoinHandle<Result<(), Error>>>,
}

impl Replacement {
    /// Each entry gets a revision of its own.
    pub async fn add(&mut self, key: &Key, value: Bytes) -> Result<(), Error> {
        self.begin(vec![put(layout::path(&key.collection, &key.name), value, 0)]);
        self.settle(IN_FLIGHT).await
    }

    /// What is added after this gets higher revisions than all that was added before.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.settle(0).await
    }

    pub async fn finish(mut self) -> Result<(), Error> {
        self.flush().await?;
        self.begin(opening(&self.charter, self.base));
        self.flush().await
    }

    fn begin(&self, operations: Vec<Operation>) {
        let (client, conditions) = (self.client.clone(), vec![Compare::holds(ERA, &self.era)]);
        self.writes.push(tokio::spawn(async move {
            let rival = || Error::Unavailable("another restore to this etcd has begun; let that one finish".into());
            client.write(Txn { conditions, ..Txn::of(operations) }).await?.succeeded.then_some(()).ok_or_else(rival)
        }));
    }

    async fn settle(&mut self, leave: usize) -> Result<(), Error> {
        while self.writes.len() > leave
            && let Some(outcome) = self.writes.next().await
        {
            outcome.map_err(|error| Error::Unavailable(error.to_string()))??;
        }
        Ok(())
    }
}

fn opening(Charter { cluster, sealed }: &Charter, base: u64) -> Vec<Operation> {
    let era = Era { version: VERSION, cluster: cluster.clone(), base, is_restoring: false };
    vec![put(ERA, era.encode_to_vec(), 0), put(KEYS, sealed.clone(), 0), put(HEAD, "", 0)]
}
