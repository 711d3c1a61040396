//! Subnets as text, and which of their addresses a pod gets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::Ipv4Addr,
    str::FromStr,
};

use crate::{Error, Subnet};

/// The smallest network with room for a gateway and one pod.
const LONGEST_POD_PREFIX: u8 = 30;

impl Subnet {
    /// The one of this length that holds the address.
    pub fn around(address: Ipv4Addr, prefix_length: u8) -> Self {
        let host_mask = Self { address, prefix_length }.host_mask();
        Self { address: Ipv4Addr::from_bits(address.to_bits() & !host_mask), prefix_length }
    }

    pub(crate) fn holds(self, address: Ipv4Addr) -> bool {
        Self::around(address, self.prefix_length) == self
    }

    pub(crate) fn host_mask(self) -> u32 {
        u32::MAX.checked_shr(self.prefix_length.into()).unwrap_or(0)
    }

    /// Refuses a subnet that is malformed or has no room for a pod.
    pub(crate) fn check_holds_pods(self) -> Result<(), Error> {
        self.check_host_bits()?;
        if !(1..=LONGEST_POD_PREFIX).contains(&self.prefix_length) {
            return Err(Error(format!("subnet {self} cannot hold pods: use a prefix length from 1 to 30")));
        }
        Ok(())
    }

    fn check_host_bits(self) -> Result<(), Error> {
        let proper = Self::around(self.address, self.prefix_length);
        if proper != self {
            return Err(Error(format!("subnet {self} has host bits set: write {proper}")));
        }
        Ok(())
    }

    pub(crate) fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address.to_bits() | 1)
    }

    pub(crate) fn broadcast(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address.to_bits() | self.host_mask())
    }

    pub(crate) fn is_pod_address(self, address: Ipv4Addr) -> bool {
        self.gateway() < address && address < self.broadcast()
    }

    /// The first free address after `last`, wrapping round, so that a freed address rests as long as it can.
    /// With no `last`, as after a restart, the highest address in use stands in for it.
    fn next_free(self, last: Option<Ipv4Addr>, used: &BTreeSet<Ipv4Addr>) -> Option<Ipv4Addr> {
        let last = last.into_iter().chain(used.iter().rev().copied()).find(|&address| self.is_pod_address(address));
        let first = self.gateway().to_bits().checked_add(1)?;
        let start = last.map_or(first, |last| last.to_bits() + 1);
        (start..self.broadcast().to_bits()).chain(first..start).map(Ipv4Addr::from_bits).find(|a| !used.contains(a))
    }
}

/// What the kernel's links do not tell about who gets which address.
#[derive(Default)]
pub(crate) struct Addresses {
    /// The new address that was handed out last.
    last: Option<Ipv4Addr>,
    /// By id. After a boot, their owners have no links yet.
    reserved: BTreeMap<String, Ipv4Addr>,
}

impl Addresses {
    pub fn reserve(&mut self, id: &str, address: Ipv4Addr) {
        self.reserved.insert(id.to_owned(), address);
    }

    pub fn release(&mut self, id: &str) {
        self.reserved.remove(id);
    }

    /// `used` are the addresses that other ids are attached with.
    pub fn choose(&mut self, id: &str, subnet: Subnet, mut used: BTreeSet<Ipv4Addr>) -> Option<Ipv4Addr> {
        if let Some(&former) = self.reserved.get(id).filter(|&&it| subnet.is_pod_address(it) && !used.contains(&it)) {
            return Some(former);
        }
        used.extend(self.reserved.values());
        subnet.next_free(self.last, &used).inspect(|&address| self.last = Some(address))
    }
}

impl FromStr for Subnet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (address, length) = text.split_once('/')?;
            let prefix_length = length.parse().ok().filter(|n: &u8| *n <= 32 && n.to_string() == length)?;
            Some(Subnet { address: address.parse().ok()?, prefix_length })
        };
        let subnet =
            parse().ok_or_else(|| Error(format!("{text:?} is not an IPv4 subnet: write one like 10.42.0.0/24")))?;
        subnet.check_host_bits()?;
        Ok(subnet)
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix_length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_length_survives_printing_and_parsing() {
        for prefix_length in 0..=32 {
            let address = Ipv4Addr::from_bits(u32::MAX.checked_shl(32 - u32::from(prefix_length)).unwrap_or(0));
            let subnet = Subnet { address, prefix_length };
            assert_eq!(subnet.to_string().parse(), Ok(subnet));
            assert_eq!(subnet.check_holds_pods().is_ok(), (1..=30).contains(&prefix_length), "{subnet}");
        }
    }

    #[test]
    fn malformed_subnets_are_refused() {
        for text in ["", "10.0.0.0", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/+8", "10.0.0.0/08", "10.0.0.1/24", "::/0"] {
            assert!(text.parse::<Subnet>().is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_are_handed_out_round_robin() {
        let subnet: Subnet = "10.0.0.0/29".parse().unwrap();
        let host = |n: u8| Ipv4Addr::new(10, 0, 0, n);
        for (case, last, used, expected) in [
            ("the first follows the gateway", None, vec![], Some(2)),
            ("a freed address rests", Some(2), vec![], Some(3)),
            ("a restart continues after the highest", None, vec![4], Some(5)),
            ("the end wraps round", Some(6), vec![2], Some(3)),
            ("the last one is reused if it alone is free", Some(4), vec![2, 3, 5, 6], Some(4)),
            ("another subnet's addresses do not count", Some(99), vec![99], Some(2)),
            ("full", Some(3), vec![2, 3, 4, 5, 6], None),
        ] {
            let used = used.into_iter().map(host).collect();
            assert_eq!(subnet.next_free(last.map(host), &used), expected.map(host), "{case}");
        }
    }
}
