//! Keeping a link open to each of the other servers.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use coracle_client::{
    ObjectKey,
    remote::{Identity, Remote, Trust},
    retry::Backoff,
    transport::BoxError,
};
use coracle_clock::Instant;
use coracle_model::{kinds::NODE, servers::Card};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::Relay;
use crate::{
    Api,
    pki::Authority,
    verbs::{items, text},
};

/// Its longest pause is shorter than a request's wait for an absent node.
const REDIAL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
const PATIENCE: Duration = Duration::from_secs(10);
/// A link that lasted this long was no failure.
const STEADY: Duration = Duration::from_secs(10);
/// A server that is starting or has just died causes fewer.
const FAILURES_WORTH_A_WARNING: u32 = 10;

/// Lets the other servers reach this one's nodes, until it is dropped. `own` is the name that this server has
/// announced. While it is the only member, nothing runs.
pub async fn offer_nodes(api: Api, authority: Arc<Authority>, own: String) {
    let mut members = api.objects.0.members();
    // Dropping a set ends the one task in it.
    let mut dialled = BTreeMap::<(String, SocketAddr), JoinSet<()>>::new();
    loop {
        let cards = Card::read_all(&members.borrow_and_update());
        dialled.retain(|(name, listen), _| cards.get(name).is_some_and(|card| card.listen == *listen));
        for (name, Card { listen, .. }) in cards.into_iter().filter(|(name, _)| *name != own) {
            dialled.entry((name.clone(), listen)).or_insert_with(|| {
                let mut task = JoinSet::new();
                task.spawn(
                    Dialler { api: api.clone(), authority: authority.clone(), own: own.clone(), name, listen }.run(),
                );
                task
            });
        }
        if members.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

struct Dialler {
    api: Api,
    authority: Arc<Authority>,
    own: String,
    name: String,
    listen: SocketAddr,
}

impl Dialler {
    async fn run(self) {
        let (name, mut failures) = (&self.name, 0u32);
        loop {
            match timeout(PATIENCE, self.open()).await.unwrap_or_else(|_| Err("it does not answer".into())) {
                Ok(served) => {
                    if failures > FAILURES_WORTH_A_WARNING {
                        tracing::info!("the server {name} is reached again");
                    }
                    let began = Instant::now();
                    served.await;
                    if began.elapsed() >= STEADY {
                        failures = 0;
                    }
                }
                Err(error) if failures == FAILURES_WORTH_A_WARNING => tracing::warn!(
                    "cannot reach the server {name}: {error}; through it, logs and exec fail for the nodes that are \
                     connected here. Check that the servers can reach each other's port {}",
                    self.listen.port()
                ),
                Err(error) => tracing::debug!("cannot reach the server {name}: {error}"),
            }
            failures = failures.saturating_add(1);
            sleep(REDIAL.after(failures)).await;
        }
    }

    async fn open(&self) -> Result<impl Future<Output = ()> + use<>, BoxError> {
        let url = format!("https://{}", self.address().await?).parse()?;
        let issued = self.authority.issue_peer(&self.own, self.api.clock.now())?;
        let identity = Identity { certificate: issued.certificate.into(), key: issued.key.into() };
        let remote = Remote::new(url, Trust::Pinned(self.authority.fingerprint()?), Some(identity))?;
        let served = remote.open_link(Arc::new(Relay(self.api.clone()))).await?;
        Ok(async move {
            served.await;
            drop(remote);
        })
    }

    async fn address(&self) -> Result<SocketAddr, BoxError> {
        if !self.listen.ip().is_unspecified() {
            return Ok(self.listen);
        }
        let node = self.api.objects.find_value(&NODE, &ObjectKey::cluster(&self.name)).await;
        let node = node.map_err(|failure| failure.to_string())?.unwrap_or_default();
        let mut internal = items(&node["status"]["addresses"]).iter().filter(|it| it["type"] == "InternalIP");
        let address = internal.find_map(|it| text(&it["address"]).parse::<IpAddr>().ok());
        Ok(SocketAddr::new(address.ok_or("its Node has no InternalIP")?, self.listen.port()))
    }
}
