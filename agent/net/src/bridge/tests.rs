//! Each test moves its thread into a new network namespace, which stands for the node.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    net::{IpAddr, TcpListener, TcpStream, UdpSocket},
    os::fd::AsRawFd,
    path::PathBuf,
    time::Duration,
};

use futures_util::future::join_all;
use nix::{
    libc,
    sched::{CloneFlags, setns, unshare},
};

use super::*;
use crate::attach::Port;

mod firewall;
mod nat;
mod overlay;

fn node() -> Option<Bridge> {
    if unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).is_err() {
        let _ = writeln!(std::io::stderr(), "SKIPPED (needs root): {}", thread::current().name().unwrap());
        return None;
    }
    Some(Bridge::new())
}

impl Bridge {
    async fn ports(&self) -> Result<Vec<Port>, Error> {
        in_turn(&self.state, |_| Ok(ports(host().links().unwrap()))).await
    }

    /// The ids that have a link, in order.
    async fn attached(&self) -> Result<Vec<String>, Error> {
        let ids: BTreeSet<_> = self.ports().await?.into_iter().map(|port| port.link.alias).collect();
        Ok(ids.into_iter().collect())
    }
}

fn subnet() -> Subnet {
    "10.42.0.0/24".parse().unwrap()
}

fn host() -> Socket {
    Socket::open().unwrap()
}

struct Pod {
    namespace: File,
    path: PathBuf,
}

impl Pod {
    fn new() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let namespace = thread::spawn(create).join().unwrap();
        Self { path: format!("/proc/self/fd/{}", namespace.as_raw_fd()).into(), namespace }
    }

    fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    /// Connects to `address`, where `listener` must be, and returns the source address that it saw.
    fn call(&self, listener: &TcpListener, address: Ipv4Addr) -> IpAddr {
        self.run(|| call(listener, address))
    }
}

fn listen() -> TcpListener {
    TcpListener::bind("0.0.0.0:0").unwrap()
}

fn call(listener: &TcpListener, address: Ipv4Addr) -> IpAddr {
    let target = (address, listener.local_addr().unwrap().port()).into();
    let _stream = TcpStream::connect_timeout(&target, Duration::from_secs(10)).unwrap();
    listener.accept().unwrap().1.ip()
}

#[tokio::test]
async fn pods_reach_each_other_the_host_and_themselves() {
    let Some(network) = node() else { return };
    fs::write("/proc/sys/net/ipv4/ip_forward", "0").unwrap();
    let (a, b) = (Pod::new(), Pod::new());
    let first = network.ensure_attached("a", &a.path, subnet()).await.unwrap();
    let second = network.ensure_attached("b", &b.path, subnet()).await.unwrap();
    assert_eq!([first, second], [Ipv4Addr::new(10, 42, 0, 2), Ipv4Addr::new(10, 42, 0, 3)]);

    assert_eq!(a.call(&b.run(listen), second), first);
    assert_eq!(b.call(&listen(), subnet().gateway()), second);
    assert_eq!(call(&a.run(listen), first), subnet().gateway());
    assert_eq!(a.call(&a.run(listen), Ipv4Addr::LOCALHOST), Ipv4Addr::LOCALHOST);

    // An address of the node outside the subnet is reached by the default route.
    let outside = Ipv4Addr::new(192, 0, 2, 1);
    host().ensure_only_address(1, outside, "192.0.2.0/24".parse().unwrap()).unwrap();
    host().set_up(1).unwrap();
    assert_eq!(a.call(&listen(), outside), first);
    assert_eq!(fs::read_to_string("/proc/sys/net/ipv4/ip_forward").unwrap(), "1\n");

    let ipv6 = || fs::read_to_string("/proc/thread-self/net/if_inet6").unwrap_or_default();
    assert!(!ipv6().contains("cor") && !a.run(ipv6).contains("eth0"));
}

#[tokio::test]
async fn ports_are_in_hairpin_mode() {
    use nix::mount::{MsFlags, mount};
    let Some(network) = node() else { return };
    let pod = Pod::new();
    network.ensure_attached("a", &pod.path, subnet()).await.unwrap();
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), none).unwrap();
    assert_eq!(fs::read_to_string("/sys/class/net/cor0a2a0002/brport/hairpin_mode").unwrap(), "1\n");
}

#[tokio::test]
async fn nothing_is_made_until_a_pod_needs_it() {
    let Some(network) = node() else { return };
    let before = host().links().unwrap().len();
    assert!(network.attached().await.unwrap().is_empty());
    network.detach("unknown").await.unwrap();
    assert_eq!(host().links().unwrap().len(), before);
}

#[tokio::test]
async fn a_restarted_node_finds_what_is_in_use() {
    let Some(network) = node() else { return };
    let (a, b) = (Pod::new(), Pod::new());
    let first = network.ensure_attached("a", &a.path, subnet()).await.unwrap();
    let network = Bridge::new();
    assert_ne!(network.ensure_attached("b", &b.path, subnet()).await.unwrap(), first);
    assert_eq!(network.ensure_attached("a", &a.path, subnet()).await.unwrap(), first);
    assert_eq!(network.attached().await.unwrap(), ["a", "b"]);
    network.detach("a").await.unwrap();
    assert_eq!(network.attached().await.unwrap(), ["b"]);
}

#[tokio::test]
async fn a_reserved_address_goes_to_its_owner_alone_unless_it_is_taken_or_foreign() {
    let Some(network) = node() else { return };
    let (small, host) = ("10.42.0.0/29".parse().unwrap(), |n| Ipv4Addr::new(10, 42, 0, n));
    for (id, last_octet) in [("late", 2), ("early", 6), ("twin", 6), ("foreign", 99), ("gone", 3)] {
        network.reserve(id, host(last_octet)).await;
    }
    let mut pods = Vec::new();
    let mut attach = async |id| {
        pods.push(Pod::new());
        network.ensure_attached(id, &pods.last().unwrap().path, small).await.ok()
    };
    assert_eq!(attach("early").await, Some(host(6)));
    assert_eq!(attach("twin").await, Some(host(4)));
    assert_eq!(attach("foreign").await, Some(host(5)));
    assert_eq!(attach("new").await, None);
    network.detach("gone").await.unwrap();
    assert_eq!(attach("new").await, Some(host(3)));
    assert_eq!(attach("late").await, Some(host(2)));
}

#[tokio::test]
async fn concurrent_calls_never_share_an_address() {
    let Some(network) = node() else { return };
    let pods: Vec<_> = (0..24).map(|n| (n.to_string(), Pod::new())).collect();
    let (old, new) = pods.split_at(8);
    for (id, pod) in old {
        network.ensure_attached(id, &pod.path, subnet()).await.unwrap();
    }
    let attaches = new.iter().chain(new).map(|(id, pod)| network.ensure_attached(id, &pod.path, subnet()));
    let (detached, addresses) =
        tokio::join!(join_all(old.iter().map(|(id, _)| network.detach(id))), join_all(attaches));
    assert!(detached.iter().all(Result::is_ok));
    assert_eq!(addresses[..16], addresses[16..]);
    assert_eq!(addresses.into_iter().map(Result::unwrap).collect::<BTreeSet<_>>().len(), 16);
    assert_eq!(network.attached().await.unwrap().len(), 16);
}

#[tokio::test]
async fn a_full_subnet_says_so_and_a_reused_address_keeps_its_mac() {
    let Some(network) = node() else { return };
    let tiny = "10.42.0.0/30".parse().unwrap();
    let (a, b) = (Pod::new(), Pod::new());
    let mac = |pod: &Pod| pod.run(|| host().link_named("eth0").unwrap().mac);
    let address = network.ensure_attached("a", &a.path, tiny).await.unwrap();
    let first_mac = mac(&a);
    let error = network.ensure_attached("b", &b.path, tiny).await.unwrap_err();
    assert!(error.0.contains("no address of 10.42.0.0/30 is free"), "{error}");
    network.detach("a").await.unwrap();
    assert_eq!(network.ensure_attached("b", &b.path, tiny).await, Ok(address));
    assert_eq!(mac(&b), first_mac);
    assert_eq!(call(&b.run(listen), address), tiny.gateway());
}

#[tokio::test]
async fn a_link_left_half_made_is_mended() {
    let Some(network) = node() else { return };
    for (id, last_octet, has_alias) in [("before-alias", 50, false), ("after-alias", 60, true)] {
        let (pod, name) = (Pod::new(), format!("cor0a2a00{last_octet:02x}"));
        let inside = ("eth0", [0x02, 0xc0, 10, 42, 0, last_octet]);
        host().create_veth((&name, [2, 0, 0, 0, 0, last_octet]), inside, &pod.namespace).unwrap();
        if has_alias {
            host().set_alias(host().link_named(&name).unwrap().index, id).unwrap();
        }
        let address = network.ensure_attached(id, &pod.path, subnet()).await.unwrap();
        assert_eq!(address.octets()[3] == last_octet, has_alias, "{id}");
        assert_eq!(pod.call(&listen(), subnet().gateway()), address, "{id}");
    }
}

#[tokio::test]
async fn an_id_follows_its_pod_to_a_new_namespace() {
    let Some(network) = node() else { return };
    let (old, new) = (Pod::new(), Pod::new());
    let address = network.ensure_attached("a", &old.path, subnet()).await.unwrap();
    assert_eq!(network.ensure_attached("a", &new.path, subnet()).await, Ok(address));
    assert_eq!(new.call(&listen(), subnet().gateway()), address);
    assert!(old.run(|| host().link_named("eth0").is_err()));
}

#[tokio::test]
async fn a_deleted_bridge_comes_back_with_all_its_pods() {
    let Some(network) = node() else { return };
    let (a, b) = (Pod::new(), Pod::new());
    let first = network.ensure_attached("a", &a.path, subnet()).await.unwrap();
    let bridge = host().link_named("coracle0").unwrap();
    host().ensure_deleted(bridge.index).unwrap();
    let second = network.ensure_attached("b", &b.path, subnet()).await.unwrap();
    assert_eq!(a.call(&b.run(listen), second), first);
    assert_eq!(host().link_named("coracle0").unwrap().mac, bridge.mac);
}

#[tokio::test]
async fn a_changed_subnet_replaces_the_old_one() {
    let Some(network) = node() else { return };
    let (pod, other) = (Pod::new(), "10.43.7.0/24".parse().unwrap());
    network.ensure_attached("a", &pod.path, subnet()).await.unwrap();
    let address = network.ensure_attached("a", &pod.path, other).await.unwrap();
    assert_eq!(address, Ipv4Addr::new(10, 43, 7, 2));
    assert_eq!(pod.call(&listen(), other.gateway()), address);
    let to_old_subnet = UdpSocket::bind("0.0.0.0:0").unwrap().connect("10.42.0.2:9");
    assert_eq!(to_old_subnet.unwrap_err().raw_os_error(), Some(libc::ENETUNREACH));
}

#[tokio::test]
async fn bad_requests_change_nothing() {
    let Some(network) = node() else { return };
    let pod = Pod::new();
    for (id, path, expected) in [
        ("", pod.path.as_path(), "must have 1 to 255 bytes"),
        ("a", Path::new("/proc/thread-self/ns/net"), "the node's own"),
        ("a", Path::new("/dev/null"), "cannot enter the network namespace /dev/null"),
    ] {
        let error = network.ensure_attached(id, path, subnet()).await.unwrap_err();
        assert!(error.0.contains(expected), "{error}");
    }
    assert!(host().link_named("coracle0").is_err());
}

#[tokio::test]
async fn without_root_listing_works_and_attaching_names_the_remedy() {
    let Some(network) = node() else { return };
    let pod = Pod::new();
    network.ensure_attached("a", &pod.path, subnet()).await.unwrap();
    // SAFETY: the call takes no pointers. Unlike libc's wrapper, it changes this thread alone.
    assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, 65534, 65534, 65534) }, 0);
    assert_eq!(network.attached().await.unwrap(), ["a"]);
    let error = network.ensure_attached("a", &pod.path, subnet()).await.unwrap_err();
    assert!(error.0.contains("run coracle as root"), "{error}");
}
