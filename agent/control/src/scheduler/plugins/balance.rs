//! NodeResourcesBalancedAllocation: a node should not run out of CPU long before memory, or the reverse.

use coracle_model::resources::{CPU, MEMORY};

use super::{MAX_SCORE, NodeInfo, Plugin, PodInfo, World};

pub struct Balance;

impl Plugin for Balance {
    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], _: &World) -> Option<Vec<i64>> {
        if pod.needs.get(CPU) == 0 && pod.needs.get(MEMORY) == 0 {
            return None;
        }
        let used_share = |node: &NodeInfo, name| {
            let offered = node.allocatable.get(name);
            let used = node.load.usage.needs.get(name).saturating_add(pod.needs.get(name));
            (offered > 0).then(|| (used as f64 / offered as f64).min(1.0))
        };
        let balance = |node: &&NodeInfo| {
            let gap = used_share(node, CPU).zip(used_share(node, MEMORY)).map_or(0.0, |(cpu, memory)| cpu - memory);
            ((1.0 - gap.abs() / 2.0) * MAX_SCORE as f64) as i64
        };
        Some(nodes.iter().map(balance).collect())
    }
}
