//! The [`Network`] of a real node: it orders the calls, and runs each on a thread that ends with it.

use std::{net::Ipv4Addr, path::Path, sync::Arc, thread};

use async_trait::async_trait;
use tokio::sync::{Mutex, Semaphore, oneshot};

use crate::{
    Error, Network, Subnet,
    attach::{Port, attach, failed, ports},
    netlink::Socket,
};

const PARALLEL_DELETIONS: usize = 8;

/// Connects pods to the bridge `coracle0`, in the network namespace of the thread that calls it.
/// Between calls it holds no socket and no thread.
pub struct Bridge {
    /// The address handed out last. Whoever holds this lock sees no half-made link but a crash's.
    last: Arc<Mutex<Option<Ipv4Addr>>>,
    /// Deleting a link waits tens of milliseconds for the kernel, so deletions queue apart from attaches.
    deletions: Arc<Semaphore>,
}

impl Bridge {
    /// Touches nothing.
    pub fn new() -> Self {
        Self { last: Arc::default(), deletions: Arc::new(Semaphore::new(PARALLEL_DELETIONS)) }
    }

    async fn ports(&self) -> Result<Vec<Port>, Error> {
        let turn = self.last.clone().lock_owned().await;
        on_own_thread(move || {
            let _turn = turn;
            Socket::open().and_then(|host| host.links()).map(ports).map_err(failed("list links"))
        })
        .await
    }
}

impl Default for Bridge {
    fn default() -> Self {
        Self::new()
    }
}

#[async_trait]
impl Network for Bridge {
    async fn ensure_attached(&self, id: &str, namespace: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error> {
        let (id, namespace) = (id.to_owned(), namespace.to_owned());
        // The lock goes with the thread, which runs to its end even if this call is cancelled.
        let mut last = self.last.clone().lock_owned().await;
        on_own_thread(move || attach(&id, &namespace, subnet, &mut last)).await
    }

    async fn detach(&self, id: &str) -> Result<(), Error> {
        for port in self.ports().await?.into_iter().filter(|port| port.link.alias == id) {
            let permit = self.deletions.clone().acquire_owned().await;
            // By index: the name may belong to another pod by now.
            on_own_thread(move || {
                let _permit = permit;
                let deleted = Socket::open().and_then(|host| host.ensure_deleted(port.link.index));
                deleted.map_err(failed(&format!("delete the link {}", port.link.name)))
            })
            .await?;
        }
        Ok(())
    }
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
