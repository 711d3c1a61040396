//! Which key to sync next. A plain struct: it holds no lock and reads no clock, and each key is in it once.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use coracle_client::{cache::Target, retry::Backoff};
use coracle_clock::Instant;

use super::ErrorPolicy;

const STANDARD: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1000));
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_BURST: u32 = 100;

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Done,
    /// It planned from an old state. The cache has caught up since, so the next try can be prompt.
    Stale,
    Failed,
}

pub(super) struct Queue {
    policy: ErrorPolicy,
    keys: BTreeMap<Target, Entry>,
    ready: VecDeque<Target>,
    timers: BTreeSet<(Instant, Target)>,
    /// When the burst of retries that all keys share will be whole again.
    burst_whole_at: Option<Instant>,
}

#[derive(Default)]
struct Entry {
    wanted: bool,
    running: bool,
    failures: u32,
    timer: Option<Instant>,
}

impl Queue {
    pub(super) fn new(policy: ErrorPolicy) -> Self {
        Self { policy, keys: BTreeMap::new(), ready: VecDeque::new(), timers: BTreeSet::new(), burst_whole_at: None }
    }

    pub(super) fn add(&mut self, target: Target) {
        let entry = self.keys.entry(target.clone()).or_default();
        if !std::mem::replace(&mut entry.wanted, true) && !entry.running {
            self.ready.push_back(target);
        }
    }

    pub(super) fn release_due(&mut self, now: Instant) {
        while self.next_timer().is_some_and(|at| at <= now)
            && let Some((_, target)) = self.timers.pop_first()
        {
            self.add(target);
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn take(&mut self) -> Option<Target> {
        let target = self.ready.pop_front()?;
        let entry = self.keys.entry(target.clone()).or_default();
        (entry.wanted, entry.running) = (false, true);
        if let Some(at) = entry.timer.take() {
            self.timers.remove(&(at, target.clone()));
        }
        Some(target)
    }

    pub(super) fn finish(&mut self, target: Target, outcome: Outcome, wake_at: Option<Instant>, now: Instant) {
        let mut entry = self.keys.remove(&target).unwrap_or_default();
        entry.running = false;
        entry.failures = if matches!(outcome, Outcome::Done) { 0 } else { entry.failures.saturating_add(1) };
        let retry_in = match (outcome, self.policy) {
            (Outcome::Done, _) => None,
            (Outcome::Stale, ErrorPolicy::Standard) => Some(STANDARD.after(entry.failures)),
            (Outcome::Stale, ErrorPolicy::PerKey(own)) => {
                Some(STANDARD.after(entry.failures).min(own.after(entry.failures)))
            }
            (Outcome::Failed, ErrorPolicy::Standard) => {
                Some(STANDARD.after(entry.failures).max(self.share_of_burst(now)))
            }
            (Outcome::Failed, ErrorPolicy::PerKey(own)) => Some(own.after(entry.failures)),
        };
        entry.timer = retry_in.map(|delay| now + delay).into_iter().chain(wake_at).min();
        if let Some(at) = entry.timer {
            self.timers.insert((at, target.clone()));
        }
        if entry.wanted {
            self.ready.push_back(target.clone());
        }
        if entry.wanted || entry.timer.is_some() {
            self.keys.insert(target, entry);
        }
    }

    /// Takes one retry from the shared burst, and returns how long that one must wait.
    fn share_of_burst(&mut self, now: Instant) -> Duration {
        let whole_at = self.burst_whole_at.map_or(now, |at| at.max(now)) + RETRY_INTERVAL;
        self.burst_whole_at = Some(whole_at);
        (whole_at - now).saturating_sub(RETRY_INTERVAL * RETRY_BURST)
    }
}

#[cfg(test)]
mod tests {
    use coracle_client::ObjectKey;
    use k8s_openapi::api::batch::v1::Job;

    use super::*;

    fn key(name: impl ToString) -> Target {
        Target::of::<Job>(ObjectKey::new("ns", name.to_string()))
    }

    /// Syncs one key with this outcome, and returns how long it then waits.
    fn wait_after(queue: &mut Queue, target: Target, outcome: Outcome, now: Instant) -> Option<u128> {
        queue.add(target.clone());
        assert_eq!(queue.take().as_ref(), Some(&target));
        queue.finish(target.clone(), outcome, None, now);
        Some((queue.keys.get(&target)?.timer? - now).as_millis())
    }

    #[test]
    fn a_key_added_while_it_runs_is_synced_once_more_afterwards() {
        let mut queue = Queue::new(ErrorPolicy::Standard);
        queue.add(key("a"));
        queue.take();
        queue.add(key("a"));
        queue.add(key("a"));
        assert_eq!(queue.take(), None);
        queue.finish(key("a"), Outcome::Done, None, Instant::now());
        assert_eq!((queue.take(), queue.take()), (Some(key("a")), None));
        queue.finish(key("a"), Outcome::Done, None, Instant::now());
        assert!(queue.keys.is_empty(), "an idle key costs nothing");
    }

    #[test]
    fn errors_back_off_by_the_policy_until_a_clean_sync() {
        use Outcome::{Done, Failed, Stale};
        let own = ErrorPolicy::PerKey(Backoff::seconds(1, 60));
        for (policy, outcomes, waits) in [
            (ErrorPolicy::Standard, [Failed, Failed, Done, Failed], [Some(5), Some(10), None, Some(5)]),
            (own, [Failed, Failed, Done, Stale], [Some(1000), Some(2000), None, Some(5)]),
        ] {
            let (mut queue, now) = (Queue::new(policy), Instant::now());
            assert_eq!(outcomes.map(|outcome| wait_after(&mut queue, key("a"), outcome, now)), waits);
        }
    }

    #[test]
    fn after_a_burst_of_100_errors_retries_come_ten_a_second() {
        let (mut queue, now) = (Queue::new(ErrorPolicy::Standard), Instant::now());
        let waits: Vec<_> = (0..102).map(|name| wait_after(&mut queue, key(name), Outcome::Failed, now)).collect();
        assert_eq!(waits[99..], [Some(5), Some(100), Some(200)]);
    }

    #[test]
    fn a_timer_fires_once_and_an_earlier_sync_cancels_it() {
        let (mut queue, now) = (Queue::new(ErrorPolicy::Standard), Instant::now());
        let later = now + Duration::from_secs(10);
        for name in ["a", "b"] {
            queue.add(key(name));
            queue.take();
            queue.finish(key(name), Outcome::Done, Some(later), now);
        }
        assert_eq!(wait_after(&mut queue, key("b"), Outcome::Done, now), None);
        queue.release_due(later - Duration::from_millis(1));
        assert_eq!(queue.take(), None);
        queue.release_due(later);
        assert_eq!((queue.take(), queue.take(), queue.next_timer()), (Some(key("a")), None, None));
    }
}
