//! Using the links that other servers have opened: finding a node behind one, and sharing it among the nodes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Transport,
    remote::LINK_STREAMS,
    transport::{Body, TransportError, full},
};
use coracle_clock::Instant;
use futures_util::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{timeout, timeout_at};

use super::{AGE_HEADER, NODE_HEADER, QUESTION, refusal};

/// How long a server has to say whether a node is linked to it.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// How long a yes waits for a better one. A server may still hold a dead link of a node that has moved to another.
pub(super) const GRACE: Duration = Duration::from_millis(50);
/// The rest of a link is kept for questions.
pub(super) const PLACES: usize = LINK_STREAMS as usize - 16;

/// Another server, by the link that it has opened.
pub(crate) struct Peer {
    pub link: Arc<dyn Transport>,
    /// It has kept a request waiting and not answered since, so no yes waits for it.
    is_late: AtomicBool,
    taken: Mutex<BTreeMap<Use, usize>>,
}

/// A node, and whether it is asked for metrics, which its logs and sessions must not shut out.
type Use = (HeaderValue, bool);

/// One stream's room on a peer's link, which is given back when this is dropped.
struct Place(Arc<Peer>, Use);

/// A way to the node through the server that has its youngest link, unless this one's `own` is younger.
pub(crate) async fn locate(peers: &[Arc<Peer>], node: &str, own: Option<Duration>) -> Option<Arc<dyn Transport>> {
    let node = HeaderValue::from_str(node).ok()?;
    // As tasks the questions outlive this call, so that a late answer still clears its server's name.
    let ask = |(index, peer): (usize, &Arc<Peer>)| {
        let (peer, node) = (peer.clone(), node.clone());
        tokio::spawn(async move { (index, peer.age_of(node).await) })
    };
    let mut answers: FuturesUnordered<_> = peers.iter().enumerate().map(ask).collect();
    let mut silent: BTreeMap<_, _> = peers.iter().enumerate().collect();
    let mut youngest = own.map(|age| (age, None));
    let mut deadline = Instant::now() + if own.is_some() { GRACE } else { 2 * PATIENCE };
    while youngest.is_none() || silent.values().any(|peer| !peer.is_late.load(Ordering::Relaxed)) {
        let Ok(Some(Ok((index, age)))) = timeout_at(deadline, answers.next()).await else {
            silent.values().for_each(|peer| peer.is_late.store(true, Ordering::Relaxed));
            break;
        };
        silent.remove(&index);
        if let Some(age) = age {
            youngest = youngest.into_iter().chain([(Duration::from_millis(age), Some(index))]).min();
            deadline = deadline.min(Instant::now() + GRACE);
        }
    }
    Some(Arc::new(Relayed { peer: peers.get(youngest?.1?)?.clone(), node }))
}

impl Peer {
    pub(crate) fn new(link: Arc<dyn Transport>) -> Self {
        Self { link, is_late: false.into(), taken: Mutex::default() }
    }

    /// In milliseconds, if the node is linked there.
    async fn age_of(&self, node: HeaderValue) -> Option<u64> {
        let question = Request::get(QUESTION).header(NODE_HEADER, node).body(Bytes::new()).ok()?;
        let answer = timeout(PATIENCE, self.link.send(question)).await;
        self.is_late.store(answer.is_err(), Ordering::Relaxed);
        answer.ok()?.ok()?.headers().get(AGE_HEADER)?.to_str().ok()?.parse().ok()
    }

    /// A node gets another place while it has fewer than are free. So it never takes more than half of what the
    /// others have left, however many of its streams stall.
    fn take(self: &Arc<Self>, purpose: Use) -> Option<Place> {
        let mut taken = self.taken.lock();
        let free = PLACES.saturating_sub(taken.values().sum());
        (taken.get(&purpose).copied().unwrap_or(0) < free).then(|| {
            *taken.entry(purpose.clone()).or_default() += 1;
            Place(self.clone(), purpose)
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = self.0.taken.lock();
        match taken.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.1)),
        }
    }
}

struct Relayed {
    peer: Arc<Peer>,
    node: HeaderValue,
}

#[async_trait]
impl Transport for Relayed {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        self.open(request.map(full)).await
    }

    async fn open(&self, mut request: Request<Body>) -> Result<Response<Body>, TransportError> {
        let Some(place) = self.peer.take((self.node.clone(), request.uri().path() == "/metrics")) else {
            let why = "too many streams reach this node through another server; close some, or use that server";
            return Ok(refusal(StatusCode::TOO_MANY_REQUESTS, why.into()));
        };
        request.headers_mut().insert(NODE_HEADER, self.node.clone());
        let hold = move |error| {
            let _held = &place;
            error
        };
        Ok(self.peer.link.open(request).await?.map(|body| body.map_err(hold).boxed_unsync()))
    }
}
