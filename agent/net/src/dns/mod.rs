//! The node's name server. It answers for the cluster from the [`ClusterMap`], and asks the host's resolvers the rest.
//! While nobody asks, it holds two sockets and no timer.

mod answer;
mod quota;
mod serve;
mod store;
mod stream;
mod upstream;
mod wire;
mod zone;

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc};

use coracle_clock::Random;
use tokio::{
    net::{TcpListener, UdpSocket},
    sync::Mutex,
    task::JoinSet,
};

use self::{
    serve::Responder,
    store::{Sockets, Store},
    upstream::Upstream,
};
use crate::{ClusterMap, Error};

/// On the bridge's address. The rules lead the map's `dns_address` here, as port 53 may be another program's.
pub const PORT: u16 = 10053;
pub const CLUSTER_DOMAIN: &str = "cluster.local";

/// It stops when it is dropped.
pub struct Server {
    resolver_file: PathBuf,
    resolver_port: u16,
    store: parking_lot::Mutex<Store>,
    listening: Mutex<Option<Listening>>,
}

struct Listening {
    address: SocketAddr,
    responder: Arc<Responder>,
    _tasks: JoinSet<()>,
}

impl Default for Server {
    fn default() -> Self {
        let store = Store::from_environment().into();
        Self { resolver_file: "/etc/resolv.conf".into(), resolver_port: 53, store, listening: None.into() }
    }
}

impl Server {
    /// Listens, unless it does, and answers by this map from now on. The bridge has its address.
    pub async fn ensure(&self, map: Arc<ClusterMap>) -> Result<(), Error> {
        let Some(subnet) = map.subnet else { return Ok(()) };
        let address = SocketAddr::from((subnet.gateway(), PORT));
        let mut listening = self.listening.lock().await;
        if let Some(listening) = listening.as_ref().filter(|it| it.address == address) {
            *listening.responder.map.lock() = map;
            return Ok(());
        }
        *listening = None;
        *listening = Some(self.listen(address, map).map_err(|cause| {
            let remedy = match cause.kind() {
                io::ErrorKind::AddrInUse => "; stop the program that has this port",
                _ => "",
            };
            Error(format!("cluster DNS: cannot listen on {address}: {cause}{remedy}"))
        })?);
        Ok(())
    }

    fn listen(&self, address: SocketAddr, map: Arc<ClusterMap>) -> io::Result<Listening> {
        let Sockets { datagrams, connections, are_inherited } = self.store.lock().open(address)?;
        datagrams.set_nonblocking(true)?;
        connections.set_nonblocking(true)?;
        let (socket, listener) = (UdpSocket::from_std(datagrams)?, TcpListener::from_std(connections)?);
        let upstream = Upstream::new(self.resolver_file.clone(), self.resolver_port, Random::system());
        let (responder, mut tasks) = (Arc::new(Responder::new(map, upstream, Random::system())), JoinSet::new());
        tasks.spawn(responder.clone().serve_datagrams(socket, are_inherited));
        tasks.spawn(responder.clone().serve_connections(listener));
        Ok(Listening { address, responder, _tasks: tasks })
    }
}

#[cfg(test)]
mod tests;
