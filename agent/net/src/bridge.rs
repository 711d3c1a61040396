//! The [`Network`] of a real node: it orders the calls, and runs each on a thread that ends with it.

use std::{
    io,
    net::Ipv4Addr,
    path::Path,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    sync::{Mutex, Semaphore, oneshot},
    task::AbortHandle,
};

use crate::{
    ClusterMap, Error, HostPort, Network, Subnet,
    attach::{attach, failed, ports},
    dns,
    nat::{Nat, forget_flows_of},
    netlink::Socket,
    overlay,
    subnet::Addresses,
    watch::Changes,
};

const PARALLEL_DELETIONS: usize = 8;
/// Bounds the cost of a contest with software that keeps removing the rules or the routes.
const REPAIR_PAUSE: Duration = Duration::from_millis(200);

/// Connects pods to the bridge `coracle0`, in the network namespace of the thread that calls it.
/// Between calls it holds no thread, and only sockets: for its rules, for DNS, and for the kernel's news.
pub struct Bridge {
    /// Whoever holds this lock sees no half-made link but a crash's.
    state: Arc<Mutex<State>>,
    /// Deleting a link waits tens of milliseconds for the kernel, so deletions queue apart from attaches.
    deletions: Arc<Semaphore>,
    repairs: OnceLock<Option<AbortHandle>>,
    overlay_repairs: OnceLock<Option<AbortHandle>>,
    names: dns::Server,
}

#[derive(Default)]
struct State {
    addresses: Addresses,
    nat: Nat,
    /// What the overlay was last made from.
    overlay: Option<(Arc<ClusterMap>, Subnet)>,
}

impl Bridge {
    /// Touches nothing, but takes the name server's sockets if systemd has passed any.
    pub fn new() -> Self {
        Self {
            state: Arc::default(),
            deletions: Arc::new(Semaphore::new(PARALLEL_DELETIONS)),
            repairs: OnceLock::new(),
            overlay_repairs: OnceLock::new(),
            names: dns::Server::default(),
        }
    }

    /// Where the kernel gives no news, the rules are still repaired at each attach.
    fn start_repairs(&self) -> Option<AbortHandle> {
        self.repair_at("nftables rules", Changes::of_rules(), |state| {
            state.nat.repair();
            Ok(())
        })
    }

    fn start_overlay_repairs(&self) -> Option<AbortHandle> {
        self.repair_at("links and routes", Changes::of_overlay(), |state| {
            state.overlay.as_ref().map_or(Ok(()), |(map, subnet)| overlay::ensure(map, *subnet))
        })
    }

    fn repair_at(
        &self,
        what: &'static str,
        changes: io::Result<Changes>,
        repair: fn(&mut State) -> Result<(), Error>,
    ) -> Option<AbortHandle> {
        let changes = changes.inspect_err(|cause| tracing::debug!("cannot follow {what}: {cause}")).ok()?;
        let (state, mut failure) = (self.state.clone(), None);
        let task = tokio::spawn(async move {
            // The first round covers the time before the subscription.
            loop {
                let error = in_turn(&state, repair).await.err().map(|error| error.0);
                if let Some(error) = error.as_ref().filter(|_| error != failure) {
                    tracing::warn!("{error}");
                }
                failure = error;
                tokio::time::sleep(REPAIR_PAUSE).await;
                if let Err(cause) = changes.next().await {
                    return tracing::warn!("removed {what} will return only when pods or Services change: {cause}");
                }
            }
        });
        Some(task.abort_handle())
    }
}

impl Drop for Bridge {
    /// The links and the rules stay.
    fn drop(&mut self) {
        [&self.repairs, &self.overlay_repairs]
            .into_iter()
            .filter_map(OnceLock::get)
            .flatten()
            .for_each(AbortHandle::abort);
    }
}

impl Default for Bridge {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl Network for Bridge {
    async fn reserve(&self, id: &str, address: Ipv4Addr) {
        self.state.lock().await.addresses.reserve(id, address);
    }

    async fn ensure_attached(&self, id: &str, namespace: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error> {
        let (id, namespace) = (id.to_owned(), namespace.to_owned());
        let address = in_turn(&self.state, move |state| {
            let address = attach(&id, &namespace, subnet, &mut state.addresses)?;
            state.nat.ensure_masquerading(subnet, &id, address);
            Ok(address)
        })
        .await?;
        self.repairs.get_or_init(|| self.start_repairs());
        Ok(address)
    }

    async fn ensure_host_ports(&self, id: &str, address: Ipv4Addr, ports: &[HostPort]) -> Result<(), Error> {
        let (id, ports) = (id.to_owned(), ports.to_vec());
        let outcome = in_turn(&self.state, move |state| state.nat.ensure_host_ports(&id, address, &ports)).await;
        self.repairs.get_or_init(|| self.start_repairs());
        outcome
    }

    async fn ensure_cluster(&self, map: Arc<ClusterMap>) -> Result<(), Error> {
        let Some(subnet) = map.subnet.filter(|_| nix::unistd::geteuid().is_root()) else { return Ok(()) };
        let shared = map.clone();
        // Each part is tried whatever becomes of the others. The rules guard the ports before they open.
        let routed = in_turn(&self.state, move |state| {
            let written = state.nat.ensure_services(shared.clone(), subnet);
            state.overlay = Some((shared.clone(), subnet));
            // Last, since a failure may leave the thread in a pod's namespace.
            overlay::ensure(&shared, subnet).and(written)
        })
        .await;
        self.repairs.get_or_init(|| self.start_repairs());
        self.overlay_repairs.get_or_init(|| self.start_overlay_repairs());
        routed.and(self.names.ensure(map).await)
    }

    async fn detach(&self, id: &str) -> Result<(), Error> {
        // The link goes last: it keeps the address from other pods, and leads a repeated call to the flows.
        let owner = id.to_owned();
        let all = in_turn(&self.state, move |state| {
            state.nat.remove_host_ports(&owner)?;
            state.addresses.release(&owner);
            Socket::open().and_then(|host| host.links()).map(ports).map_err(failed("list links"))
        })
        .await?;
        for port in all.into_iter().filter(|port| port.link.alias == id) {
            let permit = self.deletions.clone().acquire_owned().await;
            // By index: the name may belong to another pod by now.
            on_own_thread(move || {
                let _permit = permit;
                let deleted = Socket::open().and_then(|host| {
                    // The kernel walks its whole table to find flows. A pod that never sent a packet needs none of
                    // that: it began no flow, its kernel would have answered TCP, and the other translated flows
                    // went with its host ports.
                    if host.packets_received(port.link.index) != Ok(0) {
                        forget_flows_of(port.address);
                    }
                    host.ensure_deleted(port.link.index)
                });
                deleted.map_err(failed(&format!("delete the link {}", port.link.name)))
            })
            .await?;
        }
        Ok(())
    }
}

/// The lock goes with the thread, which runs to its end even if this call is cancelled.
async fn in_turn<T: Send + 'static>(
    state: &Arc<Mutex<State>>,
    work: impl FnOnce(&mut State) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let mut state = state.clone().lock_owned().await;
    on_own_thread(move || work(&mut state)).await
}

/// A pooled thread would not do: one that entered a pod's namespace and failed to leave would taint later work.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new()
        .name("network".into())
        .spawn(move || drop(sender.send(work())))
        .map_err(failed("start a thread"))?;
    receiver.await.unwrap_or_else(|_| Err(Error("pod network: a thread ended without an answer".into())))
}

#[cfg(test)]
mod tests;
