//! A PodDisruptionBudget's status, from the pods that it selects.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_model::pod::PodExt;
use k8s_openapi::{
    api::{
        core::v1::Pod,
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetStatus as Status},
    },
    apimachinery::pkg::{
        apis::meta::v1::{Condition, Time},
        util::intstr::IntOrString,
    },
};

use crate::workload::{Stopwatch, amount, count, share};

/// How long a pod that is about to be deleted is believed to be.
pub(super) const DELETION_TIMEOUT: Duration = Duration::from_secs(120);
const ALLOWED: &str = "DisruptionAllowed";

#[derive(Default)]
pub(super) struct Plan {
    pub status: Status,
    pub wake_after: Option<Duration>,
    /// Pods that were charged to the budget, and never deleted.
    pub survivors: Vec<Arc<Pod>>,
    pub trouble: Option<Trouble>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Trouble {
    NoPods,
    /// The budget is relative to a number of replicas, and some of its pods have no controller to give one.
    Unmanaged,
    /// Nor can their controller give one, for this reason.
    Unscalable(String),
}

/// `scale` tells how many pods their controllers want, or why that is not known.
pub(super) fn plan(
    budget: &PodDisruptionBudget,
    pods: &[Arc<Pod>],
    scale: &dyn Fn() -> Result<i32, String>,
    stopwatch: &mut Stopwatch,
) -> Plan {
    let old = budget.status.clone().unwrap_or_default();
    let mut plan = Plan { trouble: pods.is_empty().then_some(Trouble::NoPods), ..Plan::default() };
    let bounds = budget.spec.as_ref().map(|spec| (&spec.min_available, &spec.max_unavailable));
    let (expected, desired) = match bounds {
        Some((Some(IntOrString::Int(least)), None)) => (count(pods.len()), *least),
        None | Some((None, None)) => (0, 0),
        Some((least, most)) => {
            let expected = match scale() {
                Ok(expected) => expected,
                Err(why) => {
                    plan.status = Status { disruptions_allowed: 0, ..old };
                    set_allowed(&mut plan.status, "SyncFailed", &why, stopwatch.now());
                    return Plan { trouble: Some(Trouble::Unscalable(why)), ..plan };
                }
            };
            if pods.iter().any(|pod| pod.controller().is_none()) {
                plan.trouble = Some(Trouble::Unmanaged);
            }
            match most {
                Some(most) => (expected, expected.saturating_sub(pods_in(most, expected)).max(0)),
                None => (expected, least.as_ref().map_or(0, |least| pods_in(least, expected))),
            }
        }
    };

    let (mut disrupted, mut healthy) = (BTreeMap::new(), 0);
    for pod in pods.iter().filter(|pod| !pod.is_terminating()) {
        if let Some(since) = old.disrupted_pods.as_ref().and_then(|charged| charged.get(pod.name())) {
            let left = stopwatch.remaining(DELETION_TIMEOUT, pod.name(), since.0);
            if !left.is_zero() {
                disrupted.insert(pod.name().to_owned(), since.clone());
                plan.wake_after = Some(plan.wake_after.map_or(left, |other| other.min(left)));
                continue;
            }
            plan.survivors.push(pod.clone());
        }
        healthy += i32::from(pod.is_ready());
    }
    let allowed = if expected > 0 { healthy.saturating_sub(desired).max(0) } else { 0 };
    plan.status = Status {
        conditions: old.conditions,
        current_healthy: healthy,
        desired_healthy: desired,
        disrupted_pods: (!disrupted.is_empty()).then_some(disrupted),
        disruptions_allowed: allowed,
        expected_pods: expected,
        observed_generation: budget.metadata.generation,
    };
    set_allowed(&mut plan.status, if allowed > 0 { "SufficientPods" } else { "InsufficientPods" }, "", stopwatch.now());
    plan
}

/// A bound as a number of pods. A percentage of `expected` rounds up.
fn pods_in(bound: &IntOrString, expected: i32) -> i32 {
    count(share(Some(bound), amount(Some(expected)), usize::div_ceil))
}

fn set_allowed(status: &mut Status, reason: &str, message: &str, now: Timestamp) {
    let mut new = Condition {
        type_: ALLOWED.into(),
        status: if status.disruptions_allowed > 0 { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: status.observed_generation,
        last_transition_time: Time(now),
    };
    let conditions = status.conditions.get_or_insert_default();
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == ALLOWED) else { return conditions.push(new) };
    if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
    }
    *old = new;
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::workload::builders::{at, pod};

    #[test]
    fn a_budget_allows_what_its_healthy_pods_exceed_it_by() {
        let up = |name| pod(name).running().ready(0);
        let owned = |kind: &str| {
            let owners = json!([{"apiVersion": "any/v1", "kind": kind, "name": "o", "uid": "o", "controller": true}]);
            Vec::from(["a", "b", "c", "d"].map(|name| up(name).with("metadata.ownerReferences", owners.clone())))
        };
        let mixed = || vec![up("a"), up("b"), up("going").deleted(0), pod("sick").running()];
        let (least, most) = (|count| json!({"minAvailable": count}), json!({"maxUnavailable": 1}));
        let no_scale = Trouble::Unscalable("no scale".into());
        // Expected, desired, healthy and allowed.
        for (case, spec, pods, charged_at, counts, trouble) in [
            ("room", least(1), mixed(), None, [4, 1, 2, 1], None),
            ("short", least(3), mixed(), None, [4, 3, 2, 0], None),
            ("one is being evicted", least(1), mixed(), Some(-119), [4, 1, 1, 0], None),
            ("it never went", least(1), mixed(), Some(-120), [4, 1, 2, 1], None),
            ("no pods", least(0), vec![], None, [0, 0, 0, 0], Some(Trouble::NoPods)),
            ("no bound", json!({}), mixed(), None, [0, 0, 2, 0], None),
            (
                "relative to nothing",
                json!({"minAvailable": "1%"}),
                mixed(),
                None,
                [0, 0, 2, 0],
                Some(Trouble::Unmanaged),
            ),
            ("relative to a Job", most.clone(), owned("Job"), None, [0; 4], Some(no_scale)),
            ("the missing fifth uses it up", most, owned("Set"), None, [5, 4, 4, 0], None),
            ("least rounds up", json!({"minAvailable": "50%"}), owned("Set"), None, [5, 3, 4, 1], None),
            ("so does most", json!({"maxUnavailable": "50%"}), owned("Set"), None, [5, 2, 4, 2], None),
            ("more than all", json!({"maxUnavailable": 9}), owned("Set"), None, [5, 0, 4, 4], None),
        ] {
            let mut budget: PodDisruptionBudget = from_value(json!({"spec": spec})).unwrap();
            let disrupted_pods = charged_at.map(|second| [("a".into(), Time(at(second)))].into());
            budget.status = Some(Status { disrupted_pods, disruptions_allowed: 9, ..Status::default() });
            let pods = Vec::from_iter(pods.into_iter().map(|pod| pod.build()));
            let scale = || match pods[0].controller() {
                None => Ok(0),
                Some(owner) if owner.kind == "Set" => Ok(5),
                Some(_) => Err("no scale".to_owned()),
            };
            let Plan { status: it, trouble: found, .. } = plan(&budget, &pods, &scale, &mut Stopwatch::at(at(0)));
            assert_eq!(
                [it.expected_pods, it.desired_healthy, it.current_healthy, it.disruptions_allowed],
                counts,
                "{case}"
            );
            assert_eq!(found, trouble, "{case}");
        }
    }
}
