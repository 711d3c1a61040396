//! The date, and waits that are measured from a stored date.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Watched;

/// The start of 2026. A clock that shows less has not been set.
pub const EARLIEST_DATE: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// Tells the date. Clones share one clock.
#[derive(Clone)]
pub struct Clock {
    /// None for the system's clock.
    origin: Option<Arc<Mutex<Reading>>>,
    memory: Option<Arc<Memory>>,
}

/// A date, and when it was true.
struct Reading(Timestamp, Instant);

struct Memory {
    last: Mutex<Reading>,
    latest_expiry: Watched<Timestamp>,
}

impl Reading {
    fn of(date: Timestamp) -> Self {
        Self(date, Instant::now())
    }

    fn now(&self) -> Timestamp {
        self.0.checked_add(self.1.elapsed()).unwrap_or(Timestamp::MAX)
    }
}

impl Clock {
    pub fn system() -> Self {
        Self { origin: None, memory: None }
    }

    /// A clock that shows `start` now, and then moves with tokio's time.
    pub fn starting_at(start: Timestamp) -> Self {
        Self { origin: Some(Arc::new(Mutex::new(Reading::of(start)))), memory: None }
    }

    /// The same clock, but while that is not set it counts on from the last date that it showed, or from `known`.
    /// A clock that is set is always believed, so a wrong step forward lasts only until it is corrected.
    pub fn or_from(self, known: Timestamp) -> Self {
        let memory = Memory { last: Mutex::new(Reading::of(known)), latest_expiry: Watched::default() };
        Self { memory: Some(Arc::new(memory)), ..self }
    }

    pub fn now(&self) -> Timestamp {
        let shown = self.shown();
        let Some(memory) = &self.memory else { return shown };
        if shown < EARLIEST_DATE {
            return memory.last.lock().now();
        }
        *memory.last.lock() = Reading::of(shown);
        shown
    }

    fn shown(&self) -> Timestamp {
        self.origin.as_ref().map_or_else(Timestamp::now, |origin| origin.lock().now())
    }

    /// If not, the real date may be any later one than [`Clock::now`].
    pub fn is_set(&self) -> bool {
        self.shown() >= EARLIEST_DATE
    }

    /// Whether a credential that ends at `end` has expired. A clock made by [`Clock::or_from`] takes note if so.
    pub fn has_expired(&self, end: Timestamp) -> bool {
        let now = self.now();
        if let Some(memory) = self.memory.as_ref().filter(|_| end <= now) {
            memory.latest_expiry.send_if_modified(|latest| {
                // One in the future was noted while the clock was ahead.
                let is_news = *latest < end || now < *latest;
                *latest = if is_news { end } else { *latest };
                is_news
            });
        }
        end <= now
    }

    /// The latest end of a credential that was found expired.
    pub fn latest_expiry(&self) -> Timestamp {
        self.memory.as_ref().map(|memory| *memory.latest_expiry.borrow()).unwrap_or_default()
    }

    /// Waits until [`Clock::latest_expiry`] is another than `seen`.
    pub async fn expiry_other_than(&self, seen: Timestamp) {
        let Some(memory) = &self.memory else { return std::future::pending().await };
        let mut changes = memory.latest_expiry.subscribe();
        while self.latest_expiry() == seen {
            changes.changed().await;
        }
    }

    /// Steps a clock made by [`Clock::starting_at`], as NTP would. The system's clock is left alone.
    pub fn step(&self, by: SignedDuration) {
        if let Some(origin) = &self.origin {
            let date = &mut origin.lock().0;
            *date = date.checked_add(by).unwrap_or(*date);
        }
    }
}

impl std::fmt::Debug for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Clock({})", self.shown())
    }
}

/// The form of HTTP's `Date` header.
pub fn http_date(date: Timestamp) -> Option<String> {
    rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&date).ok()
}

pub fn from_http_date(text: &[u8]) -> Option<Timestamp> {
    rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
}

/// The time from `since` to `now`; zero if `since` lies in the future, as after a clock step.
pub fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or(Duration::ZERO)
}

/// What is left of `delay`, counted from `since`. A date in the future never makes it more than `delay`.
pub fn remaining(delay: Duration, since: Timestamp, now: Timestamp) -> Duration {
    delay.saturating_sub(elapsed(since, now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_virtual_clock_follows_paused_time_and_steps() {
        let clock = Clock::starting_at(Timestamp::UNIX_EPOCH);
        tokio::time::sleep(Duration::from_secs(90)).await;
        clock.clone().step(SignedDuration::from_secs(-30));
        assert_eq!(clock.now().as_second(), 60);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unset_clock_counts_on_from_the_last_date_and_a_set_one_is_believed() {
        let (year, minute) = (SignedDuration::from_hours(365 * 24), Duration::from_secs(60));
        let (known, machine) = (EARLIEST_DATE + year, Clock::starting_at(Timestamp::UNIX_EPOCH));
        let clock = machine.clone().or_from(known);
        tokio::time::sleep(minute).await;
        assert_eq!((clock.now(), clock.is_set()), (known + minute, false));
        for years in [200, -140] {
            machine.step(year * years);
            assert_eq!((clock.now(), clock.is_set()), (machine.now(), true));
        }
        let last = clock.now();
        machine.step(year * -60);
        tokio::time::sleep(minute).await;
        assert_eq!(clock.now(), last + minute);
    }

    #[test]
    fn a_date_in_the_future_never_lengthens_a_wait() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (since, now, left) in [(100, 104, 6), (100, 110, 0), (100, 500, 0), (9000, 100, 10)] {
            assert_eq!(remaining(Duration::from_secs(10), at(since), at(now)).as_secs(), left, "{since} to {now}");
        }
    }
}
