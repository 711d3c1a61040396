//! How many replicas each of a Deployment's ReplicaSets should have next. Arithmetic only.

use std::cmp::Reverse;

use k8s_openapi::api::apps::v1::DeploymentSpec;

use crate::workload::{amount, share};

/// What a Deployment asks for.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub(super) replicas: usize,
    pub(super) recreates: bool,
    pub(super) surge: usize,
    pub(super) unavailable: usize,
}

/// A ReplicaSet in numbers.
#[derive(Clone, Copy, Default)]
pub(super) struct Group {
    /// Its `spec.replicas`, which the functions here change.
    pub(super) size: usize,
    /// Its pods that count as replicas.
    pub(super) active: usize,
    pub(super) available: usize,
    /// Whether a pod of it may still run, terminating or not.
    pub(super) runs: bool,
    /// The Deployment's replicas when this was last sized, and the same with the surge.
    pub(super) sized_for: Option<usize>,
    pub(super) sized_within: usize,
}

impl Goal {
    pub(super) fn of(spec: &DeploymentSpec) -> Self {
        let (replicas, strategy) = (amount(spec.replicas), spec.strategy.as_ref());
        if strategy.is_some_and(|strategy| strategy.type_.as_deref() == Some("Recreate")) {
            return Self { replicas, recreates: true, surge: 0, unavailable: 0 };
        }
        let rolling = strategy.and_then(|strategy| strategy.rolling_update.as_ref());
        let surge = share(rolling.and_then(|it| it.max_surge.as_ref()), replicas, usize::div_ceil);
        let unavailable = share(rolling.and_then(|it| it.max_unavailable.as_ref()), replicas, usize::div_euclid);
        // Rounding may leave no room at all to move in.
        let unavailable = unavailable.max(usize::from(surge == 0)).min(replicas);
        Self { replicas, recreates: false, surge: surge.min(i32::MAX as usize), unavailable }
    }

    pub(super) fn most(self) -> usize {
        self.replicas + self.surge
    }

    pub(super) fn fewest_available(self) -> usize {
        self.replicas - self.unavailable
    }
}

/// Whether the Deployment's replicas have changed since a group that is in use was sized.
pub(super) fn is_rescaled(goal: Goal, groups: &[Group]) -> bool {
    groups.iter().any(|group| group.size > 0 && group.sized_for.is_some_and(|replicas| replicas != goal.replicas))
}

/// One step of a rolling update: the new group grows if there is room, or else the old ones, oldest first, shrink.
pub(super) fn roll(goal: Goal, old: &mut [Group], new: &mut Group) {
    let occupied = total(old.iter().chain([&*new]).map(|group| group.size.max(group.active)));
    let size = new.size.saturating_add(goal.most().saturating_sub(occupied)).min(goal.replicas);
    if size != new.size {
        new.size = size;
        return;
    }
    let serving = |group: &Group| group.available.min(group.size);
    // Old pods that do not serve may yet recover, so the minimum keeps its places even when it is not met.
    let mut places =
        total(old.iter().map(|group| group.size).chain([serving(new)])).saturating_sub(goal.fewest_available());
    let mut spare = total(old.iter().chain([&*new]).map(serving)).saturating_sub(goal.fewest_available());
    for group in old.iter_mut() {
        group.size -= take(&mut places, group.size - serving(group));
    }
    for group in old {
        group.size -= take(&mut spare, group.size);
    }
}

/// One step of `Recreate`. Returns whether the old pods have all stopped.
pub(super) fn recreate(goal: Goal, old: &mut [Group], new: &mut Group) -> bool {
    let is_clear = old.iter().all(|group| group.size == 0 && !group.runs);
    old.iter_mut().for_each(|group| group.size = 0);
    new.size = if is_clear { goal.replicas } else { new.size.min(goal.replicas) };
    is_clear
}

/// Follows the Deployment's replicas without taking its rollout further. The groups are in the order of their age,
/// but for the new one, which is last if there is one.
pub(super) fn scale(goal: Goal, groups: &mut [Group], has_new: bool) {
    let in_use: Vec<_> = (0..groups.len()).filter(|&index| groups[index].size > 0).collect();
    let Some((latest, earlier)) = groups.split_last_mut() else { return };
    let is_saturated = [latest.size, latest.available] == [goal.replicas; 2] && latest.sized_for == Some(goal.replicas);
    match in_use[..] {
        [] if goal.recreates && earlier.iter().any(|group| group.runs) => {}
        [] => latest.size = goal.replicas,
        [only] => groups[only].size = goal.replicas,
        _ if has_new && is_saturated => earlier.iter_mut().for_each(|group| group.size = 0),
        _ if goal.recreates && goal.replicas > 0 => {}
        _ => spread(if goal.replicas == 0 { 0 } else { goal.most() }, groups, in_use),
    }
}

/// Brings the sum of the sizes to `allowed`, each in proportion. What rounding leaves over goes to the largest.
fn spread(allowed: usize, groups: &mut [Group], mut order: Vec<usize>) {
    let present = total(groups.iter().map(|group| group.size));
    let (grows, mut left) = (allowed > present, allowed.abs_diff(present));
    // Among equals the newer grows first, and the older shrinks first.
    if grows {
        order.reverse();
    }
    order.sort_by_key(|&index| Reverse(groups[index].size));
    for &index in &order {
        let Group { size, sized_within, .. } = &mut groups[index];
        let within = if *sized_within == 0 { present } else { *sized_within };
        let fair = size.saturating_mul(allowed).saturating_add(within / 2) / within;
        if grows {
            *size += take(&mut left, fair.saturating_sub(*size));
        } else {
            *size -= take(&mut left, size.saturating_sub(fair));
        }
    }
    for index in order {
        let size = &mut groups[index].size;
        *size = if grows { *size + take(&mut left, usize::MAX) } else { *size - take(&mut left, *size) };
    }
}

/// Takes as much of `wanted` as `allowance` has.
fn take(allowance: &mut usize, wanted: usize) -> usize {
    let taken = wanted.min(*allowance);
    *allowance -= taken;
    taken
}

pub(super) fn total(counts: impl Iterator<Item = usize>) -> usize {
    counts.fold(0, usize::saturating_add)
}
