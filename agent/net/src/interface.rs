//! What the node sees of the pod network.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    path::Path,
    str::FromStr,
    sync::Arc,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::ClusterMap;

/// The message names the object, the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0}")]
pub struct Error(pub String);

/// Connects network namespaces to this node's bridge. It stores nothing: what is in use is read from the kernel.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Keeps `address` for `id`, which had it before, until `id` is detached. Its next attach gets it back, unless it
    /// is outside the subnet or another id is attached with it.
    async fn reserve(&self, id: &str, address: Ipv4Addr);

    /// Gives the namespace `lo`, and `eth0` with an address of `subnet` and a default route, unless `id` has them
    /// already. The first call sets up the bridge, and masquerading if the kernel can.
    async fn ensure_attached(&self, id: &str, namespace: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error>;

    /// Leads exactly these ports of the node to `address`, which `id` is attached with. They are taken over from
    /// any other id that has them. Even with none, it puts masquerading back if that has been removed.
    async fn ensure_host_ports(&self, id: &str, address: Ipv4Addr, ports: &[HostPort]) -> Result<(), Error>;

    /// Makes other nodes' pods, the Services and their names reachable as the map has them. If one part fails, the
    /// others are still done. Without a subnet, or without root, it does nothing.
    async fn ensure_cluster(&self, map: Arc<ClusterMap>) -> Result<(), Error>;

    /// Removes the host ports and the link of `id` and frees its address, if it has them.
    async fn detach(&self, id: &str) -> Result<(), Error>;
}

/// A port of the node that leads to a port of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPort {
    pub protocol: Protocol,
    /// 0.0.0.0 stands for every address of the node.
    pub host: SocketAddrV4,
    pub container_port: u16,
}

/// Numbered as in an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl Protocol {
    /// As Kubernetes spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = [Self::Tcp, Self::Udp, Self::Sctp].into_iter().find(|protocol| protocol.name() == text);
        found.ok_or_else(|| Error(format!("{text:?} is not a protocol: write TCP, UDP or SCTP")))
    }
}

/// An IPv4 network, such as `10.42.0.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subnet {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
}
