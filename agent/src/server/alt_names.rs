//! The names and addresses in the API's certificate.

use std::net::{IpAddr, Ipv4Addr};

use crate::cli::ServerOptions;

/// Tells every name by which a client may know this server at the time.
pub fn of(options: &ServerOptions, node_name: &str) -> Box<dyn Fn() -> Vec<String> + Send + Sync> {
    let service = Ipv4Addr::from_bits(options.service_cidr.address.to_bits().saturating_add(1));
    let addresses = [Ipv4Addr::LOCALHOST.into(), service.into(), options.listen.ip()];
    let dns = [
        node_name,
        "localhost",
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ];
    let dns: Vec<_> = dns.map(String::from).into_iter().chain(options.tls_san.clone()).collect();
    Box::new(move || with_own_addresses(addresses, &dns))
}

fn with_own_addresses(fixed: [IpAddr; 3], dns: &[String]) -> Vec<String> {
    let own = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        address
            .as_sockaddr_in()
            .map(|v4| IpAddr::from(v4.ip()))
            .or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
    });
    let addresses = own
        .chain(fixed)
        .filter(|ip| !ip.is_unspecified() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    let mut names: Vec<_> = addresses.map(|ip| ip.to_string()).chain(dns.iter().cloned()).collect();
    names.sort();
    names.dedup();
    names
}
