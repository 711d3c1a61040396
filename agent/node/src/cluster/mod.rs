//! Keeps the machine's pod network, Service rules and DNS in step with the cluster, and with no server at its last
//! known state, which is the node's own record.

mod survey;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use coracle_client::cache::Cache;
use coracle_clock::Instant;
use coracle_net::ClusterMap;
use k8s_openapi::api::core::v1::Node;
use tokio::sync::{Notify, watch};

pub use self::survey::sources;
use crate::{node::Context, pod::sleep_until_some, record};

/// Endpoints change with every pod, so the record is written at most this often, to spare the flash.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// A burst of changes shares one write.
const SAVE_DELAY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(10);

pub struct Keeper<'a> {
    context: &'a Context,
    /// None until the record or the server has told.
    map: Option<Arc<ClusterMap>>,
    saved: Option<Instant>,
    save_at: Option<Instant>,
    /// Set while the machine is behind the map.
    retry_at: Option<Instant>,
}

impl<'a> Keeper<'a> {
    /// Sets the machine up from the record, so that the stored pods find their network when they start.
    pub async fn recover(context: &'a Context, stored: Option<Vec<u8>>) -> Self {
        let mut this = Self { context, map: None, saved: None, save_at: None, retry_at: None };
        match stored.map(|bytes| record::decode::<ClusterMap>(&bytes)) {
            Some(Ok(map)) => this.apply(ClusterMap { is_recalled: true, ..map }).await,
            Some(Err(why)) => tracing::warn!("the record of the cluster's network waits for the server: {why}"),
            None => {}
        }
        this
    }

    /// `cache` follows [`sources`].
    pub async fn run(mut self, cache: &Cache, own_node: &watch::Sender<Option<Arc<Node>>>) -> Infallible {
        let bell = Arc::new(Notify::new());
        let ringer = bell.clone();
        cache.subscribe(move |_, _| ringer.notify_one());
        let (mut nodes, mut places, mut is_filled) = (own_node.subscribe(), self.context.place.subscribe(), false);
        loop {
            tokio::select! {
                biased;
                () = cache.filled(), if !is_filled => is_filled = true,
                () = bell.notified() => {}
                _ = nodes.changed() => {}
                () = places.changed() => {}
                () = sleep_until_some(self.save_at.into_iter().chain(self.retry_at).min()) => {}
            }
            let _step = self.context.options.pulses.begin("network");
            let node = nodes.borrow_and_update().clone().filter(|_| is_filled);
            let map = node.map(|node| survey::map(&cache.view(), &node, self.map.as_deref()));
            if let Some(map) = map.or_else(|| self.map.as_deref().cloned()) {
                Box::pin(self.follow(map)).await;
            }
        }
    }

    async fn follow(&mut self, map: ClusterMap) {
        let (before, now) = (self.map.clone().unwrap_or_default(), Instant::now());
        if *before != (ClusterMap { address: before.address, is_recalled: before.is_recalled, ..map.clone() }) {
            let soonest = self.saved.map_or(now, |saved| saved + SAVE_INTERVAL);
            // Without its subnet, no pod could start after a boot.
            let due = if before.subnet == map.subnet { soonest.max(now + SAVE_DELAY) } else { now };
            self.save_at = Some(self.save_at.map_or(due, |earlier| earlier.min(due)));
        }
        self.apply(map).await;
        if let Some(map) = self.map.as_ref().filter(|_| self.save_at.is_some_and(|due| due <= now)) {
            let outcome = self.context.options.machine.save_record(record::NODE, record::encode(&**map)).await;
            if let Err(error) = &outcome {
                tracing::warn!("cannot store the cluster's network, so a boot would need the server: {error}");
            }
            self.saved = (before.subnet == map.subnet).then_some(now);
            self.save_at = outcome.is_err().then(|| now + 6 * SAVE_INTERVAL);
        }
    }

    /// Pods learn of the map only afterwards, so that none starts before its DNS answers.
    async fn apply(&mut self, mut map: ClusterMap) {
        if let IpAddr::V4(address) = self.context.place.borrow().address {
            map.address = Some(address);
        }
        if self.map.as_deref() == Some(&map) && self.retry_at.is_none_or(|due| due > Instant::now()) {
            return;
        }
        let map = self.map.insert(Arc::new(map)).clone();
        let outcome = self.context.options.network.ensure_cluster(map.clone()).await;
        if let (Err(error), None) = (&outcome, self.retry_at) {
            tracing::warn!("Services or other nodes' pods may be out of reach until this is mended: {error}");
        }
        self.retry_at = outcome.is_err().then(|| Instant::now() + RETRY);
        self.context.place.send_if_modified(|place| std::mem::replace(&mut place.pod_subnet, map.subnet) != map.subnet);
        self.context.cluster.send_modify(|known| *known = Some(map));
    }
}
