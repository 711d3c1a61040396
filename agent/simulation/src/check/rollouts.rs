//! A DaemonSet's update keeps to its budget, and its rollback does not loop.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use super::{
    CONTROL, Change, DAEMON_SETS, Fields, NODES, OFFLINE_NODES, PODS, ROLLBACK_AFTER, Verdict, World, require,
};

#[derive(Default)]
pub struct Rollouts {
    /// For each node that there has been: whether it is fit for a daemon, and since when it exists and is so or not.
    nodes: BTreeMap<String, (bool, Duration)>,
    /// By UID.
    sets: BTreeMap<String, Set>,
    pods: BTreeMap<String, Daemon>,
}

#[derive(Default)]
struct Set {
    edited: Duration,
    may_roll_back: bool,
    /// By node and UID: the last write before which a pod was serving.
    served: BTreeMap<String, BTreeMap<String, Duration>>,
    /// The nodes whose serving pod the controller deleted, and on which none has served since.
    taken_down: BTreeSet<String>,
}

#[derive(Default)]
struct Daemon {
    created: Duration,
    /// When it last became Ready.
    ready: Option<Duration>,
}

fn is_fit(node: &Value) -> bool {
    node.holds("Ready")
        && node["spec"]["taints"].items().all(|taint| taint["key"] == "node.kubernetes.io/unschedulable")
}

impl Rollouts {
    pub fn observe(&mut self, world: &World, change: &Change) -> Verdict {
        match change.collection.as_str() {
            NODES => {
                let [was, is] = [&change.old, &change.new].map(|node| node.as_deref().map(is_fit));
                if was != is {
                    self.nodes.insert(change.name.clone(), (is == Some(true), world.now));
                }
                Ok(())
            }
            DAEMON_SETS => self.set_written(world, change),
            PODS => self.pod_written(world, change),
            _ => Ok(()),
        }
    }

    fn set_written(&mut self, world: &World, change: &Change) -> Verdict {
        let stored = change.latest();
        let set = self.sets.entry(stored.uid().into()).or_default();
        if change.old.as_ref().is_some_and(|old| old["spec"]["template"] != stored["spec"]["template"]) {
            let (name, is_rollback) = (stored.name(), change.actor == CONTROL);
            require!(!is_rollback || set.may_roll_back, "DaemonSet {name} is rolled back with no update to undo");
            (set.edited, set.may_roll_back) =
                (world.now, !is_rollback && !stored.annotation(ROLLBACK_AFTER).is_empty());
        }
        Ok(())
    }

    fn pod_written(&mut self, world: &World, change: &Change) -> Verdict {
        let pod = change.latest();
        let Some(stored) = world.with_uid(DAEMON_SETS, pod.owner()).filter(|set| !set.is_deleting()) else {
            return Ok(());
        };
        let (set, node) = (self.sets.entry(stored.uid().into()).or_default(), pod.pinned_node());
        let daemon = self.pods.entry(pod.uid().into()).or_insert(Daemon { created: world.now, ready: None });
        let [was, is] = [&change.old, &change.new].map(|pod| pod.as_deref().filter(|pod| pod.is_serving()));
        let [was_since, is_since] = [was, is].map(|pod| pod.map(|pod| &pod.condition("Ready")["lastTransitionTime"]));
        if is.is_some() && is_since != was_since {
            daemon.ready = Some(world.now);
            set.taken_down.remove(node);
        }
        if was.is_some() {
            set.served.entry(node.into()).or_default().insert(pod.uid().into(), world.now);
        }
        if change.actor != CONTROL {
            return Ok(());
        }
        let is_taken_down = was.is_some() && (change.new.is_none() || pod.is_deleting());
        if is_taken_down {
            set.taken_down.insert(node.into());
        }
        let judge = Judge { rollouts: self, world, stored, node };
        let verdict = match (judge.budget("maxSurge"), was) {
            _ if !judge.is_surely(node, true) => Ok(()),
            (0, Some(was)) if is_taken_down && judge.is_surely_available(was) => judge.check_unavailable(),
            (1.., Some(was)) if is_taken_down && judge.is_surely_available(was) => judge.check_replaced(pod),
            (limit @ 1.., _) if change.old.is_none() => judge.check_surge(limit),
            _ => Ok(()),
        };
        verdict.map_err(|why| format!("DaemonSet {} is over its budget on {node}: {why}", stored.name()))
    }
}

/// Judges what the controller did on one node.
struct Judge<'a> {
    rollouts: &'a Rollouts,
    world: &'a World,
    stored: &'a Value,
    node: &'a str,
}

impl Judge<'_> {
    /// A percentage is taken of all nodes that there have been, which is the most that it can come to.
    fn budget(&self, field: &str) -> usize {
        let limit = &self.stored["spec"]["updateStrategy"]["rollingUpdate"][field];
        let percent = limit.text().trim_end_matches('%').parse::<usize>();
        percent.map_or(limit.count(), |percent| (percent * self.rollouts.nodes.len()).div_ceil(100))
    }

    fn is_surely(&self, node: &str, fit: bool) -> bool {
        let is_so = self.rollouts.nodes.get(node).is_some_and(|&(is, since)| is == fit && since < self.world.horizon);
        is_so && self.world.find(NODES, node).is_some()
    }

    fn log(&self, pod: &Value) -> &Daemon {
        &self.rollouts.pods[pod.uid()]
    }

    /// As in Kubernetes, `minReadySeconds` counts from a date that the node stated, so wrong clocks lengthen it.
    fn is_surely_available(&self, pod: &Value) -> bool {
        let warming = Duration::from_secs(self.stored["spec"]["minReadySeconds"].count() as u64);
        let skew = if warming.is_zero() { Duration::ZERO } else { self.world.skew() };
        pod.is_serving() && self.log(pod).ready.is_some_and(|ready| ready + warming + skew < self.world.horizon)
    }

    fn pods_on(&self, node: &str) -> impl Iterator<Item = &Value> {
        self.world.pods_of(self.stored).filter(move |pod| pod.pinned_node() == node)
    }

    /// The pods on a node that the controller may still believe to serve, whatever has become of them.
    fn lately_serving(&self, node: &str) -> impl Iterator<Item = &String> {
        let served = self.rollouts.sets[self.stored.uid()].served.get(node).into_iter().flatten();
        served.filter(|(_, last)| **last >= self.world.horizon).map(|(uid, _)| uid)
    }

    fn check_unavailable(&self) -> Verdict {
        let (set, horizon) = (&self.rollouts.sets[self.stored.uid()], self.world.horizon);
        let skips_offline = self.stored.annotation(OFFLINE_NODES) == "skip";
        let is_updated = |pod: &Value| {
            let Daemon { created, ready } = *self.log(pod);
            (set.edited..horizon).contains(&created)
                && pod.image() == self.stored.image()
                && ready.is_some()
                && !pod.is_deleting()
        };
        let holds_up =
            |pod: &Value| !pod.is_finished() && self.log(pod).created < horizon && (!skips_offline || is_updated(pod));
        let is_down = |node: &&String| {
            let is_seen = set.taken_down.contains(*node) || self.lately_serving(node).next().is_none();
            let is_involved =
                self.is_surely(node, true) || (self.is_surely(node, false) && self.pods_on(node).any(holds_up));
            is_seen && is_involved && !self.pods_on(node).any(Fields::is_serving)
        };
        let down: Vec<_> = self.rollouts.nodes.keys().filter(is_down).collect();
        let is_harmless = self.pods_on(self.node).any(Fields::is_serving);
        require!(is_harmless || down.len() <= self.budget("maxUnavailable"), "{down:?} are unavailable");
        Ok(())
    }

    fn check_replaced(&self, old: &Value) -> Verdict {
        let is_replaced = self.pods_on(self.node).any(Fields::is_serving)
            || self.lately_serving(self.node).any(|uid| uid != old.uid());
        require!(is_replaced, "its pod is deleted before another has been Ready");
        Ok(())
    }

    fn check_surge(&self, limit: usize) -> Verdict {
        let is_surging = |node: &str| {
            let is_starting = |pod: &Value| pod.is_active() && self.log(pod).ready.is_none();
            self.is_surely(node, true)
                && self.pods_on(node).any(|pod| self.is_surely_available(pod))
                && self.pods_on(node).any(is_starting)
        };
        let surging: Vec<_> = self.rollouts.nodes.keys().filter(|node| is_surging(node)).collect();
        require!(!is_surging(self.node) || surging.len() <= limit, "{surging:?} have two pods");
        Ok(())
    }
}
