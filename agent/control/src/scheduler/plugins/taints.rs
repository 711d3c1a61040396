//! TaintToleration: hard taints keep pods out, and each PreferNoSchedule taint makes a node less attractive.

use coracle_model::placement;
use k8s_openapi::api::core::v1::{Node, Taint};

use super::{Event, Filter, MAX_SCORE, NodeInfo, Plugin, PodInfo, Rejection, World, scaled, stateless};

pub struct Taints;

impl Plugin for Taints {
    fn filter<'a>(&self, pod: &'a PodInfo, _: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        stateless(|node, _| {
            if admits(&node.node, pod) { Ok(()) } else { Err(Rejection::outright("node(s) had untolerated taint(s)")) }
        })
    }

    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], _: &World) -> Option<Vec<i64>> {
        let deters = |taint: &&Taint| {
            taint.effect == "PreferNoSchedule"
                && !pod.tolerations().iter().any(|toleration| placement::tolerates(toleration, taint))
        };
        let counts = nodes.iter().map(|node| placement::taints(&node.node).iter().filter(deters).count() as i64);
        Some(scaled(counts.collect())?.into_iter().map(|share| MAX_SCORE - share).collect())
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Node { taints: true, .. } | Event::Edited { tolerations: true, .. })
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        !matches!(event, Event::Node { node, .. } if !admits(node, pod))
    }
}

pub fn admits(node: &Node, pod: &PodInfo) -> bool {
    placement::untolerated(node, pod.tolerations(), &["NoSchedule", "NoExecute"]).is_none()
}
