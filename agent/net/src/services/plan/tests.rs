use super::*;

const CLUSTER_IP: Ipv4Addr = Ipv4Addr::new(10, 43, 0, 20);
const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const UDP: u8 = Protocol::Udp as u8;

fn target(letter: char) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(10, 42, 0, letter.to_ascii_lowercase() as u8), 80)
}

/// A letter is an endpoint: a and b are on this node, and a capital terminates.
fn service(protocol: Protocol, letters: &str) -> Service {
    let endpoint =
        |it: char| Endpoint { target: target(it), is_local: "abAB".contains(it), is_ready: it.is_lowercase() };
    let endpoints = letters.chars().map(endpoint).collect();
    let port = ServicePort { name: String::new(), protocol, port: 80, node_port: Some(30080), endpoints };
    Service { name: "web".into(), cluster_ip: Some(CLUSTER_IP), ports: vec![port], ..Service::default() }
}

fn plan(services: &[Service]) -> Plan {
    Plan::new(&ClusterMap { services: services.to_vec(), ..ClusterMap::default() }, "10.42.0.0/24".parse().unwrap())
}

fn way(plan: &Plan, address: Ipv4Addr, port: u16) -> &Way {
    &plan.ways[&plan.doors[&(UDP, SocketAddrV4::new(address, port))]]
}

#[test]
fn each_policy_prefers_its_ready_endpoints_to_its_terminating_ones() {
    let to = |letters: &str| Choice::Spread(letters.chars().map(target).collect());
    for (endpoints, anywhere, here) in [
        ("", Choice::Refuse, Choice::Refuse),
        ("abx", to("abx"), to("ab")),
        ("aBX", to("a"), to("a")),
        ("Ax", to("x"), to("a")),
        ("AX", to("ax"), to("a")),
        ("x", to("x"), Choice::Discard),
        ("X", to("x"), Choice::Discard),
    ] {
        for (is_internal_local, is_external_local) in [(false, false), (true, false), (false, true), (true, true)] {
            let plan = plan(&[Service { is_internal_local, is_external_local, ..service(Protocol::Udp, endpoints) }]);
            let (inner, outer) = (way(&plan, CLUSTER_IP, 80), way(&plan, Ipv4Addr::UNSPECIFIED, 30080));
            assert_eq!(&inner.choice, if is_internal_local { &here } else { &anywhere }, "{endpoints}");
            assert_eq!(&outer.choice, if is_external_local { &here } else { &anywhere }, "{endpoints}");
            assert_eq!(outer.insiders.as_ref().unwrap_or(&outer.choice), &anywhere, "{endpoints}");
            assert_eq!(inner.insiders, None);
        }
    }
}

#[test]
fn an_external_address_captures_neither_a_cluster_ips_port_nor_loopback() {
    let external_ips = vec![CLUSTER_IP, Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED, NODE];
    let rival = Service { name: "rival".into(), cluster_ip: None, external_ips, ..service(Protocol::Udp, "x") };
    let plan = plan(&[rival, service(Protocol::Udp, "a")]);
    assert_eq!(way(&plan, CLUSTER_IP, 80).choice, Choice::Spread(vec![target('a')]));
    assert_eq!(way(&plan, NODE, 80).choice, Choice::Spread(vec![target('x')]));
    assert_eq!(plan.doors.len(), 3);
}

#[test]
fn no_service_captures_the_tunnel() {
    let (peer, other) = (Ipv4Addr::new(192, 0, 2, 2), Ipv4Addr::new(192, 0, 2, 3));
    let mut rival = Service { external_ips: vec![NODE, peer, other], ..service(Protocol::Udp, "a") };
    (rival.ports[0].port, rival.ports[0].node_port) = (TUNNEL_PORT, None);
    let peers = vec![crate::Peer { address: peer, subnet: "10.42.1.0/24".parse().unwrap() }];
    let map = ClusterMap { address: Some(NODE), peers, services: vec![rival], ..ClusterMap::default() };
    let plan = Plan::new(&map, "10.42.0.0/24".parse().unwrap());
    assert_eq!(plan.doors.keys().map(|door| *door.1.ip()).collect::<Vec<_>>(), [CLUSTER_IP, other]);
}

#[test]
fn flows_are_searched_only_when_some_can_be_astray() {
    for (protocol, before, after, is_searched) in [
        (Protocol::Udp, Some("a"), Some("ab"), false),
        (Protocol::Udp, Some("ab"), Some("Ab"), false),
        (Protocol::Udp, Some("ab"), Some("b"), true),
        (Protocol::Udp, Some(""), Some("a"), true),
        (Protocol::Udp, None, Some("a"), true),
        (Protocol::Udp, Some("a"), None, true),
        (Protocol::Sctp, Some("a"), Some("b"), true),
        (Protocol::Tcp, Some("a"), Some("b"), false),
    ] {
        let [old, new] = [before, after].map(|letters| plan(letters.map(|it| service(protocol, it)).as_slice()));
        assert_eq!(!new.unsettled(Some(&old)).is_empty(), is_searched, "{before:?} to {after:?}");
    }
}

#[test]
fn only_flows_to_a_departed_endpoint_or_past_the_service_are_astray() {
    let (old, new) = (plan(&[service(Protocol::Udp, "ab")]), plan(&[service(Protocol::Udp, "b")]));
    let doors = new.unsettled(Some(&old));
    for (destination, endpoint, is_astray) in [
        ("10.43.0.20:80", Some('a'), true),
        ("10.43.0.20:80", Some('b'), false),
        ("10.43.0.21:80", Some('a'), false),
        ("192.0.2.1:30080", Some('a'), true),
        ("192.0.2.1:30080", None, true),
        ("192.0.2.2:30080", None, false),
        ("127.0.0.1:30080", None, false),
    ] {
        let destination = destination.parse().unwrap();
        let flow =
            Flow { protocol: UDP, source: target('z'), destination, target: endpoint.map_or(destination, target) };
        assert_eq!(new.is_astray(&flow, &doors, &|it| it == NODE || it.is_loopback()), is_astray, "{destination}");
    }
}
