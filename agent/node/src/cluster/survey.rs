//! The cluster's map, from its Services, their EndpointSlices and the list of nodes.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddrV4},
    str::FromStr,
    sync::Arc,
};

use coracle_client::{
    Object, ObjectKey, Query,
    cache::{Source, View},
};
use coracle_model::{
    network::{DNS_SERVICE, NETWORK_MAP, SERVICE_NAME_LABEL, SYSTEM_NAMESPACE},
    own_services::API_SERVICE,
};
use coracle_net::{ClusterMap, Endpoint, Host, Peer, Protocol, Service, ServicePort};
use k8s_openapi::api::{
    core::v1::{self as core, ConfigMap, Node},
    discovery::v1::{self as discovery, EndpointSlice},
};

/// Another program forwards the traffic of a Service that has this label.
const OTHER_PROXY: &str = "service.kubernetes.io/service-proxy-name";
const DEFAULT_AFFINITY_SECONDS: i32 = 10_800;

pub fn sources() -> Vec<Source> {
    let map = Query { fields: format!("metadata.name={NETWORK_MAP}"), ..Query::in_namespace(SYSTEM_NAMESPACE) };
    vec![Source::all::<core::Service>(), Source::all::<EndpointSlice>(), Source::matching::<ConfigMap>(map)]
}

/// What the server has not said, or not yet, stays as it is in the `known` map.
pub fn map(view: &View, node: &Node, known: Option<&ClusterMap>) -> ClusterMap {
    let mut slices = BTreeMap::<_, Vec<_>>::new();
    for slice in view.all::<EndpointSlice>().filter(|slice| slice.address_type == "IPv4") {
        let owner = ObjectKey::new(slice.namespace(), slice.label(SERVICE_NAME_LABEL).unwrap_or_default());
        slices.entry(owner).or_default().push(slice);
    }
    let describe = |it: Arc<core::Service>| service(&it, slices.get(&it.key()).map_or(&[], Vec::as_slice), node.name());
    let mut services: Vec<_> = view.all().filter_map(describe).collect();
    services.sort_by(|one, other| (&one.namespace, &one.name).cmp(&(&other.namespace, &other.name)));
    spare_the_api(&mut services);
    let dns = services.iter_mut().find(|it| (&*it.namespace, &*it.name) == (SYSTEM_NAMESPACE, DNS_SERVICE));
    let dns_address = dns.and_then(|dns| {
        dns.ports.clear();
        dns.cluster_ip
    });

    let mut map = ClusterMap { services, is_recalled: false, ..known.cloned().unwrap_or_default() };
    map.dns_address = dns_address.or(map.dns_address);
    map.subnet = node.spec.as_ref().and_then(|spec| parsed(spec.pod_cidr.as_ref())).or(map.subnet);
    let published = view.get::<ConfigMap>(&ObjectKey::new(SYSTEM_NAMESPACE, NETWORK_MAP));
    if let Some(data) = published.as_ref().and_then(|published| published.data.as_ref()) {
        (map.pod_network, map.service_network) = (parsed(data.get("podNetwork")), parsed(data.get("serviceNetwork")));
        let peer = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [name, address, subnet, ..] if name != node.name() => {
                Some(Peer { address: address.parse().ok()?, subnet: subnet.parse().ok()? })
            }
            _ => None,
        };
        map.peers = data.get("nodes").into_iter().flat_map(|text| text.lines()).filter_map(peer).collect();
    }
    map
}

/// No Service may take a server's address and port, or the node could never be told to give them back.
fn spare_the_api(services: &mut [Service]) {
    let api = services.iter().filter(|it| (&*it.namespace, &*it.name) == API_SERVICE).flat_map(|it| &it.ports);
    let servers: Vec<_> = api.flat_map(|port| &port.endpoints).map(|endpoint| endpoint.target).collect();
    for Service { ports, external_ips, balancer_ips, .. } in services {
        let tcp = || ports.iter().filter(|port| port.protocol == Protocol::Tcp);
        let is_free = |address: &Ipv4Addr| tcp().all(|port| !servers.contains(&SocketAddrV4::new(*address, port.port)));
        external_ips.retain(is_free);
        balancer_ips.retain(is_free);
    }
}

fn parsed<T: FromStr>(text: Option<&String>) -> Option<T> {
    text?.trim().parse().ok()
}

fn service(object: &core::Service, slices: &[Arc<EndpointSlice>], node: &str) -> Option<Service> {
    let spec = object.spec.as_ref()?;
    let is_type = |name| spec.type_.as_deref() == Some(name);
    let slices = if object.label(OTHER_PROXY).is_some() { &[] } else { slices };
    let port = |port: &core::ServicePort| {
        let (name, protocol) = (port.name.clone().unwrap_or_default(), port.protocol.as_deref().unwrap_or("TCP"));
        Some(ServicePort {
            endpoints: endpoints(slices, &name, protocol, node),
            name,
            protocol: protocol.parse().ok()?,
            port: port.port.try_into().ok()?,
            node_port: port.node_port.and_then(|number| number.try_into().ok()).filter(|number| *number != 0),
        })
    };
    let ingress = object.status.iter().flat_map(|status| &status.load_balancer).flat_map(|it| &it.ingress).flatten();
    let balancers = ingress.filter(|it| is_type("LoadBalancer") && it.ip_mode.as_deref() != Some("Proxy"));
    let ranges = spec.load_balancer_source_ranges.as_ref().filter(|ranges| !ranges.is_empty());
    let timeout = spec.session_affinity_config.as_ref().and_then(|it| it.client_ip.as_ref()?.timeout_seconds);
    let is_sticky = spec.session_affinity.as_deref() == Some("ClientIP");
    let cluster_ip = parsed(spec.cluster_ip.as_ref());
    Some(Service {
        namespace: object.namespace().to_owned(),
        name: object.name().to_owned(),
        cluster_ip,
        external_name: spec.external_name.clone().filter(|_| is_type("ExternalName")),
        external_ips: spec.external_ips.iter().flatten().filter_map(|it| parsed(Some(it))).collect(),
        balancer_ips: balancers.filter_map(|it| parsed(it.ip.as_ref())).collect(),
        source_ranges: ranges.map(|ranges| ranges.iter().filter_map(|range| network(range)).collect()),
        is_internal_local: spec.internal_traffic_policy.as_deref() == Some("Local"),
        is_external_local: spec.external_traffic_policy.as_deref() == Some("Local"),
        affinity_seconds: is_sticky.then(|| timeout.unwrap_or(DEFAULT_AFFINITY_SECONDS).unsigned_abs()),
        ports: spec.ports.iter().flatten().filter(|_| object.label(OTHER_PROXY).is_none()).filter_map(port).collect(),
        hosts: hosts(slices, cluster_ip.is_none()),
    })
}

/// A range may be written with host bits.
fn network(text: &str) -> Option<coracle_net::Subnet> {
    let (address, length) = text.trim().split_once('/')?;
    Some(coracle_net::Subnet::around(address.parse().ok()?, length.parse().ok().filter(|it| *it <= 32)?))
}

fn endpoints(slices: &[Arc<EndpointSlice>], name: &str, protocol: &str, node: &str) -> Vec<Endpoint> {
    let is_wanted = |port: &&discovery::EndpointPort| {
        (port.name.as_deref().unwrap_or_default(), port.protocol.as_deref().unwrap_or("TCP")) == (name, protocol)
    };
    let mut found = BTreeMap::new();
    for slice in slices {
        let number = slice.ports.iter().flatten().find(is_wanted).and_then(|port| port.port?.try_into().ok());
        for (endpoint, (address, number)) in listed(slice).filter_map(|(it, address)| Some((it, (address, number?)))) {
            let conditions = endpoint.conditions.clone().unwrap_or_default();
            let (target, is_ready) = (SocketAddrV4::new(address, number), conditions.ready != Some(false));
            let is_local = endpoint.node_name.as_deref() == Some(node);
            if is_ready {
                found.insert(target, Endpoint { target, is_local, is_ready });
            } else if conditions.serving != Some(false) && conditions.terminating == Some(true) {
                found.entry(target).or_insert(Endpoint { target, is_local, is_ready });
            }
        }
    }
    found.into_values().collect()
}

/// A Service with an address of its own is asked only for the endpoints that have a name.
fn hosts(slices: &[Arc<EndpointSlice>], is_headless: bool) -> Vec<Host> {
    let is_ready =
        |endpoint: &discovery::Endpoint| endpoint.conditions.as_ref().is_none_or(|it| it.ready != Some(false));
    let ready = slices.iter().flat_map(|slice| listed(slice)).filter(|(endpoint, _)| is_ready(endpoint));
    let mut hosts: Vec<_> = ready.map(|(it, address)| Host { address, hostname: it.hostname.clone() }).collect();
    hosts.retain(|host| is_headless || host.hostname.is_some());
    hosts.sort();
    hosts.dedup();
    hosts
}

/// Of an endpoint's addresses only the first has a meaning.
fn listed(slice: &EndpointSlice) -> impl Iterator<Item = (&discovery::Endpoint, Ipv4Addr)> {
    slice.endpoints.iter().filter_map(|endpoint| Some((endpoint, parsed(endpoint.addresses.first())?)))
}
