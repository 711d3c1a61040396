//! The queue and the world, kept in step with the cache, and the decisions that change them.
//!
//! One subscription feeds both, so no pod is ever looked for in a view older than the one that queued it.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::{Error, Object, ObjectKey, Write, cache::Change};
use coracle_clock::{Instant, Random};
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    core::v1::{Namespace, Node, Pod},
    policy::v1::PodDisruptionBudget,
};

use super::{
    NAME,
    event::Event,
    plan::{self, Decision},
    plugins::PluginSet,
    pod_info::{PodInfo, nominated_node, spec_of},
    preempt::Preemption,
    queue::{Lane, Queue},
    world::World,
    writes::{Cause, Failure},
};
use crate::volume::objects::{Claim, Class, Volume};

pub struct State {
    queue: Queue,
    world: World,
    /// Where the next search of a large cluster starts.
    cursor: usize,
    /// The revision of the last status write to each queued pod, until the cache shows it.
    unseen_writes: BTreeMap<ObjectKey, u64>,
}

pub enum Step {
    /// The room is reserved, and the pod is in flight.
    Bind(Arc<Pod>, String),
    /// As for a bind, but first these writes must give its claims volumes. [`State::claims_written`] is due after them.
    Prepare(Arc<Pod>, Vec<Write>),
    /// The pod is back in the queue, or with an eviction in flight until [`State::eviction_ended`].
    Fail(Failure, Option<Eviction>),
    Wait(Option<Instant>),
}

pub struct Eviction {
    pub preemptor: Arc<Pod>,
    pub node: String,
    pub victims: Vec<Arc<Pod>>,
    rejected_by: PluginSet,
}

impl State {
    pub fn new(now: Instant) -> Self {
        Self { queue: Queue::new(now), world: World::default(), cursor: 0, unseen_writes: BTreeMap::new() }
    }

    /// Takes in a change of the cache. Returns whether the next [`State::step`] is due at another time than before.
    pub fn observe(&mut self, change: &Change) -> bool {
        let timer = self.queue.next_timer();
        let Some(object) = change.latest() else { return false };
        if let Some(change) = change.of::<Pod>() {
            match change.new {
                Some(pod) if is_waiting(&pod) => self.observe_waiting(Arc::new(PodInfo::new(pod))),
                Some(pod) if pod.node_name().is_some() && !pod.is_finished() => self.observe_bound(pod),
                _ => {
                    self.dequeue(&object.key());
                    self.release(&object.key());
                }
            }
        } else if let Some(change) = change.of::<Node>() {
            match change.new {
                Some(node) => {
                    self.world.put_node(node.clone());
                    self.announce(Event::of_node(change.old.as_deref(), &node));
                }
                None => {
                    self.world.remove_node(object.name());
                    self.announce(Event::NodeGone);
                }
            }
        } else if let Some(change) = change.of::<Namespace>() {
            set(&mut self.world.namespaces, object.name().to_owned(), change.new);
            if change.old.as_ref().and_then(|old| old.labels()) != object.labels() {
                self.announce(Event::NamespaceRelabelled);
            }
        } else if let Some(change) = change.of::<PodDisruptionBudget>() {
            set(&mut self.world.budgets, object.key(), change.new);
        } else if let Some(change) = change.of::<Claim>() {
            set(&mut self.world.storage.claims, object.key(), change.new);
            self.announce(Event::Claim(&object.key()));
        } else if let Some(change) = change.of::<Volume>() {
            set(&mut self.world.storage.volumes, object.name().to_owned(), change.new);
            self.announce(Event::Volume);
        } else if let Some(change) = change.of::<Class>() {
            set(&mut self.world.storage.classes, object.name().to_owned(), change.new);
            self.announce(Event::Class);
        }
        self.queue.publish_lengths();
        self.queue.is_ready() || self.queue.next_timer() != timer || self.ended_wait(None).is_some()
    }

    /// Makes one attempt, for the pod whose turn it is.
    pub fn step(&mut self, now: Instant, random: &Random) -> Step {
        self.queue.publish_lengths();
        if let Some((pod, outcome)) = self.ended_wait(Some(now)) {
            return match outcome {
                Ok(node) => {
                    self.world.storage.release(&pod.key);
                    Step::Bind(pod.pod.clone(), node)
                }
                Err(why) => Step::Fail(self.give_up(&pod, volumes_failed(&why), now), None),
            };
        }
        let Some(pod) = self.queue.pop(now) else {
            let waits = self.world.storage.waiting().map(|(_, _, ends)| ends);
            return Step::Wait(waits.chain(self.queue.next_timer()).min());
        };
        let (message, rejected_by, preemption) = match plan::decide(&pod, &self.world, &mut self.cursor, random) {
            Decision::Place(node) => {
                self.world.place(pod.clone(), &node);
                self.end_nomination(&pod.key, Some(&node));
                let chosen = self.world.node(&node).filter(|_| !pod.claims.is_empty()).map(|it| it.node.clone());
                return match chosen.and_then(|node| self.world.storage.reserve(&pod, &node, now)) {
                    Some(writes) => Step::Prepare(pod.pod.clone(), writes),
                    None => Step::Bind(pod.pod.clone(), node),
                };
            }
            Decision::Reject { message, rejected_by, preemption } => (message, rejected_by, preemption),
        };
        let mut eviction = None;
        match preemption {
            Preemption::Evict { node, victims } => {
                self.nominate(&pod, &node);
                eviction = Some(Eviction { preemptor: pod.pod.clone(), node, victims, rejected_by });
            }
            Preemption::Useless(_) => self.end_nomination(&pod.key, None),
            Preemption::NotEligible(_) => {}
        }
        if eviction.is_none() {
            self.queue.fail(&pod.key, rejected_by, now);
        }
        Step::Fail(self.failure(&pod, Cause::NoRoom, message), eviction)
    }

    /// None if there is nothing to report, since the pod is bound after all, gone or replaced.
    pub fn bind_failed(&mut self, pod: &Pod, error: &Error, now: Instant) -> Option<Failure> {
        let pod = self.in_flight(pod)?;
        Some(self.give_up(&pod, format!("running Bind plugin \"DefaultBinder\": {error}"), now))
    }

    /// The cache shows the outcome of a [`Step::Prepare`]. Returns a failure as [`State::bind_failed`] does.
    pub fn claims_written(&mut self, pod: &Pod, error: Option<&Error>, now: Instant) -> Option<Failure> {
        let pod = self.in_flight(pod)?;
        self.world.storage.written(&pod.key);
        Some(self.give_up(&pod, volumes_failed(&error?.to_string()), now))
    }

    pub fn eviction_ended(&mut self, eviction: &Eviction, succeeded: bool, now: Instant) {
        let Some(pod) = self.in_flight(&eviction.preemptor) else { return };
        self.queue.fail(&pod.key, if succeeded { eviction.rejected_by } else { PluginSet::NONE }, now);
    }

    pub fn wrote_status(&mut self, pod: &Pod, revision: u64) {
        let queued = self.queue.get(&pod.key());
        if queued.is_some_and(|(_, queued)| queued.pod.uid() == pod.uid() && queued.pod.revision() < revision) {
            self.unseen_writes.insert(pod.key(), revision);
        }
    }

    pub fn check(&self, unbound: impl Iterator<Item = Arc<Pod>>) -> Result<(), String> {
        self.queue.check(unbound.filter(|pod| is_waiting(pod)).map(|pod| pod.key()))
    }

    /// A pod that need wait for its claims no longer, with its node or with why it cannot go there.
    fn ended_wait(&self, now: Option<Instant>) -> Option<(Arc<PodInfo>, Result<String, String>)> {
        self.world.storage.waiting().find_map(|(key, node, ends)| {
            let (_, pod) = self.queue.get(key)?;
            let outcome = match self.world.storage.is_ready(pod) {
                _ if self.world.node(node).is_none() => Err(format!("node {node:?} is gone")),
                Ok(true) => Ok(node.to_owned()),
                Ok(false) if now < Some(ends) => return None,
                Ok(false) => Err("timed out waiting for the claims to be bound; see their Events".into()),
                Err(why) => Err(why),
            };
            Some((pod.clone(), outcome))
        })
    }

    /// Ends the attempt of a pod that had been placed.
    fn give_up(&mut self, pod: &PodInfo, message: String, now: Instant) -> Failure {
        self.queue.fail(&pod.key, PluginSet::NONE, now);
        self.release(&pod.key);
        self.failure(pod, Cause::BindFailed, message)
    }

    fn observe_waiting(&mut self, pod: Arc<PodInfo>) {
        let old = self.queue.get(&pod.key).map(|(_, old)| old.clone());
        // The status tells of a nomination from before a restart. After that it can only lag behind this scheduler.
        let nominated = if old.is_some() { self.world.nomination(&pod.key) } else { nominated_node(&pod.pod) };
        if let Some(node) = nominated.map(str::to_owned) {
            self.world.nominate(pod.clone(), &node);
        }
        if self.unseen_writes.get(&pod.key).is_some_and(|&written| written <= pod.pod.revision()) {
            self.unseen_writes.remove(&pod.key);
        }
        self.queue.put(pod.clone());
        if let Some(old) = old {
            let event = Event::of_edit(&old, &pod);
            let judge = |pod: &PodInfo, plugins: PluginSet| plugins.helped_by(event, pod, &self.world);
            self.queue.wake(&pod.key, PluginSet::listening_for(event), &judge);
        }
    }

    fn observe_bound(&mut self, pod: Arc<Pod>) {
        let new = Arc::new(PodInfo::new(pod));
        let node = new.pod.node_name().unwrap_or_default();
        self.dequeue(&new.key);
        let before = self.world.place(new.clone(), node);
        self.end_nomination(&new.key, Some(node));
        if before.as_ref().is_none_or(|(_, old)| old.pod.node_name().is_none()) {
            self.announce(Event::Arrived(&new));
        }
        let Some((old_node, old)) = before else { return };
        if old_node != node {
            self.announce(Event::Left(&old));
        }
        if old.pod.labels() != new.pod.labels() || old.pod.is_terminating() != new.pod.is_terminating() {
            self.announce(Event::Relabelled { old: &old, new: &new });
        }
        if new.needs_less_than(&old) {
            self.announce(Event::Shrank);
        }
    }

    fn dequeue(&mut self, key: &ObjectKey) {
        self.queue.remove(key);
        self.unseen_writes.remove(key);
        self.release_claims(key);
    }

    fn release_claims(&mut self, key: &ObjectKey) {
        if self.world.storage.release(key) {
            self.announce(Event::Volume);
        }
    }

    /// Frees whatever room a pod holds.
    fn release(&mut self, key: &ObjectKey) {
        self.end_nomination(key, None);
        self.release_claims(key);
        if let Some((_, pod)) = self.world.displace(key) {
            self.announce(Event::Left(&pod));
        }
    }

    /// That frees room, unless the pod now holds it on the same node in another way.
    fn end_nomination(&mut self, key: &ObjectKey, now_on: Option<&str>) {
        if let Some((_, pod)) = self.world.withdraw(key).filter(|(node, _)| Some(node.as_str()) != now_on) {
            self.announce(Event::Left(&pod));
        }
    }

    /// Less important pods lose their claim to the node. That wakes them, and their next attempt mends their status.
    fn nominate(&mut self, pod: &Arc<PodInfo>, node: &str) {
        let outranked = self.world.nominations().filter(|&(at, other)| at == node && other.priority < pod.priority);
        for key in outranked.map(|(_, other)| other.key.clone()).collect::<Vec<_>>() {
            self.end_nomination(&key, None);
            self.queue.wake(&key, PluginSet::ALL, &|_, plugins| plugins);
        }
        self.end_nomination(&pod.key, Some(node));
        self.world.nominate(pod.clone(), node);
    }

    fn announce(&mut self, event: Event) {
        let listeners = PluginSet::listening_for(event);
        if !listeners.is_empty() {
            self.queue.wake_all(listeners, &|pod, plugins| plugins.helped_by(event, pod, &self.world));
        }
    }

    /// The newest copy of this very pod, if its attempt still counts.
    fn in_flight(&self, pod: &Pod) -> Option<Arc<PodInfo>> {
        let (lane, queued) = self.queue.get(&pod.key())?;
        (lane == Lane::InFlight && queued.pod.uid() == pod.uid()).then(|| queued.clone())
    }

    fn failure(&self, pod: &PodInfo, cause: Cause, message: String) -> Failure {
        let nominated = self.world.nomination(&pod.key).map(str::to_owned);
        Failure { pod: pod.pod.clone(), cause, message, nominated, stale: self.unseen_writes.contains_key(&pod.key) }
    }
}

fn volumes_failed(why: &str) -> String {
    format!("running PreBind plugin \"VolumeBinding\": binding volumes: {why}")
}

fn is_waiting(pod: &Pod) -> bool {
    let ours = spec_of(pod).scheduler_name.as_deref().is_none_or(|name| name == NAME);
    ours && pod.node_name().is_none() && !pod.is_finished() && !pod.is_terminating()
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
