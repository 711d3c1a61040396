//! One sync of a StatefulSet as data, worked out from a snapshot, the time and what earlier plans saw.

use std::{sync::Arc, time::Duration};

use coracle_client::{Object, Typed, Write};
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, StatefulSet, StatefulSetSpec, StatefulSetStatus},
    core::v1::{PersistentVolumeClaim, Pod},
};

use super::{
    identity::{self, Ordinal},
    steps::{self, FORGET_FAILURES_AFTER, Member, Members, Rules},
    storage::Storage,
};
use crate::workload::{
    Brakes, Readiness, Stopwatch, amount, count,
    history::{self, HASH_LABEL, History},
    template::Taken,
    unless_zero,
};

pub(super) struct Snapshot<'a> {
    pub(super) set: &'a StatefulSet,
    /// Those that the StatefulSet controls, as are the revisions.
    pub(super) pods: &'a [Arc<Pod>],
    pub(super) revisions: &'a [Arc<ControllerRevision>],
    /// All in the namespace.
    pub(super) claims: &'a [Arc<PersistentVolumeClaim>],
    pub(super) revision_named: &'a dyn Fn(&str) -> Option<Arc<ControllerRevision>>,
    pub(super) taken: Taken<'a>,
}

/// The steps are listed in the order in which they happen.
#[derive(Default)]
pub(super) struct Plan {
    /// It may cost a claim its data, so it holds only for the very spec that it was made from.
    pub(super) risks_data: bool,
    /// Stores the revision of the present template.
    pub(super) revision: Option<Write>,
    /// Changes the owners of claims. No pod is created or deleted unless all of these succeed.
    pub(super) reown: Vec<Write>,
    /// No pod is created unless all of these are.
    pub(super) claims: Vec<PersistentVolumeClaim>,
    pub(super) create: Vec<Pod>,
    pub(super) delete: Vec<Arc<Pod>>,
    pub(super) relabel: Vec<Write>,
    pub(super) prune: Vec<Arc<ControllerRevision>>,
    /// Why the first pod that is due and cannot be created cannot.
    pub(super) obstacle: Option<String>,
    pub(super) status: StatefulSetStatus,
    pub(super) wake_after: Option<Duration>,
}

/// None if the set has no spec.
pub(super) fn plan(snapshot: &Snapshot, time: &mut Stopwatch, brakes: &mut Brakes<Ordinal>) -> Option<Plan> {
    let &Snapshot { set, pods, revisions, .. } = snapshot;
    let (spec, stored) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
    let collisions = stored.collision_count.unwrap_or(0);
    let history =
        History { owner: set, reference: set.as_controller(), template: &spec.template, collisions, revisions };
    let Some(update) = history.current(snapshot.revision_named) else {
        let status = StatefulSetStatus { collision_count: Some(collisions.saturating_add(1)), ..stored };
        return Some(Plan { status, ..Plan::default() });
    };
    // The revision that an unfinished update started from.
    let previous = revisions
        .iter()
        .find(|revision| stored.current_revision.as_deref() == Some(revision.name()))
        .filter(|revision| !update.goes_by(revision.name()))
        .and_then(|revision| Some((revision.name(), history::template_of(revision)?)));

    let min_ready = Duration::from_secs(amount(spec.min_ready_seconds) as u64);
    let members = pods.iter().filter_map(|pod| {
        let ordinal = identity::ordinal_of(set, pod.name())?;
        let readiness = if pod.phase() == "Running" { Readiness::of(pod, min_ready, time) } else { Readiness::Unready };
        Some((ordinal, Member { pod, is_updated: update.made(pod), readiness }))
    });
    let (members, rules): (Members, _) = (members.collect(), rules(spec));
    let storage = Storage::new(set, spec, snapshot.claims);
    let mut plan = Plan {
        reown: storage.reown(&members.iter().map(|(ordinal, member)| (*ordinal, member.pod)).collect()),
        status: status(set, &members, &rules, previous.as_ref().map(|(name, _)| *name), &update.hash),
        ..Plan::default()
    };
    if set.is_deleting() {
        return Some(plan);
    }

    brakes.advance(set.metadata.generation, time.ticks(), FORGET_FAILURES_AFTER);
    let steps = steps::steps(&members, &rules, brakes);
    for ordinal in steps.fill {
        if let Some(obstacle) = obstacle(snapshot, &storage, ordinal) {
            plan.obstacle.get_or_insert(obstacle);
            continue;
        }
        let (revision, template) = match &previous {
            Some((name, template)) if ordinal < held_below(spec, &rules, &members) => (*name, template),
            _ => (update.hash.as_str(), &spec.template),
        };
        plan.claims.extend(storage.missing(ordinal));
        plan.create.push(identity::new_pod(set, ordinal, revision, template));
    }
    for (ordinal, Member { pod, .. }) in members.iter().filter(|(_, member)| !member.pod.is_terminating()) {
        if !steps.delete.contains(ordinal) && rules.wanted.contains(ordinal) {
            plan.relabel.extend(identity::relabel(pod, *ordinal));
            if pod.phase() == "Pending" {
                plan.claims.extend(storage.missing(*ordinal));
            }
        }
    }
    plan.delete = steps.delete.iter().filter_map(|ordinal| Some(members.get(ordinal)?.pod.clone())).collect();
    plan.risks_data =
        storage.may_delete() && !(plan.reown.is_empty() && plan.claims.is_empty() && plan.delete.is_empty());

    let live = [previous.as_ref().map_or(update.hash.as_str(), |(name, _)| name), &update.hash];
    // A negative limit, which validation lets pass, keeps everything.
    let limit = usize::try_from(spec.revision_history_limit.unwrap_or(10)).unwrap_or(usize::MAX);
    plan.prune = history.surplus(live, limit, pods);
    let warming = members.values().filter_map(|member| member.readiness.available_in());
    plan.wake_after = warming.chain(steps.retry_in).min();
    plan.revision = update.write;
    Some(plan)
}

fn rules(spec: &StatefulSetSpec) -> Rules {
    let (wanted, strategy) = (identity::wanted(spec), spec.update_strategy.as_ref());
    let is_rolling = strategy.is_none_or(|strategy| strategy.type_.as_deref() != Some("OnDelete"));
    Rules {
        is_ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
        update_from: is_rolling.then(|| wanted.start + amount(partition(spec)) as Ordinal),
        wanted,
    }
}

fn partition(spec: &StatefulSetSpec) -> Option<i32> {
    spec.update_strategy.as_ref()?.rolling_update.as_ref()?.partition
}

/// Pods below this ordinal are made from the revision that the update started from.
///
/// With no partition, those are the ones that the update has yet to reach. Kubernetes goes by the stored count of old
/// pods, but a pod that goes at once is still in that count, and would be made old and deleted again for ever.
fn held_below(spec: &StatefulSetSpec, rules: &Rules, members: &Members) -> Ordinal {
    let Some(lowest) = rules.update_from else { return 0 };
    if partition(spec).is_some() {
        return lowest;
    }
    members.range(rules.wanted.clone()).rfind(|(_, member)| !member.is_updated).map_or(0, |(ordinal, _)| *ordinal)
}

fn obstacle(snapshot: &Snapshot, storage: &Storage, ordinal: Ordinal) -> Option<String> {
    let name = identity::pod_name(snapshot.set, ordinal);
    if (snapshot.taken)(&name) {
        return Some(format!(
            "Pod {name} exists and does not belong to this StatefulSet; it is made once that is gone"
        ));
    }
    let claim = storage.doomed(ordinal)?;
    Some(format!("Pod {name} waits until its claim {}, which is being deleted, is gone", claim.name()))
}

fn status(
    set: &StatefulSet,
    members: &Members,
    rules: &Rules,
    previous: Option<&str>,
    update: &str,
) -> StatefulSetStatus {
    let stored = set.status.clone().unwrap_or_default();
    let is_updated = |member: &Member| member.is_updated && !member.pod.is_terminating();
    let is_done = |ordinal| members.get(&ordinal).is_some_and(|it| is_updated(it) && it.is_ready());
    let previous = previous.filter(|_| rules.update_from.is_none() || !rules.wanted.clone().all(is_done));
    let is_current = |member: &Member| match previous {
        Some(_) => member.pod.label(HASH_LABEL) == previous && !member.pod.is_terminating(),
        None => is_updated(member),
    };
    let those = |test: &dyn Fn(&Member) -> bool| count(members.values().filter(|member| test(member)).count());
    StatefulSetStatus {
        observed_generation: set.metadata.generation,
        replicas: count(members.len()),
        ready_replicas: unless_zero(those(&|member| member.is_ready())),
        available_replicas: Some(those(&|member| member.is_available())),
        current_replicas: unless_zero(those(&is_current)),
        updated_replicas: unless_zero(those(&is_updated)),
        current_revision: Some(previous.unwrap_or(update).to_owned()),
        update_revision: Some(update.to_owned()),
        collision_count: stored.collision_count.or(Some(0)),
        conditions: stored.conditions,
    }
}
