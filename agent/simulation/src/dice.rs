//! The choices that a seed makes.

use std::time::Duration;

use coracle_clock::Random;

/// Clones share one sequence.
#[derive(Clone)]
pub struct Dice(Random);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Random::seeded(seed))
    }

    /// A sequence of its own, so that a change in one part of a run leaves the choices of the others alone.
    pub fn fork(&self) -> Self {
        Self::new(self.0.u64())
    }

    pub fn random(&self) -> Random {
        self.fork().0
    }

    /// Both ends are included.
    pub fn between(&self, low: usize, high: usize) -> usize {
        low + self.0.below(high - low + 1)
    }

    pub fn percent(&self, chance: usize) -> bool {
        self.0.below(100) < chance
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.0.below(choices.len())].clone()
    }

    /// A time of up to `most`, to the millisecond.
    pub fn within(&self, most: Duration) -> Duration {
        Duration::from_millis(self.between(0, most.as_millis() as usize) as u64)
    }

    pub fn seconds(&self, low: u64, high: u64) -> Duration {
        Duration::from_secs(low) + self.within(Duration::from_secs(high - low))
    }
}
