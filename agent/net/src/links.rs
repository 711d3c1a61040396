//! The requests about links, addresses and routes that the pod network is made of.

use std::{fs::File, net::Ipv4Addr, os::fd::AsRawFd};

use nix::{
    errno::Errno,
    libc::{self, IFLA_ADDRESS, IFLA_IFALIAS, IFLA_IFNAME, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, IFLA_MASTER},
};

use crate::{
    Subnet,
    netlink::{Message, Socket, attributes, field, text},
};

// From linux/if_link.h, linux/veth.h and linux/rtnetlink.h.
const IFLA_BR_MCAST_SNOOPING: u16 = 23;
const IFLA_BRPORT_MODE: u16 = 4;
const IFLA_VXLAN_ID: u16 = 1;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_LEARNING: u16 = 7;
const IFLA_VXLAN_AGEING: u16 = 8;
const IFLA_VXLAN_PORT: u16 = 15;
const IFA_FLAGS: u16 = 8;
const IFA_F_NOPREFIXROUTE: u32 = 0x200;
/// The next hop is on the link, though no route says so.
pub const ON_LINK: u32 = 4;
const VETH_INFO_PEER: u16 = 1;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;

const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
const ENSURE: i32 = libc::NLM_F_CREATE | libc::NLM_F_REPLACE;
const UP: u32 = libc::IFF_UP as u32;
pub const INET: u8 = libc::AF_INET as u8;

pub type Mac = [u8; 6];

/// The settings of a VXLAN link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tunnel {
    pub id: u32,
    pub port: u16,
    pub source: Option<Ipv4Addr>,
    pub learns: bool,
}

impl Tunnel {
    fn parse(data: &[u8]) -> Option<Self> {
        let kinds = [IFLA_VXLAN_ID, IFLA_VXLAN_PORT, IFLA_VXLAN_LOCAL, IFLA_VXLAN_LEARNING];
        let [id, port, source, learns] = attributes(data, kinds).map(Option::unwrap_or_default);
        Some(Self {
            id: u32::from_ne_bytes(field(id, 0)?),
            port: u16::from_be_bytes(field(port, 0)?),
            source: field::<4>(source, 0).map(Ipv4Addr::from),
            learns: learns != [0],
        })
    }
}

#[derive(Clone)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub kind: String,
    pub alias: String,
    pub mac: Option<Mac>,
    pub up: bool,
    /// The index of the bridge that it is a port of.
    pub bridge: Option<u32>,
    /// The index of a veth's other end, in that end's namespace.
    pub peer: Option<u32>,
    /// The id that this namespace has for that one.
    pub peer_namespace: Option<i32>,
    pub mtu: u32,
    pub tunnel: Option<Tunnel>,
}

impl Link {
    fn parse(row: &[u8]) -> Option<Self> {
        let kinds = [IFLA_IFNAME, IFLA_LINKINFO, IFLA_IFALIAS, IFLA_ADDRESS, IFLA_MASTER, libc::IFLA_LINK];
        let [name, info, alias, mac, bridge, peer] = attributes(row.get(16..)?, kinds).map(Option::unwrap_or_default);
        let [mtu, peer_namespace] =
            attributes(row.get(16..)?, [libc::IFLA_MTU, libc::IFLA_LINK_NETNSID]).map(Option::unwrap_or_default);
        let [kind, data] = attributes(info, [IFLA_INFO_KIND, IFLA_INFO_DATA]).map(Option::unwrap_or_default);
        Some(Self {
            index: u32::from_ne_bytes(field(row, 4)?),
            name: text(name),
            kind: text(kind),
            alias: text(alias),
            mac: field(mac, 0),
            up: u32::from_ne_bytes(field(row, 8)?) & UP != 0,
            bridge: field(bridge, 0).map(u32::from_ne_bytes),
            peer: field(peer, 0).map(u32::from_ne_bytes),
            peer_namespace: field(peer_namespace, 0).map(i32::from_ne_bytes),
            mtu: field(mtu, 0).map_or(0, u32::from_ne_bytes),
            tunnel: (kind == b"vxlan\0").then_some(data).and_then(Tunnel::parse),
        })
    }
}

/// An `ifinfomsg` that turns `flags` on.
fn link_message(index: u32, flags: u32) -> Message {
    Message::new([0, index, flags, flags].map(u32::to_ne_bytes).as_flattened())
}

fn address_message(index: u32, address: Ipv4Addr, prefix_length: u8) -> Message {
    Message::new([[INET, prefix_length, 0, libc::RT_SCOPE_UNIVERSE], index.to_ne_bytes()].as_flattened())
        .with(libc::IFA_LOCAL, &address.octets())
        .with(libc::IFA_ADDRESS, &address.octets())
}

/// One queue each way, where the kernel would make one for every CPU.
fn veth_end(name: &str, mac: Mac) -> Message {
    link_message(0, 0)
        .with_text(IFLA_IFNAME, name)
        .with(IFLA_ADDRESS, &mac)
        .with_number(libc::IFLA_NUM_TX_QUEUES, 1)
        .with_number(libc::IFLA_NUM_RX_QUEUES, 1)
}

fn link_info(kind: &str, data: Message) -> Message {
    Message::new(&[]).with_text(IFLA_INFO_KIND, kind).with_nested(IFLA_INFO_DATA, data)
}

impl Socket {
    pub fn links(&self) -> nix::Result<Vec<Link>> {
        let request = link_message(0, 0).with_number(libc::IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
        self.dump(libc::RTM_GETLINK, &request, Link::parse)
    }

    pub fn link_named(&self, name: &str) -> nix::Result<Link> {
        self.get(libc::RTM_GETLINK, &link_message(0, 0).with_text(IFLA_IFNAME, name), Link::parse)
    }

    pub fn packets_received(&self, index: u32) -> nix::Result<u64> {
        self.get(libc::RTM_GETLINK, &link_message(index, 0), |row| {
            let [counters] = attributes(row.get(16..)?, [libc::IFLA_STATS64]);
            field(counters?, 0).map(u64::from_ne_bytes)
        })
    }

    /// Snooping is off, because it sends reports and runs timers on an idle machine.
    pub fn create_bridge(&self, name: &str) -> nix::Result<()> {
        let info = link_info("bridge", Message::new(&[]).with(IFLA_BR_MCAST_SNOOPING, &[0]));
        let request = link_message(0, 0).with_text(IFLA_IFNAME, name).with_nested(IFLA_LINKINFO, info);
        self.change(libc::RTM_NEWLINK, CREATE, &request)
    }

    /// Its entries never age, which spares a timer.
    pub fn create_tunnel(&self, name: &str, mac: Mac, tunnel: Tunnel) -> nix::Result<()> {
        let data = Message::new(&[])
            .with_number(IFLA_VXLAN_ID, tunnel.id)
            .with(IFLA_VXLAN_PORT, &tunnel.port.to_be_bytes())
            .with(IFLA_VXLAN_LOCAL, &tunnel.source.unwrap_or(Ipv4Addr::UNSPECIFIED).octets())
            .with(IFLA_VXLAN_LEARNING, &[tunnel.learns.into()])
            .with_number(IFLA_VXLAN_AGEING, 0);
        let request = link_message(0, 0).with_text(IFLA_IFNAME, name).with(IFLA_ADDRESS, &mac);
        self.change(libc::RTM_NEWLINK, CREATE, &request.with_nested(IFLA_LINKINFO, link_info("vxlan", data)))
    }

    /// The peer is made inside `namespace`: moving it there later takes ten times as long.
    pub fn create_veth(&self, end: (&str, Mac), peer: (&str, Mac), namespace: &File) -> nix::Result<()> {
        let peer = veth_end(peer.0, peer.1).with_number(libc::IFLA_NET_NS_FD, namespace.as_raw_fd() as u32);
        let info = link_info("veth", Message::new(&[]).with_nested(VETH_INFO_PEER, peer));
        self.change(libc::RTM_NEWLINK, CREATE, &veth_end(end.0, end.1).with_nested(IFLA_LINKINFO, info))
    }

    /// Succeeds too if the link has gone, as a veth does with its peer's namespace.
    pub fn ensure_deleted(&self, index: u32) -> nix::Result<()> {
        match self.change(libc::RTM_DELLINK, 0, &link_message(index, 0)) {
            Err(Errno::ENODEV) => Ok(()),
            other => other,
        }
    }

    pub fn set_alias(&self, index: u32, alias: &str) -> nix::Result<()> {
        self.change(libc::RTM_NEWLINK, 0, &link_message(index, 0).with(IFLA_IFALIAS, alias.as_bytes()))
    }

    pub fn set_mac(&self, index: u32, mac: Mac) -> nix::Result<()> {
        self.change(libc::RTM_NEWLINK, 0, &link_message(index, 0).with(IFLA_ADDRESS, &mac))
    }

    pub fn set_mtu(&self, index: u32, mtu: u32) -> nix::Result<()> {
        self.change(libc::RTM_NEWLINK, 0, &link_message(index, 0).with_number(libc::IFLA_MTU, mtu))
    }

    pub fn set_up(&self, index: u32) -> nix::Result<()> {
        self.change(libc::RTM_NEWLINK, 0, &link_message(index, UP))
    }

    /// Makes the link a working port, in hairpin mode so that a pod can reach itself through a translated address.
    pub fn ensure_port(&self, index: u32, bridge: u32) -> nix::Result<()> {
        self.change(libc::RTM_NEWLINK, 0, &link_message(index, 0).with_number(IFLA_MASTER, bridge))?;
        let hairpin = Message::new(&[]).with(IFLA_BRPORT_MODE, &[1]);
        let info = Message::new(&[]).with_nested(libc::IFLA_INFO_SLAVE_DATA, hairpin);
        self.change(libc::RTM_NEWLINK, 0, &link_message(index, UP).with_nested(IFLA_LINKINFO, info))
    }

    /// The link's IPv4 addresses with their prefix lengths, the primary first.
    pub fn addresses(&self, index: u32) -> nix::Result<Vec<(Ipv4Addr, u8)>> {
        Ok(self.all_addresses()?.into_iter().filter(|it| it.0 == index).map(|it| (it.1, it.2)).collect())
    }

    /// Each with its link's index before it and its prefix length after it.
    pub fn all_addresses(&self) -> nix::Result<Vec<(u32, Ipv4Addr, u8)>> {
        self.dump(libc::RTM_GETADDR, &Message::new(&[INET, 0, 0, 0, 0, 0, 0, 0]), |row| {
            let [address] = attributes(row.get(8..)?, [libc::IFA_LOCAL]);
            let address = Ipv4Addr::from(field::<4>(address?, 0)?);
            Some((u32::from_ne_bytes(field(row, 4)?), address, *row.get(1)?))
        })
    }

    /// Leaves the link with this IPv4 address and no other.
    pub fn ensure_only_address(&self, index: u32, address: Ipv4Addr, subnet: Subnet) -> nix::Result<()> {
        self.ensure_address(index, address, subnet, 0)
    }

    /// The same, but with no route to the rest of the subnet.
    pub fn ensure_only_unrouted_address(&self, index: u32, address: Ipv4Addr, subnet: Subnet) -> nix::Result<()> {
        self.ensure_address(index, address, subnet, IFA_F_NOPREFIXROUTE)
    }

    fn ensure_address(&self, index: u32, address: Ipv4Addr, subnet: Subnet, flags: u32) -> nix::Result<()> {
        let present = self.addresses(index)?;
        if present == [(address, subnet.prefix_length)] {
            return Ok(());
        }
        // Backwards, because a primary address takes its secondaries with it.
        for (stale, prefix_length) in present.into_iter().rev() {
            self.change(libc::RTM_DELADDR, 0, &address_message(index, stale, prefix_length))?;
        }
        let request = address_message(index, address, subnet.prefix_length).with_number(IFA_FLAGS, flags);
        let broadcast = Some(subnet.broadcast()).filter(|it| *it != address).unwrap_or(Ipv4Addr::UNSPECIFIED);
        self.change(libc::RTM_NEWADDR, ENSURE, &request.with(libc::IFA_BROADCAST, &broadcast.octets()))
    }

    /// Whether the address is one of this namespace's own.
    pub fn is_local(&self, address: Ipv4Addr) -> bool {
        let request = Message::new([[INET, 32, 0, 0], [0; 4], [0; 4]].as_flattened());
        let request = request.with(libc::RTA_DST, &address.octets());
        self.get(libc::RTM_GETROUTE, &request, |route| route.get(7).copied()) == Ok(libc::RTN_LOCAL)
    }

    pub fn ensure_default_route(&self, index: u32, gateway: Ipv4Addr) -> nix::Result<()> {
        let kind = [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST];
        let request = Message::new([[INET, 0, 0, 0], kind, ON_LINK.to_ne_bytes()].as_flattened())
            .with(libc::RTA_GATEWAY, &gateway.octets())
            .with_number(libc::RTA_OIF, index);
        self.change(libc::RTM_NEWROUTE, ENSURE, &request)
    }
}
