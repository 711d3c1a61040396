//! The kernel's routes, neighbours and forwarding entries, each brought to a wanted set. An entry that is right
//! already is not touched, so its traffic goes on.

use std::{collections::BTreeSet, net::Ipv4Addr};

use nix::{errno::Errno, libc};

use crate::{
    Subnet,
    links::{INET, Mac, ON_LINK},
    netlink::{Message, Socket, attributes, field},
};

/// Marks a route as coracle's. linux/rtnetlink.h gives this number to nobody.
pub const PROTOCOL: u8 = 67;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub to: Subnet,
    pub via: Option<Ipv4Addr>,
}

#[derive(Clone, Copy)]
pub enum Neighbours {
    /// The MAC of a next hop.
    Arp,
    /// The machine to which a VXLAN link sends the frames for a MAC.
    Forwarding,
}

impl Neighbours {
    fn family_and_flags(self) -> (u8, u8) {
        match self {
            Self::Arp => (INET, 0),
            Self::Forwarding => (libc::AF_BRIDGE as u8, libc::NTF_SELF),
        }
    }
}

impl Route {
    fn parse(row: &[u8], link: u32) -> Option<Self> {
        let [to, via, out] = attributes(row.get(12..)?, [libc::RTA_DST, libc::RTA_GATEWAY, libc::RTA_OIF]);
        let address = |value: Option<&[u8]>| field::<4>(value?, 0).map(Ipv4Addr::from);
        let is_ours = field(row, 4)? == [libc::RT_TABLE_MAIN, PROTOCOL] && field(out?, 0)? == link.to_ne_bytes();
        let to = Subnet { address: address(to).unwrap_or(Ipv4Addr::UNSPECIFIED), prefix_length: *row.get(1)? };
        is_ours.then_some(Self { to, via: address(via) })
    }

    fn message(self, link: u32) -> Message {
        let (scope, flags) =
            if self.via.is_some() { (libc::RT_SCOPE_UNIVERSE, ON_LINK) } else { (libc::RT_SCOPE_LINK, 0) };
        let kind = [libc::RT_TABLE_MAIN, PROTOCOL, scope, libc::RTN_UNICAST];
        let message = Message::new([[INET, self.to.prefix_length, 0, 0], kind, flags.to_ne_bytes()].as_flattened())
            .with(libc::RTA_DST, &self.to.address.octets())
            .with_number(libc::RTA_OIF, link);
        match self.via {
            Some(via) => message.with(libc::RTA_GATEWAY, &via.octets()),
            None => message,
        }
    }
}

impl Socket {
    /// Those that coracle made.
    pub fn routes(&self, link: u32) -> nix::Result<Vec<Route>> {
        let all = Message::new([[INET, 0, 0, 0], [0; 4], [0; 4]].as_flattened());
        self.dump(libc::RTM_GETROUTE, &all, |row| Route::parse(row, link))
    }

    /// Routes that others made are neither changed nor outranked.
    pub fn ensure_routes(&self, link: u32, wanted: &BTreeSet<Route>) -> nix::Result<()> {
        let present = BTreeSet::from_iter(self.routes(link)?);
        let remove = |route: &Route| self.change(libc::RTM_DELROUTE, 0, &route.message(link));
        let add =
            |it: &Route| self.change(libc::RTM_NEWROUTE, libc::NLM_F_CREATE | libc::NLM_F_APPEND, &it.message(link));
        try_all(present.difference(wanted).map(remove).chain(wanted.difference(&present).map(add)))
    }

    /// The permanent entries.
    pub fn neighbours(&self, link: u32, table: Neighbours) -> nix::Result<Vec<(Mac, Ipv4Addr)>> {
        let parse = |row: &[u8]| {
            let [mac, address] = attributes(row.get(12..)?, [libc::NDA_LLADDR, libc::NDA_DST]);
            let is_permanent = u16::from_ne_bytes(field(row, 8)?) & libc::NUD_PERMANENT != 0;
            let entry = (field::<6>(mac?, 0)?, Ipv4Addr::from(field::<4>(address?, 0)?));
            (is_permanent && field(row, 4)? == link.to_ne_bytes()).then_some(entry)
        };
        let all = Message::new([[table.family_and_flags().0, 0, 0, 0], [0; 4], [0; 4]].as_flattened());
        self.dump(libc::RTM_GETNEIGH, &all, parse)
    }

    pub fn ensure_neighbours(
        &self,
        link: u32,
        table: Neighbours,
        wanted: &BTreeSet<(Mac, Ipv4Addr)>,
    ) -> nix::Result<()> {
        let (family, flags) = table.family_and_flags();
        let present = BTreeSet::from_iter(self.neighbours(link, table)?);
        let change = |kind, how, (mac, address): &(Mac, Ipv4Addr)| {
            let [a, b] = libc::NUD_PERMANENT.to_ne_bytes();
            let header = Message::new([[family, 0, 0, 0], link.to_ne_bytes(), [a, b, flags, 0]].as_flattened());
            self.change(kind, how, &header.with(libc::NDA_LLADDR, mac).with(libc::NDA_DST, &address.octets()))
        };
        let remove = |entry| change(libc::RTM_DELNEIGH, 0, entry);
        let add = |entry| change(libc::RTM_NEWNEIGH, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, entry);
        try_all(present.difference(wanted).map(remove).chain(wanted.difference(&present).map(add)))
    }

    /// The link by which packets for the address leave.
    pub fn link_towards(&self, address: Ipv4Addr) -> Option<u32> {
        let request = Message::new([[INET, 32, 0, 0], [0; 4], [0; 4]].as_flattened());
        let link = |row: &[u8]| field(attributes(row.get(12..)?, [libc::RTA_OIF])[0]?, 0).map(u32::from_ne_bytes);
        self.get(libc::RTM_GETROUTE, &request.with(libc::RTA_DST, &address.octets()), link).ok()
    }
}

/// One refused entry does not hold up the others. Returns the first refusal.
fn try_all(outcomes: impl Iterator<Item = nix::Result<()>>) -> nix::Result<()> {
    let refusals: Vec<Errno> = outcomes.filter_map(Result::err).collect();
    refusals.first().copied().map_or(Ok(()), Err)
}
