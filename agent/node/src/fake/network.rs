//! A pod network that only hands out addresses and notes host ports and the cluster's map.

use std::{collections::BTreeMap, net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_net::{ClusterMap, Error, HostPort, Network, Subnet};
use parking_lot::Mutex;

#[derive(Default)]
pub struct FakeNetwork {
    links: Mutex<BTreeMap<String, (Ipv4Addr, Vec<HostPort>)>>,
    reserved: Mutex<BTreeMap<String, Ipv4Addr>>,
    map: Mutex<Option<Arc<ClusterMap>>>,
    pub(crate) detach_time: Mutex<Duration>,
}

impl FakeNetwork {
    pub(super) fn cut_power(&self) {
        self.links.lock().clear();
        self.reserved.lock().clear();
        self.map.lock().take();
    }

    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.map.lock().clone()
    }

    pub(super) fn traces(&self) -> Vec<String> {
        let mut traces = Vec::new();
        for (id, (_, ports)) in self.links.lock().iter() {
            traces.push(format!("link {id}"));
            traces.extend(ports.iter().map(|port| format!("host port {} {id}", port.host)));
        }
        traces.extend(self.reserved.lock().keys().map(|id| format!("reservation {id}")));
        traces
    }
}

#[async_trait]
impl Network for FakeNetwork {
    async fn reserve(&self, id: &str, address: Ipv4Addr) {
        self.reserved.lock().insert(id.into(), address);
    }

    async fn ensure_attached(&self, id: &str, _: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error> {
        let mut links = self.links.lock();
        let hosts = 2..u32::MAX.checked_shr(subnet.prefix_length.into()).unwrap_or(0);
        let mut reserved = self.reserved.lock();
        let former = reserved.remove(id);
        let mut unused = hosts
            .map(|host| Ipv4Addr::from(subnet.address.to_bits() | host))
            .filter(|free| links.values().all(|(used, _)| used != free));
        let free = former.and_then(|former| unused.clone().find(|free| *free == former));
        let free = free.or_else(|| unused.find(|free| reserved.values().all(|kept| kept != free)));
        let address =
            links.get(id).map(|link| link.0).or(free).ok_or_else(|| Error(format!("{subnet} has no free address")))?;
        links.entry(id.into()).or_insert((address, Vec::new()));
        Ok(address)
    }

    async fn ensure_host_ports(&self, id: &str, address: Ipv4Addr, ports: &[HostPort]) -> Result<(), Error> {
        let mut links = self.links.lock();
        let link = links.get_mut(id).filter(|link| link.0 == address);
        link.ok_or_else(|| Error(format!("{id} is not attached at {address}")))?.1 = ports.to_vec();
        Ok(())
    }

    async fn ensure_cluster(&self, map: Arc<ClusterMap>) -> Result<(), Error> {
        *self.map.lock() = Some(map);
        Ok(())
    }

    async fn detach(&self, id: &str) -> Result<(), Error> {
        let time = *self.detach_time.lock();
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        self.links.lock().remove(id);
        self.reserved.lock().remove(id);
        Ok(())
    }
}
