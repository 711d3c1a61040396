//! A plan as chains and sets. A new flow costs a lookup and its own Service's rules, however many Services there are.
//!
//! No packet is marked: after translation, a flow is known by its endpoint.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddrV4},
};

use nix::libc;

use super::plan::{Choice, DNS_PORT, Door, Plan, Way};
use crate::{
    Protocol,
    attach::BRIDGE,
    nat::LOOPBACK,
    nftables::{Chain, Content, Field, Hook, Part, Rule, Set},
    overlay::TUNNEL_PORT,
};

/// Starts the name of every chain and set here, and of no other in the table.
pub const PREFIX: &str = "svc";
const DISPATCH: &str = "svc-dispatch";
const ADDRESSES: &str = "svc-addresses";
const NODE_PORTS: &str = "svc-node-ports";
const CLUSTER_IPS: &str = "svc-cluster-ips";
const REMOTE: &str = "svc-remote-endpoints";
const PEERS: &str = "svc-peers";
const HAIRPINS: &str = "svc-hairpins";

const DOOR: [Field; 3] = [Field::Destination, Field::Protocol, Field::DestinationPort];
const DOOR_KEY: &[Part] = &[Part::Address, Part::Protocol, Part::Port];
const TCP: u8 = Protocol::Tcp as u8;
const UDP: u8 = Protocol::Udp as u8;
const TCP_RESET: u8 = 4;
/// ICMP's type and code.
const PORT_UNREACHABLE: [u8; 2] = [3, 3];

#[derive(Default)]
pub struct Rules {
    pub chains: Vec<Chain>,
    pub sets: Vec<Set>,
}

fn key((protocol, address): Door) -> Vec<u8> {
    let [high, low] = address.port().to_be_bytes();
    [address.ip().octets(), [protocol, 0, 0, 0], [high, low, 0, 0]].concat()
}

fn to(protocol: u8, address: SocketAddrV4) -> Rule {
    Rule::new()
        .when(Field::Destination, &address.ip().octets())
        .when(Field::Protocol, &[protocol])
        .when(Field::DestinationPort, &address.port().to_be_bytes())
}

/// The set of an endpoint's clients. They are remembered for as long as this name stays the same.
fn clients(way: &Way, target: SocketAddrV4) -> String {
    format!("{PREFIX}/{}/{}/{}", way.port, target.ip(), target.port())
}

fn targets(way: &Way) -> impl Iterator<Item = SocketAddrV4> {
    way.insiders.iter().chain([&way.choice]).flat_map(|choice| match choice {
        Choice::Spread(targets) => targets.clone(),
        _ => vec![],
    })
}

fn carry_out(way: &Way, choice: &Choice) -> Vec<Rule> {
    let start = || Rule::new().when(Field::Protocol, &[way.protocol]);
    let targets = match choice {
        Choice::Refuse if way.protocol == TCP => return vec![start().reset()],
        Choice::Refuse => return vec![start().refuse()],
        Choice::Discard => return vec![Rule::new().discard()],
        Choice::Spread(targets) => targets,
    };
    // Each takes its share of what the ones before it left.
    let draws = || targets.iter().enumerate().map(|(index, &target)| (start().one_in(targets.len() - index), target));
    let mut rules = vec![];
    if let Some(seconds) = way.affinity_seconds {
        let known = targets.iter().map(|&target| (start().among(&[Field::Source], &clients(way, target)), target));
        let stick = |(rule, target): (Rule, _)| rule.remember_source(&clients(way, target), seconds).redirect(target);
        rules.extend(known.chain(draws()).map(stick));
    }
    // With affinity, these serve the clients for which a set has no room.
    rules.extend(draws().map(|(rule, target)| rule.redirect(target)));
    rules
}

impl Rules {
    pub fn new(plan: &Plan) -> Self {
        let mut rules = Self::default();
        rules.add_dispatch(plan);
        rules.add_names(plan);
        rules.add_masquerading(plan);
        rules.add_tunnel_guard(plan);
        let mut remembered = BTreeSet::new();
        for (name, way) in &plan.ways {
            rules.add_way(plan, &format!("{PREFIX}/{name}"), way);
            remembered.extend(targets(way).filter(|_| way.affinity_seconds.is_some()).map(|it| clients(way, it)));
        }
        remembered.iter().for_each(|name| rules.set(name, &[Part::Address], Content::Learned));
        rules
    }

    fn chain(&mut self, name: &str, hook: Option<Hook>, rules: Vec<Rule>) {
        let rules = rules.into_iter().map(|rule| (String::new(), rule)).collect();
        self.chains.push(Chain { name: name.into(), hook, rules });
    }

    fn set(&mut self, name: &str, key: &'static [Part], content: Content) {
        self.sets.push(Set { name: name.into(), key, content });
    }

    fn add_dispatch(&mut self, plan: &Plan) {
        let (mut addresses, mut node_ports, mut cluster_ips) = (vec![], vec![], BTreeSet::new());
        for (&door, way) in &plan.doors {
            let (address, chain) = (*door.1.ip(), format!("{PREFIX}/{way}"));
            match address {
                Ipv4Addr::UNSPECIFIED => node_ports.push((key(door).split_off(4), chain)),
                _ => addresses.push((key(door), chain)),
            }
            if plan.service_network.is_some_and(|it| it.holds(address)) {
                cluster_ips.insert(address.octets().to_vec());
            }
        }
        self.set(ADDRESSES, DOOR_KEY, Content::Chains(addresses));
        self.set(NODE_PORTS, &DOOR_KEY[1..], Content::Chains(node_ports));
        self.set(CLUSTER_IPS, &[Part::Address], Content::Keys(cluster_ips.into_iter().collect()));

        let other_port = || Rule::new().among(&[Field::Destination], CLUSTER_IPS);
        let mut rules = vec![
            Rule::new().dispatch(&DOOR, ADDRESSES),
            Rule::new().outside(Field::Destination, LOOPBACK).bound_for_node().dispatch(&DOOR[1..], NODE_PORTS),
            other_port().when(Field::Protocol, &[TCP]).reset(),
            other_port().refuse(),
        ];
        // Its Service may be a moment away. A dropped packet leaves no flow, so its repetition meets the new rules.
        rules.extend(plan.service_network.map(|network| Rule::new().within(Field::Destination, network).discard()));
        self.chain(DISPATCH, None, rules);
    }

    /// The hooks, which lead to the name server or on to the Services.
    fn add_names(&mut self, plan: &Plan) {
        let (server, bridge) = (plan.name_server(), [BRIDGE.as_bytes(), &[0]].concat());
        let (mut arriving, mut own, mut closed) = (vec![], vec![], vec![]);
        for protocol in [UDP, TCP] {
            if let Some(address) = plan.dns_address {
                let query = || to(protocol, SocketAddrV4::new(address, DNS_PORT));
                arriving.push(query().when(Field::InLink, &bridge).redirect(server));
                own.push(query().redirect(server));
            }
            closed.push(to(protocol, server).unless(Field::InLink, &bridge).unless(Field::InLink, b"lo\0").discard());
        }
        arriving.push(Rule::new().jump(DISPATCH));
        own.push(Rule::new().jump(DISPATCH));
        self.chain("svc-prerouting", Some(Hook::ArrivingService), arriving);
        self.chain("svc-output", Some(Hook::OwnService), own);
        self.chain("svc-dns-closed", Some(Hook::Delivery), closed);

        // While nothing listens, a refusal would fail a query that silence only delays.
        let (address, port) = (server.ip().octets(), server.port().to_be_bytes());
        let reset = Rule::new().when(Field::Protocol, &[TCP]).when(Field::Source, &address);
        let reset = reset.when(Field::SourcePort, &port).flagged(TCP_RESET);
        let unreachable = Rule::new()
            .when(Field::Protocol, &[libc::IPPROTO_ICMP as u8])
            .when(Field::IcmpKind, &PORT_UNREACHABLE)
            .when(Field::QuotedDestination, &address)
            .when(Field::QuotedDestinationPort, &port);
        self.chain("svc-dns-patience", Some(Hook::Departure), vec![reset.discard(), unreachable.discard()]);
    }

    /// Only where an answer would not pass this node. Those to its own pods and from them all do.
    fn add_masquerading(&mut self, plan: &Plan) {
        let (mut hairpins, mut remote) = (BTreeSet::new(), BTreeSet::new());
        for way in plan.ways.values() {
            for target in targets(way) {
                match plan.subnet.is_pod_address(*target.ip()) {
                    true => hairpins.insert(target.ip().octets().repeat(2)),
                    false => remote.insert(key((way.protocol, target))),
                };
            }
        }
        self.set(HAIRPINS, &[Part::Address, Part::Address], Content::Keys(hairpins.into_iter().collect()));
        self.set(REMOTE, DOOR_KEY, Content::Keys(remote.into_iter().collect()));
        let hairpin = Rule::new().redirected().among(&[Field::Source, Field::Destination], HAIRPINS);
        let passing = Rule::new().redirected().outside(Field::Source, plan.subnet).unless(Field::OutLink, b"lo\0");
        let rules = vec![hairpin.masquerade(), passing.among(&DOOR, REMOTE).masquerade()];
        self.chain("svc-postrouting", Some(Hook::Source), rules);
    }

    /// Whoever can send to the tunnel can pose as any pod. Without peers there is no tunnel, and the port is not ours.
    fn add_tunnel_guard(&mut self, plan: &Plan) {
        if plan.peers.is_empty() {
            return;
        }
        self.set(PEERS, &[Part::Address], Content::Keys(plan.peers.iter().map(|it| it.octets().to_vec()).collect()));
        let tunneled =
            Rule::new().when(Field::Protocol, &[UDP]).when(Field::DestinationPort, &TUNNEL_PORT.to_be_bytes());
        self.chain(
            "svc-tunnel-closed",
            Some(Hook::Delivery),
            vec![tunneled.not_among(&[Field::Source], PEERS).discard()],
        );
    }

    fn add_way(&mut self, plan: &Plan, name: &str, way: &Way) {
        let mut name = name.to_owned();
        if let Some(sources) = &way.sources {
            let admitted = format!("{name}/admitted");
            let rules = sources.iter().map(|&range| Rule::new().within(Field::Source, range).jump(&admitted));
            self.chain(&name, None, rules.chain([Rule::new().discard()]).collect());
            name = admitted;
        }
        let mut rules = vec![];
        if let Some(choice) = &way.insiders {
            let inside = format!("{name}/inside");
            rules.push(Rule::new().within(Field::Source, plan.pod_network).jump(&inside));
            rules.push(Rule::new().sent_by_node().jump(&inside));
            self.chain(&inside, None, carry_out(way, choice));
        }
        rules.extend(carry_out(way, &way.choice));
        self.chain(&name, None, rules);
    }
}
