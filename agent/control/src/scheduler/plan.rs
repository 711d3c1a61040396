//! One attempt: filter the nodes, and score those that remain or explain why none does.

use coracle_clock::Random;

use super::{
    diagnosis::{Tally, unavailable},
    plugins::{self, Filters, PluginSet},
    pod_info::PodInfo,
    preempt::{self, Preemption},
    world::World,
};

pub enum Decision {
    Place(String),
    Reject { message: String, rejected_by: PluginSet, preemption: Preemption },
}

/// `cursor` moves on past the nodes that were examined, so that in a large cluster all get their turn.
pub fn decide(pod: &PodInfo, world: &World, cursor: &mut usize, random: &Random) -> Decision {
    let total = world.nodes().len();
    if total == 0 {
        let (message, preemption) = ("no nodes available to schedule pods".into(), Preemption::Useless(String::new()));
        return Decision::Reject { message, rejected_by: PluginSet::NONE, preemption };
    }
    let mut filters = Filters::new(pod, world);
    if let Some(nominated) = world.nomination(&pod.key).and_then(|name| world.node(name))
        && filters.check(nominated, &nominated.load.usage).is_ok()
    {
        return Decision::Place(nominated.name().to_owned());
    }

    let (mut feasible, mut rejected) = (Vec::new(), Vec::new());
    for node in world.nodes().cycle().skip(*cursor % total).take(total) {
        match filters.check(node, &node.load.usage) {
            Ok(()) => feasible.push(node),
            Err(rejection) => rejected.push((node, rejection)),
        }
        if feasible.len() == enough_nodes(total) {
            break;
        }
    }
    *cursor = (*cursor + feasible.len() + rejected.len()) % total;

    if !feasible.is_empty() {
        let scores = if feasible.len() == 1 { vec![0] } else { plugins::score(pod, &feasible, world) };
        let top = scores.iter().max();
        let best: Vec<_> = feasible.iter().zip(&scores).filter(|&(_, score)| Some(score) == top).collect();
        return Decision::Place(best[random.below(best.len())].0.name().to_owned());
    }

    let preemption = preempt::plan(pod, world, &mut filters, &rejected, random);
    let (mut tally, mut rejected_by) = (Tally::default(), PluginSet::NONE);
    for (_, rejection) in rejected {
        rejected_by = rejected_by | rejection.plugin;
        tally.count(rejection.reasons);
    }
    let mut message = filters.contradiction().map_or_else(|| tally.message(total), |why| unavailable(total, why));
    if let Some(why) = preemption.obstacle() {
        message = format!("{message} no new claims to deallocate, preemption: {why}");
    }
    Decision::Reject { message, rejected_by, preemption }
}

/// How many feasible nodes end the search.
pub fn enough_nodes(total: usize) -> usize {
    let percent = 50usize.saturating_sub(total / 125).max(5);
    (total * percent / 100).max(100)
}
