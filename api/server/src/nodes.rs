//! The ways to reach nodes, for what only they have, such as logs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{
    Transport,
    transport::{Body, TransportError},
};
use coracle_clock::Instant;
use futures_util::future::BoxFuture;
use http::{Response, StatusCode};
use tokio::{sync::watch, time::timeout};

use crate::{
    Failure,
    relay::{Peer, locate},
};

/// How long a request waits for a node to dial in, as it must after the server has restarted.
const RECONNECTION: Duration = Duration::from_secs(5);
/// Other servers do not tell when a node dials in there.
const ASKING_AGAIN: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Nodes(watch::Sender<Links>);

#[derive(Default)]
struct Links {
    /// Each with the time at which it was opened.
    nodes: BTreeMap<String, (Arc<dyn Transport>, Instant)>,
    peers: BTreeMap<String, Arc<Peer>>,
}

impl Nodes {
    pub(crate) fn connect(&self, name: &str, link: Arc<dyn Transport>) {
        self.0.send_modify(|links| drop(links.nodes.insert(name.to_owned(), (link, Instant::now()))));
    }

    /// The link of another server, which leads to its nodes.
    pub(crate) fn connect_peer(&self, name: &str, link: Arc<dyn Transport>) {
        self.0.send_modify(|links| drop(links.peers.insert(name.to_owned(), Arc::new(Peer::new(link)))));
    }

    /// Forgets the link, unless the node or server has opened another since.
    pub(crate) fn disconnect(&self, link: &Arc<dyn Transport>) {
        self.0.send_modify(|links| {
            links.nodes.retain(|_, (known, _)| !Arc::ptr_eq(known, link));
            links.peers.retain(|_, peer| !Arc::ptr_eq(&peer.link, link));
        });
    }

    /// The node's link to this server, and its age.
    pub(crate) fn local(&self, name: &str) -> Option<(Arc<dyn Transport>, Duration)> {
        self.0.borrow().nodes.get(name).map(|(link, opened)| (link.clone(), opened.elapsed()))
    }

    /// The node's youngest link, be it to this server or to another.
    pub(crate) async fn link(&self, name: &str) -> Option<Arc<dyn Transport>> {
        let (own, age) = self.local(name).unzip();
        let peers: Vec<_> = self.0.borrow().peers.values().cloned().collect();
        locate(&peers, name, age).await.or(own)
    }

    /// The same, but it gives an absent node a moment to connect.
    pub(crate) async fn reach(&self, name: &str) -> Result<Arc<dyn Transport>, Failure> {
        let mut changes = self.0.subscribe();
        let search = async {
            loop {
                if let Some(link) = self.link(name).await {
                    return link;
                }
                let pause = if self.0.borrow().peers.is_empty() { RECONNECTION } else { ASKING_AGAIN };
                let _ = timeout(pause, changes.changed()).await;
            }
        };
        timeout(RECONNECTION, search).await.map_err(|_| {
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("node {name:?} is not connected; check that coracle runs there"),
            )
        })
    }
}

/// Waits for the head of a node's answer.
pub(crate) async fn answer_of(
    node: &str,
    sent: BoxFuture<'_, Result<Response<Body>, TransportError>>,
) -> Result<Response<Body>, Failure> {
    let answer = timeout(PATIENCE, sent).await;
    answer.unwrap_or_else(|_| Err(TransportError::Reset("its link is down or too slow".into()))).map_err(|error| {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, format_args!("node {node:?} did not answer: {error}"))
    })
}
