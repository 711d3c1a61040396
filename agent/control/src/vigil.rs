//! A wait that ends in harm to a node or a pod, and so must not run out while the server could not listen.
//!
//! Monotonic time goes on while the process is stopped or starved, or while its requests hang. The only sign of that is
//! a look that comes late, and one timer would miss a stall that ends just before it fires. So the last stretch of a
//! wait is walked in short steps. A wait that is called off before then costs no wake-up.

use std::time::Duration;

use coracle_clock::Instant;

/// How long a node may be silent, and so also the time that every node gets to speak up after a stall.
pub(crate) const GRACE: Duration = Duration::from_secs(50);
const LAST_STRETCH: Duration = Duration::from_secs(35);
const STEP: Duration = Duration::from_secs(5);
/// A look that is later than this shows a stall.
const SLACK: Duration = Duration::from_secs(5);
/// Longer waits are cut to this, which an `Instant` can hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Copy)]
pub(crate) struct Vigil {
    end: Instant,
    next_look: Instant,
}

impl Vigil {
    pub(crate) fn begin(now: Instant, length: Duration) -> Self {
        let end = now + length.min(CENTURY);
        Self { end, next_look: now + step(end - now) }
    }

    /// How long until the next look is due.
    pub(crate) fn rest(&self, now: Instant) -> Duration {
        self.next_look.saturating_duration_since(now)
    }

    /// Returns when to look again, or None if the wait is over. A verdict that is not acted on promptly lapses.
    pub(crate) fn look(&mut self, now: Instant) -> Option<Duration> {
        if now > self.next_look + SLACK {
            self.end = self.end.max(now + GRACE);
        }
        self.next_look = self.end.min(now + step(self.end.saturating_duration_since(now)));
        (now < self.end).then(|| self.rest(now))
    }
}

fn step(left: Duration) -> Duration {
    if left > LAST_STRETCH { left - LAST_STRETCH } else { left.min(STEP) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_on_time_unless_a_stall_leaves_too_little_of_it() {
        for (case, length, stall, ends) in [
            ("undisturbed", 50, 0..0, 50),
            ("short", 3, 0..0, 3),
            ("none", 0, 0..0, 0),
            ("a hiccup", 50, 18..24, 50),
            ("a stall past the end", 50, 5..600, 650),
            ("a stall that ends just as the wait does", 50, 5..50, 100),
            ("a stall long before the end", 300, 5..200, 300),
            ("a stall shortly before the end", 300, 5..290, 340),
        ] {
            let (start, seconds) = (Instant::now(), Duration::from_secs);
            let (mut vigil, mut at) = (Vigil::begin(start, seconds(length)), 0);
            while let Some(rest) = vigil.look(start + seconds(at)) {
                at += rest.as_secs();
                at = if stall.contains(&at) { stall.end } else { at };
            }
            assert_eq!(at, ends, "{case}");
        }
    }

    #[test]
    fn the_longest_wait_does_not_overflow() {
        let now = Instant::now();
        assert!(Vigil::begin(now, Duration::MAX).look(now).is_some_and(|rest| rest > CENTURY / 2));
    }
}
