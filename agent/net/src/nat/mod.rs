//! Keeps the kernel's address translation at what the node's pods need: masquerading, host ports and Services.
//!
//! The rules are the only record of host ports. They are read once, and from then on the copy here repairs them.
//! Everything here blocks.

mod plan;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use nix::errno::Errno;
pub use plan::LOOPBACK;
use plan::{HOST_PORTS, Mapping, Plan};

use crate::{
    ClusterMap, Error, HostPort, Protocol, Subnet,
    attach::{BRIDGE, bridge_subnet},
    conntrack::{self, Flow},
    netlink::Socket,
    nftables::{self, Batch, LONGEST_COMMENT, TABLE},
    services::Services,
};

#[derive(Default)]
pub struct Nat {
    table: Option<Table>,
    /// Why the last change failed, so that it is logged once.
    failure: Option<Errno>,
    services: Services,
    services_failure: Option<Errno>,
}

struct Table {
    /// Stays open, because closing it after a change waits 10 ms for the kernel.
    socket: Socket,
    plan: Plan,
    /// False until this process has written the rules: another version's may differ under the same comments.
    is_written: bool,
}

/// What a kernel answers that lacks netfilter's netlink, nftables, or one of the chain types and expressions.
pub fn is_unsupported(cause: Errno) -> bool {
    matches!(cause, Errno::EPROTONOSUPPORT | Errno::EAFNOSUPPORT | Errno::EOPNOTSUPP | Errno::ENOENT | Errno::EINVAL)
}

fn explain(cause: Errno) -> String {
    let remedy = match cause {
        Errno::EPERM => "; run coracle as root, and leave that table to it",
        _ if is_unsupported(cause) => {
            "; use a kernel with the modules nf_tables, nft_chain_nat, nft_nat, nft_masq, nft_ct and nft_fib_ipv4, \
             and for Services nft_numgen and nft_reject_ipv4"
        }
        _ => "",
    };
    format!("cannot write the nftables table ip {TABLE}: {}{remedy}", cause.desc())
}

impl Nat {
    /// Follows an attach. A failure is only logged, since a pod can run without reaching the outside.
    pub fn ensure_masquerading(&mut self, subnet: Subnet, id: &str, address: Ipv4Addr) {
        // Each attempt would have the kernel search for the modules again.
        if self.failure.is_some_and(is_unsupported) {
            return;
        }
        let outcome = self.change(&|plan| {
            plan.subnet = Some(subnet);
            // A link can vanish without a detach, and its address go to another pod.
            plan.mappings.retain(|mapping| (mapping.id == id) == (*mapping.target.ip() == address));
        });
        self.report(outcome);
    }

    pub fn ensure_host_ports(&mut self, id: &str, address: Ipv4Addr, ports: &[HostPort]) -> Result<(), Error> {
        let mapping = |port: &HostPort| Mapping {
            protocol: port.protocol,
            host: port.host,
            target: SocketAddrV4::new(address, port.container_port),
            id: id.into(),
        };
        let wanted: Vec<_> = ports.iter().map(mapping).collect();
        if wanted.iter().any(|mapping| mapping.to_string().len() > LONGEST_COMMENT) {
            return Err(Error(format!("pod network: the id {id:?} is too long for a pod with a hostPort")));
        }
        let outcome = self.change(&|plan| {
            if !plan.mappings.iter().filter(|mapping| mapping.id == id).eq(&wanted) {
                plan.mappings.retain(|mapping| mapping.id != id);
                plan.mappings.splice(..0, wanted.iter().cloned());
            }
        });
        self.report(outcome);
        match outcome {
            Err(cause) if !ports.is_empty() => {
                Err(Error(format!("pod network: no hostPort can be opened: {}", explain(cause))))
            }
            _ => Ok(()),
        }
    }

    pub fn remove_host_ports(&mut self, id: &str) -> Result<(), Error> {
        let outcome = match self.table() {
            Ok(table) if table.plan.mappings.iter().any(|mapping| mapping.id == id) => {
                self.change(&|plan| plan.mappings.retain(|mapping| mapping.id != id))
            }
            Err(cause) if cause != Errno::EPERM && !is_unsupported(cause) => Err(cause),
            // Rules that this process cannot even read were not written by it.
            _ => Ok(()),
        };
        outcome.map_err(|cause| Error(format!("pod network: a hostPort cannot be closed: {}", explain(cause))))
    }

    pub fn ensure_services(&mut self, map: Arc<ClusterMap>, subnet: Subnet) -> Result<(), Error> {
        self.services.want(map, subnet);
        let outcome = self.change(&|plan| plan.subnet = Some(subnet));
        self.report(outcome);
        let outcome = outcome.and_then(|()| self.write_services(false));
        outcome.map_err(|cause| Error(format!("Services and cluster DNS cannot be reached: {}", explain(cause))))
    }

    fn write_services(&mut self, is_in_doubt: bool) -> nix::Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        let outcome = self.services.ensure(&table.socket, is_in_doubt);
        self.services_failure = outcome.err();
        outcome
    }

    fn repair_services(&mut self) {
        let known = self.services_failure;
        if let Some(cause) = self.write_services(true).err().filter(|&cause| known != Some(cause)) {
            tracing::warn!("Services and cluster DNS cannot be reached: {}", explain(cause));
        }
    }

    /// Puts back what other software has removed or changed.
    pub fn repair(&mut self) {
        let outcome = self.change(&|_| ());
        self.report(outcome);
        self.repair_services();
    }

    fn report(&mut self, outcome: nix::Result<()>) {
        if let Some(cause) = outcome.err().filter(|&cause| self.failure != Some(cause)) {
            tracing::warn!("pods cannot reach other machines or have a hostPort: {}", explain(cause));
        }
        self.failure = outcome.err();
    }

    fn table(&mut self) -> nix::Result<&mut Table> {
        let table = match self.table.take() {
            Some(table) => table,
            None => {
                let socket = Socket::open_netfilter()?;
                Table {
                    plan: Plan::recover(bridge_subnet(), &nftables::comments(&socket, Some(HOST_PORTS))?),
                    socket,
                    is_written: false,
                }
            }
        };
        Ok(self.table.insert(table))
    }

    /// Writes nothing if the kernel has the edited plan already. A failure leaves both as they were.
    fn change(&mut self, edit: &dyn Fn(&mut Plan)) -> nix::Result<()> {
        let table = self.table()?;
        let mut plan = table.plan.clone();
        edit(&mut plan);
        let (chains, mut is_present, mut was_flushed) = (plan.chains(), table.is_written, table.is_written);
        // Chain by chain, so that a pod's start does not wait for a list of the Services' rules.
        for chain in &chains {
            let present = nftables::comments(&table.socket, Some(&chain.name))?;
            is_present &= present.iter().map(|rule| &rule.1).eq(chain.rules.iter().map(|rule| &rule.0));
            was_flushed &= present.is_empty();
        }
        if !is_present {
            let mut batch = Batch::new();
            batch.replace(&chains);
            if let Err(cause) = batch.commit(&table.socket) {
                // The guard may be gone.
                route_loopback(false);
                return Err(cause);
            }
            table.is_written = true;
            if let Err(cause) = forget_misdirected(&table.socket, &table.plan, &plan) {
                tracing::warn!("UDP flows may miss a hostPort until they pause: {cause}; load nf_conntrack_netlink");
            }
        }
        route_loopback(!plan.mappings.is_empty());
        table.plan = plan;
        if was_flushed {
            self.repair_services();
        }
        Ok(())
    }
}

/// Lets the node call a host port at 127.0.0.1. The rules must guard loopback before this is turned on.
fn route_loopback(is_wanted: bool) {
    let (path, value) = (format!("/proc/sys/net/ipv4/conf/{BRIDGE}/route_localnet"), [b'0' + u8::from(is_wanted)]);
    if fs::read(&path).is_ok_and(|present| !present.starts_with(&value))
        && let Err(cause) = fs::write(&path, value)
    {
        tracing::warn!("cannot write {path}, on which a hostPort at 127.0.0.1 depends: {cause}");
    }
}

/// Forgets the flows to past and present host ports that do not go where the rules would send them now. A sender
/// that keeps its port would otherwise never arrive. TCP starts a new flow by itself.
fn forget_misdirected(socket: &Socket, old: &Plan, new: &Plan) -> nix::Result<()> {
    let ports = || old.mappings.iter().chain(&new.mappings).filter(|mapping| mapping.protocol != Protocol::Tcp);
    if ports().next().is_none() {
        return Ok(());
    }
    let routes = Socket::open()?;
    conntrack::forget(socket, &|flow: &Flow| {
        let covers = |mapping: &&Mapping| mapping.covers(flow.protocol, flow.destination);
        ports().any(|mapping| covers(&mapping))
            && flow.target != new.mappings.iter().find(covers).map_or(flow.destination, |mapping| mapping.target)
            && routes.is_local(*flow.destination.ip())
    })
}

/// Forgets a departed pod's flows, which would lead to the next pod with its address. They expire if this fails.
pub fn forget_flows_of(address: Ipv4Addr) {
    let is_its_own = |flow: &Flow| *flow.source.ip() == address || *flow.target.ip() == address;
    if let Err(cause) = Socket::open_netfilter().and_then(|socket| conntrack::forget(&socket, &is_its_own)) {
        tracing::debug!("cannot forget the flows of {address}: {cause}");
    }
}
