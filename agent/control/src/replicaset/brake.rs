//! Slows down the round of creating pods that a node fails at once, each turn of which is written to flash.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{Object, retry::Backoff};
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::Pod;

const DELAY: Backoff = Backoff::seconds(1, 5 * 60);
/// A pod that lasts this long was no waste.
const INFANCY: Duration = Duration::from_secs(10 * 60);
/// Longer than the longest delay and an infancy together, so that a steady failure is never forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(20 * 60);

/// Times are monotonic.
#[derive(Default)]
pub(super) struct Brake {
    generation: Option<i64>,
    /// The pods made since the last failure, and when. So pods that fail together count once.
    young: BTreeMap<String, Duration>,
    failures: u32,
    failed_at: Duration,
}

impl Brake {
    /// Begins a plan, and returns the pod whose failure is news. A new generation starts afresh.
    pub(super) fn advance<'a>(
        &mut self,
        generation: Option<i64>,
        pods: &'a [Arc<Pod>],
        now: Duration,
    ) -> Option<&'a Pod> {
        if generation != self.generation || now.saturating_sub(self.failed_at) > FORGET_AFTER {
            (self.generation, self.failures) = (generation, 0);
        }
        let mut before = std::mem::take(&mut self.young);
        for pod in pods.iter().filter(|pod| !pod.is_deleting()) {
            match before.remove_entry(pod.name()).filter(|(_, made)| now.saturating_sub(*made) < INFANCY) {
                Some(_) if pod.is_finished() => {
                    self.young.clear();
                    (self.failures, self.failed_at) = (self.failures.saturating_add(1), now);
                    return Some(pod);
                }
                young => self.young.extend(young),
            }
        }
        None
    }

    /// How long no pod may be created. The first failure costs nothing.
    pub(super) fn holds_for(&self, now: Duration) -> Duration {
        DELAY.after(self.failures.saturating_sub(1)).saturating_sub(now.saturating_sub(self.failed_at))
    }

    pub(super) fn note_created(&mut self, pods: &[Pod], now: Duration) {
        self.young.extend(pods.iter().map(|pod| (pod.name().to_owned(), now)));
    }
}
