//! One sync of a DaemonSet as data, worked out from a snapshot, the time and what earlier plans saw.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{Object, Typed, Write};
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, DaemonSet, DaemonSetSpec, DaemonSetStatus},
    core::v1::{Node, Pod},
};

use super::{
    pin,
    site::{self, Daemon, Fit, Readiness, Site},
    update::{self, Budget},
    upkeep::{Brakes, upkeep},
};
use crate::workload::{
    Stopwatch, amount, count,
    history::{HASH_LABEL, History},
    template::{self, Taken, free_name, set},
    unless_zero,
};

/// The most pods that one sync creates, and the most that it deletes.
const BURST: usize = 250;
/// The older way of telling a pod's template: this label equals this annotation of the DaemonSet.
const GENERATION_LABEL: &str = "pod-template-generation";
const GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";

pub(super) struct Snapshot<'a> {
    pub(super) set: &'a DaemonSet,
    pub(super) nodes: &'a [Arc<Node>],
    /// Those that the DaemonSet controls, as are the revisions.
    pub(super) pods: &'a [Arc<Pod>],
    pub(super) revisions: &'a [Arc<ControllerRevision>],
    pub(super) revision_named: &'a dyn Fn(&str) -> Option<Arc<ControllerRevision>>,
    pub(super) taken: Taken<'a>,
}

#[derive(Default)]
pub(super) struct Memory {
    brakes: Brakes,
    /// For each node, the highest resourceVersion seen on a pod there. It sets a pod's name apart from its predecessor's.
    last_seen: BTreeMap<String, u64>,
    /// The last revision that was seen available everywhere.
    pub(super) rolled_out: Option<i64>,
}

/// The steps are listed in the order in which they happen.
#[derive(Default)]
pub(super) struct Plan {
    /// Stores the current revision.
    pub(super) revision: Option<Write>,
    pub(super) create: Vec<Pod>,
    pub(super) delete: Vec<Arc<Pod>>,
    pub(super) prune: Vec<Arc<ControllerRevision>>,
    pub(super) status: DaemonSetStatus,
    /// The number of the current revision, if it is available on every node that should have it.
    pub(super) rolled_out: Option<i64>,
    pub(super) wake_after: Option<Duration>,
}

/// Plans for a DaemonSet that is not being deleted. None if it has no pod spec.
pub(super) fn plan(snapshot: &Snapshot, time: &mut Stopwatch, memory: &mut Memory) -> Option<Plan> {
    let &Snapshot { set, nodes, pods, revisions, .. } = snapshot;
    let (spec, stored) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
    let collisions = stored.collision_count.unwrap_or(0);
    let history =
        History { owner: set, reference: set.as_controller(), template: &spec.template, collisions, revisions };
    let Some(current) = history.current(snapshot.revision_named) else {
        let status = DaemonSetStatus { collision_count: Some(collisions.saturating_add(1)), ..stored };
        return Some(Plan { status, ..Plan::default() });
    };

    let min_ready = Duration::from_secs(amount(spec.min_ready_seconds) as u64);
    let generation = set.annotation(GENERATION_ANNOTATION);
    let daemons = pods.iter().map(|pod| Daemon {
        pod,
        is_new: current.made(pod) || (generation.is_some() && pod.label(GENERATION_LABEL) == generation),
        readiness: Readiness::of(pod, min_ready, time),
    });
    let sites = site::survey(spec.template.spec.as_ref()?, nodes, daemons);
    memory.brakes.advance(stored.observed_generation, time.ticks());
    memory.note(&sites, pods);

    let budget = Budget::of(spec, sites.iter().filter(|site| site.fit == Fit::Run).count());
    let mut steps = upkeep(&sites, matches!(budget, Some(Budget::Surge(_))), &mut memory.brakes);
    // The budget is reckoned only from a state that upkeep is not about to change.
    if let Some(budget) = budget.filter(|_| steps.create.is_empty() && steps.delete.is_empty()) {
        update::roll(&sites, budget, &mut steps);
    }

    let status = status(&sites, set.metadata.generation, stored);
    let everywhere = unless_zero(status.desired_number_scheduled);
    let is_rolled_out =
        everywhere.is_some() && [status.updated_number_scheduled, status.number_available] == [everywhere; 2];
    let warming = sites.iter().flat_map(|site| &site.daemons).filter_map(|daemon| daemon.readiness.available_in());
    Some(Plan {
        create: steps
            .create
            .iter()
            .take(BURST)
            .map(|node| new_pod(snapshot, spec, &current.hash, node, memory))
            .collect(),
        delete: steps.delete.into_iter().take(BURST).cloned().collect(),
        prune: history.expired(&current, amount(spec.revision_history_limit), pods),
        status,
        rolled_out: is_rolled_out.then_some(current.number),
        wake_after: warming.chain(steps.retry_in).min(),
        revision: current.write,
    })
}

impl Memory {
    fn note(&mut self, sites: &[Site], pods: &[Arc<Pod>]) {
        self.last_seen.retain(|node, _| sites.binary_search_by_key(&node.as_str(), |site| site.node).is_ok());
        for pod in pods {
            if let Some(node) = pin::node_of(pod) {
                let seen = self.last_seen.entry(node.to_owned()).or_default();
                *seen = pod.revision().max(*seen);
            }
        }
    }
}

fn new_pod(snapshot: &Snapshot, spec: &DaemonSetSpec, hash: &str, node: &str, memory: &Memory) -> Pod {
    let owner = snapshot.set;
    let prefix = format!("{}-", owner.name());
    let predecessor = memory.last_seen.get(node).unwrap_or(&0);
    let seed = format!("{} {} {node} {predecessor}", owner.uid(), owner.metadata.generation.unwrap_or(0));
    let name = free_name(&prefix, &seed, snapshot.taken);
    let mut pod = template::pod(&spec.template, owner.namespace(), owner.as_controller(), prefix, name);
    set(&mut pod.metadata.labels, HASH_LABEL, hash);
    if let Some(generation) = owner.annotation(GENERATION_ANNOTATION).filter(|text| text.parse::<u64>().is_ok()) {
        set(&mut pod.metadata.labels, GENERATION_LABEL, generation);
    }
    let pod_spec = pod.spec.get_or_insert_default();
    pod_spec.tolerations = Some(pin::tolerations(pod_spec));
    pin::pin(pod_spec, node);
    pod
}

fn status(sites: &[Site], generation: Option<i64>, stored: DaemonSetStatus) -> DaemonSetStatus {
    let wanted = || sites.iter().filter(|site| site.fit == Fit::Run);
    // Each node is judged by its first pod, which in a surge is the old one.
    let nodes_where =
        |test: fn(&Daemon) -> bool| count(wanted().filter(|site| site.daemons.first().is_some_and(test)).count());
    let (desired, available) = (count(wanted().count()), nodes_where(|daemon| daemon.is_available()));
    let misscheduled =
        sites.iter().filter(|site| matches!(site.fit, Fit::Keep | Fit::Leave) && !site.daemons.is_empty());
    DaemonSetStatus {
        desired_number_scheduled: desired,
        current_number_scheduled: nodes_where(|_| true),
        number_misscheduled: count(misscheduled.count()),
        number_ready: nodes_where(|daemon| daemon.readiness != Readiness::Unready),
        number_available: unless_zero(available),
        number_unavailable: unless_zero(desired - available),
        updated_number_scheduled: unless_zero(nodes_where(|daemon| daemon.is_new)),
        observed_generation: generation,
        ..stored
    }
}
