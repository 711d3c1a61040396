//! What a controller remembers about an object between syncs. All of it may be lost: none of it is needed for safety.

use std::{collections::BTreeMap, mem, time::Duration};

use coracle_client::{Object, ObjectKey};
use coracle_clock::{Instant, Timestamp};
use parking_lot::Mutex;

/// A planner's sense of time: the date, and how long ago stored dates were.
///
/// A stored date is compared with the clock once, when it is first asked about, and one in the future counts as just
/// now. From then on its age grows with monotonic time. So neither a clock step nor a node with the wrong date makes
/// a wait start over at each sync.
#[derive(Default)]
pub(crate) struct Stopwatch {
    now: Timestamp,
    ticks: Duration,
    ages: BTreeMap<(String, Timestamp), Duration>,
    /// What the previous plan asked about and this one has not yet. It is forgotten at the next.
    unasked: BTreeMap<(String, Timestamp), Duration>,
}

impl Stopwatch {
    pub(crate) fn at(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }

    /// Begins another plan, at this date and this reading of a monotonic clock.
    pub(crate) fn advance(&mut self, now: Timestamp, ticks: Duration) {
        let passed = ticks.saturating_sub(self.ticks);
        self.unasked = mem::take(&mut self.ages);
        self.unasked.values_mut().for_each(|age| *age = age.saturating_add(passed));
        (self.now, self.ticks) = (now, ticks);
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    pub(crate) fn ticks(&self) -> Duration {
        self.ticks
    }

    /// What is left of `delay`, counted from something that happened to `subject` at `since`.
    pub(crate) fn remaining(&mut self, delay: Duration, subject: &str, since: Timestamp) -> Duration {
        let age = self.ages.entry((subject.to_owned(), since)).or_insert_with_key(|key| {
            self.unasked.remove(key).unwrap_or_else(|| coracle_clock::elapsed(since, self.now))
        });
        delay.saturating_sub(*age)
    }
}

/// A stopwatch and an `M` for each object. One that is made anew under an old name starts afresh.
#[derive(Default)]
pub(crate) struct Memories<M>(Mutex<BTreeMap<ObjectKey, Entry<M>>>);

struct Entry<M> {
    uid: String,
    began: Instant,
    stopwatch: Stopwatch,
    memory: M,
}

impl<M: Default> Memories<M> {
    /// Runs a planner for `owner` at the date `now`.
    pub(crate) fn plan<T>(
        &self,
        owner: &dyn Object,
        now: Timestamp,
        planner: impl FnOnce(&mut Stopwatch, &mut M) -> T,
    ) -> T {
        self.with_entry(owner, |entry| {
            entry.stopwatch.advance(now, entry.began.elapsed());
            planner(&mut entry.stopwatch, &mut entry.memory)
        })
    }

    pub(crate) fn edit<T>(&self, owner: &dyn Object, edit: impl FnOnce(&mut M) -> T) -> T {
        self.with_entry(owner, |entry| edit(&mut entry.memory))
    }

    pub(crate) fn forget(&self, key: &ObjectKey) {
        self.0.lock().remove(key);
    }

    fn with_entry<T>(&self, owner: &dyn Object, then: impl FnOnce(&mut Entry<M>) -> T) -> T {
        let fresh = || Entry {
            uid: owner.uid().to_owned(),
            began: Instant::now(),
            stopwatch: Stopwatch::default(),
            memory: M::default(),
        };
        let mut entries = self.0.lock();
        let entry = entries.entry(owner.key()).or_insert_with(fresh);
        if entry.uid != owner.uid() {
            *entry = fresh();
        }
        then(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::builders::at;

    #[test]
    fn a_wait_runs_down_steadily_whatever_the_dates_say() {
        for (case, since, dates, expected) in [
            ("all is well", -2, [0, 4, 8], [8, 4, 0]),
            ("stored in the future", 9000, [0, 4, 8], [10, 6, 2]),
            ("the clock steps back", -2, [0, -500, -496], [8, 4, 0]),
            ("the clock steps forward", -2, [0, 500, 504], [8, 4, 0]),
        ] {
            let mut stopwatch = Stopwatch::default();
            let left = [0, 1, 2].map(|turn| {
                stopwatch.advance(at(dates[turn]), Duration::from_secs(4 * turn as u64));
                stopwatch.remaining(Duration::from_secs(10), "pod", at(since)).as_secs()
            });
            assert_eq!(left, expected, "{case}");
        }
    }
}
