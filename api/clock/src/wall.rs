//! The date, and waits that are measured from a stored date.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Tells the date. Clones share one clock.
#[derive(Clone, Debug)]
pub struct Clock(Option<Arc<Mutex<(Timestamp, Instant)>>>);

impl Clock {
    pub fn system() -> Self {
        Self(None)
    }

    /// A clock that shows `start` now, and then moves with tokio's time.
    pub fn starting_at(start: Timestamp) -> Self {
        Self(Some(Arc::new(Mutex::new((start, Instant::now())))))
    }

    pub fn now(&self) -> Timestamp {
        let Some(origin) = &self.0 else { return Timestamp::now() };
        let (date, instant) = *origin.lock();
        date.checked_add(instant.elapsed()).unwrap_or(Timestamp::MAX)
    }

    /// Steps a clock made by [`Clock::starting_at`], as NTP would. The system's clock is left alone.
    pub fn step(&self, by: SignedDuration) {
        if let Some(origin) = &self.0 {
            let date = &mut origin.lock().0;
            *date = date.checked_add(by).unwrap_or(*date);
        }
    }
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

    #[test]
    fn a_date_in_the_future_never_lengthens_a_wait() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (since, now, left) in [(100, 104, 6), (100, 110, 0), (100, 500, 0), (9000, 100, 10)] {
            assert_eq!(remaining(Duration::from_secs(10), at(since), at(now)).as_secs(), left, "{since} to {now}");
        }
    }
}
