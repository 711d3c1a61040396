//! Which rules a node needs, as a pure function of its subnet and host ports, and the way back from their comments.

use std::{
    collections::BTreeSet,
    fmt,
    net::{Ipv4Addr, SocketAddrV4},
};

use crate::{
    Protocol, Subnet,
    attach::BRIDGE,
    nftables::{Chain, Field, Hook, Rule},
};

pub const HOST_PORTS: &str = "host-ports";
pub const LOOPBACK: Subnet = Subnet { address: Ipv4Addr::new(127, 0, 0, 0), prefix_length: 8 };
/// Every link that leads to pods, on this node or another, has a name that starts so. Going by the link spares a
/// node from knowing the cluster's ranges.
const POD_LINKS: &str = "coracle";

/// A port of the node that leads to a pod. As text it is the comment of its rule, and its only record.
#[derive(Clone, PartialEq, Eq)]
pub struct Mapping {
    pub protocol: Protocol,
    /// 0.0.0.0 stands for every address of the node.
    pub host: SocketAddrV4,
    pub target: SocketAddrV4,
    pub id: String,
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.protocol.name(), self.host, self.target, self.id)
    }
}

impl Mapping {
    fn parse(comment: &str) -> Option<Self> {
        let mut words = comment.splitn(4, ' ');
        Some(Self {
            protocol: words.next()?.parse().ok()?,
            host: words.next()?.parse().ok()?,
            target: words.next()?.parse().ok()?,
            id: words.next()?.into(),
        })
    }

    /// `destination` must be an address of the node.
    pub fn covers(&self, protocol: u8, destination: SocketAddrV4) -> bool {
        let on_address = self.host.ip().is_unspecified() || self.host.ip() == destination.ip();
        self.protocol as u8 == protocol && self.host.port() == destination.port() && on_address
    }

    fn rule(&self) -> Rule {
        let mut rule = Rule::new();
        if !self.host.ip().is_unspecified() {
            rule = rule.when(Field::Destination, &self.host.ip().octets());
        }
        rule.when(Field::Protocol, &[self.protocol as u8])
            .when(Field::DestinationPort, &self.host.port().to_be_bytes())
            .redirect(self.target)
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub subnet: Option<Subnet>,
    /// Newest first, so that a port passes to its next pod even if the last one lingers.
    pub mappings: Vec<Mapping>,
}

impl Plan {
    /// From the chain and comment of each rule.
    pub fn recover(subnet: Option<Subnet>, rules: &[(String, String)]) -> Self {
        let host_ports = rules.iter().filter(|(chain, _)| chain == HOST_PORTS);
        Self { subnet, mappings: host_ports.filter_map(|(_, comment)| Mapping::parse(comment)).collect() }
    }

    pub fn chains(&self) -> Vec<Chain> {
        let (mut guard, mut arriving, mut own, mut sources) = (vec![], vec![], vec![], vec![]);
        if let Some(subnet) = self.subnet {
            let leaving = Rule::new().within(Field::Source, subnet).unless(Field::OutLink, POD_LINKS.as_bytes());
            sources.push((format!("leaving {subnet}"), leaving.unless(Field::OutLink, b"lo\0").masquerade()));
        }
        // The bridge routes loopback addresses while there are host ports, and for a moment after the last.
        for (comment, field) in [("no pod reaches loopback", Field::Destination), ("or poses as it", Field::Source)] {
            let from_pod = Rule::new().when(Field::InLink, &[BRIDGE.as_bytes(), &[0]].concat());
            guard.push((comment.into(), from_pod.within(field, LOOPBACK).discard()));
        }
        if !self.mappings.is_empty() {
            // Translation comes before the kernel's own refusal of loopback addresses from outside.
            let from_outside = Rule::new().outside(Field::Destination, LOOPBACK);
            arriving.push(("host ports".into(), from_outside.bound_for_node().jump(HOST_PORTS)));
            own.push(("host ports".into(), Rule::new().bound_for_node().jump(HOST_PORTS)));
            // A pod would answer these callers within itself, and its answer would not be translated back.
            if let Some(subnet) = self.subnet {
                let rule = Rule::new().redirected().within(Field::Source, LOOPBACK).within(Field::Destination, subnet);
                sources.push((format!("host ports called from {LOOPBACK}"), rule.masquerade()));
            }
            for pod in self.mappings.iter().map(|mapping| mapping.target.ip()).collect::<BTreeSet<_>>() {
                let rule = Rule::new().when(Field::Source, &pod.octets()).when(Field::Destination, &pod.octets());
                sources.push((format!("{pod} calls itself"), rule.redirected().masquerade()));
            }
        }
        let ports = self.mappings.iter().map(|mapping| (mapping.to_string(), mapping.rule())).collect();
        vec![
            Chain { name: HOST_PORTS.into(), hook: None, rules: ports },
            Chain { name: "guard".into(), hook: Some(Hook::Arrival), rules: guard },
            Chain { name: "prerouting".into(), hook: Some(Hook::ArrivingDestination), rules: arriving },
            Chain { name: "output".into(), hook: Some(Hook::OwnDestination), rules: own },
            Chain { name: "postrouting".into(), hook: Some(Hook::Source), rules: sources },
        ]
    }
}
