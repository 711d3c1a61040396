//! The servers that an agent has heard of: the endpoints of the `kubernetes` Service, which its node follows anyway.
//!
//! They are kept in `DATA/servers`, as `{"version":1,"addresses":["192.0.2.1:6443"]}`, the most recent first. The file
//! is only a hint: whoever answers at an address must still prove to be of this cluster.

use std::{
    convert::Infallible,
    fs::File,
    io::Read,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use coracle_client::remote::Remote;
use coracle_model::own_services::{API_PORT_NAME, API_SERVICE};
use coracle_net::ClusterMap;
use coracle_node::Node;
use serde::{Deserialize, Serialize};

use crate::{Fatal, data_dir};

const VERSION: u32 = 1;
const MAX_SERVERS: usize = 8;
const MAX_FILE: u64 = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Servers {
    version: u32,
    pub addresses: Vec<SocketAddr>,
}

impl Servers {
    /// A file that is missing, damaged or of another version names none.
    pub fn load(path: &Path) -> Self {
        let stored = File::open(path).ok().and_then(|file| {
            let mut text = Vec::new();
            let read = file.take(MAX_FILE).read_to_end(&mut text).ok();
            let usable =
                read.and_then(|_| serde_json::from_slice::<Self>(&text).ok()).filter(|it| it.version == VERSION);
            if usable.is_none() {
                tracing::warn!("{} cannot be used, so the cluster's servers are learned anew", path.display());
            }
            usable
        });
        let mut addresses = stored.map(|stored| stored.addresses).unwrap_or_default();
        addresses.truncate(MAX_SERVERS);
        Self { version: VERSION, addresses }
    }

    /// Tells `remote` of each server that `node` hears of, and stores it at `path`.
    pub async fn keep(mut self, node: &Node, remote: &Remote, path: PathBuf) -> Infallible {
        let (mut changes, mut has_failed) = (node.cluster().subscribe(), false);
        loop {
            let listed = node.cluster().borrow().as_deref().map(living).unwrap_or_default();
            if self.learn(listed) || has_failed {
                remote.set_servers(&self.addresses);
                let (this, path) = (self.clone(), path.clone());
                let outcome = async { tokio::task::spawn_blocking(move || this.store(&path)).await? }.await;
                if let (Err(Fatal(why)), false) = (&outcome, has_failed) {
                    tracing::warn!("after a restart the agent may not know every server: {why}");
                }
                has_failed = outcome.is_err();
            }
            changes.changed().await;
        }
    }

    fn store(&self, path: &Path) -> Result<(), Fatal> {
        data_dir::write(path, &serde_json::to_string(self)?)
    }

    /// Whether any is new. Servers that only come and go change nothing, which spares the flash.
    fn learn(&mut self, mut living: Vec<SocketAddr>) -> bool {
        living.truncate(MAX_SERVERS);
        let is_news = living.iter().any(|address| !self.addresses.contains(address));
        if is_news {
            self.addresses.retain(|address| !living.contains(address));
            self.addresses.splice(..0, living);
            self.addresses.truncate(MAX_SERVERS);
        }
        is_news
    }
}

fn living(map: &ClusterMap) -> Vec<SocketAddr> {
    let api = map.services.iter().filter(|it| (&*it.namespace, &*it.name) == API_SERVICE).flat_map(|it| &it.ports);
    api.filter(|port| port.name == API_PORT_NAME).flat_map(|port| &port.endpoints).map(|it| it.target.into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(hosts: &[u8]) -> Vec<SocketAddr> {
        hosts.iter().map(|host| ([192, 0, 2, *host], 6443).into()).collect()
    }

    #[test]
    fn the_dead_are_remembered_until_newer_servers_need_the_room() {
        let mut servers = Servers { version: VERSION, addresses: Vec::new() };
        for (living, is_news, known) in [
            (&[1, 2][..], true, &[1, 2][..]),
            (&[2], false, &[1, 2]),
            (&[], false, &[1, 2]),
            (&[2, 3], true, &[2, 3, 1]),
            (&[1, 4, 5, 6, 7, 8, 9], true, &[1, 4, 5, 6, 7, 8, 9, 2]),
            (&[1, 2, 3, 4, 5, 6, 7, 8, 9], true, &[1, 2, 3, 4, 5, 6, 7, 8]),
            (&[1, 2, 3, 4, 5, 6, 7, 8, 9], false, &[1, 2, 3, 4, 5, 6, 7, 8]),
        ] {
            assert_eq!((servers.learn(at(living)), &servers.addresses), (is_news, &at(known)), "{living:?}");
        }
    }

    #[test]
    fn the_file_keeps_its_format_and_one_that_cannot_be_used_names_no_server() {
        let folder = tempfile::tempdir().unwrap();
        let (path, whole) = (folder.path().join(data_dir::SERVERS), r#"{"version":1,"addresses":["192.0.2.1:6443"]}"#);
        let mut servers = Servers::load(&path);
        assert!(servers.learn(at(&[1])) && servers.store(&path).is_ok());
        assert_eq!(std::fs::read_to_string(&path).unwrap(), whole);
        assert_eq!(Servers::load(&path).addresses, at(&[1]));
        for text in ["", "\0\0\0", &whole[..30], &whole.replace(":1,", ":2,"), &whole.replace("6443", "x")] {
            std::fs::write(&path, text).unwrap();
            assert_eq!(Servers::load(&path).addresses, [], "{text}");
        }
    }
}
