//! PodTopologySpread: keeps like pods evenly spread over the values of a node label.

use std::collections::{BTreeMap, BTreeSet};

use coracle_client::Object;
use coracle_model::{placement::selects_node, selector::LabelSelector};
use k8s_openapi::api::core::v1::{Node, TopologySpreadConstraint};

use super::{Event, Filter, MAX_SCORE, NodeInfo, Plugin, PodInfo, Rejection, Usage, World, taints};
use crate::scheduler::pod_info::selector;

const HARD: &str = "DoNotSchedule";
const SOFT: &str = "ScheduleAnyway";
/// The soft constraints of replicas that state none, as topology key and skew.
const DEFAULTS: [(&str, i64); 2] = [("kubernetes.io/hostname", 3), ("topology.kubernetes.io/zone", 5)];

pub struct Spread;

struct Constraint<'a> {
    pod: &'a PodInfo,
    key: &'a str,
    max_skew: i64,
    min_domains: usize,
    peers: Peers<'a>,
    honours_affinity: bool,
    honours_taints: bool,
    /// How many peers are in each domain that has an eligible node.
    counts: BTreeMap<&'a str, i64>,
}

enum Peers<'a> {
    /// Those that a selector matches, and that share the pod's values for some keys.
    Selected(Option<LabelSelector>, &'a [String]),
    /// Those of the controller with this UID.
    Siblings(&'a str),
}

struct Constraints<'a> {
    list: Vec<Constraint<'a>>,
    /// Whether a node that lacks one of the topology keys is left out of all constraints.
    needs_every_key: bool,
}

impl Plugin for Spread {
    fn filter<'a>(&self, pod: &'a PodInfo, world: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        Some(Box::new(Constraints::stated(pod, HARD).counted(world)?))
    }

    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], world: &World) -> Option<Vec<i64>> {
        let states_any = pod.spec().topology_spread_constraints.as_ref().is_some_and(|stated| !stated.is_empty());
        let constraints = if states_any { Constraints::stated(pod, SOFT) } else { Constraints::by_default(pod)? };
        let constraints = constraints.counted(world)?;
        let mut crowding: Vec<_> = nodes.iter().map(|node| constraints.cover(&node.node).then_some(0.0)).collect();
        for constraint in &constraints.list {
            let values = nodes.iter().map(|node| node.node.label(constraint.key));
            let domains: BTreeSet<_> =
                values.clone().zip(&crowding).filter_map(|(value, sum)| sum.map(|_| value)).collect();
            // Among many domains each holds few peers, so each peer weighs more.
            let weight = (domains.len() as f64 + 2.0).ln();
            for (sum, value) in crowding.iter_mut().zip(values) {
                if let (Some(sum), Some(value)) = (sum, value) {
                    *sum += constraint.count_in(value) as f64 * weight + (constraint.max_skew - 1) as f64;
                }
            }
        }
        let crowding = crowding.iter().map(|sum| sum.map(|sum: f64| sum.round() as i64));
        let (least, most) = (crowding.clone().flatten().min()?, crowding.clone().flatten().max()?);
        let score = |sum: i64| (MAX_SCORE * (most + least - sum)).checked_div(most).unwrap_or(MAX_SCORE);
        Some(crowding.map(|sum| sum.map_or(0, score)).collect())
    }

    fn listens(&self, event: Event) -> bool {
        match event {
            Event::Node { labels, taints, .. } => labels || taints,
            Event::Edited { labels, tolerations, .. } => labels || tolerations,
            Event::NodeGone | Event::Arrived(_) | Event::Left(_) | Event::Relabelled { .. } => true,
            Event::Shrank | Event::NamespaceRelabelled | Event::Claim(_) | Event::Volume | Event::Class => false,
        }
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        let list = Constraints::stated(pod, HARD).list;
        list.iter().any(|constraint| match event {
            Event::Arrived(other) | Event::Left(other) => constraint.counts(other),
            Event::Relabelled { old, new } => constraint.counts(old) != constraint.counts(new),
            Event::Node { labels, .. } => labels || constraint.honours_taints,
            _ => true,
        })
    }
}

impl<'a> Filter<'a> for Constraints<'a> {
    fn check(&self, node: &NodeInfo, _: &Usage) -> Result<(), Rejection> {
        for constraint in &self.list {
            let Some(value) = node.node.label(constraint.key) else {
                let reason = "node(s) didn't match pod topology spread constraints (missing required label)";
                return Err(Rejection::outright(reason));
            };
            let enough_domains = constraint.counts.len() >= constraint.min_domains;
            let fewest = constraint.counts.values().min().filter(|_| enough_domains).unwrap_or(&0);
            let with_pod = constraint.count_in(value) + i64::from(constraint.counts(constraint.pod));
            if with_pod - fewest > constraint.max_skew {
                return Err(Rejection::because_of_pods("node(s) didn't match pod topology spread constraints"));
            }
        }
        Ok(())
    }

    fn adjust(&mut self, other: &'a PodInfo, node: &'a Node, by: i64) {
        self.add(node, &|constraint| if constraint.counts(other) { by } else { 0 });
    }
}

impl<'a> Constraints<'a> {
    fn stated(pod: &'a PodInfo, strictness: &str) -> Self {
        let stated = pod.spec().topology_spread_constraints.iter().flatten();
        let stated = stated.filter(|stated| stated.when_unsatisfiable == strictness);
        Self { list: stated.map(|stated| Constraint::stated(pod, stated)).collect(), needs_every_key: true }
    }

    fn by_default(pod: &'a PodInfo) -> Option<Self> {
        let replicates = |kind: &str| matches!(kind, "ReplicaSet" | "StatefulSet" | "ReplicationController");
        let owner = pod.pod.controller().filter(|owner| replicates(&owner.kind))?;
        let list = DEFAULTS.map(|(key, skew)| Constraint::new(pod, key, skew, Peers::Siblings(&owner.uid))).into();
        Some(Self { list, needs_every_key: false })
    }

    /// None if there are no constraints, and then no pod is looked at.
    fn counted(mut self, world: &'a World) -> Option<Self> {
        self.list.first()?;
        for node in world.nodes() {
            self.add(&node.node, &|constraint| node.pods().filter(|other| constraint.counts(other)).count() as i64);
        }
        Some(self)
    }

    /// Adds to the count of the node's domain, in each constraint for which the node is eligible.
    fn add(&mut self, node: &'a Node, amount: &dyn Fn(&Constraint) -> i64) {
        if !self.cover(node) {
            return;
        }
        for constraint in self.list.iter_mut().filter(|constraint| constraint.includes(node)) {
            if let Some(value) = node.label(constraint.key) {
                *constraint.counts.entry(value).or_default() += amount(constraint);
            }
        }
    }

    fn cover(&self, node: &Node) -> bool {
        !self.needs_every_key || self.list.iter().all(|constraint| node.label(constraint.key).is_some())
    }
}

impl<'a> Constraint<'a> {
    fn new(pod: &'a PodInfo, key: &'a str, max_skew: i64, peers: Peers<'a>) -> Self {
        let counts = BTreeMap::new();
        Self { pod, key, max_skew, min_domains: 1, peers, honours_affinity: true, honours_taints: false, counts }
    }

    fn stated(pod: &'a PodInfo, stated: &'a TopologySpreadConstraint) -> Self {
        let shared_keys = stated.match_label_keys.as_deref().unwrap_or_default();
        let peers = Peers::Selected(selector(stated.label_selector.as_ref()), shared_keys);
        Self {
            min_domains: stated.min_domains.and_then(|domains| domains.try_into().ok()).unwrap_or(1),
            honours_affinity: stated.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: stated.node_taints_policy.as_deref() == Some("Honor"),
            ..Self::new(pod, &stated.topology_key, stated.max_skew.into(), peers)
        }
    }

    fn includes(&self, node: &Node) -> bool {
        (!self.honours_affinity || selects_node(self.pod.spec(), node))
            && (!self.honours_taints || taints::admits(node, self.pod))
    }

    /// Whether a pod is a peer. As in Kubernetes, a selector that demands nothing counts nobody.
    fn counts(&self, other: &PodInfo) -> bool {
        let is_peer = match &self.peers {
            Peers::Selected(None, _) => false,
            Peers::Selected(Some(selector), keys) => {
                let mut shared = keys.iter().filter_map(|key| Some((key, self.pod.pod.label(key)?))).peekable();
                (!selector.is_empty() || shared.peek().is_some())
                    && selector.matches(other.pod.labels())
                    && shared.all(|(key, value)| other.pod.label(key) == Some(value))
            }
            Peers::Siblings(uid) => other.pod.controller().is_some_and(|owner| owner.uid == *uid),
        };
        is_peer && other.key.namespace == self.pod.key.namespace && !other.pod.is_deleting()
    }

    fn count_in(&self, value: &str) -> i64 {
        self.counts.get(value).copied().unwrap_or(0)
    }
}
