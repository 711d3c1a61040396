//! InterPodAffinity: pods that must, or would like to, run near other pods or away from them.
//!
//! Pods without terms of their own are looked at only for an incoming pod that has some.

use std::collections::BTreeMap;

use coracle_client::Object;
use k8s_openapi::api::core::v1::Node;

use super::{Event, Filter, NodeInfo, Plugin, PodInfo, Rejection, Usage, World, scaled};
use crate::scheduler::pod_info::Term;

/// What a node scores for a pod in its domain whose required affinity matches the incoming pod.
const REQUIRED_WEIGHT: i64 = 1;

pub struct PodAffinity;

/// Amounts by topology key and value. It holds no zeros.
#[derive(Default)]
struct Domains<'a>(BTreeMap<(&'a str, &'a str), i64>);

struct Neighbourhood<'a> {
    pod: &'a PodInfo,
    world: &'a World,
    /// Pods that match all of the pod's affinity terms.
    partners: Domains<'a>,
    /// Pods that it avoids.
    avoided: Domains<'a>,
    /// Pods that avoid it.
    avoiding: Domains<'a>,
}

impl Plugin for PodAffinity {
    fn filter<'a>(&self, pod: &'a PodInfo, world: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        let (partners, avoided, avoiding) = Default::default();
        let mut around = Neighbourhood { pod, world, partners, avoided, avoiding };
        let has_terms = !(pod.attractions.is_empty() && pod.repulsions.is_empty());
        for node in world.nodes() {
            node.neighbours(has_terms).for_each(|other| around.adjust(other, &node.node, 1));
        }
        Some(Box::new(around))
    }

    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], world: &World) -> Option<Vec<i64>> {
        let mut liking = Domains::default();
        for node in world.nodes() {
            for other in node.neighbours(!pod.preferences.is_empty()) {
                let own = pod.preferences.iter().map(|(weight, term)| (*weight, term, other));
                let theirs = other.preferences.iter().map(|(weight, term)| (*weight, term, pod));
                let required = other.attractions.iter().map(|term| (REQUIRED_WEIGHT, term, pod));
                for (weight, term, target) in own.chain(theirs).chain(required) {
                    if term.matches(target, world) {
                        liking.add(term, &node.node, weight);
                    }
                }
            }
        }
        liking.0.first_key_value()?;
        let sums: Vec<i64> = nodes.iter().map(|node| liking.around(&node.node).sum()).collect();
        let least = sums.iter().min()?;
        scaled(sums.iter().map(|sum| sum - least).collect())
    }

    fn listens(&self, event: Event) -> bool {
        match event {
            Event::Node { labels, .. } | Event::Edited { labels, .. } => labels,
            Event::Shrank => false,
            _ => true,
        }
    }

    fn may_help(&self, event: Event, pod: &PodInfo, world: &World) -> bool {
        let any = |terms: &[Term], target: &PodInfo| terms.iter().any(|term| term.matches(target, world));
        match event {
            Event::Arrived(other) => any(&pod.attractions, other),
            // A partner that leaves may let the pod be the first of its group.
            Event::Left(other) => {
                any(&pod.repulsions, other) || any(&other.repulsions, pod) || any(&pod.attractions, other)
            }
            Event::Relabelled { old, new } => {
                let mut terms = pod.attractions.iter().chain(&pod.repulsions);
                terms.any(|term| term.matches(old, world) != term.matches(new, world))
            }
            _ => true,
        }
    }
}

impl<'a> Filter<'a> for Neighbourhood<'a> {
    fn check(&self, node: &NodeInfo, _: &Usage) -> Result<(), Rejection> {
        // Pods that want each other's company could never start if the first needed a partner.
        let is_first = self.partners.0.is_empty() && self.is_partner(self.pod);
        let is_met = |term: &Term| {
            domain(&term.topology_key, &node.node)
                .is_some_and(|domain| is_first || self.partners.0.contains_key(&domain))
        };
        if !self.pod.attractions.iter().all(is_met) {
            Err(Rejection::outright("node(s) didn't match pod affinity rules"))
        } else if self.avoided.around(&node.node).next().is_some() {
            Err(Rejection::because_of_pods("node(s) didn't match pod anti-affinity rules"))
        } else if self.avoiding.around(&node.node).next().is_some() {
            Err(Rejection::because_of_pods("node(s) didn't satisfy existing pods anti-affinity rules"))
        } else {
            Ok(())
        }
    }

    fn adjust(&mut self, other: &'a PodInfo, node: &'a Node, by: i64) {
        let (pod, world) = (self.pod, self.world);
        if self.is_partner(other) {
            pod.attractions.iter().for_each(|term| self.partners.add(term, node, by));
        }
        for term in pod.repulsions.iter().filter(|term| term.matches(other, world)) {
            self.avoided.add(term, node, by);
        }
        for term in other.repulsions.iter().filter(|term| term.matches(pod, world)) {
            self.avoiding.add(term, node, by);
        }
    }
}

impl Neighbourhood<'_> {
    fn is_partner(&self, other: &PodInfo) -> bool {
        self.pod.attractions.iter().all(|term| term.matches(other, self.world))
    }
}

impl<'a> Domains<'a> {
    fn add(&mut self, term: &'a Term, node: &'a Node, amount: i64) {
        let Some(domain) = domain(&term.topology_key, node) else { return };
        let sum = self.0.entry(domain).or_default();
        *sum += amount;
        if *sum == 0 {
            self.0.remove(&domain);
        }
    }

    /// The amounts of the domains that the node is in.
    fn around<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = i64> + 's {
        let amounts: &'s BTreeMap<(&'s str, &'s str), i64> = &self.0;
        let labels = node.metadata.labels.iter().filter(|_| !amounts.is_empty()).flatten();
        labels.filter_map(|(key, value)| amounts.get(&(key.as_str(), value.as_str())).copied())
    }
}

/// A topology key with the node's value for it.
fn domain<'a>(key: &'a str, node: &'a Node) -> Option<(&'a str, &'a str)> {
    Some((key, node.label(key)?))
}
