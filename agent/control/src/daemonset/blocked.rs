//! Whether a rollout is blocked, and by which nodes.
//!
//! Every rollout waits for some node most of the time. A node is stuck only on plain evidence, or when its step has
//! taken too long, and then stays so until that step ends. Messages hold nothing that changes in the meantime.

use std::{collections::BTreeMap, mem, time::Duration};

use coracle_model::pod::PodExt;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};

use super::{
    plan::{Finding, condition},
    site::{Daemon, Link, Readiness, Site},
    update::Budget,
};
use crate::{pod_status::containers, workload::amount};

/// The condition of a DaemonSet whose rollout cannot go on.
pub const ROLLOUT_BLOCKED: &str = "RolloutBlocked";

/// How long a step may take beyond the delays that its pod asks for.
const PATIENCE: Duration = Duration::from_secs(30);
/// The same for pulling images and running init containers.
const SETUP_PATIENCE: Duration = Duration::from_secs(300);
const MOST_NAMES: usize = 5;

/// The first that applies to any node gives the condition's reason.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Offline,
    Dropped,
    Unschedulable,
    NotReady,
    Terminating,
}

/// What each node is being waited for.
#[derive(Default)]
pub(super) struct Waits {
    /// The generation of the DaemonSet in the last plan. None after a restart.
    generation: Option<i64>,
    nodes: BTreeMap<String, Wait>,
}

struct Wait {
    cause: Cause,
    /// None while there is no telling that anything is wrong.
    patience: Option<Duration>,
    /// In monotonic time.
    since: Duration,
    is_stuck: bool,
}

impl Waits {
    /// Why the rollout is blocked, and when to look again. `rolling` is None if none is under way.
    pub(super) fn judge(
        &mut self,
        set: &DaemonSet,
        sites: &[Site],
        rolling: Option<Budget>,
        now: Duration,
    ) -> (Option<Finding>, Option<Duration>) {
        let mut before = mem::take(&mut self.nodes);
        let last_generation = mem::replace(&mut self.generation, set.metadata.generation);
        let Some(budget) = rolling else { return (None, None) };
        if last_generation != self.generation {
            before.clear();
        }
        // A restart is no reason to think that the trouble is over.
        let status = set.status.as_ref().filter(|status| status.observed_generation == self.generation);
        let was_blocked = last_generation.is_none() && condition(status, ROLLOUT_BLOCKED).is_some();

        let (mut stuck, mut look_again) = (Vec::new(), Vec::new());
        for site in sites.iter().filter(|site| budget.is_used_by(site) || is_unfinished(site)) {
            let Some((cause, patience)) = step(site) else { continue };
            let last = before.get(site.node).filter(|last| last.cause == cause);
            let since = last.filter(|last| last.patience == patience).map_or(now, |last| last.since);
            let left = patience.map(|patience| patience.saturating_sub(now.saturating_sub(since)));
            let is_stuck = was_blocked || last.is_some_and(|last| last.is_stuck) || left == Some(Duration::ZERO);
            if is_stuck {
                stuck.push((cause, site));
            } else {
                look_again.extend(left);
            }
            self.nodes.insert(site.node.to_owned(), Wait { cause, patience, since, is_stuck });
        }

        let is_stuck = |site: &Site| self.nodes.get(site.node).is_some_and(|wait| wait.is_stuck);
        let unfinished = || sites.iter().filter(|site| is_unfinished(site));
        let is_spent = stuck.iter().filter(|(_, site)| budget.is_used_by(site)).count() >= budget.limit();
        let is_blocked = if unfinished().any(awaits_its_turn) {
            is_spent
        } else {
            unfinished().next().is_some() && unfinished().all(is_stuck)
        };
        (is_blocked.then(|| finding(&stuck)).flatten(), look_again.into_iter().min())
    }
}

fn is_unfinished(site: &Site) -> bool {
    site.has_dropped() || site.is_due() && !site.is_done()
}

fn awaits_its_turn(site: &Site) -> bool {
    site.updated().is_none() && site.staying().any(Daemon::is_available)
}

/// What the node has to get over next, and how long that may take.
fn step(site: &Site) -> Option<(Cause, Option<Duration>)> {
    match site.link {
        Link::Online => {}
        Link::Offline if site.updated().is_none() => return Some((Cause::Offline, Some(Duration::ZERO))),
        _ => return Some((Cause::Dropped, Some(Duration::ZERO))),
    }
    if let Some(new) = site.updated() {
        return (!new.is_available()).then(|| starting(new));
    }
    match (site.staying().next(), site.daemons.first()) {
        (Some(old), _) if old.readiness != Readiness::Unready => None,
        (None, Some(leaving)) => {
            let grace = leaving.pod.metadata.deletion_grace_period_seconds.unwrap_or(0).try_into().unwrap_or(0);
            Some((Cause::Terminating, Some(PATIENCE.saturating_add(Duration::from_secs(grace)))))
        }
        _ => Some((Cause::NotReady, Some(PATIENCE))),
    }
}

fn starting(new: &Daemon) -> (Cause, Option<Duration>) {
    let pod = &**new.pod;
    if pod.node_name().is_none() && pod.condition("PodScheduled").is_some_and(|it| it.status == "False") {
        // One that has preempted others waits for them to stop.
        let is_nominated = pod.status.as_ref().is_some_and(|status| status.nominated_node_name.is_some());
        return (Cause::Unschedulable, Some(if is_nominated { SETUP_PATIENCE } else { PATIENCE }));
    }
    let patience = match pod.phase() {
        _ if new.readiness != Readiness::Unready => None,
        _ if is_failing(pod) => Some(Duration::ZERO),
        "Pending" if new.is_reported() => Some(SETUP_PATIENCE),
        _ => Some(PATIENCE.saturating_add(probe_delay(pod))),
    };
    (Cause::NotReady, patience)
}

fn is_failing(pod: &Pod) -> bool {
    let mut reasons = containers(pod).filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    pod.is_finished() || reasons.any(|reason| !["ContainerCreating", "PodInitializing"].contains(&reason))
}

/// How long the probes of a healthy pod may keep it from being ready.
fn probe_delay(pod: &Pod) -> Duration {
    let delays = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        let seconds = |field| amount(field) as u64;
        let startup = container.startup_probe.as_ref().map_or(0, |probe| {
            seconds(probe.initial_delay_seconds) + seconds(probe.period_seconds) * seconds(probe.failure_threshold)
        });
        let readiness = container.readiness_probe.as_ref().map_or(0, |probe| {
            seconds(probe.initial_delay_seconds) + seconds(probe.period_seconds) * seconds(probe.success_threshold)
        });
        startup + readiness
    });
    Duration::from_secs(delays.max().unwrap_or(0))
}

fn finding(stuck: &[(Cause, &Site)]) -> Option<Finding> {
    let mut groups = BTreeMap::<Cause, Vec<&str>>::new();
    for (cause, site) in stuck {
        groups.entry(*cause).or_default().push(site.node);
    }
    let reason = match groups.keys().next()? {
        Cause::Offline | Cause::Dropped => "NodeOffline",
        Cause::Unschedulable => "PodUnschedulable",
        Cause::NotReady => "PodNotReady",
        Cause::Terminating => "PodTerminating",
    };
    let sentences: Vec<_> = groups.iter().map(|(cause, nodes)| sentence(*cause, nodes)).collect();
    Some(Finding { reason, message: sentences.join(" ") })
}

fn sentence(cause: Cause, nodes: &[&str]) -> String {
    let (named, others) = nodes.split_at(nodes.len().min(MOST_NAMES));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let (plural, it) = if nodes.len() == 1 { ("", "it") } else { ("s", "them") };
    let nodes = format!("node{plural} {}{more}", named.join(", "));
    match cause {
        Cause::Offline => format!(
            "Waiting for offline {nodes}: bring {it} back, delete {it}, or annotate the DaemonSet with \
             coracle/offline-nodes=skip."
        ),
        Cause::Dropped => format!(
            "Waiting for {nodes}, offline since the update, which may be the cause: bring {it} back, delete {it}, or \
             undo the rollout."
        ),
        Cause::Unschedulable => format!(
            "The new pod cannot be scheduled on {nodes}: see its Events, then make room or change the template."
        ),
        Cause::NotReady => format!(
            "No new pod becomes ready on {nodes}: see the Events of the pod and the DaemonSet, then mend the template \
             or undo the rollout."
        ),
        Cause::Terminating => {
            format!("A deleted pod does not go away on {nodes}: check its finalizers and the node's log.")
        }
    }
}
