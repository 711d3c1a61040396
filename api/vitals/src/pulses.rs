//! Tells a loop that hangs from one that has nothing to do.
//!
//! A loop holds a [`Step`] while it works, and none while it waits for work.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Far more than a request with all its retries takes, even on a disk that needs 10 s to sync.
const PATIENCE: Duration = Duration::from_secs(180);

/// The steps that are under way. Clones share them.
#[derive(Clone, Default)]
pub struct Pulses(Arc<Mutex<Steps>>);

#[derive(Default)]
struct Steps {
    begun: u64,
    open: BTreeMap<u64, (&'static str, Instant)>,
}

/// It ends when it is dropped.
#[must_use]
pub struct Step {
    pulses: Pulses,
    number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hang {
    pub name: &'static str,
    pub lasted: Duration,
}

impl Pulses {
    pub fn begin(&self, name: &'static str) -> Step {
        let mut steps = self.0.lock();
        steps.begun += 1;
        let number = steps.begun;
        steps.open.insert(number, (name, Instant::now()));
        Step { pulses: self.clone(), number }
    }

    /// The loop that has gone longest without progress, if that is too long.
    pub fn hang(&self) -> Option<Hang> {
        let (name, since) = self.0.lock().open.values().copied().min_by_key(|(_, since)| *since)?;
        Some(Hang { name, lasted: since.elapsed() }).filter(|hang| hang.lasted > PATIENCE)
    }
}

impl Step {
    /// For a step that is long by nature: a part of it is done.
    pub fn progress(&self) {
        self.pulses.0.lock().open.entry(self.number).and_modify(|(_, since)| *since = Instant::now());
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.pulses.0.lock().open.remove(&self.number);
    }
}

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} has made no progress for {} s", self.name, self.lasted.as_secs())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_step_without_progress_is_a_hang() {
        let pulses = Pulses::default();
        drop(pulses.begin("idle"));
        let (slow, stuck) = (pulses.begin("slow"), pulses.begin("stuck"));
        sleep(PATIENCE).await;
        assert_eq!(pulses.hang(), None);
        slow.progress();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(pulses.hang().unwrap().to_string(), "the stuck has made no progress for 181 s");
        drop(stuck);
        assert_eq!(pulses.hang(), None);
    }
}
