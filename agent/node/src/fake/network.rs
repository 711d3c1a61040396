//! A pod network that only hands out addresses.

use std::{collections::BTreeMap, net::Ipv4Addr, path::Path};

use async_trait::async_trait;
use coracle_net::{Error, Network, Subnet};
use parking_lot::Mutex;

#[derive(Default)]
pub struct FakeNetwork(Mutex<BTreeMap<String, Ipv4Addr>>);

impl FakeNetwork {
    pub(super) fn cut_power(&self) {
        self.0.lock().clear();
    }

    pub(super) fn traces(&self) -> Vec<String> {
        self.0.lock().keys().map(|id| format!("link {id}")).collect()
    }
}

#[async_trait]
impl Network for FakeNetwork {
    async fn ensure_attached(&self, id: &str, _: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error> {
        let mut links = self.0.lock();
        let hosts = 2..u32::MAX.checked_shr(subnet.prefix_length.into()).unwrap_or(0);
        let free = hosts
            .map(|host| Ipv4Addr::from(subnet.address.to_bits() | host))
            .find(|free| links.values().all(|used| used != free));
        let address = links.get(id).copied().or(free).ok_or_else(|| Error(format!("{subnet} has no free address")))?;
        links.insert(id.into(), address);
        Ok(address)
    }

    async fn detach(&self, id: &str) -> Result<(), Error> {
        self.0.lock().remove(id);
        Ok(())
    }
}
