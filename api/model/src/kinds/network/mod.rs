//! Services, their endpoints, Ingresses and NetworkPolicies.

mod addresses;
mod endpoint_slice;
mod endpoints;
mod ingress;
mod ingress_class;
mod policy;
mod service;

pub use addresses::parse_ipv4;
pub use service::{ServiceNeeds, settle_service};

use super::{Kind, Subresource::Status};

pub static SERVICE: Kind = Kind::namespaced("", "Service", "services", &service::Service)
    .short_names(&["svc"])
    .categories(&["all"])
    .subresources(&[Status]);
pub static ENDPOINTS: Kind = Kind::namespaced("", "Endpoints", "endpoints", &endpoints::Endpoints).short_names(&["ep"]);
pub static ENDPOINT_SLICE: Kind =
    Kind::namespaced("discovery.k8s.io", "EndpointSlice", "endpointslices", &endpoint_slice::EndpointSlice);
pub static INGRESS: Kind = Kind::namespaced("networking.k8s.io", "Ingress", "ingresses", &ingress::Ingress)
    .short_names(&["ing"])
    .subresources(&[Status]);
pub static INGRESS_CLASS: Kind =
    Kind::cluster("networking.k8s.io", "IngressClass", "ingressclasses", &ingress_class::IngressClass);
pub static NETWORK_POLICY: Kind =
    Kind::namespaced("networking.k8s.io", "NetworkPolicy", "networkpolicies", &policy::NetworkPolicy)
        .short_names(&["netpol"]);

/// The warning on every request for Endpoints.
pub const ENDPOINTS_DEPRECATION: &str = "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice";

const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];
/// How many items of a list fit a cell.
const SHOWN: usize = 3;

/// The first three items of a list of `count`, and how many others there are.
fn abridged(items: impl Iterator<Item = String>, count: usize) -> String {
    let first = items.take(SHOWN).collect::<Vec<_>>().join(",");
    if count > SHOWN { format!("{first} + {} more...", count - SHOWN) } else { first }
}

#[cfg(test)]
mod tests;
