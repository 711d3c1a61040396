//! Leads from this node to the Services' network and, over VXLAN, to the pods of other nodes.
//!
//! A peer's subnet is routed to its gateway address, whose MAC follows from that address and is forwarded to the
//! peer's machine. So nothing is learnt or flooded, and the kernel's tables are the only record.

mod mtu;
mod tables;

use std::{collections::BTreeSet, net::Ipv4Addr};

use nix::{errno::Errno, libc};

pub use self::mtu::DEFAULT_MTU;
use self::tables::{Neighbours, PROTOCOL, Route};
use crate::{
    ClusterMap, Error, Peer, Subnet,
    attach::{BRIDGE, disable_ipv6, ensure_bridge, failed, port_address, ports, tune},
    links::{Link, Mac, Tunnel},
    netlink::{Socket, attributes, field, take_part, text},
};

pub const TUNNEL: &str = "coracle-vx";
/// Linux's own default, which k3s uses too. The load balancer in `agent/control`, which must not depend on this crate,
/// has a copy, and so has the advice of `coracle doctor`.
pub const TUNNEL_PORT: u16 = 8472;
/// Not flannel's 1, so that neither takes the other's packets.
const TUNNEL_ID: u32 = 0xc0;

/// Sets up the bridge, the link to the other nodes and the routes. It blocks, and assumes that no attach is running.
pub fn ensure(map: &ClusterMap, subnet: Subnet) -> Result<(), Error> {
    subnet.check_holds_pods()?;
    let host = Socket::open().map_err(failed("open a netlink socket"))?;
    let links = host.links().map_err(failed("list links"))?;
    let bridge = ensure_bridge(&host, &links, subnet)?;
    let present = links.iter().find(|link| link.name == TUNNEL);
    let inherited = map.is_recalled.then(|| with_inherited(map, &host, &bridge, present));
    let map = inherited.as_ref().unwrap_or(map);
    // A connection needs some route before the rules get to translate its destination.
    let services = map.service_network.map(|to| Route { to, via: None }).into_iter().collect();
    let routed = host.ensure_routes(bridge.index, &services).map_err(failed("route the Services' network"));

    let (address, peers) = (map.address.filter(|address| !address.is_loopback()), usable_peers(map, subnet));
    let mtu = mtu::fitting(&host, &links, address, &peers).unwrap_or(bridge.mtu);
    let joined = match present {
        _ if !peers.is_empty() => ensure_tunnel(&host, present, address, subnet, mtu)
            .and_then(|link| ensure_peers(&host, link, &peers).map_err(failed("route to the other nodes' pods"))),
        Some(link) if link.tunnel.is_some() => host.ensure_deleted(link.index).map_err(failed("delete coracle-vx")),
        _ => Ok(()),
    };
    let ports = ports(links);
    // The bridge may be a new one. A port with no alias is half made, and any pod may be going away.
    for port in ports.iter().filter(|port| port.link.bridge.is_none() && !port.link.alias.is_empty()) {
        if let Err(cause) = host.ensure_port(port.link.index, bridge.index) {
            tracing::debug!("cannot put {} back on {BRIDGE}: {cause}", port.link.name);
        }
    }
    routed.and(joined).and(mtu::ensure(&host, &bridge, &ports, mtu))
}

/// What the last run left in the kernel may be newer than the record, so the record only fills its gaps.
fn with_inherited(recalled: &ClusterMap, host: &Socket, bridge: &Link, tunnel: Option<&Link>) -> ClusterMap {
    let routed = |link: &Link| host.routes(link.index).unwrap_or_default().into_iter().map(|route| route.to);
    let machines = tunnel.and_then(|link| host.neighbours(link.index, Neighbours::Forwarding).ok()).unwrap_or_default();
    let peers = tunnel.into_iter().flat_map(routed).filter_map(|subnet| {
        let &(_, address) = machines.iter().find(|(mac, _)| *mac == tunnel_mac(subnet))?;
        Some(Peer { address, subnet })
    });
    ClusterMap {
        address: recalled.address,
        service_network: routed(bridge).next().or(recalled.service_network),
        peers: peers.chain(recalled.peers.iter().cloned()).collect(),
        ..ClusterMap::default()
    }
}

/// Whether these notices of the kernel's may call for [`ensure`]. Those of a pod's start or end do not.
pub fn is_upset_by(mut notices: &[u8]) -> bool {
    let link_matters = |row: &[u8]| {
        let [name, mtu] = attributes(row.get(16..)?, [libc::IFLA_IFNAME, libc::IFLA_MTU]);
        let (name, is_up) = (text(name?), i32::from_ne_bytes(field(row, 8)?) & libc::IFF_UP != 0);
        // A link that goes down loses its routes without a notice. The news of a wireless link holds no MTU.
        Some(if name == BRIDGE { !is_up } else { port_address(&name).is_none() && mtu.is_some() })
    };
    std::iter::from_fn(|| take_part(&mut notices)).any(|(kind, _, row)| match kind as u16 {
        libc::RTM_NEWLINK | libc::RTM_DELLINK => link_matters(row) == Some(true),
        libc::RTM_DELROUTE => row.get(5) == Some(&PROTOCOL),
        kind => kind == libc::RTM_DELADDR,
    })
}

/// The address of some machine that the tunnel leads to.
pub fn first_peer(host: &Socket, tunnel: u32) -> Option<Ipv4Addr> {
    Some(host.neighbours(tunnel, Neighbours::Forwarding).ok()?.first()?.1)
}

/// Leaves out what would lead this node's own pods astray, and all but the first claim to a subnet.
fn usable_peers(map: &ClusterMap, own: Subnet) -> Vec<&Peer> {
    let mut seen = BTreeSet::new();
    let is_usable = |Peer { address, subnet }: &&Peer| {
        let is_machine = !(address.is_loopback() || address.is_unspecified() || address.is_multicast());
        let is_apart = subnet.broadcast() < own.address || own.broadcast() < subnet.address;
        is_machine
            && Some(*address) != map.address
            && is_apart
            && subnet.check_holds_pods().is_ok()
            && seen.insert(subnet.address)
    };
    map.peers.iter().filter(is_usable).collect()
}

fn tunnel_mac(subnet: Subnet) -> Mac {
    let [a, b, c, d] = subnet.gateway().octets();
    [0x02, 0xc2, a, b, c, d]
}

/// Returns the link's index.
fn ensure_tunnel(
    host: &Socket,
    present: Option<&Link>,
    address: Option<Ipv4Addr>,
    subnet: Subnet,
    mtu: u32,
) -> Result<u32, Error> {
    if present.is_some_and(|link| link.tunnel.is_none()) {
        return Err(Error(format!("pod network: the link {TUNNEL} is not a VXLAN link; delete or rename it")));
    }
    // A machine that has lost its address will most likely get the same one back.
    let source = address.or_else(|| present?.tunnel?.source);
    let (wanted, mac) = (Tunnel { id: TUNNEL_ID, port: TUNNEL_PORT, source, learns: false }, tunnel_mac(subnet));
    let configure = || {
        let link = match present {
            Some(link) if link.tunnel == Some(wanted) && link.mac == Some(mac) => link.clone(),
            stale => {
                stale.map_or(Ok(()), |link| host.ensure_deleted(link.index))?;
                host.create_tunnel(TUNNEL, mac, wanted)?;
                host.link_named(TUNNEL)?
            }
        };
        if link.mtu != mtu {
            host.set_mtu(link.index, mtu)?;
        }
        // What the node sends or masquerades to other nodes' pods gets this source, so the answers return this way.
        let gateway = Subnet { address: subnet.gateway(), prefix_length: 32 };
        host.ensure_only_address(link.index, gateway.address, gateway)?;
        if !link.up {
            disable_ipv6(TUNNEL);
            host.set_up(link.index)?;
        }
        // Loose, which outranks a strict setting for all links: a peer may also send from its machine's address.
        tune(TUNNEL, "rp_filter", "2");
        Ok(link.index)
    };
    configure().map_err(tunnel_error)
}

fn tunnel_error(cause: Errno) -> Error {
    let remedy = match cause {
        Errno::EOPNOTSUPP => "load the vxlan module, or use a kernel with CONFIG_VXLAN".to_owned(),
        Errno::EADDRINUSE | Errno::EEXIST => format!("stop what holds UDP port {TUNNEL_PORT}, such as k3s or flannel"),
        _ => return failed("set up the link coracle-vx")(cause),
    };
    Error(format!("pod network: cannot set up the link {TUNNEL} to the other nodes: {}; {remedy}", cause.desc()))
}

/// The routes come last, so that no packet takes one before it leads somewhere.
fn ensure_peers(host: &Socket, link: u32, peers: &[&Peer]) -> nix::Result<()> {
    let machines = peers.iter().map(|peer| (tunnel_mac(peer.subnet), peer.address)).collect();
    let hops = peers.iter().map(|peer| (tunnel_mac(peer.subnet), peer.subnet.gateway())).collect();
    let routes = peers.iter().map(|peer| Route { to: peer.subnet, via: Some(peer.subnet.gateway()) }).collect();
    host.ensure_neighbours(link, Neighbours::Forwarding, &machines)
        .and(host.ensure_neighbours(link, Neighbours::Arp, &hops))
        .and(host.ensure_routes(link, &routes))
}
