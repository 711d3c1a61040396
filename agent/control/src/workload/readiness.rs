//! When a ready pod counts as available.

use std::time::Duration;

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::Pod;

use super::Stopwatch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readiness {
    Unready,
    /// Ready, and available after this much longer.
    Warming(Duration),
    /// As `Warming`, but it may be serving already: its date is in the future, or its node is yet to be heard from.
    Unsure(Duration),
    Available,
}

impl Readiness {
    pub(crate) fn of(pod: &Pod, min_ready: Duration, time: &mut Stopwatch) -> Self {
        if !pod.is_ready() {
            return Self::Unready;
        }
        if min_ready.is_zero() {
            return Self::Available;
        }
        let since = pod.ready_since().unwrap_or(pod.created_at());
        match time.remaining(min_ready, pod.uid(), since) {
            Duration::ZERO => Self::Available,
            left if since > time.now() => Self::Unsure(left),
            left => Self::Warming(left),
        }
    }

    pub(crate) fn available_in(self) -> Option<Duration> {
        if let Self::Warming(left) | Self::Unsure(left) = self { Some(left) } else { None }
    }
}
