//! The records that a [`ClusterMap`] stands for, by version 1.1.0 of Kubernetes' specification of DNS.
//! Nothing is indexed: each answer is worked out from the map.

use std::net::Ipv4Addr;

use super::{
    CLUSTER_DOMAIN,
    wire::{Name, Record, kind},
};
use crate::{ClusterMap, Host, Service, ServicePort};

const TTL: u32 = 5;
const REVERSE_DOMAIN: &str = "in-addr.arpa";
const SCHEMA_VERSION: &[u8] = b"\x051.1.0";
/// Serial, refresh, retry and expiry, which only a secondary server would read, and how long a denial holds.
const SOA_NUMBERS: [u32; 5] = [1, 7200, 1800, 86400, TTL];

/// What a name has.
pub enum Data {
    Address(Ipv4Addr),
    Alias(String),
    Pointer(String),
    Port { number: u16, weight: u16, target: String, address: Ipv4Addr },
    Version,
    Authority,
    NameServer(Option<Ipv4Addr>),
}

pub struct Entry {
    pub zone: &'static str,
    /// None if the name does not exist. It is empty if there are only names below it.
    pub data: Option<Vec<Data>>,
}

/// None if the name is not the cluster's. Data of another kind than `wanted` may be left out.
pub fn find(map: &ClusterMap, name: &Name, wanted: u16) -> Option<Entry> {
    let name = name.to_lowercase();
    match name.labels().collect::<Vec<_>>()[..] {
        [ref labels @ .., "cluster", "local"] => {
            Some(Entry { zone: CLUSTER_DOMAIN, data: forward(map, labels, wanted) })
        }
        [d, c, b, a, "in-addr", "arpa"] => reverse(map, format!("{a}.{b}.{c}.{d}").parse().ok()?),
        _ => None,
    }
}

fn forward(map: &ClusterMap, labels: &[&str], wanted: u16) -> Option<Vec<Data>> {
    match *labels {
        [] => Some(vec![Data::Authority, Data::NameServer(map.dns_address)]),
        ["dns-version"] => Some(vec![Data::Version]),
        ["ns", "dns"] => Some(map.dns_address.map(Data::Address).into_iter().collect()),
        ["svc" | "pod" | "dns"] | [_, "pod"] => Some(Vec::new()),
        [address, _, "pod"] => Some(vec![Data::Address(undashed(address)?)]),
        [namespace, "svc"] => map.services.iter().any(|it| it.namespace == namespace).then(Vec::new),
        [ref labels @ .., name, namespace, "svc"] => in_service(map.service(namespace, name)?, labels, wanted),
        _ => None,
    }
}

fn in_service(service: &Service, labels: &[&str], wanted: u16) -> Option<Vec<Data>> {
    if let Some(target) = &service.external_name {
        let data = target.parse().map_or_else(|_| Data::Alias(target.clone()), Data::Address);
        return labels.is_empty().then(|| vec![data]);
    }
    let is_of = |port: &ServicePort, protocol: &str| {
        !port.name.is_empty()
            && protocol.strip_prefix('_').is_some_and(|it| it.eq_ignore_ascii_case(port.protocol.name()))
    };
    let all_ports = || service.ports.iter().filter(|_| matches!(wanted, kind::SRV | kind::ANY));
    let mut data = match *labels {
        [] => {
            let mut data = addresses(
                service.cluster_ip.map_or_else(|| service.hosts.iter().map(|it| it.address).collect(), |it| vec![it]),
            );
            data.extend(all_ports().flat_map(|port| targets(service, port)));
            data
        }
        [protocol] if protocol.starts_with('_') => {
            return service
                .ports
                .iter()
                .any(|it| is_of(it, protocol) && !targets(service, it).is_empty())
                .then(Vec::new);
        }
        [label] => {
            let hosts = hosts_called(service, label);
            let mut data = addresses(hosts.iter().map(|it| it.address).collect());
            data.extend(all_ports().flat_map(|port| host_targets(service, port, &hosts)));
            data
        }
        [name, protocol] => {
            let is_it = |it: &&ServicePort| is_of(it, protocol) && name.strip_prefix('_') == Some(&it.name);
            targets(service, service.ports.iter().find(is_it)?)
        }
        _ => Vec::new(),
    };
    share_weight(&mut data);
    Some(data).filter(|data| !data.is_empty())
}

fn addresses(mut all: Vec<Ipv4Addr>) -> Vec<Data> {
    all.dedup();
    all.into_iter().map(Data::Address).collect()
}

/// A ready endpoint goes by its hostname, and by its address with dashes.
fn hosts_called(service: &Service, label: &str) -> Vec<Host> {
    let named: Vec<_> = service.hosts.iter().filter(|it| it.hostname.as_deref() == Some(label)).cloned().collect();
    let is_ready = |address: &Ipv4Addr| {
        service.hosts.iter().any(|host| host.address == *address)
            || service.ports.iter().any(|port| numbers_at(port, *address).next().is_some())
    };
    match undashed(label).filter(|address| named.is_empty() && is_ready(address)) {
        Some(address) => vec![Host { address, hostname: None }],
        None => named,
    }
}

fn targets(service: &Service, port: &ServicePort) -> Vec<Data> {
    match service.cluster_ip {
        Some(address) => vec![Data::Port { number: port.port, weight: 0, target: service_name(service), address }],
        None => host_targets(service, port, &service.hosts),
    }
}

/// Nothing translates the traffic to a host, so the number is the one at which it listens.
fn host_targets(service: &Service, port: &ServicePort, hosts: &[Host]) -> Vec<Data> {
    let all = hosts.iter().flat_map(|host| numbers_at(port, host.address).map(move |number| (host, number)));
    all.map(|(host, number)| Data::Port { number, weight: 0, target: host_name(service, host), address: host.address })
        .collect()
}

fn numbers_at(port: &ServicePort, address: Ipv4Addr) -> impl Iterator<Item = u16> {
    let from = &port.endpoints[port.endpoints.partition_point(|it| *it.target.ip() < address)..];
    from.iter().take_while(move |it| *it.target.ip() == address).filter(|it| it.is_ready).map(|it| it.target.port())
}

fn share_weight(data: &mut [Data]) {
    let count = data.iter().filter(|it| matches!(it, Data::Port { .. })).count();
    for item in data {
        if let Data::Port { weight, .. } = item {
            *weight = (100 / count).max(1) as u16;
        }
    }
}

/// No other server can know an address of the cluster's networks, so one without a name is denied here.
fn reverse(map: &ClusterMap, address: Ipv4Addr) -> Option<Entry> {
    let mut data = Vec::new();
    for service in &map.services {
        data.extend((service.cluster_ip == Some(address)).then(|| Data::Pointer(service_name(service))));
        let hosts = service.hosts.iter().filter(|host| host.address == address && host.hostname.is_some());
        data.extend(hosts.map(|host| Data::Pointer(host_name(service, host))));
    }
    let is_ours = [map.subnet, map.pod_network, map.service_network].into_iter().flatten().any(|it| it.holds(address));
    let data = Some(data).filter(|data| !data.is_empty());
    (is_ours || data.is_some()).then_some(Entry { zone: REVERSE_DOMAIN, data })
}

fn service_name(service: &Service) -> String {
    format!("{}.{}.svc.{CLUSTER_DOMAIN}", service.name, service.namespace)
}

fn host_name(service: &Service, host: &Host) -> String {
    let label = host.hostname.clone().unwrap_or_else(|| host.address.to_string().replace('.', "-"));
    format!("{label}.{}", service_name(service))
}

fn undashed(label: &str) -> Option<Ipv4Addr> {
    Some(label).filter(|label| !label.contains('.'))?.replace('-', ".").parse().ok()
}

fn name_server() -> Option<Name> {
    Name::new(&format!("ns.dns.{CLUSTER_DOMAIN}"))
}

impl Data {
    pub fn kind(&self) -> u16 {
        match self {
            Self::Address(_) => kind::A,
            Self::Alias(_) => kind::CNAME,
            Self::Pointer(_) => kind::PTR,
            Self::Port { .. } => kind::SRV,
            Self::Version => kind::TXT,
            Self::Authority => kind::SOA,
            Self::NameServer(_) => kind::NS,
        }
    }

    /// None if it holds a name that DNS cannot carry.
    pub fn record(&self, name: Name) -> Option<Record> {
        let data = match self {
            Self::Address(address) => address.octets().to_vec(),
            Self::Alias(target) | Self::Pointer(target) => Name::new(target)?.bytes().to_vec(),
            Self::Port { number, weight, target, .. } => {
                [[0, *weight, *number].map(u16::to_be_bytes).as_flattened(), Name::new(target)?.bytes()].concat()
            }
            Self::Version => SCHEMA_VERSION.to_vec(),
            Self::Authority => {
                let mailbox = Name::new(&format!("hostmaster.{CLUSTER_DOMAIN}"))?;
                [name_server()?.bytes(), mailbox.bytes(), SOA_NUMBERS.map(u32::to_be_bytes).as_flattened()].concat()
            }
            Self::NameServer(_) => name_server()?.bytes().to_vec(),
        };
        Some(Record { name, kind: self.kind(), ttl: TTL, data })
    }

    /// The address of the name that it leads to, which saves the client a query.
    pub fn addition(&self) -> Option<Record> {
        match self {
            Self::Port { target, address, .. } => Self::Address(*address).record(Name::new(target)?),
            Self::NameServer(address) => Self::Address((*address)?).record(name_server()?),
            _ => None,
        }
    }
}
