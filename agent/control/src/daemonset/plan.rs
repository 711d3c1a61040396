//! One sync of a DaemonSet as data, worked out from a snapshot, the time and what earlier plans saw.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{Object, Typed, Write};
use coracle_clock::Timestamp;
use coracle_model::annotations::OfflineNodes;
use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, DaemonSet, DaemonSetCondition, DaemonSetSpec, DaemonSetStatus},
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::{
    blocked::{ROLLOUT_BLOCKED, Waits},
    pin,
    proof::Proofs,
    rollback::{self, ROLLED_BACK, Trials},
    site::{self, Daemon, Fit, Readiness, Site},
    update::{self, Budget},
    upkeep::{FORGET_FAILURES_AFTER, upkeep},
};
use crate::workload::{
    Brakes, Stopwatch, amount, count,
    history::{HASH_LABEL, History},
    template::{self, Taken, free_name, set},
    unless_zero,
};

/// The most pods that one sync creates, and the most that it deletes.
const BURST: usize = 250;
/// The older way of telling a pod's template: this label equals this annotation of the DaemonSet.
const GENERATION_LABEL: &str = "pod-template-generation";
pub(super) const GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";

pub(super) struct Snapshot<'a> {
    pub(super) set: &'a DaemonSet,
    pub(super) nodes: &'a [Arc<Node>],
    /// Those that the DaemonSet controls, as are the revisions.
    pub(super) pods: &'a [Arc<Pod>],
    pub(super) revisions: &'a [Arc<ControllerRevision>],
    pub(super) revision_named: &'a dyn Fn(&str) -> Option<Arc<ControllerRevision>>,
    /// The revision of a node's Lease.
    pub(super) heartbeat: &'a dyn Fn(&str) -> Option<u64>,
    pub(super) taken: Taken<'a>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// By node.
    brakes: Brakes<String>,
    /// For each node, the highest resourceVersion seen on a pod there. It sets a pod's name apart from its predecessor's.
    last_seen: BTreeMap<String, u64>,
    waits: Waits,
    trials: Trials,
    proofs: Proofs,
}

/// The steps are listed in the order in which they happen.
#[derive(Default)]
pub(super) struct Plan {
    /// Puts an earlier template back. The other steps are for when that is refused.
    pub(super) rollback: Option<Write>,
    /// Stores the current revision.
    pub(super) revision: Option<Write>,
    pub(super) create: Vec<Pod>,
    pub(super) delete: Vec<Arc<Pod>>,
    pub(super) prune: Vec<Arc<ControllerRevision>>,
    /// The number of the current revision and the write that marks it, when it is first seen to have rolled out whole.
    pub(super) rolled_out: Option<(i64, Write)>,
    pub(super) status: DaemonSetStatus,
    /// When there may be more to do for the pods.
    pub(super) wake_after: Option<Duration>,
    /// When a rollout that has not moved by then is found blocked, or is undone.
    pub(super) judge_after: Option<Duration>,
}

/// Why a condition is true.
pub(super) struct Finding {
    pub(super) reason: &'static str,
    pub(super) message: String,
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
        is_recent: pod.label(GENERATION_LABEL) == generation,
        readiness: Readiness::of(pod, min_ready, time),
    });
    let policy = set.annotation(OfflineNodes::KEY).and_then(|text| OfflineNodes::parse(text).ok());
    let mut sites = site::survey(spec.template.spec.as_ref()?, policy.unwrap_or(OfflineNodes::Wait), nodes, daemons);
    if policy == Some(OfflineNodes::Skip) {
        site::let_settle(&mut sites, nodes, min_ready, time);
        if !current.has_rolled_out() && history.fallback(&current).is_some() {
            memory.proofs.demand(&mut sites, snapshot.heartbeat);
        }
    }
    memory.brakes.advance(stored.observed_generation, time.ticks(), FORGET_FAILURES_AFTER);
    memory.note(&sites, pods);

    let budget = Budget::of(spec, sites.iter().filter(|site| site.fit == Fit::Run).count());
    let mut steps = upkeep(&sites, matches!(budget, Some(Budget::Surge(_))), &mut memory.brakes);
    // The budget is reckoned only from a state that upkeep is not about to change.
    if let Some(budget) = budget.filter(|_| steps.create.is_empty() && steps.delete.is_empty()) {
        update::roll(&sites, budget, &mut steps);
    }

    let due = || sites.iter().filter(|site| site.is_due());
    let is_in_doubt = !current.has_rolled_out() && sites.iter().any(Site::has_dropped);
    let is_whole = due().next().is_some() && due().all(Site::is_done) && !is_in_doubt;
    // Once a rollout has ended, a pod that fails is no business of it. A node that catches up is.
    let has_old = || due().flat_map(|site| &site.daemons).any(|daemon| !daemon.is_new);
    let rolling = budget.filter(|_| !is_whole && (!current.has_rolled_out() || has_old()));
    let (blocked, blocked_in) = memory.waits.judge(set, &sites, rolling, time.ticks());
    memory.trials.advance(current.number, &sites, time.ticks());
    let (rollback, rollback_in) = match rolling.and(history.fallback(&current)) {
        Some(fallback) => memory.trials.judge(set, &sites, fallback),
        None => (None, None),
    };

    let mut status = status(&sites, set.metadata.generation, stored);
    set_condition(&mut status, ROLLOUT_BLOCKED, blocked, time.now());
    set_condition(&mut status, ROLLED_BACK, rollback::finding(set), time.now());
    let warming = sites.iter().flat_map(|site| &site.daemons).filter_map(|daemon| daemon.readiness.available_in());
    Some(Plan {
        rollback,
        create: steps
            .create
            .iter()
            .take(BURST)
            .map(|node| new_pod(snapshot, spec, &current.hash, node, memory))
            .collect(),
        delete: steps.delete.into_iter().take(BURST).cloned().collect(),
        prune: history.expired(&current, amount(spec.revision_history_limit), pods),
        status,
        rolled_out: is_whole.then(|| current.mark_rolled_out()).flatten().map(|mark| (current.number, mark)),
        judge_after: blocked_in.into_iter().chain(rollback_in).min(),
        wake_after: warming.chain(steps.retry_in).chain(sites.iter().filter_map(|site| site.settles_in)).min(),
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

pub(super) fn condition<'a>(status: Option<&'a DaemonSetStatus>, name: &str) -> Option<&'a DaemonSetCondition> {
    status?.conditions.as_ref()?.iter().find(|condition| condition.type_ == name && condition.status == "True")
}

/// A condition is either true or absent, so a DaemonSet without trouble has the status that Kubernetes would give it.
fn set_condition(status: &mut DaemonSetStatus, name: &str, finding: Option<Finding>, now: Timestamp) {
    let since = condition(Some(status), name).and_then(|stored| stored.last_transition_time.clone());
    let wanted = finding.map(|Finding { reason, message }| DaemonSetCondition {
        type_: name.to_owned(),
        status: "True".to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message),
        last_transition_time: since.or(Some(Time(now))),
    });
    let mut list = status.conditions.take().unwrap_or_default();
    let place = list.iter().position(|condition| condition.type_ == name).unwrap_or(list.len());
    list.retain(|condition| condition.type_ != name);
    list.splice(place..place, wanted);
    status.conditions = (!list.is_empty()).then_some(list);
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
