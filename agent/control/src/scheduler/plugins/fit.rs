//! NodeResourcesFit: requests never exceed what a node offers, and emptier nodes come first.

use coracle_model::resources::{CPU, MEMORY, PODS, Resources};

use super::{Event, Filter, MAX_SCORE, NodeInfo, Plugin, PluginSet, PodInfo, Rejection, World, stateless};

pub struct Fit;

impl Plugin for Fit {
    fn filter<'a>(&self, pod: &'a PodInfo, _: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        stateless(|node, usage| {
            let mut rejection = Rejection { reasons: Vec::new(), resolvable: true, plugin: PluginSet::NONE };
            if usage.pods >= node.allocatable.get(PODS) {
                rejection.reasons.push("Too many pods".into());
            }
            for (name, needed) in pod.needs.iter() {
                let offered = node.allocatable.get(name);
                if needed > offered.saturating_sub(usage.needs.get(name)) {
                    rejection.reasons.push(format!("Insufficient {name}").into());
                    rejection.resolvable &= needed <= offered;
                }
            }
            if rejection.reasons.is_empty() { Ok(()) } else { Err(rejection) }
        })
    }

    /// The mean share of CPU and memory that would be left.
    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], _: &World) -> Option<Vec<i64>> {
        let free_share = |node: &NodeInfo, name| {
            let offered = node.allocatable.get(name);
            let used = node.load.usage.assumed_needs.get(name).saturating_add(pod.assumed_needs.get(name));
            let free = i128::from(offered.saturating_sub(used).max(0));
            (free * i128::from(MAX_SCORE)).checked_div(offered.into()).map(|share| share as i64)
        };
        let mean = |node: &&NodeInfo| match (free_share(node, CPU), free_share(node, MEMORY)) {
            (Some(cpu), Some(memory)) => (cpu + memory) / 2,
            (cpu, memory) => cpu.or(memory).unwrap_or(0),
        };
        Some(nodes.iter().map(mean).collect())
    }

    fn listens(&self, event: Event) -> bool {
        matches!(
            event,
            Event::Left(_) | Event::Shrank | Event::Node { allocatable: true, .. } | Event::Edited { shrank: true, .. }
        )
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        let Event::Node { node, .. } = event else { return true };
        let offered = Resources::allocatable(node);
        pod.needs.iter().all(|(name, needed)| needed <= offered.get(name))
    }
}
