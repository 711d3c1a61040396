//! The state of the cluster as the history has it, and what its clocks did.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use serde_json::Value;

use super::{Fact, Fields, PODS};

#[derive(Default)]
pub struct World {
    pub now: Duration,
    /// Every decision of a controller from now on knows of all that was written before this time.
    pub horizon: Duration,
    pub server_started: Duration,
    pub quiet_since: Option<Duration>,
    /// By collection and name, with their revisions.
    objects: BTreeMap<String, BTreeMap<String, (u64, Arc<Value>)>>,
    /// For each device: from when on its clock was how many seconds ahead.
    offsets: BTreeMap<String, Vec<(Duration, i64)>>,
}

impl World {
    pub(super) fn apply(&mut self, at: Duration, fact: &Fact) {
        self.now = at;
        match fact {
            Fact::Write(change) => {
                let objects = self.objects.entry(change.collection.clone()).or_default();
                match &change.new {
                    Some(new) => objects.insert(change.name.clone(), (change.revision, new.clone())),
                    None => objects.remove(&change.name),
                };
            }
            Fact::ClockStepped(device, seconds) => {
                let offsets = self.offsets.entry(device.clone()).or_default();
                offsets.push((at, offsets.last().map_or(0, |(_, offset)| *offset) + seconds));
            }
            Fact::ServerStarted => (self.server_started, self.horizon) = (at, at),
            Fact::CaughtUp(then) => self.horizon = *then,
            Fact::Quiet => self.quiet_since = Some(at),
            Fact::Started(_) | Fact::PowerCut(_) | Fact::Wiped(_) => {}
        }
    }

    pub fn find(&self, collection: &str, name: &str) -> Option<&Arc<Value>> {
        self.objects.get(collection)?.get(name).map(|(_, object)| object)
    }

    pub fn with_uid(&self, collection: &str, uid: &str) -> Option<&Value> {
        self.all(collection).find(|object| object.uid() == uid)
    }

    pub fn all(&self, collection: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.objects.get(collection).into_iter().flatten().map(|(_, (_, object))| &**object)
    }

    /// In the order of the objects' names.
    pub fn revisions(&self, collection: &str) -> impl Iterator<Item = u64> + use<'_> {
        self.objects.get(collection).into_iter().flatten().map(|(_, (revision, _))| *revision)
    }

    pub fn pods_of<'a>(&'a self, owner: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.all(PODS).filter(move |pod| pod.owner() == owner.uid())
    }

    /// The pods that take room on a node.
    pub fn tenants<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Value> {
        self.all(PODS).filter(move |pod| pod.node() == node && !pod.is_finished())
    }

    /// The least and the most that a device's clock was ahead during a time, in seconds.
    pub fn offsets(&self, device: &str, during: RangeInclusive<Duration>) -> (i64, i64) {
        let steps = self.offsets.get(device).map(Vec::as_slice).unwrap_or_default();
        let first = steps.iter().rfind(|(at, _)| at < during.start()).map_or(0, |(_, offset)| *offset);
        let later = steps.iter().filter(|(at, _)| during.contains(at));
        later.fold((first, first), |(least, most), (_, offset)| (least.min(*offset), most.max(*offset)))
    }

    /// The most that any two clocks have ever disagreed, or could have.
    pub fn skew(&self) -> Duration {
        let offsets = || self.offsets.values().flatten().map(|(_, offset)| *offset);
        Duration::from_secs(offsets().fold(0, i64::max).abs_diff(offsets().fold(0, i64::min)))
    }
}
