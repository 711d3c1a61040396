//! Brings the kernel's links to what one pod needs, from whatever state they are in.
//!
//! A pod's link on the host is named for its address and has its id as alias; that is the only record. Every step
//! is safe to repeat. Everything here blocks, and assumes that no other attach is running.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::unix::fs::MetadataExt,
    path::Path,
};

use nix::{
    errno::Errno,
    sched::{CloneFlags, setns},
};

use crate::{
    Error, Subnet,
    links::{Link, Mac},
    netlink::Socket,
    overlay::{DEFAULT_MTU, TUNNEL},
    subnet::Addresses,
};

pub const BRIDGE: &str = "coracle0";
const HOST_LINK_PREFIX: &str = "cor";
const POD_LINK: &str = "eth0";
pub const LOOPBACK_INDEX: u32 = 1;
const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
const LONGEST_ALIAS: usize = 255;

/// The host's end of a pod's veth.
pub struct Port {
    pub link: Link,
    pub address: Ipv4Addr,
}

fn port_name(address: Ipv4Addr) -> String {
    format!("{HOST_LINK_PREFIX}{:08x}", address.to_bits())
}

/// Whether the link is the bridge or the tunnel, whose addresses lead only to pods.
pub fn is_own_link(name: &str) -> bool {
    [BRIDGE, TUNNEL].contains(&name)
}

/// The address of the pod whose port would have this name.
pub fn port_address(name: &str) -> Option<Ipv4Addr> {
    let address = Ipv4Addr::from_bits(u32::from_str_radix(name.strip_prefix(HOST_LINK_PREFIX)?, 16).ok()?);
    (name == port_name(address)).then_some(address)
}

/// The links that are pods' ports.
pub fn ports(links: Vec<Link>) -> Vec<Port> {
    let port = |link: Link| {
        let address = port_address(&link.name)?;
        (link.kind == "veth").then_some(Port { link, address })
    };
    links.into_iter().filter_map(port).collect()
}

/// An address always has the same MAC, so its neighbours' ARP entries stay true when it is reused.
fn mac_of(address: Ipv4Addr) -> Mac {
    let [a, b, c, d] = address.octets();
    [0x02, 0xc0, a, b, c, d]
}

fn port_mac(address: Ipv4Addr) -> Mac {
    let mut mac = mac_of(address);
    mac[1] += 1;
    mac
}

/// Words a failed step, with the remedy if the cause has one.
pub fn failed<E: Into<io::Error>>(step: &str) -> impl Fn(E) -> Error {
    move |cause| {
        let cause = cause.into();
        let remedy = match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EPERM | Errno::EACCES) => "; run coracle as root, or give the pod hostNetwork: true",
            Some(Errno::EOPNOTSUPP) => {
                "; load the bridge and veth modules, or use a kernel with CONFIG_BRIDGE and CONFIG_VETH"
            }
            Some(Errno::EROFS) => "; make /proc/sys writable, or set net.ipv4.ip_forward=1 beforehand",
            Some(Errno::EXFULL) => "; the bridge has no free port, so run fewer pods on this node",
            _ => "",
        };
        Error(format!("pod network: cannot {step}: {cause}{remedy}"))
    }
}

/// Attaches `id`. If this fails, the calling thread may be left in the pod's namespace, so it must be used for
/// nothing else.
pub fn attach(id: &str, namespace: &Path, subnet: Subnet, addresses: &mut Addresses) -> Result<Ipv4Addr, Error> {
    subnet.check_holds_pods()?;
    if id.is_empty() || id.len() > LONGEST_ALIAS || id.contains('\0') {
        return Err(Error(format!("pod network: the id {id:?} must have 1 to {LONGEST_ALIAS} bytes, none of them 0")));
    }
    let host = Socket::open().map_err(failed("open a netlink socket"))?;
    let (namespace, pod) = open_namespace(namespace)?;
    let links = host.links().map_err(failed("list links"))?;
    let Link { index: bridge, mtu, .. } = ensure_bridge(&host, &links, subnet)?;
    let inside = pod.links().map_err(failed("list the pod's links"))?.into_iter().find(|link| link.name == POD_LINK);

    let (mut own, mut used) = (None, BTreeSet::new());
    for port in ports(links) {
        let Port { link, address } = &port;
        let leads_here =
            inside.as_ref().is_some_and(|end| end.peer == Some(link.index) && end.mac == Some(mac_of(*address)));
        if link.alias == id && leads_here && subnet.is_pod_address(*address) {
            own = Some(port);
        } else if link.alias == id || link.alias.is_empty() {
            // From an earlier namespace or subnet, or cut short before it got its alias.
            host.ensure_deleted(link.index).map_err(failed("delete a stale link"))?;
        } else {
            used.insert(*address);
            if link.bridge != Some(bridge) || !link.up {
                // Its pod may be going away this moment, which is no reason to fail this one.
                if let Err(cause) = host.ensure_port(link.index, bridge) {
                    tracing::debug!("cannot put {} back on {BRIDGE}: {cause}", link.name);
                }
            }
        }
    }
    let port = match own {
        Some(port) => port,
        None => {
            let address = addresses.choose(id, subnet, used).ok_or_else(|| {
                Error(format!("pod network: no address of {subnet} is free; remove pods, or use a larger subnet"))
            })?;
            create_port(&host, id, address, &namespace)?
        }
    };
    addresses.reserve(id, port.address);
    let join = || {
        if port.link.mtu != mtu {
            host.set_mtu(port.link.index, mtu)?;
        }
        host.ensure_port(port.link.index, bridge)
    };
    join().map_err(failed("add the pod's link to the bridge"))?;
    configure_pod(&pod, port.address, subnet, mtu).map_err(failed("configure the pod's eth0"))?;
    Ok(port.address)
}

/// Visits the namespace just long enough to open a socket in it.
pub fn open_namespace(path: &Path) -> Result<(File, Socket), Error> {
    let visit = || {
        let (home, namespace) = (File::open("/proc/thread-self/ns/net")?, File::open(path)?);
        let identity = |file: &File| file.metadata().map(|facts| (facts.dev(), facts.ino()));
        if identity(&home)? == identity(&namespace)? {
            return Err(io::Error::other("it is the node's own"));
        }
        setns(&namespace, CloneFlags::CLONE_NEWNET)?;
        let socket = Socket::open()?;
        // Only links made from now on: `lo` keeps ::1.
        disable_ipv6("default");
        setns(&home, CloneFlags::CLONE_NEWNET)?;
        Ok((namespace, socket))
    };
    visit().map_err(failed(&format!("enter the network namespace {}", path.display())))
}

/// Spares a link its router solicitations and listener reports. The kernel may have no IPv6 at all.
pub fn disable_ipv6(link: &str) {
    let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{link}/disable_ipv6"), "1");
}

/// Changes an IPv4 setting that the network can do without, so `/proc/sys` may be read-only.
pub fn tune(link: &str, setting: &str, value: &str) {
    let path = format!("/proc/sys/net/ipv4/conf/{link}/{setting}");
    if fs::read_to_string(&path).is_ok_and(|present| present.trim() != value) {
        let _ = fs::write(path, value);
    }
}

/// The subnet that the last attach gave the bridge.
pub fn bridge_subnet() -> Option<Subnet> {
    let host = Socket::open().ok()?;
    let &(address, prefix_length) = host.addresses(host.link_named(BRIDGE).ok()?.index).ok()?.first()?;
    let host_mask = Subnet { address, prefix_length }.host_mask();
    Some(Subnet { address: Ipv4Addr::from_bits(address.to_bits() & !host_mask), prefix_length })
}

/// Of the link that it returns, the index and the MTU are up to date.
pub fn ensure_bridge(host: &Socket, links: &[Link], subnet: Subnet) -> Result<Link, Error> {
    let bridge = match links.iter().find(|link| link.name == BRIDGE) {
        Some(link) if link.kind == "bridge" => link.clone(),
        Some(_) => return Err(Error(format!("pod network: the link {BRIDGE} is not a bridge; delete or rename it"))),
        None => {
            let mtu = ports(links.to_vec()).iter().map(|port| port.link.mtu).min().unwrap_or(DEFAULT_MTU);
            let create = || {
                host.create_bridge(BRIDGE)?;
                let link = host.link_named(BRIDGE)?;
                host.set_mtu(link.index, mtu).map(|()| Link { mtu, ..link })
            };
            create().map_err(failed("create the bridge coracle0"))?
        }
    };
    let configure = || {
        // Unless it is set, a bridge's MAC follows its ports as they come and go.
        if bridge.mac != Some(mac_of(subnet.gateway())) {
            host.set_mac(bridge.index, mac_of(subnet.gateway()))?;
        }
        if !bridge.up {
            disable_ipv6(BRIDGE);
            host.set_up(bridge.index)?;
        }
        host.ensure_only_address(bridge.index, subnet.gateway(), subnet)
    };
    configure().map_err(failed("configure the bridge coracle0"))?;
    if !fs::read(FORWARDING).is_ok_and(|value| value.starts_with(b"1")) {
        fs::write(FORWARDING, "1").map_err(failed("turn on IPv4 forwarding"))?;
    }
    // A redirect would send pods past the gateway. A link sends them if its own setting or the one for all says so,
    // so the machine's other links go on as their own settings say.
    tune(BRIDGE, "send_redirects", "0");
    tune("all", "send_redirects", "0");
    Ok(bridge)
}

fn create_port(host: &Socket, id: &str, address: Ipv4Addr, namespace: &File) -> Result<Port, Error> {
    let name = port_name(address);
    let create = || -> nix::Result<Port> {
        host.create_veth((&name, port_mac(address)), (POD_LINK, mac_of(address)), namespace)?;
        // The kernel ignores an alias in the request that creates a link.
        let link = host.link_named(&name)?;
        host.set_alias(link.index, id)?;
        disable_ipv6(&name);
        Ok(Port { link, address })
    };
    create().map_err(failed(&format!("create the veth {name} with its peer {POD_LINK}")))
}

/// Even its neighbours are reached through the gateway: an answer that crossed the bridge directly would not be
/// translated back to the address of the Service that was called.
fn configure_pod(pod: &Socket, address: Ipv4Addr, subnet: Subnet, mtu: u32) -> nix::Result<()> {
    let index = pod.link_named(POD_LINK)?.index;
    pod.set_mtu(index, mtu)?;
    pod.set_up(LOOPBACK_INDEX)?;
    pod.ensure_only_unrouted_address(index, address, subnet)?;
    pod.set_up(index)?;
    pod.ensure_default_route(index, subnet.gateway())
}
