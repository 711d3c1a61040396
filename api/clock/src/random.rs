//! Randomness for names, identifiers and jitter. It is not fit for secrets.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use ring::rand::{SecureRandom, SystemRandom};

/// A source of random numbers. Clones share one sequence.
#[derive(Clone, Debug)]
pub struct Random(Option<Arc<Mutex<fastrand::Rng>>>);

impl Random {
    /// Numbers from the kernel.
    pub fn system() -> Self {
        Self(None)
    }

    /// The same sequence for the same seed.
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)))))
    }

    pub fn u64(&self) -> u64 {
        if let Some(generator) = &self.0 {
            return generator.lock().u64(..);
        }
        let mut bytes = [0; 8];
        SystemRandom::new().fill(&mut bytes).expect("getrandom blocks until it is ready, and then cannot fail");
        u64::from_ne_bytes(bytes)
    }

    /// A number in `0..bound`, or 0 if that is empty.
    pub fn below(&self, bound: usize) -> usize {
        ((u128::from(self.u64()) * bound as u128) >> 64) as usize
    }

    /// `duration`, stretched by a random share of itself of at most `factor`.
    pub fn stretch(&self, duration: Duration, factor: f64) -> Duration {
        let unit = (self.u64() >> 11) as f64 / (1u64 << 53) as f64;
        duration.saturating_add(duration.mul_f64(unit * factor))
    }

    /// A version 4 UUID.
    pub fn uuid(&self) -> String {
        let (high, low) = (self.u64() & !0xf000 | 0x4000, self.u64() >> 2 | 1 << 63);
        let hex = format!("{high:016x}{low:016x}");
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_replays_and_the_system_does_not() {
        assert_eq!(Random::seeded(7).uuid(), Random::seeded(7).uuid());
        assert_ne!(Random::system().uuid(), Random::system().uuid());
    }

    #[test]
    fn values_stay_in_their_ranges() {
        let random = Random::seeded(1);
        for _ in 0..1000 {
            assert!(random.below(3) < 3);
            assert!((100..=110).contains(&random.stretch(Duration::from_millis(100), 0.1).as_millis()));
            let uuid = random.uuid();
            assert!(uuid.len() == 36 && &uuid[14..15] == "4" && "89ab".contains(&uuid[19..20]), "{uuid}");
        }
    }
}
