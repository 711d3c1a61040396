//! The cluster's network as one node must know it. The node stores this, so fields may only be added, with a default.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use crate::{Protocol, Subnet};

/// Lists are sorted, so equal networks give equal maps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterMap {
    /// Where other machines reach this node. It is loopback if the machine has no address.
    #[serde(skip)]
    pub address: Option<Ipv4Addr>,
    /// It comes from the record, which may be older than the rules that the last run left.
    #[serde(skip)]
    pub is_recalled: bool,
    /// This node's pods' addresses. Until it has them, nothing is set up.
    pub subnet: Option<Subnet>,
    pub pod_network: Option<Subnet>,
    pub service_network: Option<Subnet>,
    /// The cluster IP at whose port 53 each node answers its own pods. Its Service has no ports in this map.
    pub dns_address: Option<Ipv4Addr>,
    /// The other nodes.
    pub peers: Vec<Peer>,
    /// By namespace and name.
    pub services: Vec<Service>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub address: Ipv4Addr,
    pub subnet: Subnet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    /// None if it is headless, or an alias.
    pub cluster_ip: Option<Ipv4Addr>,
    /// What it is an alias of.
    pub external_name: Option<String>,
    /// Other addresses at which its ports answer to anyone.
    pub external_ips: Vec<Ipv4Addr>,
    /// Its load balancer's addresses, usually the nodes' own, at which its ports answer to `source_ranges`.
    pub balancer_ips: Vec<Ipv4Addr>,
    /// None admits everyone.
    pub source_ranges: Option<Vec<Subnet>>,
    /// Traffic to its cluster IP goes only to this node's endpoints.
    pub is_internal_local: bool,
    /// So does traffic from outside to its other addresses, which then keeps its source.
    pub is_external_local: bool,
    /// How long a client sticks to its endpoint.
    pub affinity_seconds: Option<u32>,
    pub ports: Vec<ServicePort>,
    /// Its ready endpoints: all if it is headless, and otherwise those that have a hostname.
    pub hosts: Vec<Host>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicePort {
    /// It may be empty.
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: Option<u16>,
    /// Those that are ready, or that terminate but still serve.
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub target: SocketAddrV4,
    /// It is on this node.
    pub is_local: bool,
    /// If not, it takes traffic only when no ready one can.
    pub is_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host {
    pub address: Ipv4Addr,
    pub hostname: Option<String>,
}

impl ClusterMap {
    pub fn service(&self, namespace: &str, name: &str) -> Option<&Service> {
        let found = self.services.binary_search_by(|it| (&*it.namespace, &*it.name).cmp(&(namespace, name)));
        found.ok().map(|index| &self.services[index])
    }
}
