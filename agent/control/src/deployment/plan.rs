//! One sync of a Deployment as data.

use std::{sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentStatus, ReplicaSet},
    core::v1::Pod,
};

use super::{
    revision::{self, DESIRED_REPLICAS, HASH_LABEL, MAX_REPLICAS, REVISION, number},
    sizes::{self, Goal, Group, total},
    status::{self, News, Rollout},
};
use crate::workload::{Stopwatch, amount, claim::selector_of, count, pods::is_active, template, unless_zero};

pub(super) struct Snapshot<'a> {
    pub(super) deployment: &'a Deployment,
    /// Those that it controls, each with its pods.
    pub(super) sets: &'a [(Arc<ReplicaSet>, Vec<Arc<Pod>>)],
    /// Whether a ReplicaSet of this name exists in the namespace.
    pub(super) taken: &'a dyn Fn(&str) -> bool,
}

/// The steps are listed in the order in which they happen. The bounds hold wherever they are broken off.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) create: Option<ReplicaSet>,
    /// Each with the size that it had.
    pub(super) update: Vec<(usize, ReplicaSet)>,
    pub(super) prune: Vec<Arc<ReplicaSet>>,
    /// The Deployment's revision, if it has a new one.
    pub(super) revision: Option<String>,
    pub(super) status: DeploymentStatus,
    pub(super) wake_after: Option<Duration>,
}

pub(super) fn size_of(set: &ReplicaSet) -> usize {
    amount(set.spec.as_ref().and_then(|spec| spec.replicas))
}

/// Whether the ReplicaSet's status answers to its spec. Until then there is no telling what pods it will leave.
pub(super) fn is_settled(set: &ReplicaSet) -> bool {
    set.status.as_ref().and_then(|status| status.observed_generation) >= set.metadata.generation
}

/// Plans for a Deployment whose ReplicaSets are all [settled](is_settled). None if it has no spec.
pub(super) fn plan(snapshot: &Snapshot, time: &mut Stopwatch) -> Option<Plan> {
    let deployment = snapshot.deployment;
    let spec = deployment.spec.as_ref()?;
    let (goal, is_paused, is_live) = (Goal::of(spec), spec.paused == Some(true), !deployment.is_deleting());
    let mut old: Vec<_> = snapshot.sets.iter().collect();
    old.sort_by_key(|(set, _)| (set.created_at(), number(set, REVISION), set.name()));
    let found = old.iter().position(|(set, _)| revision::holds(set, &spec.template)).map(|place| old.remove(place));

    let mut groups: Vec<_> = old.iter().copied().chain(found).map(|(set, pods)| group(set, pods)).collect();
    let rolls = is_live && !is_paused && (goal.recreates || !sizes::is_rescaled(goal, &groups));
    if rolls {
        let mut new = found.and_then(|_| groups.pop()).unwrap_or_default();
        let is_due = if goal.recreates {
            sizes::recreate(goal, &mut groups, &mut new)
        } else {
            sizes::roll(goal, &mut groups, &mut new);
            true
        };
        groups.extend((is_due || found.is_some()).then_some(new));
    } else if is_live {
        sizes::scale(goal, &mut groups, found.is_some());
    }

    let mut plan = Plan::default();
    let mut new = None;
    if let Some(group) = groups.get(old.len()) {
        let stored = found.map(|(set, _)| &**set);
        let collisions = deployment.status.as_ref().and_then(|status| status.collision_count).unwrap_or(0);
        let mut set = stored.cloned().unwrap_or_else(|| revision::draft(deployment, spec, collisions));
        // It would be let go at once, and another made in its place, without end.
        if stored.is_none() && selector_of(deployment).is_none_or(|selector| !selector.matches(set.labels())) {
            let message = format!(
                "Failed to create new replica set \"{}\": the selector does not match its {HASH_LABEL} label; make the \
                 Deployment anew without that label in its selector",
                set.name()
            );
            plan.status = status::refused(deployment, message, time.now());
            return Some(plan);
        }
        if stored.is_none() && (snapshot.taken)(set.name()) {
            plan.status = deployment.status.clone().unwrap_or_default();
            plan.status.collision_count = Some(collisions.wrapping_add(1));
            return Some(plan);
        }
        if is_live {
            let last = old.iter().filter_map(|(set, _)| number(set, REVISION)).max().unwrap_or(0);
            set.metadata.annotations = Some(revision::current_annotations(deployment, &set, last.saturating_add(1)));
            set.spec.get_or_insert_default().min_ready_seconds = spec.min_ready_seconds.and_then(unless_zero);
            if stored.is_none() || needs_sizing(&set, group.size, goal) {
                resize(&mut set, group.size, goal);
            }
            let revision = set.annotation(REVISION).filter(|&it| Some(it) != deployment.annotation(REVISION));
            plan.revision = revision.map(str::to_owned);
            match stored {
                None => plan.create = Some(set.clone()),
                Some(stored) if *stored != set => plan.update.push((size_of(stored), set.clone())),
                Some(_) => {}
            }
        }
        new = Some(set);
    }
    for ((stored, _), group) in old.iter().zip(&groups) {
        if is_live && needs_sizing(stored, group.size, goal) {
            let mut set = (**stored).clone();
            resize(&mut set, group.size, goal);
            plan.update.push((size_of(stored), set));
        }
    }

    let news = match (&plan.create, &plan.revision) {
        (Some(_), _) => News::Created,
        (None, Some(_)) => News::Promoted,
        (None, None) => News::None,
    };
    let old_sets: Vec<_> = old.iter().map(|(set, _)| &**set).collect();
    let size = total(groups.iter().map(|group| group.size));
    let rollout = Rollout { deployment, spec, goal, old: &old_sets, new: new.as_ref(), news, size };
    (plan.status, plan.wake_after) = rollout.status(time);

    if is_live && plan.update.is_empty() && (is_paused || rollout.is_complete(&plan.status)) {
        let mut past: Vec<_> =
            old.iter().map(|(set, _)| set).zip(&groups).filter(|(set, _)| !set.is_deleting()).collect();
        past.sort_by_key(|(set, _)| number(set, REVISION));
        past.truncate(past.len().saturating_sub(spec.revision_history_limit.map_or(usize::MAX, |it| amount(Some(it)))));
        // `Recreate` finds the pods that it must wait for through their ReplicaSet.
        past.retain(|(_, group)| group.size == 0 && group.active == 0 && !(goal.recreates && group.runs));
        plan.prune = past.into_iter().map(|(set, _)| set.clone()).collect();
    }
    Some(plan)
}

/// Of the status and the pods either may be behind, so each number is the more careful of the two.
fn group(set: &ReplicaSet, pods: &[Arc<Pod>]) -> Group {
    let status = set.status.as_ref();
    let active = || pods.iter().filter(|pod| is_active(pod));
    let reported = amount(status.map(|status| status.replicas));
    let ready = active().filter(|pod| pod.is_ready()).count();
    Group {
        size: size_of(set),
        active: reported.max(active().count()),
        available: amount(status.and_then(|status| status.available_replicas)).min(ready),
        runs: reported > 0 || pods.iter().any(|pod| !pod.is_finished()),
        sized_for: number(set, DESIRED_REPLICAS),
        sized_within: number(set, MAX_REPLICAS).unwrap_or(0),
    }
}

/// One that stays empty keeps the annotations that it has.
fn needs_sizing(set: &ReplicaSet, size: usize, goal: Goal) -> bool {
    let noted = [DESIRED_REPLICAS, MAX_REPLICAS].map(|key| number(set, key));
    size != size_of(set) || size > 0 && noted != [Some(goal.replicas), Some(goal.most())]
}

fn resize(set: &mut ReplicaSet, size: usize, goal: Goal) {
    set.spec.get_or_insert_default().replicas = Some(count(size));
    template::set(&mut set.metadata.annotations, DESIRED_REPLICAS, goal.replicas.to_string());
    template::set(&mut set.metadata.annotations, MAX_REPLICAS, goal.most().to_string());
}
