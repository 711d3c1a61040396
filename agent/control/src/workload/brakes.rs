//! Slows down the round of deleting and recreating a pod that keeps failing in one place: a node, or an ordinal.

use std::{collections::BTreeMap, time::Duration};

use coracle_client::retry::Backoff;

/// Times are monotonic. A healthy pod does not reset its place's count.
#[derive(Default)]
pub(crate) struct Brakes<Place> {
    generation: Option<i64>,
    /// For each place, how many pods were deleted, and when the last one was.
    places: BTreeMap<Place, (u32, Duration)>,
    now: Duration,
}

impl<Place: Ord> Brakes<Place> {
    /// Begins a plan. A new generation may have mended the cause, so it starts afresh, as does a place that has had no
    /// deletion for `forget_after`.
    pub(crate) fn advance(&mut self, generation: Option<i64>, now: Duration, forget_after: Duration) {
        let same = generation == self.generation;
        self.places.retain(|_, (_, last)| same && now.saturating_sub(*last) <= forget_after);
        (self.generation, self.now) = (generation, now);
    }

    /// Counts a deletion in this place, or tells how long it must wait.
    pub(crate) fn pass(&mut self, place: Place, delay: Backoff) -> Result<(), Duration> {
        let (deletions, last) = self.places.entry(place).or_default();
        let left = delay.after(*deletions).saturating_sub(self.now.saturating_sub(*last));
        if !left.is_zero() {
            return Err(left);
        }
        (*deletions, *last) = (deletions.saturating_add(1), self.now);
        Ok(())
    }
}
