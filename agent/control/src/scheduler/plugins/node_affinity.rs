//! NodeAffinity: the pod's nodeSelector, and its required and preferred node affinity.

use std::collections::BTreeSet;

use coracle_client::Object;
use coracle_model::placement::{required_node_affinity, selects_node, term_matches};
use k8s_openapi::api::core::v1::NodeSelectorTerm;

use super::{Event, Filter, NodeInfo, Plugin, PodInfo, Rejection, Usage, World, scaled, stateless};

pub struct NodeAffinity;

impl Plugin for NodeAffinity {
    fn filter<'a>(&self, pod: &'a PodInfo, _: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        stateless(|node, _| match selects_node(pod.spec(), &node.node) {
            true => Ok(()),
            false => Err(Rejection::outright("node(s) didn't match Pod's node affinity/selector")),
        })
    }

    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], _: &World) -> Option<Vec<i64>> {
        let affinity = pod.spec().affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = affinity.preferred_during_scheduling_ignored_during_execution.as_ref()?;
        let liking = |node: &&NodeInfo| {
            let met = terms.iter().filter(|term| term_matches(&term.preference, &node.node));
            met.map(|term| i64::from(term.weight)).sum()
        };
        scaled(nodes.iter().map(liking).collect())
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Node { labels: true, .. })
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        matches!(event, Event::Node { node, .. } if selects_node(pod.spec(), node))
    }
}

/// The part that comes before all other filters: a pod that names its nodes, as daemon pods do, is tried on no others.
pub struct Pin;

struct Named<'a>(BTreeSet<&'a str>);

impl Plugin for Pin {
    fn filter<'a>(&self, pod: &'a PodInfo, _: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        Some(Box::new(Named(named_nodes(pod)?)))
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Node { labels: true, .. })
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        matches!(event, Event::Node { node, .. } if named_nodes(pod).is_some_and(|names| names.contains(node.name())))
    }
}

impl Filter<'_> for Named<'_> {
    fn check(&self, node: &NodeInfo, _: &Usage) -> Result<(), Rejection> {
        match self.0.contains(node.name()) {
            true => Ok(()),
            false => Err(Rejection::outright("node(s) didn't satisfy plugin(s) [NodeAffinity]")),
        }
    }

    fn contradiction(&self) -> Option<&str> {
        self.0.is_empty().then_some("pod affinity terms conflict")
    }
}

/// None unless every required term names nodes.
fn named_nodes(pod: &PodInfo) -> Option<BTreeSet<&str>> {
    let terms = required_node_affinity(pod.spec())?.node_selector_terms.iter();
    terms.map(named_by).reduce(|all, names| Some(&all? | &names?))?
}

fn named_by(term: &NodeSelectorTerm) -> Option<BTreeSet<&str>> {
    let lists =
        term.match_fields.iter().flatten().filter(|field| field.key == "metadata.name" && field.operator == "In");
    lists
        .map(|list| list.values.iter().flatten().map(String::as_str).collect())
        .reduce(|common, names| &common & &names)
}
