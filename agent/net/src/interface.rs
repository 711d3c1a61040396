//! What the node sees of the pod network.

use std::{net::Ipv4Addr, path::Path};

use async_trait::async_trait;

/// The message names the object, the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
#[error("{0}")]
pub struct Error(pub String);

/// Connects network namespaces to this node's bridge. It stores nothing: what is in use is read from the kernel.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Gives the namespace `lo`, and `eth0` with an address of `subnet` and a default route, unless `id` has them
    /// already. The first call sets up the bridge.
    async fn ensure_attached(&self, id: &str, namespace: &Path, subnet: Subnet) -> Result<Ipv4Addr, Error>;

    /// Removes the link of `id` and frees its address, if it has them.
    async fn detach(&self, id: &str) -> Result<(), Error>;
}

/// An IPv4 network, such as `10.42.0.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
}
