//! The size of the pod network's packets, and its change under running pods.

use std::{
    collections::BTreeMap,
    fs::File,
    net::Ipv4Addr,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    thread,
};

use coracle_files::mount_table;
use nix::libc;

use crate::{
    Error, Peer,
    attach::{LOOPBACK_INDEX, Port, failed, is_own_link, open_namespace},
    links::Link,
    netlink::{Message, Socket, attributes, field},
};

/// The outer IP and UDP headers, VXLAN's own, and the inner Ethernet header.
const OVERHEAD: u32 = 50;
/// While the machine has no way out, Ethernet is the best guess.
pub const DEFAULT_MTU: u32 = 1500 - OVERHEAD;
const SMALLEST_MTU: u32 = 68;
const LARGEST_PACKET: u32 = 65_535;
// From linux/net_namespace.h.
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;

/// What fits through the link with the node's address and the links towards its peers. None if there are none.
pub fn fitting(host: &Socket, links: &[Link], address: Option<Ipv4Addr>, peers: &[&Peer]) -> Option<u32> {
    let addresses = host.all_addresses().unwrap_or_default();
    let holders = addresses.iter().filter(|it| Some(it.1) == address).map(|it| it.0);
    let ways: Vec<_> = holders.chain(peers.iter().filter_map(|peer| host.link_towards(peer.address))).collect();
    let is_way_out = |it: &&Link| ways.contains(&it.index) && it.index != LOOPBACK_INDEX && !is_own_link(&it.name);
    let narrowest = links.iter().filter(is_way_out).map(|link| link.mtu).min()?;
    Some(narrowest.min(LARGEST_PACKET).saturating_sub(OVERHEAD).max(SMALLEST_MTU))
}

/// Gives the bridge and both ends of every pod's link this MTU.
///
/// A pod whose namespace is not mounted anywhere keeps its MTU, and still works: the node tells it of packets that
/// are too large to pass on, and the bridge takes none that are too large for it.
pub fn ensure(host: &Socket, bridge: &Link, ports: &[Port], mtu: u32) -> Result<(), Error> {
    let stale: Vec<_> = ports.iter().map(|port| &port.link).filter(|link| link.mtu != mtu).collect();
    let namespaces = if stale.is_empty() { BTreeMap::new() } else { mounted_namespaces(host) };
    let mut narrowest = mtu;
    for link in stale {
        let mut is_resized = false;
        if let Some((path, end)) = link.peer_namespace.and_then(|id| namespaces.get(&id)).zip(link.peer) {
            // The host's end goes last, as the record that both are done. The pod may be going away.
            is_resized = socket_in(path).is_some_and(|pod| pod.set_mtu(end, mtu).is_ok())
                && host.set_mtu(link.index, mtu).is_ok();
        }
        if !is_resized {
            narrowest = narrowest.min(link.mtu);
        }
    }
    if bridge.mtu != narrowest {
        host.set_mtu(bridge.index, narrowest).map_err(failed("set the bridge's MTU"))?;
    }
    Ok(())
}

/// On a thread of its own, which a failure may leave in the namespace.
fn socket_in(namespace: &Path) -> Option<Socket> {
    let namespace = namespace.to_owned();
    let visit = thread::Builder::new().spawn(move || open_namespace(&namespace)).ok()?;
    Some(visit.join().ok()?.ok()?.1)
}

/// By the ids under which the host's links know them.
fn mounted_namespaces(host: &Socket) -> BTreeMap<i32, PathBuf> {
    let namespace = |path: PathBuf| {
        let file = File::open(&path).ok()?;
        let request = Message::new(&[0; 4]).with_number(NETNSA_FD, file.as_raw_fd() as u32);
        let id = |row: &[u8]| field(attributes(row.get(4..)?, [NETNSA_NSID])[0]?, 0).map(i32::from_ne_bytes);
        Some((host.get(libc::RTM_GETNSID, &request, id).ok()?, path))
    };
    let mounts = mount_table::read().unwrap_or_default().into_iter();
    mounts
        .filter(|it| it.root.to_string_lossy().starts_with("net:["))
        .map(|it| it.point)
        .filter_map(namespace)
        .collect()
}
