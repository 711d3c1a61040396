//! Traffic between the pods of two nodes. The test's thread is the first node, and a veth leads to the second.

use nix::mount::{MsFlags, mount};

use super::*;
use crate::{
    Peer,
    attach::attach,
    overlay::{TUNNEL, ensure},
};

const HERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const THERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

fn far_subnet() -> Subnet {
    "10.42.1.0/24".parse().unwrap()
}

fn link(name: &str) -> crate::links::Link {
    host().link_named(name).unwrap()
}

fn connect(address: Ipv4Addr, mtu: u32) {
    let index = link("lan").index;
    host().ensure_only_address(index, address, "192.0.2.0/24".parse().unwrap()).unwrap();
    host().set_mtu(index, mtu).unwrap();
    host().set_up(index).unwrap();
    host().set_up(1).unwrap();
    fs::write("/proc/sys/net/ipv4/conf/all/rp_filter", "1").unwrap();
}

fn second_node() -> Pod {
    let node = Pod::new();
    host().create_veth(("lan", [2, 0, 0, 0, 0, 1]), ("lan", [2, 0, 0, 0, 0, 2]), &node.namespace).unwrap();
    node
}

fn apply(address: Ipv4Addr, subnet: Subnet, peers: &[(Ipv4Addr, Subnet)]) {
    let peers = peers.iter().map(|&(address, subnet)| Peer { address, subnet }).collect();
    let service_network = "10.43.0.0/16".parse().ok();
    ensure(&ClusterMap { address: Some(address), peers, service_network, ..ClusterMap::default() }, subnet).unwrap();
}

fn start(pod: &Pod, id: &str, subnet: Subnet) -> Ipv4Addr {
    attach(id, &pod.path, subnet, &mut Default::default()).unwrap()
}

/// The source that a connection to the address would get, if there is a route.
fn source_towards(address: &str) -> Option<IpAddr> {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect((address, 9)).ok().map(|()| socket.local_addr().unwrap().ip())
}

/// Sends one IP packet of this size, and checks that neither machine had to fragment it.
fn assert_passes_whole(from: &Pod, to: &Pod, address: Ipv4Addr, size: usize) {
    let receiver = to.run(|| UdpSocket::bind("0.0.0.0:7").unwrap());
    receiver.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    from.run(|| UdpSocket::bind("0.0.0.0:0").unwrap().send_to(&vec![1; size - 28], (address, 7)).unwrap());
    assert_eq!(receiver.recv(&mut [0; 10_000]).unwrap(), size - 28);
    assert_eq!([from.run(|| counter("FragCreates")), counter("FragCreates"), counter("ReasmReqds")], [0; 3]);
}

fn counter(name: &str) -> u64 {
    let text = fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let lines: Vec<_> = text.lines().collect();
    let mut counters = lines.chunks(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
    counters.find(|it| it.0 == name).unwrap().1.parse().unwrap()
}

#[test]
fn a_lone_node_routes_services_and_has_no_tunnel() {
    let Some(_) = node() else { return };
    assert_eq!(source_towards("10.43.0.1"), None);
    let nonsense = [(THERE, subnet()), (THERE, "10.0.0.0/8".parse().unwrap()), (Ipv4Addr::LOCALHOST, far_subnet())];
    apply(Ipv4Addr::LOCALHOST, subnet(), &nonsense);
    assert_eq!(source_towards("10.43.0.1"), Some(subnet().gateway().into()));
    assert!(host().link_named(TUNNEL).is_err());
}

#[test]
fn an_older_record_takes_no_route_or_peer_away_and_adds_what_is_missing() {
    let Some(_) = node() else { return };
    let _other = second_node();
    connect(HERE, 1500);
    apply(HERE, subnet(), &[(THERE, far_subnet())]);
    let (former, third) = (Ipv4Addr::new(192, 0, 2, 9), "10.42.2.0/24".parse().unwrap());
    let recall = |peers| {
        ensure(&ClusterMap { address: Some(HERE), is_recalled: true, peers, ..ClusterMap::default() }, subnet())
            .unwrap();
        ["10.43.0.1", "10.42.1.5", "10.42.2.5"].map(|address| source_towards(address).is_some())
    };
    assert_eq!(recall(vec![]), [true, true, false]);
    assert_eq!(recall(vec![Peer { address: former, subnet: far_subnet() }]), [true, true, false]);
    assert_eq!(crate::overlay::first_peer(&host(), link(TUNNEL).index), Some(THERE));
    assert_eq!(recall(vec![Peer { address: former, subnet: third }]), [true; 3]);
    apply(HERE, subnet(), &[]);
    assert_eq!(source_towards("10.42.1.5"), None);
}

#[test]
fn neighbours_talk_through_the_gateway_and_are_never_redirected() {
    let Some(_) = node() else { return };
    let (a, b) = (Pod::new(), Pod::new());
    let (first, second) = (start(&a, "a", subnet()), start(&b, "b", subnet()));
    assert_eq!(a.call(&b.run(listen), second), first);
    assert!(counter("ForwDatagrams") >= 3);
    assert_eq!(counter("OutRedirects"), 0);
}

#[test]
fn pods_and_nodes_reach_remote_pods_as_the_peers_change() {
    let Some(_) = node() else { return };
    let (other, near, far) = (second_node(), Pod::new(), Pod::new());
    let near_address = start(&near, "near", subnet());
    let far_address = other.run(|| start(&far, "far", far_subnet()));
    for there in [THERE, Ipv4Addr::new(192, 0, 2, 9)] {
        connect(HERE, 1500);
        apply(HERE, subnet(), &[(there, far_subnet())]);
        other.run(|| {
            connect(there, 1500);
            apply(there, far_subnet(), &[(HERE, subnet())]);
        });
        assert_eq!(near.call(&far.run(listen), far_address), near_address);
        assert_eq!(far.call(&near.run(listen), near_address), far_address);
        assert_eq!(call(&far.run(listen), far_address), subnet().gateway());
        assert_passes_whole(&near, &far, far_address, 1450);
        assert_passes_whole(&far, &near, near_address, 1450);
        assert_eq!(crate::overlay::first_peer(&host(), link(TUNNEL).index), Some(there));
    }

    apply(HERE, subnet(), &[(THERE, "10.42.2.0/24".parse().unwrap())]);
    assert_eq!(["10.42.1.2", "10.42.2.2"].map(source_towards), [None, Some(subnet().gateway().into())]);
    let neighbours = fs::read_to_string("/proc/thread-self/net/arp").unwrap();
    assert!(neighbours.contains("10.42.2.1 ") && !neighbours.contains("02:c2:0a:2a:01:01"), "{neighbours}");
    apply(HERE, subnet(), &[]);
    assert!(host().link_named(TUNNEL).is_err());
}

#[test]
fn the_same_map_again_changes_nothing_and_removal_takes_the_tunnel() {
    use nix::sys::socket::{
        AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
    };
    let Some(_) = node() else { return };
    let _other = second_node();
    connect(HERE, 1500);
    let again = || apply(HERE, subnet(), &[(THERE, far_subnet())]);
    again();
    let index = link(TUNNEL).index;
    let news =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute).unwrap();
    let groups = libc::RTMGRP_NEIGH | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV4_ROUTE;
    bind(news.as_raw_fd(), &NetlinkAddr::new(0, groups as u32)).unwrap();
    again();
    assert_eq!(recv(news.as_raw_fd(), &mut [0; 512], MsgFlags::MSG_DONTWAIT), Err(nix::errno::Errno::EAGAIN));
    assert_eq!(link(TUNNEL).index, index);

    crate::remove_if_unused().unwrap();
    assert!(host().link_named(TUNNEL).is_err());
}

#[test]
fn running_pods_follow_the_mtu_of_the_way_out() {
    let Some(_) = node() else { return };
    let (other, near, far) = (second_node(), Pod::new(), Pod::new());
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
    mount(Some("tmpfs"), "/tmp", Some("tmpfs"), MsFlags::empty(), none).unwrap();
    for (pod, pin) in [(&near, "/tmp/near pod"), (&far, "/tmp/far")] {
        File::create(pin).unwrap();
        mount(Some(&pod.path), pin, none, MsFlags::MS_BIND, none).unwrap();
    }
    apply(Ipv4Addr::LOCALHOST, subnet(), &[]);
    let near_address = start(&near, "near", subnet());
    let far_address = other.run(|| start(&far, "far", far_subnet()));
    assert_eq!(near.run(|| link("eth0").mtu), 1450);
    for mtu in [1400, 9000] {
        connect(HERE, mtu);
        apply(HERE, subnet(), &[(THERE, far_subnet())]);
        other.run(|| {
            connect(THERE, mtu);
            apply(THERE, far_subnet(), &[(HERE, subnet())]);
        });
        assert_eq!([link(TUNNEL).mtu, link("coracle0").mtu, near.run(|| link("eth0").mtu)], [mtu - 50; 3]);
        assert_passes_whole(&near, &far, far_address, mtu as usize - 50);
        assert_passes_whole(&far, &near, near_address, mtu as usize - 50);
    }
    let late = Pod::new();
    start(&late, "late", subnet());
    assert_eq!(late.run(|| link("eth0").mtu), 8950);
}

#[tokio::test]
async fn what_is_removed_by_hand_comes_back_and_a_new_mtu_is_followed() {
    let Some(network) = node() else { return };
    let _other = second_node();
    connect(HERE, 1500);
    let map = ClusterMap {
        address: Some(HERE),
        subnet: Some(subnet()),
        service_network: "10.43.0.0/16".parse().ok(),
        peers: vec![Peer { address: THERE, subnet: far_subnet() }],
        ..ClusterMap::default()
    };
    network.ensure_cluster(Arc::new(map)).await.unwrap();
    let pod = Pod::new();
    let address = network.ensure_attached("pod", &pod.path, subnet()).await.unwrap();
    let unroute = |name| host().ensure_routes(link(name).index, &BTreeSet::new()).unwrap();
    let damages: [(&dyn Fn(), u32); 5] = [
        (&|| unroute(TUNNEL), 1450),
        (&|| unroute("coracle0"), 1450),
        (&|| host().ensure_deleted(link(TUNNEL).index).unwrap(), 1450),
        (&|| host().ensure_deleted(link("coracle0").index).unwrap(), 1450),
        (&|| connect(HERE, 1400), 1350),
    ];
    for (index, (damage, mtu)) in damages.into_iter().enumerate() {
        // Lets the rounds that the last repair set off end, so that only this damage can start one.
        tokio::time::sleep(3 * REPAIR_PAUSE).await;
        let is_whole = || {
            ["10.42.1.2", "10.43.0.1"].map(source_towards) == [Some(subnet().gateway().into()); 2]
                && host().link_named(TUNNEL).is_ok_and(|it| it.mtu == mtu)
        };
        let turn = network.state.lock().await;
        damage();
        assert!(!is_whole(), "damage {index}");
        drop(turn);
        let mended = async {
            while !is_whole() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        assert!(tokio::time::timeout(Duration::from_secs(10), mended).await.is_ok(), "damage {index}");
    }
    assert_eq!(pod.call(&listen(), subnet().gateway()), address);
}

#[tokio::test]
async fn neither_a_pod_nor_a_needless_repair_sets_off_a_repair() {
    let Some(_) = node() else { return };
    let (_other, pod) = (second_node(), Pod::new());
    connect(HERE, 1500);
    let again = || apply(HERE, subnet(), &[(THERE, far_subnet())]);
    again();
    let changes = Changes::of_overlay().unwrap();
    let is_quiet = async |millis| tokio::time::timeout(Duration::from_millis(millis), changes.next()).await.is_err();
    // The kernel tells of a carrier up to a second late.
    for _ in 0..10 {
        if is_quiet(1500).await {
            break;
        }
    }
    start(&pod, "pod", subnet());
    again();
    assert!(is_quiet(300).await);
}

#[test]
fn a_taken_port_is_named() {
    let Some(_) = node() else { return };
    let _holder = UdpSocket::bind("0.0.0.0:8472").unwrap();
    let map = ClusterMap { peers: vec![Peer { address: THERE, subnet: far_subnet() }], ..ClusterMap::default() };
    let error = ensure(&map, subnet()).unwrap_err();
    assert!(error.0.contains("stop what holds UDP port 8472"), "{error}");
}
