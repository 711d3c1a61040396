//! Services and the way to the name server, with traffic between namespaces of the test.

use std::io::ErrorKind;

use super::*;
use crate::{Endpoint, Peer, Service, ServicePort, overlay::TUNNEL_PORT};

const CLUSTER_IP: Ipv4Addr = Ipv4Addr::new(10, 43, 0, 20);
const DNS: Ipv4Addr = Ipv4Addr::new(10, 43, 0, 10);
const FAR_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 42, 1, 1);
const FAR_POD: Ipv4Addr = Ipv4Addr::new(10, 42, 1, 2);
const NODE_PORT: u16 = 30080;
/// How long to wait for what must not come.
const SILENCE: Duration = Duration::from_millis(200);

/// Its port 8080 leads to port 80 of these.
fn service(protocol: Protocol, addresses: &[Ipv4Addr]) -> Service {
    let endpoint = |&address| Endpoint {
        target: SocketAddrV4::new(address, 80),
        is_local: subnet().is_pod_address(address),
        is_ready: true,
    };
    let endpoints = addresses.iter().map(endpoint).collect();
    Service {
        namespace: "default".into(),
        name: "web".into(),
        cluster_ip: Some(CLUSTER_IP),
        ports: vec![ServicePort { name: String::new(), protocol, port: 8080, node_port: Some(NODE_PORT), endpoints }],
        ..Service::default()
    }
}

fn map(services: &[Service]) -> Arc<ClusterMap> {
    Arc::new(ClusterMap {
        address: Some(NODE),
        is_recalled: false,
        subnet: Some(subnet()),
        pod_network: "10.42.0.0/16".parse().ok(),
        service_network: "10.43.0.0/16".parse().ok(),
        dns_address: Some(DNS),
        peers: vec![],
        services: services.to_vec(),
    })
}

async fn apply(network: &Bridge, services: &[Service]) {
    network.ensure_cluster(map(services)).await.unwrap();
}

/// Which listener took a connection, and the source that it saw.
fn reach(listeners: &[&TcpListener], address: Ipv4Addr, port: u16) -> Result<(usize, IpAddr), ErrorKind> {
    let _stream = TcpStream::connect_timeout(&(address, port).into(), PATIENCE).map_err(|error| error.kind())?;
    let deadline = std::time::Instant::now() + PATIENCE;
    while std::time::Instant::now() < deadline {
        for (index, listener) in listeners.iter().enumerate() {
            listener.set_nonblocking(true).unwrap();
            if let Ok((_, source)) = listener.accept() {
                return Ok((index, source.ip()));
            }
        }
    }
    panic!("something else answers at {address}:{port}");
}

fn is_silent(address: Ipv4Addr, port: u16) -> bool {
    TcpStream::connect_timeout(&(address, port).into(), SILENCE).is_err_and(|it| it.kind() == ErrorKind::TimedOut)
}

fn ask(address: Ipv4Addr, port: u16, patience: Duration) -> Result<usize, ErrorKind> {
    let socket = udp(0);
    socket.set_read_timeout(Some(patience)).unwrap();
    socket.connect((address, port)).unwrap();
    socket.send(b"?").and_then(|_| socket.recv(&mut [0; 8])).map_err(|error| error.kind())
}

/// The file is missing unless br_netfilter is loaded.
fn with_and_without_bridge_filter(check: impl Fn()) {
    for is_filtered in ["0", "1"] {
        let _ = fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", is_filtered);
        check();
    }
}

fn names() -> BTreeSet<String> {
    let socket = Socket::open_netfilter().unwrap();
    [nftables::chain_names(&socket).unwrap(), nftables::set_names(&socket).unwrap()].into_iter().flatten().collect()
}

#[tokio::test]
async fn a_local_endpoint_sees_every_caller_but_itself_as_it_is() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let ((a, first), (b, second)) = (pod(&network, "a", &[(Tcp, ANY)]).await, pod(&network, "b", &[]).await);
    apply(&network, &[service(Tcp, &[first])]).await;
    let (listener, gateway) = (a.run(serve), subnet().gateway());
    let source = |address, port| reach(&[&listener], address, port).map(|it| it.1);
    with_and_without_bridge_filter(|| {
        for (address, port, from_node) in [(CLUSTER_IP, 8080, gateway), (NODE, NODE_PORT, NODE), (NODE, 8080, NODE)] {
            assert_eq!(b.run(|| source(address, port)), Ok(second.into()));
            assert_eq!(a.run(|| source(address, port)), Ok(gateway.into()));
            assert_eq!(remote.run(|| source(address, port)), Ok(REMOTE.into()));
            assert_eq!(source(address, port), Ok(from_node.into()));
        }
        assert_eq!(source(LOCALHOST, NODE_PORT), Err(ErrorKind::ConnectionRefused));
        assert_eq!(b.run(|| source(REMOTE, NODE_PORT)), Err(ErrorKind::ConnectionRefused));
    });
}

#[tokio::test]
async fn a_remote_endpoint_sees_pods_as_they_are_and_others_as_the_node() {
    let Some(network) = node() else { return };
    let (remote, far) = (machine("lan", NODE, REMOTE), machine("coracle1", FAR_GATEWAY, FAR_POD));
    let (a, address) = pod(&network, "a", &[]).await;
    let listener = far.run(serve);
    let source = |address, port| reach(&[&listener], address, port).unwrap().1;
    apply(&network, &[service(Tcp, &[FAR_POD])]).await;
    assert_eq!(a.run(|| source(CLUSTER_IP, 8080)), address);
    assert_eq!(remote.run(|| source(NODE, NODE_PORT)), FAR_GATEWAY);
    assert_eq!(source(NODE, NODE_PORT), FAR_GATEWAY);
    assert_eq!(remote.run(|| source(FAR_POD, 80)), REMOTE, "a flow that no Service steered is left alone");

    apply(&network, &[Service { is_external_local: true, is_internal_local: true, ..service(Tcp, &[FAR_POD]) }]).await;
    assert!(remote.run(|| is_silent(NODE, NODE_PORT)) && a.run(|| is_silent(CLUSTER_IP, 8080)));
    assert_eq!(a.run(|| source(NODE, NODE_PORT)), address);
    assert_eq!(source(NODE, NODE_PORT), FAR_GATEWAY);
}

#[tokio::test]
async fn an_endpoint_can_be_the_node_or_another_machine() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[]).await;
    let listeners = [&serve(), &remote.run(serve)];
    for (endpoint, index, source) in [(NODE, 0, address), (LOCALHOST, 0, address), (REMOTE, 1, NODE)] {
        apply(&network, &[service(Tcp, &[endpoint])]).await;
        assert_eq!(a.run(|| reach(&listeners, CLUSTER_IP, 8080)), Ok((index, source.into())));
        assert_eq!(reach(&listeners, CLUSTER_IP, 8080).unwrap().0, index);
        assert_eq!(remote.run(|| reach(&listeners, NODE, NODE_PORT)).unwrap().0, index);
    }
}

#[tokio::test]
async fn a_balancer_admits_only_its_source_ranges() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[]).await;
    let (listener, external) = (a.run(serve), Ipv4Addr::new(198, 51, 100, 1));
    for (range, is_admitted) in [("192.0.2.2/32", true), ("192.0.2.128/25", false), ("0.0.0.0/0", true)] {
        let (balancer_ips, source_ranges) = (vec![NODE], Some(vec![range.parse().unwrap()]));
        let web = Service { balancer_ips, source_ranges, external_ips: vec![external], ..service(Tcp, &[address]) };
        apply(&network, &[web]).await;
        assert!(remote.run(|| if is_admitted {
            reach(&[&listener], NODE, 8080).is_ok()
        } else {
            is_silent(NODE, 8080)
        }));
        assert_eq!(remote.run(|| reach(&[&listener], external, 8080)), Ok((0, REMOTE.into())));
    }
}

#[tokio::test]
async fn without_endpoints_callers_are_refused() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, _) = pod(&network, "a", &[]).await;
    let mut web = service(Tcp, &[]);
    web.ports.extend(service(Udp, &[]).ports);
    apply(&network, &[web]).await;
    let _squatter = TcpListener::bind((ANY, NODE_PORT)).unwrap();
    let is_refused = |address, port| reach(&[], address, port) == Err(ErrorKind::ConnectionRefused);
    with_and_without_bridge_filter(|| {
        for (address, port) in [(CLUSTER_IP, 8080), (CLUSTER_IP, 81), (NODE, NODE_PORT)] {
            assert!(a.run(|| is_refused(address, port)), "{address}:{port}");
            assert!(remote.run(|| is_refused(address, port)) && is_refused(address, port), "{address}:{port}");
        }
        assert_eq!(a.run(|| ask(CLUSTER_IP, 8080, PATIENCE)), Err(ErrorKind::ConnectionRefused));
    });
}

#[tokio::test]
async fn connections_are_spread_unless_a_client_sticks_through_updates_repairs_and_restarts() {
    let Some(mut network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let pods = [pod(&network, "a", &[]).await, pod(&network, "b", &[]).await, pod(&network, "c", &[]).await];
    let (listeners, mut addresses) =
        (pods.each_ref().map(|it| it.0.run(serve)), pods.each_ref().map(|it| it.1).to_vec());
    let takers = |count| -> BTreeSet<_> {
        (0..count).map(|_| reach(&listeners.each_ref(), CLUSTER_IP, 8080).unwrap().0).collect()
    };
    apply(&network, &[service(Tcp, &addresses)]).await;
    assert_eq!(takers(100).len(), 3);

    let sticky = |seconds, addresses: &[_]| [Service { affinity_seconds: Some(seconds), ..service(Tcp, addresses) }];
    apply(&network, &sticky(600, &addresses)).await;
    let chosen = takers(20);
    assert_eq!(chosen.len(), 1);
    let other = Socket::open_netfilter().unwrap();
    for round in 0..12 {
        match round % 3 {
            0 => apply(&network, &sticky(601 + round, &addresses)).await,
            1 => {
                meddle(&other, libc::NFT_MSG_DELRULE, Message::new(&[2, 0, 0, 0]).with_text(1, nftables::TABLE));
                network.state.lock().await.nat.repair();
            }
            _ => {
                drop(network);
                assert_eq!(takers(1), chosen);
                network = Bridge::new();
                network.state.lock().await.nat.ensure_services(map(&sticky(600, &addresses)), subnet()).unwrap();
            }
        }
        assert_eq!(takers(2), chosen, "round {round}");
    }
    addresses.remove(*chosen.first().unwrap());
    network.state.lock().await.nat.ensure_services(map(&sticky(600, &addresses)), subnet()).unwrap();
    let next = takers(20);
    assert!(next.len() == 1 && next != chosen);
}

#[tokio::test]
async fn a_steady_udp_sender_follows_the_endpoints() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let ((a, first), (b, second)) = (pod(&network, "a", &[]).await, pod(&network, "b", &[]).await);
    let (sender, on_node) = (remote.run(|| udp(0)), udp(NODE_PORT));
    let arrives_at = |socket: &UdpSocket| {
        sender.send_to(b"hello", (NODE, NODE_PORT)).unwrap();
        socket.send_to(b"back", receive(socket).1).unwrap();
        assert_eq!(receive(&sender), ("back".into(), (NODE, NODE_PORT).into()));
    };
    apply(&network, &[]).await;
    arrives_at(&on_node);
    for (pod, address) in [(&a, first), (&b, second)] {
        apply(&network, &[service(Udp, &[address])]).await;
        arrives_at(&pod.run(|| udp(80)));
    }
    apply(&network, &[]).await;
    arrives_at(&on_node);
}

#[tokio::test]
async fn a_udp_flow_ends_with_a_service_that_went_during_a_restart() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[]).await;
    let (sender, in_pod, on_node) = (remote.run(|| udp(0)), a.run(|| udp(80)), udp(NODE_PORT));
    let arrives_at = |socket: &UdpSocket| {
        sender.send_to(b"hello", (NODE, NODE_PORT)).unwrap();
        assert_eq!(receive(socket).0, "hello");
    };
    let before = map(&[service(Udp, &[address])]);
    network.ensure_cluster(before.clone()).await.unwrap();
    arrives_at(&in_pod);
    drop(network);

    let mut restarted = Nat::default();
    restarted.ensure_services(Arc::new(ClusterMap { is_recalled: true, ..(*before).clone() }), subnet()).unwrap();
    arrives_at(&in_pod);
    restarted.ensure_services(map(&[]), subnet()).unwrap();
    arrives_at(&on_node);
}

#[tokio::test]
async fn the_last_runs_rules_outrank_the_record_until_they_are_damaged() {
    let Some(network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let ((a, older), (b, newer)) = (pod(&network, "a", &[]).await, pod(&network, "b", &[]).await);
    let listeners = [&a.run(serve), &b.run(serve)];
    apply(&network, &[service(Tcp, &[newer])]).await;
    drop(network);

    let (mut restarted, record) = (Nat::default(), (*map(&[service(Tcp, &[older])])).clone());
    restarted.ensure_services(Arc::new(ClusterMap { is_recalled: true, ..record }), subnet()).unwrap();
    restarted.repair();
    assert_eq!(reach(&listeners, CLUSTER_IP, 8080).unwrap().0, 1);
    let chain = Message::new(&[2, 0, 0, 0]).with_text(1, nftables::TABLE).with_text(2, "svc-output");
    meddle(&Socket::open_netfilter().unwrap(), libc::NFT_MSG_DELRULE, chain);
    restarted.repair();
    assert_eq!(reach(&listeners, CLUSTER_IP, 8080).unwrap().0, 0);
}

#[tokio::test]
async fn the_name_server_is_for_this_node_alone_and_its_absence_is_silent() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[]).await;
    // Not the whole call, which would start the name server.
    crate::overlay::ensure(&map(&[]), subnet()).unwrap();
    network.state.lock().await.nat.ensure_services(map(&[]), subnet()).unwrap();
    let waits = |address, port| is_silent(address, port) && ask(address, port, SILENCE) == Err(ErrorKind::WouldBlock);
    with_and_without_bridge_filter(|| assert!(a.run(|| waits(DNS, 53)) && waits(DNS, 53)));
    assert_eq!(a.run(|| ask(subnet().gateway(), 9, PATIENCE)), Err(ErrorKind::ConnectionRefused));

    let server = (subnet().gateway(), dns::PORT);
    let (listener, socket) = (TcpListener::bind(server).unwrap(), udp(dns::PORT));
    assert!(remote.run(|| waits(DNS, 53) && waits(server.0, server.1)));
    assert_eq!(a.run(|| reach(&[&listener], DNS, 53)), Ok((0, address.into())));
    assert!(reach(&[&listener], DNS, 53).is_ok());
    a.run(|| udp(0)).send_to(b"the first to arrive", (DNS, 53)).unwrap();
    assert_eq!(receive(&socket).0, "the first to arrive");
}

#[tokio::test]
async fn the_tunnels_port_is_open_to_peers_alone() {
    let Some(network) = node() else { return };
    let near = Ipv4Addr::new(198, 51, 100, 1);
    let (peer, stranger) = (machine("lan", NODE, REMOTE), machine("wan", near, Ipv4Addr::new(198, 51, 100, 2)));
    let peers = vec![Peer { address: REMOTE, subnet: "10.42.1.0/24".parse().unwrap() }];
    let with_peer = Arc::new(ClusterMap { peers, ..(*map(&[])).clone() });
    let socket = udp(TUNNEL_PORT);
    for (map, first) in [(with_peer, "peer"), (map(&[]), "stranger")] {
        network.state.lock().await.nat.ensure_services(map, subnet()).unwrap();
        stranger.run(|| udp(0)).send_to(b"stranger", (near, TUNNEL_PORT)).unwrap();
        peer.run(|| udp(0)).send_to(b"peer", (NODE, TUNNEL_PORT)).unwrap();
        assert_eq!(receive(&socket).0, first);
    }
}

#[tokio::test]
async fn a_thousand_services_come_back_after_a_flush_and_leave_nothing_behind() {
    let Some(network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[]).await;
    apply(&network, &[]).await;
    let (without, listener) = (names(), a.run(serve));
    let numbered = |number: u16| {
        let mut it = service(Tcp, &[address, FAR_POD]);
        (it.namespace, it.name) = ("n".repeat(63), format!("s{number:062}"));
        it.cluster_ip = Some(Ipv4Addr::from_bits(CLUSTER_IP.to_bits() + u32::from(number)));
        it.ports[0].node_port = Some(NODE_PORT + number);
        (it.is_internal_local, it.is_external_local) = (true, true);
        (it.balancer_ips, it.source_ranges) = (vec![NODE], Some(vec![subnet()]));
        Service { affinity_seconds: number.is_multiple_of(10).then_some(60), ..it }
    };
    let services: Vec<_> = (0..1000).map(numbered).collect();
    apply(&network, &services).await;
    let (socket, last) = (Socket::open_netfilter().unwrap(), services[999].cluster_ip.unwrap());
    let addresses = Message::new(&[2, 0, 0, 0]).with_text(1, nftables::TABLE).with_text(2, "svc-addresses");
    for (verb, request) in [(libc::NFT_MSG_DELTABLE, Message::new(&[0; 4])), (libc::NFT_MSG_DELSETELEM, addresses)] {
        meddle(&socket, verb, request);
        let restored = async {
            while nftables::set_size(&socket, "svc-addresses") != Ok(1001) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PATIENCE, restored).await.unwrap();
        assert!(reach(&[&listener], last, 8080).is_ok());
    }
    apply(&network, &[]).await;
    assert_eq!(names(), without);
}

#[tokio::test]
async fn a_change_that_concerns_no_rule_writes_nothing() {
    let Some(network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let web = service(Tcp, &[FAR_POD]);
    apply(&network, std::slice::from_ref(&web)).await;
    let generation = || {
        let parse = |row: &[u8]| Some(crate::netlink::attributes(row.get(4..)?, [1])[0]?.to_vec());
        let kind = (10 << 8 | libc::NFT_MSG_GETGEN) as u16;
        Socket::open_netfilter().unwrap().get(kind, &Message::new(&[0; 4]), parse).unwrap()
    };
    let before = generation();
    apply(&network, &[web, Service { name: "without-address".into(), ..Service::default() }]).await;
    network.state.lock().await.nat.repair();
    assert_eq!(generation(), before);
    apply(&network, &[]).await;
    assert_ne!(generation(), before);
}
