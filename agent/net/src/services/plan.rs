//! Where each address and port of a Service leads, as a pure function of the cluster's map.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddrV4},
};

use crate::{ClusterMap, Endpoint, Protocol, Service, ServicePort, Subnet, conntrack::Flow, dns, overlay::TUNNEL_PORT};

pub const DNS_PORT: u16 = 53;

/// A protocol's number, and what a client calls. The address 0.0.0.0 stands for the node's, but for loopback.
pub type Door = (u8, SocketAddrV4);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Refuse,
    /// Only other nodes have endpoints. Silence makes a balancer or a client try one of those.
    Discard,
    Spread(Vec<SocketAddrV4>),
}

/// What becomes of a new flow at a door.
#[derive(Clone, PartialEq, Eq)]
pub struct Way {
    /// Names the Service's port. Its ways share what they know of clients.
    pub port: String,
    pub protocol: u8,
    /// None admits everyone.
    pub sources: Option<Vec<Subnet>>,
    pub choice: Choice,
    /// For pods and the node itself, if they fare differently.
    pub insiders: Option<Choice>,
    pub affinity_seconds: Option<u32>,
}

#[derive(PartialEq, Eq)]
pub struct Plan {
    pub subnet: Subnet,
    pub pod_network: Subnet,
    pub service_network: Option<Subnet>,
    pub dns_address: Option<Ipv4Addr>,
    /// The other nodes' addresses.
    pub peers: BTreeSet<Ipv4Addr>,
    /// Each door has the name of a way.
    pub doors: BTreeMap<Door, String>,
    pub ways: BTreeMap<String, Way>,
    /// Where the flows through each door may stay. TCP is left out, since it starts a new flow by itself.
    lasting: BTreeMap<Door, BTreeSet<SocketAddrV4>>,
}

impl Plan {
    pub fn new(map: &ClusterMap, subnet: Subnet) -> Self {
        let mut plan = Self {
            subnet,
            pod_network: map.pod_network.unwrap_or(subnet),
            service_network: map.service_network,
            dns_address: map.dns_address,
            peers: map.peers.iter().map(|peer| peer.address).collect(),
            doors: BTreeMap::new(),
            ways: BTreeMap::new(),
            lasting: BTreeMap::new(),
        };
        if let Some(address) = map.dns_address {
            let door = (Protocol::Udp as u8, SocketAddrV4::new(address, DNS_PORT));
            plan.lasting.insert(door, [plan.name_server()].into());
        }
        let ports = || map.services.iter().flat_map(|service| service.ports.iter().map(move |port| (service, port)));
        // A door is its first taker's, so no external address can capture a cluster IP's port.
        for (service, port) in ports() {
            let way = plan.way(service, port, service.is_internal_local);
            plan.open("cluster", service.cluster_ip.map(|ip| SocketAddrV4::new(ip, port.port)), port, way);
        }
        for (service, port) in ports() {
            let mut way = plan.way(service, port, service.is_external_local);
            way.insiders = Some(plan.choose(port, false)).filter(|choice| *choice != way.choice);
            let is_tunnels = |ip: Ipv4Addr| {
                (port.protocol, port.port) == (Protocol::Udp, TUNNEL_PORT)
                    && (map.address == Some(ip) || map.peers.iter().any(|peer| peer.address == ip))
            };
            let at = |addresses: &[Ipv4Addr]| -> Vec<_> {
                let usable =
                    addresses.iter().filter(|&&ip| !ip.is_loopback() && !ip.is_unspecified() && !is_tunnels(ip));
                usable.map(|&ip| SocketAddrV4::new(ip, port.port)).collect()
            };
            let node_port = port.node_port.map(|number| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, number));
            let guarded = Way { sources: service.source_ranges.clone(), ..way.clone() };
            plan.open("balancer", at(&service.balancer_ips), port, guarded);
            plan.open("external", at(&service.external_ips).into_iter().chain(node_port), port, way);
        }
        plan
    }

    pub fn name_server(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.subnet.gateway(), dns::PORT)
    }

    fn way(&self, service: &Service, port: &ServicePort, is_local: bool) -> Way {
        Way {
            port: format!("{}/{}/{}/{}", service.namespace, service.name, port.protocol.name(), port.port),
            protocol: port.protocol as u8,
            sources: None,
            choice: self.choose(port, is_local),
            insiders: None,
            affinity_seconds: service.affinity_seconds,
        }
    }

    fn choose(&self, port: &ServicePort, is_local: bool) -> Choice {
        let eligible = || port.endpoints.iter().filter(|endpoint| endpoint.is_local || !is_local);
        let has_ready = eligible().any(|endpoint| endpoint.is_ready);
        let targets: BTreeSet<_> = eligible().filter(|it| it.is_ready == has_ready).map(|it| self.target(it)).collect();
        match (targets.is_empty(), port.endpoints.is_empty()) {
            (false, _) => Choice::Spread(targets.into_iter().collect()),
            (true, false) => Choice::Discard,
            (true, true) => Choice::Refuse,
        }
    }

    /// A machine with no address announces loopback, which no pod may reach. The bridge is the same machine.
    fn target(&self, endpoint: &Endpoint) -> SocketAddrV4 {
        match endpoint.target.ip().is_loopback() {
            true => SocketAddrV4::new(self.subnet.gateway(), endpoint.target.port()),
            false => endpoint.target,
        }
    }

    fn open(&mut self, kind: &str, addresses: impl IntoIterator<Item = SocketAddrV4>, port: &ServicePort, way: Way) {
        let name = |kind| format!("{}/{kind}", way.port);
        let twin = ["cluster", "balancer"].map(name).into_iter().find(|name| self.ways.get(name) == Some(&way));
        let name = twin.unwrap_or_else(|| name(kind));
        for address in addresses {
            let door = (way.protocol, address);
            if self.doors.contains_key(&door) || Some(*address.ip()) == self.dns_address {
                continue;
            }
            self.doors.insert(door, name.clone());
            self.ways.entry(name.clone()).or_insert_with(|| way.clone());
            if port.protocol != Protocol::Tcp {
                self.lasting.insert(door, port.endpoints.iter().map(|it| self.target(it)).collect());
            }
        }
    }

    /// The doors at which flows may go astray after a change from `old`. With none, the rules were unknown.
    pub fn unsettled(&self, old: Option<&Self>) -> BTreeSet<Door> {
        let Some(old) = old else { return self.lasting.keys().copied().collect() };
        let is_settled = |door: &Door| match (old.lasting.get(door), self.lasting.get(door)) {
            (Some(before), Some(now)) => before.is_subset(now) && before.is_empty() == now.is_empty(),
            _ => false,
        };
        old.lasting.keys().chain(self.lasting.keys()).copied().filter(|door| !is_settled(door)).collect()
    }

    /// Whether a flow through one of `doors` goes where it should no longer.
    pub fn is_astray(&self, flow: &Flow, doors: &BTreeSet<Door>, is_nodes: &dyn Fn(Ipv4Addr) -> bool) -> bool {
        let (exact, address) = ((flow.protocol, flow.destination), *flow.destination.ip());
        let node_port = (flow.protocol, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, flow.destination.port()));
        let is_at_node_port = || !address.is_loopback() && is_nodes(address);
        if !(doors.contains(&exact) || doors.contains(&node_port) && is_at_node_port()) {
            return false;
        }
        match self.lasting.get(&exact).or_else(|| self.lasting.get(&node_port).filter(|_| is_at_node_port())) {
            Some(targets) => !targets.contains(&flow.target),
            None => flow.target != flow.destination,
        }
    }
}

#[cfg(test)]
mod tests;
