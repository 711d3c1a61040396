//! The pods that wait for a node, and whose turn it is. It holds no lock and reads no clock.
//!
//! A pod is in exactly one lane from [`Queue::put`] to [`Queue::remove`]; nothing else takes it out of the queue.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{ObjectKey, retry::Backoff};
use coracle_clock::Instant;
use coracle_vitals::Gauge;

use super::{plugins::PluginSet, pod_info::PodInfo};

const BACKOFF: Backoff = Backoff::seconds(1, 10);
/// Backoffs end together on whole seconds, so that priority decides among pods that failed at about the same time.
const BACKOFF_TICK: u64 = 1;
/// A parked pod is tried again after this long, in case a plugin misjudged an event.
const LONGEST_PARKED: Duration = Duration::from_secs(300);
const FLUSH_TICK: u64 = 30;

static PENDING: Gauge<1> = Gauge::new("scheduler_pending_pods", "Pods that wait for a node.", &["queue"]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Active,
    /// Rejected and then woken. It need not wait while nothing is active.
    Backoff,
    /// It waits in any case.
    ErrorBackoff,
    /// Rejected, and waiting for an event.
    Unschedulable,
    Gated,
    InFlight,
}

const LANES: [Lane; 6] =
    [Lane::Active, Lane::Backoff, Lane::ErrorBackoff, Lane::Unschedulable, Lane::Gated, Lane::InFlight];
const TIMED_LANES: [Lane; 3] = [Lane::Backoff, Lane::ErrorBackoff, Lane::Unschedulable];

/// Judges an event for one pod: which of these plugins think that it may help?
pub type Judge<'a> = &'a dyn Fn(&PodInfo, PluginSet) -> PluginSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    /// When the pod leaves its lane by itself.
    due: Option<Instant>,
    priority: Reverse<i32>,
    ticket: u64,
}

struct Entry {
    pod: Arc<PodInfo>,
    /// Its place in the order of arrival, which each failure renews.
    ticket: u64,
    rejections: u32,
    errors: u32,
    backoff_ends: Option<Instant>,
    rejected_by: PluginSet,
    /// The plugins that an event would have satisfied since the attempt began. This stands in for a log of events.
    hinted: PluginSet,
}

pub struct Queue {
    lanes: [BTreeMap<Order, Entry>; LANES.len()],
    places: BTreeMap<ObjectKey, (Lane, Order)>,
    tickets: u64,
    /// Ticks are counted from here.
    epoch: Instant,
}

impl Queue {
    pub fn new(epoch: Instant) -> Self {
        Self { lanes: Default::default(), places: BTreeMap::new(), tickets: 0, epoch }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<(Lane, &Arc<PodInfo>)> {
        let (lane, order) = self.places.get(key)?;
        Some((*lane, &self.lanes[*lane as usize].get(order)?.pod))
    }

    /// Adds a pod, or renews the copy of one that is here. That moves it only if its last gate is gone.
    pub fn put(&mut self, pod: Arc<PodInfo>) {
        let first_lane = if pod.is_gated() { Lane::Gated } else { Lane::Active };
        match self.take(&pod.key) {
            Some((Lane::Gated, _, entry)) => self.insert(first_lane, None, Entry { pod, ..entry }),
            Some((lane, due, entry)) => self.insert(lane, due, Entry { pod, ..entry }),
            None => {
                let (ticket, rejected_by, hinted) = (self.next_ticket(), PluginSet::NONE, PluginSet::NONE);
                let entry = Entry { pod, ticket, rejections: 0, errors: 0, backoff_ends: None, rejected_by, hinted };
                self.insert(first_lane, None, entry);
            }
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        self.take(key);
    }

    pub fn publish_lengths(&self) {
        let [active, backoff, error_backoff, unschedulable, gated, _] = self.lanes.each_ref().map(BTreeMap::len);
        let lengths = [active, backoff + error_backoff, unschedulable, gated];
        for (name, length) in ["active", "backoff", "unschedulable", "gated"].into_iter().zip(lengths) {
            PENDING.set([name], length as f64);
        }
    }

    /// Begins an attempt. The pod is in flight until it is rejected, fails or is removed.
    pub fn pop(&mut self, now: Instant) -> Option<Arc<PodInfo>> {
        for lane in TIMED_LANES {
            while let Some(first) = self.lanes[lane as usize].first_entry().filter(|first| first.key().due <= Some(now))
            {
                let entry = first.remove();
                self.insert(Lane::Active, None, entry);
            }
        }
        let mut lanes = [Lane::Active, Lane::Backoff].into_iter();
        let (_, entry) = lanes.find_map(|lane| self.lanes[lane as usize].pop_first())?;
        let pod = entry.pod.clone();
        self.insert(Lane::InFlight, None, Entry { hinted: PluginSet::NONE, ..entry });
        Some(pod)
    }

    /// Ends an attempt that these plugins rejected. With none it counts as an error, as no event would wake the pod.
    pub fn fail(&mut self, key: &ObjectKey, rejected_by: PluginSet, now: Instant) {
        let Some((_, _, mut entry)) = self.take(key) else { return };
        let failures = if rejected_by.is_empty() {
            entry.errors = entry.errors.saturating_add(1);
            entry.errors
        } else {
            (entry.rejections, entry.errors) = (entry.rejections.saturating_add(1), 0);
            entry.rejections
        };
        entry.backoff_ends = Some(self.tick_after(now + BACKOFF.after(failures), BACKOFF_TICK));
        (entry.ticket, entry.rejected_by) = (self.next_ticket(), rejected_by);
        if rejected_by.is_empty() {
            self.insert(Lane::ErrorBackoff, entry.backoff_ends, entry);
        } else if (rejected_by & entry.hinted).is_empty() {
            self.insert(Lane::Unschedulable, Some(self.tick_after(now + LONGEST_PARKED, FLUSH_TICK)), entry);
        } else {
            self.unpark(entry);
        }
    }

    /// Offers an event, for which `listeners` listen, to every pod that is parked or in flight.
    pub fn wake_all(&mut self, listeners: PluginSet, judge: Judge) {
        for entry in self.lanes[Lane::InFlight as usize].values_mut() {
            entry.hinted = entry.hinted | judge(&entry.pod, listeners);
        }
        let parked = &mut self.lanes[Lane::Unschedulable as usize];
        let woken: Vec<_> = parked.extract_if(.., |_, entry| entry.is_helped(listeners, judge)).collect();
        woken.into_iter().for_each(|(_, entry)| self.unpark(entry));
    }

    /// As [`Queue::wake_all`], for an event that concerns one pod.
    pub fn wake(&mut self, key: &ObjectKey, listeners: PluginSet, judge: Judge) {
        let Some((lane, due, mut entry)) = self.take(key) else { return };
        if lane == Lane::Unschedulable && entry.is_helped(listeners, judge) {
            return self.unpark(entry);
        }
        entry.hinted = entry.hinted | judge(&entry.pod, listeners);
        self.insert(lane, due, entry);
    }

    pub fn is_ready(&self) -> bool {
        [Lane::Active, Lane::Backoff].iter().any(|&lane| !self.lanes[lane as usize].is_empty())
    }

    /// When time alone will next give a pod its turn.
    pub fn next_timer(&self) -> Option<Instant> {
        TIMED_LANES.iter().filter_map(|&lane| self.lanes[lane as usize].first_key_value()?.0.due).min()
    }

    /// Checks that the lanes hold each of `expected` once, where the index says, and nothing else.
    pub fn check(&self, expected: impl Iterator<Item = ObjectKey>) -> Result<(), String> {
        let mut found = BTreeMap::new();
        for lane in LANES {
            for (order, Entry { pod, .. }) in &self.lanes[lane as usize] {
                if let Some(other) = found.insert(&pod.key, lane) {
                    return Err(format!("pod {} is both {other:?} and {lane:?}", pod.key));
                }
                if self.places.get(&pod.key) != Some(&(lane, *order)) {
                    return Err(format!("pod {} is {lane:?}, but is indexed elsewhere", pod.key));
                }
            }
        }
        if found.len() != self.places.len() {
            return Err(format!("{} pods are queued, but {} are indexed", found.len(), self.places.len()));
        }
        for key in expected {
            found.remove(&key).ok_or_else(|| format!("pod {key} waits for a node, but is not queued"))?;
        }
        found.first_key_value().map_or(Ok(()), |(key, lane)| Err(format!("pod {key} needs no node, but is {lane:?}")))
    }

    /// If its backoff is over, the next [`Queue::pop`] makes it active before choosing.
    fn unpark(&mut self, entry: Entry) {
        self.insert(Lane::Backoff, entry.backoff_ends, entry);
    }

    fn insert(&mut self, lane: Lane, due: Option<Instant>, entry: Entry) {
        let order = Order { due, priority: Reverse(entry.pod.priority), ticket: entry.ticket };
        self.places.insert(entry.pod.key.clone(), (lane, order));
        self.lanes[lane as usize].insert(order, entry);
    }

    fn take(&mut self, key: &ObjectKey) -> Option<(Lane, Option<Instant>, Entry)> {
        let (lane, order) = self.places.remove(key)?;
        Some((lane, order.due, self.lanes[lane as usize].remove(&order)?))
    }

    fn next_ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }

    /// The first tick after `time`, of a timer that would tick every `seconds`.
    fn tick_after(&self, time: Instant, seconds: u64) -> Instant {
        self.epoch + Duration::from_secs((time.duration_since(self.epoch).as_secs() / seconds + 1) * seconds)
    }
}

impl Entry {
    fn is_helped(&self, listeners: PluginSet, judge: Judge) -> bool {
        let concerned = self.rejected_by & listeners;
        !concerned.is_empty() && !judge(&self.pod, concerned).is_empty()
    }
}
