//! The rules of scheduling, one plugin to a file. All are pure.
//!
//! A plugin that rejects pods must listen for every event that could change its own verdict, and judge an event by
//! its own rule alone. A parked pod hears only from the plugins that rejected it.

mod balance;
mod cordon;
mod fit;
mod images;
mod node_affinity;
mod pod_affinity;
mod ports;
mod spread;
mod taints;
mod volumes;

use std::ops::{BitAnd, BitOr};

use k8s_openapi::api::core::v1::Node;

use super::{
    diagnosis::Reason,
    event::Event,
    pod_info::PodInfo,
    world::{NodeInfo, Usage, World},
};

const MAX_SCORE: i64 = 100;

/// In the order of filtering, each with the weight of its score.
static PLUGINS: [(&dyn Plugin, i64); 13] = [
    (&volumes::Claims, 0),
    (&node_affinity::Pin, 0),
    (&cordon::Cordon, 0),
    (&taints::Taints, 3),
    (&node_affinity::NodeAffinity, 2),
    (&ports::Ports, 0),
    (&fit::Fit, 1),
    (&volumes::SinglePod, 0),
    (&volumes::Volumes, 0),
    (&spread::Spread, 2),
    (&pod_affinity::PodAffinity, 2),
    (&balance::Balance, 1),
    (&images::Images, 1),
];

trait Plugin: Sync {
    /// Prepares to judge nodes for one pod. None lets all pass.
    fn filter<'a>(&self, _pod: &'a PodInfo, _world: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        None
    }

    /// From 0 to 100 for each of `nodes`. None has no preference.
    fn score(&self, _pod: &PodInfo, _nodes: &[&NodeInfo], _world: &World) -> Option<Vec<i64>> {
        None
    }

    /// Whether the event could help any pod that this plugin rejected.
    fn listens(&self, _event: Event) -> bool {
        false
    }

    /// Whether an event for which it listens may help this pod. In doubt it does.
    fn may_help(&self, _event: Event, _pod: &PodInfo, _world: &World) -> bool {
        true
    }
}

trait Filter<'a> {
    /// `usage` stands in for the node's own, so that pods can be imagined to come and go.
    fn check(&self, node: &NodeInfo, usage: &Usage) -> Result<(), Rejection>;

    /// Imagines that a pod comes to a node (1) or leaves it (-1).
    fn adjust(&mut self, _other: &'a PodInfo, _node: &'a Node, _by: i64) {}

    /// Why no node can pass, whatever it holds.
    fn contradiction(&self) -> Option<&str> {
        None
    }
}

/// A filter that keeps no counts of its own.
fn stateless<'a>(check: impl Fn(&NodeInfo, &Usage) -> Result<(), Rejection> + 'a) -> Option<Box<dyn Filter<'a> + 'a>> {
    struct Stateless<F>(F);
    impl<F: Fn(&NodeInfo, &Usage) -> Result<(), Rejection>> Filter<'_> for Stateless<F> {
        fn check(&self, node: &NodeInfo, usage: &Usage) -> Result<(), Rejection> {
            self.0(node, usage)
        }
    }
    Some(Box::new(Stateless(check)))
}

pub struct Rejection {
    pub reasons: Vec<Reason>,
    /// Removing pods from the node might change the verdict.
    pub resolvable: bool,
    /// Filled in by [`Filters`].
    pub plugin: PluginSet,
}

impl Rejection {
    fn because_of_pods(reason: &'static str) -> Self {
        Self { reasons: vec![reason.into()], resolvable: true, plugin: PluginSet::NONE }
    }

    fn outright(reason: &'static str) -> Self {
        Self { resolvable: false, ..Self::because_of_pods(reason) }
    }
}

/// Every filter, prepared for one pod.
pub struct Filters<'a> {
    pod: &'a PodInfo,
    world: &'a World,
    filters: Vec<(PluginSet, Box<dyn Filter<'a> + 'a>)>,
}

impl<'a> Filters<'a> {
    pub fn new(pod: &'a PodInfo, world: &'a World) -> Self {
        let filters = PluginSet::ALL.members().filter_map(|(id, plugin)| Some((id, plugin.filter(pod, world)?)));
        Self { pod, world, filters: filters.collect() }
    }

    /// The first rejection, if any. The pod must fit both with and without the pods, at least as important as it, that
    /// are nominated for the node: they will take room, but may never come to satisfy an affinity.
    pub fn check(&mut self, node: &'a NodeInfo, usage: &Usage) -> Result<(), Rejection> {
        let (pod, world) = (self.pod, self.world);
        let promised = || {
            let here = world.nominations().filter(|&(at, _)| at == node.name()).map(|(_, other)| other);
            here.filter(|other| other.priority >= pod.priority && other.key != pod.key)
        };
        if promised().next().is_some() {
            let mut usage = usage.clone();
            promised().for_each(|other| self.add(other, node, &mut usage));
            let verdict = self.check_as_is(node, &usage);
            promised().for_each(|other| self.remove(other, node, &mut usage));
            verdict?;
        }
        self.check_as_is(node, usage)
    }

    /// Imagines one more pod on the node.
    pub fn add(&mut self, other: &'a PodInfo, node: &'a NodeInfo, usage: &mut Usage) {
        usage.add(other);
        self.filters.iter_mut().for_each(|(_, filter)| filter.adjust(other, &node.node, 1));
    }

    pub fn remove(&mut self, other: &'a PodInfo, node: &'a NodeInfo, usage: &mut Usage) {
        usage.remove(other);
        self.filters.iter_mut().for_each(|(_, filter)| filter.adjust(other, &node.node, -1));
    }

    pub fn contradiction(&self) -> Option<&str> {
        self.filters.iter().find_map(|(_, filter)| filter.contradiction())
    }

    fn check_as_is(&self, node: &NodeInfo, usage: &Usage) -> Result<(), Rejection> {
        let mut filters = self.filters.iter();
        filters.try_for_each(|(plugin, filter)| {
            filter.check(node, usage).map_err(|rejection| Rejection { plugin: *plugin, ..rejection })
        })
    }
}

/// The weighted sum of all scores, for each of `nodes`.
pub fn score(pod: &PodInfo, nodes: &[&NodeInfo], world: &World) -> Vec<i64> {
    let mut sums = vec![0; nodes.len()];
    for (plugin, weight) in PLUGINS {
        let scores = plugin.score(pod, nodes, world).unwrap_or_default();
        sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += weight * score);
    }
    sums
}

/// Scales amounts so that the largest scores 100. None if all are 0.
fn scaled(mut amounts: Vec<i64>) -> Option<Vec<i64>> {
    let largest = amounts.iter().copied().max().filter(|&largest| largest > 0)?;
    amounts.iter_mut().for_each(|amount| *amount = *amount * MAX_SCORE / largest);
    Some(amounts)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PluginSet(u16);

impl PluginSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u16::MAX);

    /// The plugin at this place in the order of filtering.
    pub const fn single(index: usize) -> Self {
        Self(1 << index)
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn listening_for(event: Event) -> Self {
        Self::ALL.those(&|plugin| plugin.listens(event))
    }

    /// Those of these listeners that think the event may help the pod.
    pub fn helped_by(self, event: Event, pod: &PodInfo, world: &World) -> Self {
        self.those(&|plugin| plugin.may_help(event, pod, world))
    }

    fn those(self, keep: &dyn Fn(&dyn Plugin) -> bool) -> Self {
        self.members().filter(|&(_, plugin)| keep(plugin)).fold(Self::NONE, |set, (id, _)| set | id)
    }

    fn members(self) -> impl Iterator<Item = (Self, &'static dyn Plugin)> {
        let all = PLUGINS.iter().enumerate().map(|(index, &(plugin, _))| (Self::single(index), plugin));
        all.filter(move |&(id, _)| !(id & self).is_empty())
    }
}

impl BitOr for PluginSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for PluginSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
