//! Masquerading and host ports, with traffic between a node, its pods and another machine: all namespaces of the test.

use std::net::{SocketAddr, SocketAddrV4};

use nix::sys::socket::{AddressFamily, SockFlag, SockType};

mod services;

use super::*;
use crate::{
    Protocol::{self, Sctp, Tcp, Udp},
    conntrack,
    netlink::Message,
    nftables,
};

const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const REMOTE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const ANY: Ipv4Addr = Ipv4Addr::UNSPECIFIED;
const LOCALHOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
const PATIENCE: Duration = Duration::from_secs(10);

/// A machine at the other end of the node's link `name`, with the node as its router.
fn machine(name: &str, near: Ipv4Addr, far: Ipv4Addr) -> Pod {
    let machine = Pod::new();
    let lan = Subnet { address: Ipv4Addr::from_bits(near.to_bits() & !0xff), prefix_length: 24 };
    let configure = |name, address| {
        let index = host().link_named(name).unwrap().index;
        host().ensure_only_address(index, address, lan).unwrap();
        host().set_up(index).unwrap();
        host().set_up(1).unwrap();
        index
    };
    host().create_veth((name, [2, 0, 0, 0, 0, 1]), ("eth0", [2, 0, 0, 0, 0, 2]), &machine.namespace).unwrap();
    configure(name, near);
    machine.run(|| host().ensure_default_route(configure("eth0", far), near).unwrap());
    machine
}

/// A pod whose port 80 is the node's 8080, at each of these addresses.
async fn pod(network: &Bridge, id: &str, ports: &[(Protocol, Ipv4Addr)]) -> (Pod, Ipv4Addr) {
    let pod = Pod::new();
    let address = network.ensure_attached(id, &pod.path, subnet()).await.unwrap();
    let ports: Vec<_> = ports.iter().map(|&(protocol, address)| port(protocol, address, 8080)).collect();
    network.ensure_host_ports(id, address, &ports).await.unwrap();
    (pod, address)
}

fn port(protocol: Protocol, address: Ipv4Addr, number: u16) -> HostPort {
    HostPort { protocol, host: SocketAddrV4::new(address, number), container_port: 80 }
}

fn serve() -> TcpListener {
    TcpListener::bind("0.0.0.0:80").unwrap()
}

/// Connects to port 8080 of `address`, and returns the source that `listener` saw, or nothing if that is refused.
fn dial(listener: &TcpListener, address: Ipv4Addr) -> Option<IpAddr> {
    match TcpStream::connect_timeout(&(address, 8080).into(), PATIENCE) {
        Ok(_stream) => Some(listener.accept().unwrap().1.ip()),
        Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => None,
        Err(error) => panic!("{address}: {error}"),
    }
}

fn udp(port: u16) -> UdpSocket {
    let socket = UdpSocket::bind((ANY, port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn receive(socket: &UdpSocket) -> (String, SocketAddr) {
    let mut buffer = [0; 64];
    let (size, source) = socket.recv_from(&mut buffer).unwrap();
    (String::from_utf8_lossy(&buffer[..size]).into(), source)
}

/// A socket for bare packets of an IP protocol, which `UdpSocket` can drive.
fn raw(protocol: i32) -> UdpSocket {
    use std::os::fd::FromRawFd;
    let kind = SockType::Raw as i32 | SockFlag::SOCK_CLOEXEC.bits();
    // SAFETY: the call takes no pointers.
    let descriptor = unsafe { libc::socket(AddressFamily::Inet as i32, kind, protocol) };
    assert!(descriptor >= 0);
    // SAFETY: the descriptor is open, and nothing else owns it.
    let socket = unsafe { UdpSocket::from_raw_fd(descriptor) };
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn rules() -> Vec<String> {
    nftables::comments(&Socket::open_netfilter().unwrap(), None).unwrap().into_iter().map(|rule| rule.1).collect()
}

fn flows(is_counted: impl Fn(&conntrack::Flow) -> bool) -> usize {
    let count = std::cell::Cell::new(0);
    let note = |flow: &conntrack::Flow| {
        count.set(count.get() + usize::from(is_counted(flow)));
        false
    };
    conntrack::forget(&Socket::open_netfilter().unwrap(), &note).unwrap();
    count.get()
}

/// Changes tables as other software would.
fn meddle(socket: &Socket, verb: i32, request: Message) {
    let boundary = |kind: i32| Message::new(&[0, 0, 0, 10]).framed(kind as u16, 0);
    let request = request.framed((10 << 8 | verb) as u16, 0);
    let batch = [boundary(libc::NFNL_MSG_BATCH_BEGIN), request, boundary(libc::NFNL_MSG_BATCH_END)];
    socket.change_all(&batch.concat()).unwrap();
}

fn routes_loopback() -> bool {
    fs::read_to_string("/proc/sys/net/ipv4/conf/coracle0/route_localnet").unwrap() == "1\n"
}

#[tokio::test]
async fn only_traffic_that_leaves_the_pod_network_is_masqueraded() {
    let Some(network) = node() else { return };
    let far_pod_address = Ipv4Addr::new(10, 42, 1, 2);
    let remote = machine("lan", NODE, REMOTE);
    let far_pod = machine("coracle1", Ipv4Addr::new(10, 42, 1, 1), far_pod_address);
    let ((a, first), (b, second)) = (pod(&network, "a", &[]).await, pod(&network, "b", &[]).await);
    assert_eq!(a.call(&remote.run(listen), REMOTE), NODE);
    assert_eq!(a.call(&b.run(listen), second), first);
    assert_eq!(a.call(&far_pod.run(listen), far_pod_address), first);
    assert_eq!(a.call(&listen(), NODE), first);
    assert_eq!(call(&listen(), subnet().gateway()), subnet().gateway());
    assert!(!routes_loopback());
}

#[tokio::test]
async fn a_host_port_answers_other_machines_the_node_other_pods_and_its_own() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let ((a, _), (b, second)) = (pod(&network, "a", &[(Tcp, ANY)]).await, pod(&network, "b", &[]).await);
    let (listener, gateway) = (a.run(serve), Some(subnet().gateway().into()));
    for bridge_is_filtered in ["0", "1"] {
        // The file is missing unless br_netfilter is loaded.
        let _ = fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", bridge_is_filtered);
        assert_eq!(remote.run(|| dial(&listener, NODE)), Some(REMOTE.into()));
        assert_eq!(dial(&listener, NODE), Some(NODE.into()));
        assert_eq!(dial(&listener, LOCALHOST), gateway);
        assert_eq!(b.run(|| dial(&listener, NODE)), Some(second.into()));
        assert_eq!(a.run(|| dial(&listener, NODE)), gateway);
        assert_eq!(b.run(|| dial(&listener, REMOTE)), None, "another machine's port is its own");
    }
}

#[tokio::test]
async fn a_host_port_is_only_on_its_address_and_protocol() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, _) = pod(&network, "a", &[(Tcp, LOCALHOST), (Udp, ANY)]).await;
    let listener = a.run(serve);
    assert!(dial(&listener, LOCALHOST).is_some());
    assert_eq!(remote.run(|| dial(&listener, NODE)), None);
}

#[tokio::test]
async fn an_sctp_association_is_led_to_the_pod() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, _) = pod(&network, "a", &[(Sctp, ANY)]).await;
    // Made here, since a kernel can translate SCTP without speaking it: the common header, then an INIT chunk.
    let words = [5000 << 16 | 8080, 0, 0, 1 << 24 | 20, 7, 65535, 1 << 16 | 1, 1];
    let mut packet = words.map(u32::to_be_bytes).concat();
    let step = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78);
    let checksum = !packet.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), step));
    packet[8..12].copy_from_slice(&checksum.to_le_bytes());
    let (inside, mut received) = (a.run(|| raw(libc::IPPROTO_SCTP)), [0; 64]);
    remote.run(|| raw(libc::IPPROTO_SCTP)).send_to(&packet, (NODE, 0)).unwrap();
    assert_eq!(inside.recv_from(&mut received).unwrap().1.ip(), REMOTE);
    assert_eq!(received[22..24], 80u16.to_be_bytes());
}

#[tokio::test]
async fn the_nodes_loopback_stays_closed_to_pods_and_other_machines() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[(Udp, LOCALHOST)]).await;
    assert!(routes_loopback());
    // Sends a datagram to the node's link, whatever its addresses are. The kernel fills in lengths and sums.
    let send = |router: Ipv4Addr, from: Ipv4Addr, to: Ipv4Addr, port: u32, text: &[u8; 4]| {
        let words = [0x45 << 24, 0, 64 << 24 | 17 << 16, from.to_bits(), to.to_bits(), 5000 << 16 | port, 12 << 16];
        let packet = [words.map(u32::to_be_bytes).as_flattened(), text].concat();
        raw(libc::IPPROTO_RAW).send_to(&packet, (router, 0)).unwrap();
    };
    let (on_node, in_pod, gateway) = (udp(9000), a.run(|| udp(80)), subnet().gateway());
    a.run(|| {
        send(gateway, address, LOCALHOST, 9000, b"shut");
        send(gateway, Ipv4Addr::new(127, 0, 0, 2), gateway, 9000, b"shut");
        send(gateway, address, gateway, 9000, b"open");
    });
    assert_eq!(receive(&on_node).0, "open");
    remote.run(|| {
        send(NODE, REMOTE, LOCALHOST, 8080, b"shut");
        send(NODE, REMOTE, address, 80, b"open");
    });
    assert_eq!(receive(&in_pod).0, "open");
}

#[tokio::test]
async fn a_steady_udp_sender_follows_the_port_from_pod_to_pod() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let (bystander, bystander_address) = pod(&network, "bystander", &[]).await;
    bystander.run(|| udp(0)).send_to(b"", (REMOTE, 8080)).unwrap();
    let (sender, on_node) = (remote.run(|| udp(0)), udp(8080));
    let arrives_at = |socket: &UdpSocket, text: &str| {
        sender.send_to(text.as_bytes(), (NODE, 8080)).unwrap();
        let (received, source) = receive(socket);
        socket.send_to(received.as_bytes(), source).unwrap();
        assert_eq!(receive(&sender), (text.into(), (NODE, 8080).into()));
    };
    arrives_at(&on_node, "before");
    let (a, _) = pod(&network, "a", &[(Udp, ANY)]).await;
    arrives_at(&a.run(|| udp(80)), "first");
    let (b, _) = pod(&network, "b", &[(Udp, ANY)]).await;
    arrives_at(&b.run(|| udp(80)), "while the first lingers");
    network.detach("a").await.unwrap();
    arrives_at(&b.run(|| udp(80)), "second");
    network.detach("b").await.unwrap();
    arrives_at(&on_node, "after");
    assert_eq!(flows(|flow| *flow.source.ip() == bystander_address), 1);
}

#[tokio::test]
async fn rules_outlast_a_restart_and_nothing_outlasts_a_detach() {
    let Some(network) = node() else { return };
    let remote = machine("lan", NODE, REMOTE);
    let _bystander = pod(&network, "bystander", &[]).await;
    let without = rules();
    let (a, address) = pod(&network, "a", &[(Tcp, ANY)]).await;
    let listener = a.run(serve);
    a.call(&remote.run(listen), REMOTE);
    drop(network);
    assert!(dial(&listener, NODE).is_some());
    let _newcomer = pod(&Bridge::new(), "newcomer", &[]).await;
    assert!(dial(&listener, LOCALHOST).is_some());

    let its_flows = || flows(|flow| *flow.source.ip() == address || *flow.target.ip() == address);
    assert_eq!(its_flows(), 3);
    Bridge::new().detach("a").await.unwrap();
    assert_eq!((rules(), its_flows(), routes_loopback()), (without, 0, false));
}

#[tokio::test]
async fn one_datagram_is_enough_to_have_a_pods_flows_forgotten() {
    let Some(network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let ((a, address), _silent) = (pod(&network, "a", &[]).await, pod(&network, "silent", &[]).await);
    let on_node = udp(9000);
    a.run(|| udp(0)).send_to(b"", (NODE, 9000)).unwrap();
    receive(&on_node);
    for Port { link, .. } in network.ports().await.unwrap() {
        assert_eq!(host().packets_received(link.index).unwrap() == 0, link.alias == "silent");
    }
    let its_flows = || flows(|flow| *flow.source.ip() == address);
    assert_eq!(its_flows(), 1);
    network.detach("a").await.unwrap();
    assert_eq!(its_flows(), 0);
}

#[tokio::test]
async fn a_reused_address_inherits_no_host_port() {
    let Some(network) = node() else { return };
    let (_a, address) = pod(&network, "a", &[(Tcp, ANY)]).await;
    host().ensure_deleted(network.ports().await.unwrap()[0].link.index).unwrap();
    drop(network);
    assert_eq!(pod(&Bridge::new(), "b", &[]).await.1, address);
    assert!(!rules().concat().contains("8080"));
}

#[tokio::test]
async fn a_flushed_ruleset_comes_back_by_itself() {
    let Some(network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let (a, _) = pod(&network, "a", &[(Tcp, ANY)]).await;
    let (before, listener) = (rules(), a.run(serve));
    for _ in 0..3 {
        meddle(&Socket::open_netfilter().unwrap(), libc::NFT_MSG_DELTABLE, Message::new(&[0; 4]));
        let restored = async {
            while rules() != before {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(PATIENCE, restored).await.unwrap();
        assert!(dial(&listener, NODE).is_some());
    }
}

#[tokio::test]
async fn rules_flushed_between_two_runs_come_back_without_an_attach() {
    let Some(network) = node() else { return };
    let (_a, address) = pod(&network, "a", &[(Tcp, ANY)]).await;
    let before = rules();
    drop(network);
    meddle(&Socket::open_netfilter().unwrap(), libc::NFT_MSG_DELTABLE, Message::new(&[0; 4]));
    Bridge::new().ensure_host_ports("a", address, &[port(Tcp, ANY, 8080)]).await.unwrap();
    assert_eq!(rules(), before);
}

#[tokio::test]
async fn a_pod_can_have_thousands_of_host_ports() {
    let Some(network) = node() else { return };
    let _remote = machine("lan", NODE, REMOTE);
    let (a, address) = pod(&network, "a", &[]).await;
    let ports: Vec<_> = (6000..=8080).map(|number| port(Tcp, ANY, number)).collect();
    network.ensure_host_ports("a", address, &ports).await.unwrap();
    assert!(dial(&a.run(serve), NODE).is_some());
}

#[tokio::test]
async fn when_rules_are_refused_pods_run_and_host_ports_say_why() {
    let Some(network) = node() else { return };
    // A table with the flag `owner` is closed to every other socket, and goes with its own.
    let owner = Socket::open_netfilter().unwrap();
    meddle(&owner, libc::NFT_MSG_NEWTABLE, Message::new(&[2, 0, 0, 0]).with_text(1, nftables::TABLE).with_be(2, 2));
    let a = Pod::new();
    let address = network.ensure_attached("a", &a.path, subnet()).await.unwrap();
    assert_eq!(a.call(&listen(), subnet().gateway()), address);
    let error = network.ensure_host_ports("a", address, &[port(Tcp, ANY, 8080)]).await.unwrap_err();
    assert!(error.0.contains("no hostPort can be opened: cannot write the nftables table"), "{error}");
    assert!(!routes_loopback());
    network.detach("a").await.unwrap();

    drop(owner);
    let remote = machine("lan", NODE, REMOTE);
    let (b, _) = pod(&network, "b", &[(Tcp, ANY)]).await;
    assert_eq!(b.call(&remote.run(listen), REMOTE), NODE);
}
