//! Keeps the rules of Services, the name server and the tunnel at what the cluster's map asks for. It all blocks.
//!
//! Their chains have hooks of their own and are written apart from the host ports', so neither disturbs the other,
//! and a kernel that lacks what Services need still masquerades.

mod plan;
mod rules;

use std::{collections::BTreeSet, sync::Arc};

use nix::errno::Errno;
use plan::Plan;
use rules::{PREFIX, Rules};

use crate::{
    ClusterMap, Subnet, conntrack,
    netlink::Socket,
    nftables::{self, Batch},
};

/// Holds only maps, which the name server holds anyway. Plans and rules are made when they are needed.
#[derive(Default)]
pub struct Services {
    wanted: Option<(Arc<ClusterMap>, Subnet)>,
    /// None until this process has written the rules, since another version's may differ.
    written: Option<(Arc<ClusterMap>, Subnet)>,
    /// Roughly what the last run's rules were made from, until they are replaced.
    inherited: Option<(Arc<ClusterMap>, Subnet)>,
    /// How many of them there were at first.
    inherited_rules: Option<usize>,
}

impl Services {
    pub fn want(&mut self, map: Arc<ClusterMap>, subnet: Subnet) {
        self.wanted = Some((map, subnet));
    }

    /// Writes nothing if the plan is the same and, where `is_in_doubt`, the kernel still has it.
    pub fn ensure(&mut self, socket: &Socket, is_in_doubt: bool) -> nix::Result<()> {
        let Some((map, subnet)) = &self.wanted else { return Ok(()) };
        if map.is_recalled && self.written.is_none() {
            // The last run's rules may be newer than the record, so they stay for as long as none is removed.
            let present = rule_count(socket)?;
            self.inherited = self.wanted.clone();
            if present > 0 && present >= *self.inherited_rules.get_or_insert(present) {
                return Ok(());
            }
        }
        let plan = Plan::new(map, *subnet);
        let mut old = self.written.as_ref().map(|(map, subnet)| Plan::new(map, *subnet));
        if old.as_ref() == Some(&plan) {
            if !is_in_doubt || is_intact(socket, &Rules::new(&plan))? {
                self.written = self.wanted.clone();
                return Ok(());
            }
            (old, self.written) = (None, None);
        }
        // Flows that began while the rules were damaged may be astray at any door.
        let was_damaged = match &old {
            Some(old) => !is_intact(socket, &Rules::new(old))?,
            None => true,
        };
        write(socket, &Rules::new(&plan))?;
        self.written = self.wanted.clone();
        let mut doors = plan.unsettled(old.as_ref());
        if was_damaged {
            doors.extend(plan.unsettled(None));
        }
        // A Service that went meanwhile has no door in the plan, but may still have flows.
        doors.extend(
            self.inherited.take().into_iter().flat_map(|(map, subnet)| Plan::new(&map, subnet).unsettled(None)),
        );
        if !doors.is_empty() {
            let forgotten = Socket::open().and_then(|routes| {
                conntrack::forget(socket, &|flow| plan.is_astray(flow, &doors, &|address| routes.is_local(address)))
            });
            if let Err(cause) = forgotten {
                tracing::warn!("UDP flows may miss a Service until they pause: {cause}; load nf_conntrack_netlink");
            }
        }
        Ok(())
    }
}

fn rule_count(socket: &Socket) -> nix::Result<usize> {
    Ok(nftables::comments(socket, None)?.iter().filter(|(chain, _)| chain.starts_with(PREFIX)).count())
}

/// Goes by the numbers of rules and elements, which tell of anything that was flushed or deleted.
fn is_intact(socket: &Socket, rules: &Rules) -> nix::Result<bool> {
    if rule_count(socket)? != rules.chains.iter().map(|chain| chain.rules.len()).sum() {
        return Ok(false);
    }
    for set in &rules.sets {
        let Some(size) = set.size() else { continue };
        match nftables::set_size(socket, &set.name) {
            Ok(present) if present == size => {}
            Ok(_) | Err(Errno::ENOENT) => return Ok(false),
            Err(cause) => return Err(cause),
        }
    }
    Ok(true)
}

/// One transaction. Sets that stay are not made anew, so they keep the clients that they have learned.
fn write(socket: &Socket, rules: &Rules) -> nix::Result<()> {
    let ours = |names: Vec<String>| names.into_iter().filter(|name| name.starts_with(PREFIX)).collect::<BTreeSet<_>>();
    let (mut old_chains, mut old_sets) = (ours(nftables::chain_names(socket)?), ours(nftables::set_names(socket)?));
    let mut batch = Batch::new();
    for set in rules.sets.iter().filter(|set| !old_sets.remove(&set.name)) {
        batch.create_set(set);
    }
    batch.replace(&rules.chains);
    rules.sets.iter().for_each(|set| batch.fill_set(set));
    for chain in &rules.chains {
        old_chains.remove(&chain.name);
    }
    // All are emptied first, since one may lead to another.
    old_chains.iter().for_each(|name| batch.empty_chain(name));
    old_chains.iter().for_each(|name| batch.delete_chain(name));
    old_sets.iter().for_each(|name| batch.delete_set(name));
    batch.commit(socket)
}
