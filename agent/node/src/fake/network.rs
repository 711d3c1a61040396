//! A pod network that only hands out addresses and notes host ports and the cluster's map.

use std::{collections::BTreeMap, net::Ipv4Addr, path::Path, sync::Arc};

use async_trait::async_trait;
use coracle_net::{ClusterMap, Error, HostPort, Network, Subnet};
use parking_lot::Mutex;

#[derive(Default)]
pub struct FakeNetwork(Mutex<BTreeMap<String, (Ipv4Addr, Vec<HostPort>)>>, Mutex<Option<Arc<ClusterMap>>>);

impl FakeNetwork {
    pub(super) fn cut_power(&self) {
        self.0.lock().clear();
        self.1.lock().take();
    }

    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.1.lock().clone()
    }

    pub(super) fn traces(&self) -> Vec<String> {
        let mut traces = Vec::new();
        for (id, (_, ports)) in self.0.lock().iter() {
            traces.push(format!("link {id}"));
            traces.extend(ports.iter().map(|port| format!("host port {} {id}", port.host)));
        }
        traces
    }
}

#[async_trait]
impl Network for FakeNetwork {
    async fn ensure_attached(&self, id: &str, _: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error> {
        let mut links = self.0.lock();
        let hosts = 2..u32::MAX.checked_shr(subnet.prefix_length.into()).unwrap_or(0);
        let free = hosts
            .map(|host| Ipv4Addr::from(subnet.address.to_bits() | host))
            .find(|free| links.values().all(|(used, _)| used != free));
        let address =
            links.get(id).map(|link| link.0).or(free).ok_or_else(|| Error(format!("{subnet} has no free address")))?;
        links.entry(id.into()).or_insert((address, Vec::new()));
        Ok(address)
    }

    async fn ensure_host_ports(&self, id: &str, address: Ipv4Addr, ports: &[HostPort]) -> Result<(), Error> {
        let mut links = self.0.lock();
        let link = links.get_mut(id).filter(|link| link.0 == address);
        link.ok_or_else(|| Error(format!("{id} is not attached at {address}")))?.1 = ports.to_vec();
        Ok(())
    }

    async fn ensure_cluster(&self, map: Arc<ClusterMap>) -> Result<(), Error> {
        *self.1.lock() = Some(map);
        Ok(())
    }

    async fn detach(&self, id: &str) -> Result<(), Error> {
        self.0.lock().remove(id);
        Ok(())
    }
}
