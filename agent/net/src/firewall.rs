//! Finds other software's nftables chains that would drop the pod network's traffic, by walking a sample packet of
//! each kind through them. It only reads. An accept in coracle's own table could not overrule such a chain.

mod ruleset;
mod walk;

use std::{fs, net::Ipv4Addr};

use nix::libc;

use self::{ruleset::Ruleset, walk::Packet};
use crate::{
    Error, Protocol,
    attach::{BRIDGE, bridge_subnet, failed},
    netlink::Socket,
    overlay::{TUNNEL, TUNNEL_PORT, first_peer},
};

/// Stands for any machine beyond the default route. It is only looked up, and nothing is sent to it.
const FAR_AWAY: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const DEFAULT_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 42, 0, 1);
/// Stands for any port that no rule is likely to name.
const SOME_PORT: u16 = 49_151;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// From pods, or other nodes' pods, onwards.
    Forwarded,
    /// From pods to the node itself, as for DNS and the API.
    ToNode,
    /// Other nodes' VXLAN packets.
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Ufw,
    Firewalld,
    Docker,
    Iptables,
    Nftables,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// The family, table and name of the base chain, as `nft` writes them.
    pub chain: String,
    /// Who seems to have made it.
    pub manager: Manager,
    pub drops: Vec<Traffic>,
}

/// Whether iptables-legacy has a filter table here. Its rules are not in nftables, and are not read.
pub fn has_legacy_filter() -> bool {
    fs::read_to_string("/proc/thread-self/net/ip_tables_names")
        .is_ok_and(|names| names.lines().any(|it| it == "filter"))
}

/// It needs root, and blocks. Asking makes the kernel load nf_tables, if that is a module.
pub fn obstacles() -> Result<Vec<Obstacle>, Error> {
    let rules = match Socket::open_netfilter().and_then(Ruleset::read) {
        Err(cause) if crate::nat::is_unsupported(cause) => return Ok(Vec::new()),
        rules => rules.map_err(|cause| Error(format!("cannot read the firewall's rules: {}", cause.desc())))?,
    };
    let samples = samples(&Socket::open().map_err(failed("open a netlink socket"))?);
    let mut found = Vec::new();
    for chain in &rules.chains {
        let hook = |traffic| if traffic == Traffic::Forwarded { libc::NF_INET_FORWARD } else { libc::NF_INET_LOCAL_IN };
        let passing = samples.iter().filter(|(traffic, _)| chain.hook == Some(hook(*traffic) as u32));
        let mut drops: Vec<_> = passing.filter(|(_, it)| walk::is_dropped(&rules, chain, it)).map(|it| it.0).collect();
        drops.dedup();
        if drops.is_empty() {
            continue;
        }
        let (family, table) = &chain.table;
        let has_chain = |start| rules.chains.iter().any(|it| it.table == chain.table && it.name.starts_with(start));
        let manager = match (&**table, &*chain.name) {
            ("firewalld", _) => Manager::Firewalld,
            _ if has_chain("ufw-") => Manager::Ufw,
            (_, "FORWARD") if has_chain("DOCKER") => Manager::Docker,
            ("filter", "FORWARD" | "INPUT") => Manager::Iptables,
            _ => Manager::Nftables,
        };
        let family = if i32::from(*family) == libc::NFPROTO_INET { "inet" } else { "ip" };
        found.push(Obstacle { chain: format!("{family} {table} {}", chain.name), manager, drops });
    }
    Ok(found)
}

/// First packets of flows, with the machine's real links and addresses as far as it has them yet.
fn samples(host: &Socket) -> Vec<(Traffic, Packet)> {
    let links = host.links().unwrap_or_default();
    let index = |name: &str| links.iter().find(|link| link.name == name).map(|link| link.index);
    let peer = index(TUNNEL).and_then(|tunnel| first_peer(host, tunnel));
    let way_out = host.link_towards(peer.unwrap_or(FAR_AWAY)).and_then(|out| links.iter().find(|it| it.index == out));
    let own = way_out.and_then(|link| Some(host.addresses(link.index).ok()?.first()?.0)).unwrap_or(FAR_AWAY);
    let gateway = bridge_subnet().map_or(DEFAULT_GATEWAY, |subnet| subnet.gateway());
    let near = |address: Ipv4Addr, bits| Ipv4Addr::from_bits(address.to_bits() ^ bits);
    let end = |link: &str, address| walk::End { link: link.to_owned(), index: index(link), address };
    let outside = |address| end(way_out.map_or("eth0", |link| &link.name), address);
    let (pod, remote_pod) = (end(BRIDGE, near(gateway, 3)), end(TUNNEL, near(gateway, 0x103)));
    let packet = |from: &walk::End, to: &walk::End, protocol, port| Packet {
        from: from.clone(),
        to: to.clone(),
        protocol,
        port,
    };
    let onwards = |from, to| (Traffic::Forwarded, packet(from, to, Protocol::Tcp, SOME_PORT));
    vec![
        onwards(&pod, &end(BRIDGE, near(gateway, 2))),
        onwards(&pod, &outside(FAR_AWAY)),
        onwards(&pod, &remote_pod),
        onwards(&remote_pod, &pod),
        (Traffic::ToNode, packet(&pod, &end("", gateway), Protocol::Udp, crate::dns::PORT)),
        (Traffic::Tunnel, packet(&outside(peer.unwrap_or(near(own, 1))), &end("", own), Protocol::Udp, TUNNEL_PORT)),
    ]
}
