//! The two Services that every cluster has. The server makes them at its start, and a controller after a deletion.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::network::{DNS_SERVICE, SYSTEM_NAMESPACE};

/// The namespace and name of the Service through which pods reach the API.
pub const API_SERVICE: (&str, &str) = ("default", "kubernetes");
/// The name of its port.
pub const API_PORT_NAME: &str = "https";

/// It asks for the first address of the range, which the server's certificate names.
pub fn api(range: (Ipv4Addr, u8)) -> Value {
    let labels = json!({"component": "apiserver", "provider": "kubernetes"});
    json!({
        "metadata": {"namespace": API_SERVICE.0, "name": API_SERVICE.1, "labels": labels},
        "spec": {"clusterIP": host(range, 1), "ports": [{"name": API_PORT_NAME, "port": 443, "targetPort": 6443}]},
    })
}

/// It asks for the tenth address of the range, or for any if there is no tenth.
pub fn dns(range: (Ipv4Addr, u8)) -> Value {
    let labels = json!({"k8s-app": DNS_SERVICE, "kubernetes.io/cluster-service": "true"});
    let ports = [("dns", "UDP"), ("dns-tcp", "TCP")]
        .map(|(name, protocol)| json!({"name": name, "port": 53, "protocol": protocol}));
    json!({
        "metadata": {"namespace": SYSTEM_NAMESPACE, "name": DNS_SERVICE, "labels": labels},
        "spec": {"clusterIP": host(range, 10), "ports": ports},
    })
}

fn host((network, prefix_length): (Ipv4Addr, u8), number: u32) -> Option<Ipv4Addr> {
    let hosts = u32::MAX.unbounded_shr(prefix_length.into());
    (number < hosts).then(|| Ipv4Addr::from(network.to_bits() & !hosts | number))
}
