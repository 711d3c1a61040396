//! ImageLocality: a node that has the pod's images need not pull them.

use super::{MAX_SCORE, NodeInfo, Plugin, PodInfo, World};

/// Less than this is not worth a detour.
const LEAST_BYTES: f64 = (23 << 20) as f64;
const MOST_BYTES_PER_CONTAINER: f64 = (1000 << 20) as f64;

pub struct Images;

impl Plugin for Images {
    fn score(&self, pod: &PodInfo, nodes: &[&NodeInfo], world: &World) -> Option<Vec<i64>> {
        let containers = pod.spec().init_containers.iter().flatten().chain(&pod.spec().containers);
        let most = MOST_BYTES_PER_CONTAINER * containers.clone().count().max(1) as f64;
        let mut bytes = vec![0.0; nodes.len()];
        for image in containers.filter_map(|container| container.image.as_deref()) {
            let is_tagged = image.rfind(':') > image.rfind('/');
            let name = if is_tagged { image.to_owned() } else { format!("{image}:latest") };
            // A rare image counts for less, or all its pods would pile up on the first node that pulled it.
            let holders = world.nodes().filter(|node| size_on(node, &name).is_some()).count();
            if holders > 0 {
                let share = holders as f64 / world.nodes().len() as f64;
                for (sum, node) in bytes.iter_mut().zip(nodes) {
                    *sum += size_on(node, &name).unwrap_or(0) as f64 * share;
                }
            }
        }
        let score = |sum: f64| MAX_SCORE as f64 * (sum.clamp(LEAST_BYTES, most) - LEAST_BYTES) / (most - LEAST_BYTES);
        Some(bytes.into_iter().map(|sum| score(sum) as i64).collect())
    }
}

fn size_on(node: &NodeInfo, name: &str) -> Option<i64> {
    let images = node.node.status.as_ref()?.images.as_ref()?;
    images.iter().find(|image| image.names.iter().flatten().any(|known| known == name))?.size_bytes
}
