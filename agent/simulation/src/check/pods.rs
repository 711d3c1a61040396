//! A pod is bound once, where there is room, and ends once.

use super::{Change, Fields, NODES, PODS, Verdict, World, require};

pub fn check(world: &World, change: &Change) -> Verdict {
    let (PODS, Some(old), Some(new)) = (change.collection.as_str(), &change.old, &change.new) else { return Ok(()) };
    let (name, node) = (new.name(), new.node());
    require!(
        old.node().is_empty() || old.node() == node,
        "pod {name} is bound twice: to {} and to {node:?}",
        old.node()
    );
    require!(
        !old.is_finished() || old.phase() == new.phase(),
        "pod {name} had {}, and is {} now",
        old.phase(),
        new.phase()
    );
    require!(
        node.is_empty() || new.condition("PodScheduled")["status"] != "False",
        "pod {name} is bound, but says that it is not scheduled"
    );
    // Binding does not ask whether the node exists, or has reported its size since it rejoined.
    let room = world.find(NODES, node).map(|node| &node["status"]["allocatable"]).filter(|room| room.is_object());
    let Some(room) = room.filter(|_| old.node().is_empty()) else { return Ok(()) };
    for resource in ["cpu", "memory"] {
        let used: u64 = world.tenants(node).map(|pod| pod.request(resource)).sum();
        require!(used <= room[resource].amount(), "node {node} is overcommitted in {resource} by pod {name}");
    }
    Ok(())
}
