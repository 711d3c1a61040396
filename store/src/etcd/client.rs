//! One connection at a time, to whichever member can reach a quorum. A member that fails a request is left for another.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use prost::Message;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};

use super::{
    Datastore,
    grpc::{Channel, Encode, Fault, Refusal},
    layout::{ERA, Era, HEAD},
    wire::{self, Outcome, Range, Txn},
};
use crate::{Error, Revision};

/// How long a member has for a read, or for a connection.
pub const ATTEMPT: Duration = Duration::from_secs(2);
/// How long a read goes on trying. It outlasts a member that falls silent and the election that follows.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// The head start that each member has on the next.
const STAGGER: Duration = Duration::from_millis(150);
pub const PAUSE: Duration = Duration::from_millis(200);

pub struct Client {
    datastore: Datastore,
    /// The cluster that etcd must hold, if any must.
    cluster: Option<String>,
    /// Held while dialling, so that all who wait share the one connection, or the one failure.
    state: Mutex<State>,
    /// The base of the present era, and the newest revision that was seen in it.
    newest: parking_lot::Mutex<(u64, Revision)>,
}

#[derive(Default)]
struct State {
    line: Option<Arc<Line>>,
    /// The member to try first.
    next: usize,
    failure: Option<(Error, Instant)>,
}

pub struct Line {
    pub channel: Channel,
    /// The default, with no bytes, unless the client demands a cluster.
    pub era: Era,
    pub era_bytes: Vec<u8>,
    /// The revisions in etcd of the era's start, and of the head when the line was opened.
    pub span: (i64, i64),
    abandoned: watch::Sender<bool>,
}

impl Line {
    /// Requests that are under way go on.
    pub fn abandon(&self) {
        self.abandoned.send_replace(true);
    }

    pub async fn abandoned(&self) {
        let _ = self.abandoned.subscribe().wait_for(|abandoned| *abandoned).await;
    }

    pub async fn call<A: Message + Default>(
        &self,
        method: &str,
        request: &dyn Encode,
        limit: Duration,
    ) -> Result<A, Fault> {
        let outcome = timeout(limit, self.channel.call(method, request)).await.unwrap_or_else(|_| Err(silent()));
        if let Err(Fault::Member(_)) = outcome {
            self.abandon();
        }
        outcome
    }

    /// Runs a transaction, unless the era has changed. Its own `otherwise` keep their places.
    pub async fn run(&self, mut txn: Txn, limit: Duration) -> Result<Outcome, Fault> {
        if self.era_bytes.is_empty() {
            return self.call(wire::TXN, &txn, limit).await;
        }
        let place = txn.otherwise.len();
        txn.conditions.push(wire::Compare::holds(ERA, &self.era_bytes));
        txn.otherwise.push(Range::key(ERA).read());
        let mut outcome: Outcome = self.call(wire::TXN, &txn, limit).await?;
        if !outcome.succeeded && outcome.entry(place).is_none_or(|era| era.value != self.era_bytes) {
            self.abandon();
            return Err(Fault::Member("its data has been replaced".into()));
        }
        Ok(outcome)
    }

    pub fn error(&self, fault: Fault) -> Error {
        let endpoint = &self.channel.endpoint;
        match fault {
            Fault::Refused(Refusal::Space, _) => Error::Full(format!(
                "etcd at {endpoint} is over its quota; run `etcdctl defrag` on each member and `etcdctl alarm disarm`, \
                 or raise its --quota-backend-bytes"
            )),
            Fault::Member(why) => Error::Unavailable(format!("etcd at {endpoint} failed: {why}; try again")),
            fault => Error::Unavailable(format!("etcd at {endpoint} refused: {fault}; check its log and its settings")),
        }
    }
}

impl Client {
    pub fn new(datastore: Datastore, cluster: Option<&str>) -> Self {
        Self { datastore, cluster: cluster.map(String::from), state: Mutex::default(), newest: Default::default() }
    }

    pub async fn line(&self) -> Result<Arc<Line>, Error> {
        let (asked, mut state) = (Instant::now(), self.state.lock().await);
        state.line.take_if(|line| *line.abandoned.borrow() || line.channel.is_closed());
        match &*state {
            State { line: Some(line), .. } => return Ok(line.clone()),
            State { failure: Some((error, at)), .. } if asked < *at + PAUSE => return Err(error.clone()),
            _ => {}
        }
        match Box::pin(self.dial(state.next)).await {
            Ok((place, line)) => {
                if state.failure.take().is_some() {
                    tracing::info!("etcd answers again, at {}", line.channel.endpoint);
                }
                state.next = place + 1;
                Ok(state.line.insert(Arc::new(line)).clone())
            }
            Err(error) => {
                if state.failure.replace((error.clone(), Instant::now())).is_none() && self.cluster.is_some() {
                    tracing::warn!("{error}. Pods keep running, and coracle keeps trying");
                }
                Err(error)
            }
        }
    }

    /// Repeats a request that changes nothing until a member settles it. `build` may refuse it, knowing the era.
    pub async fn read(&self, build: &(dyn Fn(&Era) -> Result<Txn, Error> + Sync)) -> Result<Read, Error> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let error = match self.line().await {
                Ok(line) => match line.run(build(&line.era)?, ATTEMPT).await {
                    Err(fault @ Fault::Member(_)) => line.error(fault),
                    outcome => return Ok((outcome, line)),
                },
                Err(error) => error,
            };
            if Instant::now() + ATTEMPT / 2 >= deadline {
                return Err(error);
            }
            sleep(PAUSE).await;
        }
    }

    pub async fn get(&self, ranges: &[Range]) -> Result<(Outcome, Arc<Line>), Error> {
        let (outcome, line) =
            self.read(&|_| Ok(Txn::of(Vec::from_iter(ranges.iter().cloned().map(Range::read))))).await?;
        Ok((outcome.map_err(|fault| line.error(fault))?, line))
    }

    /// One attempt. If it fails, it may have happened.
    pub async fn write(&self, txn: Txn) -> Result<Outcome, Error> {
        let line = self.line().await?;
        line.run(txn, PATIENCE).await.map_err(|fault| line.error(fault))
    }

    pub fn saw(&self, era: &Era, revision: Revision) {
        let mut newest = self.newest.lock();
        *newest = (era.base, if newest.0 == era.base { newest.1.max(revision) } else { revision });
    }

    async fn dial(&self, first: usize) -> Result<(usize, Line), Error> {
        let endpoints = &self.datastore.endpoints;
        let attempt = |turn: usize| async move {
            let place = (first + turn) % endpoints.len();
            sleep(STAGGER * turn as u32).await;
            (place, timeout(ATTEMPT, self.probe(place)).await.unwrap_or_else(|_| Err(silent())))
        };
        let (mut attempts, mut causes) = (FuturesUnordered::from_iter((0..endpoints.len()).map(attempt)), Vec::new());
        let mut unusable = None;
        while let Some((place, outcome)) = attempts.next().await {
            match outcome {
                Ok(Ok(line)) => return Ok((place, line)),
                Ok(Err(why)) => unusable = Some(format!("cannot use etcd at {}: {why}", endpoints[place])),
                Err(fault) => causes.push(format!("{}: {fault}", endpoints[place])),
            }
        }
        causes.sort();
        Err(Error::Unavailable(unusable.unwrap_or_else(|| unreachable(&causes.join("; ")))))
    }

    /// The inner error is about the data. Only this address may have it, if its member was set up anew by mistake.
    async fn probe(&self, place: usize) -> Result<Result<Line, String>, Fault> {
        let (base, newest) = *self.newest.lock();
        let channel = Channel::open(&self.datastore.endpoints[place], self.datastore.tls.as_ref()).await?;
        let mut found: Outcome =
            channel.call(wire::TXN, &Txn::of([ERA, HEAD].map(|key| Range::key(key).read()))).await?;
        let (stored, head) = (found.entry(0).unwrap_or_default(), found.entry(1).unwrap_or_default().revision);
        let (span, abandoned) = ((stored.revision, head), watch::Sender::new(false));
        let Some(cluster) = &self.cluster else {
            return Ok(Ok(Line { channel, era: Era::default(), era_bytes: Vec::new(), span, abandoned }));
        };
        let why = match Era::read(&stored.value) {
            _ if stored.revision == 0 => "it has lost this cluster's data; stop the servers, and run `coracle restore`",
            Err(why) => return Ok(Err(why)),
            Ok(era) if era.is_restoring => "a restore has not finished; wait for it, or run `coracle restore` again",
            Ok(era) if era.cluster != *cluster => "it holds another cluster; check --datastore",
            Ok(era) if era.base == base && era.revision(head) < newest => {
                "it has gone back in time, as to a snapshot; stop the servers, and run `coracle backup` and `restore`"
            }
            Ok(era) => return Ok(Ok(Line { channel, era, era_bytes: stored.value, span, abandoned })),
        };
        Ok(Err(why.into()))
    }
}

pub type Read = (Result<Outcome, Fault>, Arc<Line>);

fn silent() -> Fault {
    Fault::Member("it does not answer".into())
}

fn unreachable(causes: &str) -> String {
    if ["certificate", "unknownca"].iter().any(|word| causes.to_lowercase().contains(word)) {
        format!("cannot set up TLS with etcd ({causes}); check --datastore-ca, --datastore-cert and --datastore-key")
    } else {
        format!(
            "no member of etcd reaches a quorum ({causes}); check that most of them run, their network and the certificates"
        )
    }
}
