//! The store of several servers, on an etcd cluster of version 3.4 or later.
//!
//! Every read goes to etcd's quorum, so none is stale. Only watches are served from memory, by way of `feed`. A touch is
//! an ordinary write. The gRPC is our own, on hyper, because failing over needs control of the connection.

mod client;
mod compaction;
mod datastore;
mod feed;
mod grpc;
mod hold;
mod layout;
mod pages;
mod session;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet, time::timeout};

use self::{
    client::{ATTEMPT, Client, PATIENCE},
    feed::Feed,
    grpc::Fault,
    hold::{Spoiled, Ticket, is_hold},
    layout::HEAD,
    pages::Sizes,
    session::Session,
    wire::{Compare, Number, Txn},
};
pub use self::{
    datastore::{Charter, Contents, Datastore, Replacement},
    grpc::Endpoint,
};
use crate::{
    Error, Guard, Hold, Key, Members, Page, Range, Revision, Scan, Store, Version, Watch, Write, cursor::Cursor,
    turns::Turns,
};

/// A [`Store`] on etcd. Dropping it ends its watches, and its holds run out.
pub struct Etcd {
    shared: Arc<Shared>,
    sizes: Sizes,
    tasks: Mutex<JoinSet<()>>,
}

struct Shared {
    client: Client,
    feed: Arc<Feed>,
    session: Session,
    turns: Turns,
    spoiled: Spoiled,
    holder: String,
}

impl Etcd {
    /// It connects in the background, and fails with [`Error::Unavailable`] whenever etcd is out of reach or does not
    /// hold this `cluster`. `holder` has no slash, is this process's alone, and should be the same after a restart.
    pub fn open(datastore: Datastore, cluster: &str, holder: &str) -> Self {
        let shared = Arc::new(Shared {
            client: Client::new(datastore, Some(cluster)),
            feed: Arc::default(),
            session: Session::default(),
            turns: Turns::default(),
            spoiled: Spoiled::default(),
            holder: holder.to_owned(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(feed::run(shared.clone()));
        tasks.spawn(session::keep_lease(shared.clone()));
        tasks.spawn(session::keep_house(shared.clone()));
        tasks.spawn(compaction::run(shared.clone()));
        Self { shared, sizes: Sizes::default(), tasks: tasks.into() }
    }

    /// For an orderly stop: the others need not wait for this process's holds to run out. It takes 2 s at most.
    pub async fn leave(&self) {
        self.tasks.lock().abort_all();
        let Some(number) = self.shared.session.lease.send_replace(None) else { return };
        let revoke = async {
            self.shared.client.line().await.ok()?.call::<()>(wire::REVOKE, &Number { number }, ATTEMPT).await.ok()
        };
        let _ = timeout(ATTEMPT, revoke).await;
    }

    /// Drops all history, as ten minutes would.
    pub async fn expire_history(&self) -> Result<(), Error> {
        let revision = self.reach_head().await?;
        self.shared.feed.restart(revision);
        compaction::compact(&self.shared, revision).await
    }

    async fn reach_head(&self) -> Result<Revision, Error> {
        let (mut found, line) = self.shared.client.get(&[wire::Range::key(HEAD)]).await?;
        let head = line.era.revision(found.entry(0).unwrap_or_default().revision);
        self.shared.client.saw(&line.era, head);
        let mut reached = self.shared.feed.reached.subscribe();
        if timeout(PATIENCE, reached.wait_for(|reached| *reached >= Some(head))).await.is_err() {
            line.abandon();
            return Err(line.error(Fault::Member("its watch lags behind".into())));
        }
        Ok(head)
    }

    async fn page(&self, scan: &Scan, count_only: bool) -> Result<(wire::Found, Revision, Arc<client::Line>), Error> {
        let Range { collection, prefix } = &scan.range;
        let mut range = wire::Range { count_only, ..wire::Range::prefix(&layout::path(collection, prefix)) };
        if let Some(after) = &scan.after {
            let next = layout::path(collection, &format!("{after}\0")).into_bytes();
            range.key = next.clamp(range.key, range.end.clone());
        }
        self.sizes.page(&self.shared.client, collection, range, scan.at, scan.limit).await
    }
}

#[async_trait]
impl Store for Etcd {
    async fn get(&self, key: &Key) -> Result<Option<Version>, Error> {
        let (mut found, line) =
            self.shared.client.get(&[wire::Range::key(layout::path(&key.collection, &key.name))]).await?;
        Ok(found.entry(0).map(|entry| line.era.version_of(entry)))
    }

    async fn scan(&self, scan: &Scan) -> Result<Page, Error> {
        let (found, revision, line) = self.page(scan, false).await?;
        let named = |entry: wire::KeyValue| Some((layout::key_at(&entry.key)?.name, line.era.version_of(entry)));
        Ok(Page { entries: found.entries.into_iter().filter_map(named).collect(), revision, more: found.more })
    }

    async fn count(&self, scan: &Scan) -> Result<u64, Error> {
        Ok(self.page(scan, true).await?.0.count.unsigned_abs())
    }

    async fn write_if(&self, key: &Key, write: Write, guards: &[Guard]) -> Result<Revision, Error> {
        let Shared { client, spoiled, session, .. } = &*self.shared;
        let (line, path) = (client.line().await?, layout::path(&key.collection, &key.name));
        let holds: Vec<_> = guards.iter().filter(|guard| is_hold(guard)).collect();
        if holds.iter().any(|hold| spoiled.contains(hold)) {
            return Err(hold::lost());
        }
        // No key is ever at -1.
        let number = |revision| line.era.in_etcd(revision).unwrap_or(-1);
        let path_of = |guard: &Guard| {
            if is_hold(guard) { guard.key.name.clone() } else { layout::path(&guard.key.collection, &guard.key.name) }
        };
        let mut conditions = vec![Compare::at(path.clone(), write.expect().map_or(0, number))];
        conditions.extend(guards.iter().map(|guard| Compare::at(path_of(guard), number(guard.revision))));
        let change = match write.value() {
            Some(value) => wire::put(path, value.clone(), 0),
            None => wire::Range::key(path).delete(),
        };
        let otherwise = holds.iter().map(|hold| wire::Range::key(path_of(hold)).read()).collect();
        let txn = Txn { conditions, then: vec![change, wire::put(HEAD, "", 0)], otherwise };
        let mut outcome = line.run(txn, PATIENCE).await.map_err(|fault| {
            if matches!(fault, Fault::Member(_)) && !holds.is_empty() {
                holds.iter().for_each(|hold| spoiled.add(hold));
                session.stir();
            }
            line.error(fault)
        })?;
        if outcome.succeeded {
            let revision = line.era.revision(outcome.header.revision);
            client.saw(&line.era, revision);
            return Ok(revision);
        }
        let mut stands = |(place, hold): (usize, &&Guard)| {
            outcome.entry(place).is_some_and(|it| it.revision == number(hold.revision))
        };
        Err(if holds.iter().enumerate().all(&mut stands) { Error::Conflict } else { hold::lost() })
    }

    async fn watch(&self, range: &Range, after: Option<Revision>) -> Result<Box<dyn Watch>, Error> {
        if after.is_none_or(|after| Some(after) > *self.shared.feed.reached.borrow()) {
            self.reach_head().await?;
        }
        Ok(Box::new(Cursor::new(&self.shared.feed, range, after)?))
    }

    async fn catch_up(&self) -> Result<(), Error> {
        self.reach_head().await.map(drop)
    }

    async fn hold(&self, name: &str) -> Result<Box<dyn Hold>, Error> {
        Ok(Box::new(Ticket::wait(&self.shared, name).await?))
    }

    fn announce(&self, name: &str, card: Bytes) {
        self.shared.session.announce(name, card);
    }

    fn members(&self) -> watch::Receiver<Members> {
        self.shared.session.members.subscribe()
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.shared.session.lease.send_replace(None);
        self.shared.feed.end_watches(Error::Unavailable("the store is closed; try another server".into()));
    }
}
