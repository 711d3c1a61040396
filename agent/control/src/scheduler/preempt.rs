//! Which less important pods should go, and from which node, so that a pod fits.

use std::{cmp::Reverse, sync::Arc};

use coracle_client::Object;
use coracle_clock::{Random, Timestamp};
use coracle_model::selector::LabelSelector;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};

use super::{
    diagnosis::{Reason, Tally},
    plugins::{Filters, Rejection},
    pod_info::{PodInfo, selector},
    world::{NodeInfo, World},
    writes::is_marked_preempted,
};

pub enum Preemption {
    Evict {
        node: String,
        victims: Vec<Arc<Pod>>,
    },
    /// No eviction would help, so a nomination is void.
    Useless(String),
    /// It was not tried, and a nomination stands.
    NotEligible(&'static str),
}

impl Preemption {
    pub fn obstacle(&self) -> Option<&str> {
        match self {
            Self::Evict { .. } => None,
            Self::Useless(why) => Some(why),
            Self::NotEligible(why) => Some(why),
        }
    }
}

struct Candidate<'a> {
    node: &'a NodeInfo,
    victims: Vec<&'a PodInfo>,
    /// How many of the victims a disruption budget protects.
    violations: usize,
}

/// `rejected` holds every node, with what `filters` said of it.
pub fn plan<'a>(
    pod: &PodInfo,
    world: &'a World,
    filters: &mut Filters<'a>,
    rejected: &[(&'a NodeInfo, Rejection)],
    random: &Random,
) -> Preemption {
    if pod.spec().preemption_policy.as_deref() == Some("Never") {
        return Preemption::NotEligible("not eligible due to preemptionPolicy=Never.");
    }
    let viable: Vec<_> = rejected.iter().filter(|(_, why)| why.resolvable).map(|&(node, _)| node).collect();
    let is_leaving =
        |other: &PodInfo| other.priority < pod.priority && other.pod.is_deleting() && is_marked_preempted(&other.pod);
    let nominated = world.nomination(&pod.key);
    let nominated = viable.iter().position(|node| nominated == Some(node.name()));
    // Victims that someone else deleted are waited for too. To choose them again would evict nobody, but would void
    // the claims of other nominees, who would answer in kind without end.
    let mut is_being_freed = |node: &'a NodeInfo| {
        node.pods().any(is_leaving)
            || choose_victims(pod, node, world, filters)
                .is_ok_and(|candidate| candidate.victims.iter().all(|victim| victim.pod.is_deleting()))
    };
    if nominated.is_some_and(|index| is_being_freed(viable[index])) {
        return Preemption::NotEligible("not eligible due to a terminating pod on the nominated node.");
    }

    let (mut candidates, mut tally) = (Vec::<Candidate>::new(), Tally::default());
    tally.count((viable.len()..rejected.len()).map(|_| "Preemption is not helpful for scheduling".into()));
    let enough = (viable.len() / 10).max(100);
    // The first candidate wins a tie. A nomination that hopped between equal nodes would wake other pods each time.
    let start = nominated.unwrap_or_else(|| random.below(viable.len()));
    for node in viable.iter().cycle().skip(start).take(viable.len()) {
        match choose_victims(pod, node, world, filters) {
            Ok(candidate) => candidates.push(candidate),
            Err(reasons) => tally.count(reasons),
        }
        if candidates.len() >= enough && candidates.iter().any(|candidate| candidate.violations == 0) {
            break;
        }
    }
    match candidates.iter().min_by_key(|candidate| candidate.harm()) {
        Some(Candidate { node, victims, .. }) => {
            let victims = victims.iter().map(|victim| victim.pod.clone()).collect();
            Preemption::Evict { node: node.name().to_owned(), victims }
        }
        None => Preemption::Useless(tally.message(rejected.len())),
    }
}

/// Takes away every less important pod, and puts back as many as leave room. `filters` ends as it began.
fn choose_victims<'a>(
    pod: &PodInfo,
    node: &'a NodeInfo,
    world: &World,
    filters: &mut Filters<'a>,
) -> Result<Candidate<'a>, Vec<Reason>> {
    let mut lesser: Vec<_> = node.pods_below(pod.priority).collect();
    if lesser.is_empty() {
        return Err(vec!["No preemption victims found for incoming pod".into()]);
    }
    lesser.sort_by_key(|other| importance(other));
    let mut usage = node.load.usage.clone();
    lesser.iter().for_each(|other| filters.remove(other, node, &mut usage));
    if let Err(rejection) = filters.check(node, &usage) {
        lesser.iter().for_each(|other| filters.add(other, node, &mut usage));
        return Err(rejection.reasons);
    }

    let mut budgets: Vec<_> = world.budgets.values().filter_map(|budget| Allowance::of(budget)).collect();
    let (protected, others): (Vec<_>, Vec<_>) = lesser.into_iter().partition(|other| {
        // Every budget is charged, not only the first that objects.
        budgets.iter_mut().map(|budget| budget.overdrawn_by(other)).filter(|&overdrawn| overdrawn).count() > 0
    });
    let mut must_go = |other: &&'a PodInfo| {
        filters.add(other, node, &mut usage);
        let in_the_way = filters.check(node, &usage).is_err();
        if in_the_way {
            filters.remove(other, node, &mut usage);
        }
        in_the_way
    };
    let mut victims: Vec<_> = protected.into_iter().filter(&mut must_go).collect();
    let violations = victims.len();
    victims.extend(others.into_iter().filter(must_go));
    victims.iter().for_each(|other| filters.add(other, node, &mut usage));
    Ok(Candidate { node, victims, violations })
}

/// The most important sorts first. A pod that has not started counts as the youngest.
fn importance(pod: &PodInfo) -> (Reverse<i32>, Timestamp) {
    let started = pod.pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    (Reverse(pod.priority), started.map_or(Timestamp::MAX, |time| time.0))
}

impl Candidate<'_> {
    fn harm(&self) -> impl Ord + use<> {
        let top = self.victims.iter().map(|victim| importance(victim)).min();
        // The offset keeps several victims of negative priority from looking cheaper than one.
        let sum: i64 = self.victims.iter().map(|victim| i64::from(victim.priority) + (1 << 31)).sum();
        let (top_priority, top_start) = top.map(|(Reverse(priority), start)| (priority, start)).unzip();
        (self.violations, top_priority, sum, self.victims.len(), Reverse(top_start))
    }
}

/// What is left of a disruption budget while victims are chosen.
struct Allowance<'a> {
    budget: &'a PodDisruptionBudget,
    selector: LabelSelector,
    left: i64,
}

impl<'a> Allowance<'a> {
    /// As in Kubernetes' scheduler, an empty selector protects nothing.
    fn of(budget: &'a PodDisruptionBudget) -> Option<Self> {
        let selector = selector(budget.spec.as_ref()?.selector.as_ref()).filter(|selector| !selector.is_empty())?;
        let left = budget.status.as_ref().map_or(0, |status| status.disruptions_allowed.into());
        Some(Self { budget, selector, left })
    }

    fn overdrawn_by(&mut self, victim: &PodInfo) -> bool {
        let disrupted = self.budget.status.as_ref().and_then(|status| status.disrupted_pods.as_ref());
        let charged = self.budget.namespace() == victim.key.namespace
            && self.selector.matches(victim.pod.labels())
            && !disrupted.is_some_and(|already| already.contains_key(&victim.key.name));
        self.left -= i64::from(charged);
        charged && self.left < 0
    }
}
