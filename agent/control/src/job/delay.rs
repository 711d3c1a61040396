//! How long a Job waits after its pods have failed.

use std::{fmt, sync::Arc, time::Duration};

use coracle_client::{Object, retry::Backoff};
use coracle_clock::Timestamp;
use coracle_model::{annotations::FailureRun, pod::PodExt};
use jiff::SignedDuration;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};

use super::{
    policy::failed_containers,
    tally::{Failure, Tally},
};
use crate::{
    pod_status::containers,
    workload::{Stopwatch, amount},
};

const DELAY: Backoff = Backoff::seconds(10, 600);

/// A pod that a Job would create, but for the delay after failures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NextTry {
    pub wait: Duration,
    /// Set if the Job limits failures for each index; the tries are then those of this index.
    pub index: Option<usize>,
    pub tries_used: usize,
    pub tries_allowed: usize,
}

impl fmt::Display for NextTry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("next try")?;
        if let Some(index) = self.index {
            write!(f, " of index {index}")?;
        }
        let seconds = self.wait.as_millis().div_ceil(1000);
        write!(f, " in {seconds}s ({} of {} tries used)", self.tries_used, self.tries_allowed)
    }
}

/// The wait that holds back a whole Job.
pub(super) fn of_job(tally: &Tally, run: &FailureRun, time: &mut Stopwatch) -> Option<NextTry> {
    let wait = time.remaining(DELAY.after(run.failures), "failure", run.finished_at);
    let tries_allowed = amount(tally.spec.backoff_limit) + 1;
    (!wait.is_zero()).then(|| NextTry { wait, index: None, tries_used: tally.failures(), tries_allowed })
}

/// The wait of the index whose last pod this was.
pub(super) fn of_index(tally: &Tally, last: &Failure, time: &mut Stopwatch) -> Option<NextTry> {
    let failures = last.so_far();
    let wait = time.remaining(DELAY.after(failures.total()), last.pod.uid(), finished_by(last.pod));
    let tries_allowed = amount(tally.spec.backoff_limit_per_index) + 1;
    (!wait.is_zero()).then_some(NextTry {
        wait,
        index: last.index,
        tries_used: failures.counted as usize,
        tries_allowed,
    })
}

pub(super) fn stored_run(job: &Job) -> Option<FailureRun> {
    FailureRun::parse(job.annotation(FailureRun::KEY)?).ok().filter(|run| run.job == job.uid())
}

/// The Job's run of failures once these pods are recorded. A success ends the run, but what failed after it counts.
pub(super) fn extended_run(
    job: &Job,
    successes: &[&Arc<Pod>],
    failures: &[&Failure],
    now: Timestamp,
) -> Option<FailureRun> {
    let stored = stored_run(job);
    let is_known = |failure: &Failure| stored.iter().flat_map(|run| &run.ignored).any(|uid| uid == failure.pod.uid());
    let ends: Vec<_> =
        failures.iter().filter(|failure| !is_known(failure)).map(|failure| finished_by(failure.pod)).collect();
    let last_success = successes.iter().map(|pod| finished_by(pod)).max();

    let earlier = stored.as_ref().filter(|_| last_success.is_none()).map_or(0, |run| run.failures);
    let later = ends.iter().filter(|end| Some(**end) > last_success).count();
    let (finished_at, ignored) = match ends.iter().max() {
        Some(last) => {
            let ignored = failures.iter().filter(|failure| failure.is_ignored());
            // Pods of two nodes may be reported out of order. A stored date in the future says nothing.
            let before = stored.map(|run| run.finished_at).filter(|before| *before <= now);
            (
                now.min(*last).max(before.unwrap_or(Timestamp::MIN)),
                ignored.map(|failure| failure.pod.uid().to_owned()).collect(),
            )
        }
        None => stored.map(|run| (run.finished_at, run.ignored))?,
    };
    let failures = earlier.saturating_add(later.try_into().unwrap_or(u32::MAX));
    Some(FailureRun { job: job.uid().to_owned(), failures, finished_at, ignored })
}

/// A moment by which the pod had finished. Stored dates are cut to the second, so it is the end of that second.
fn finished_by(pod: &Pod) -> Timestamp {
    let unready = || {
        pod.condition("Ready").filter(|ready| ready.status == "False")?.last_transition_time.as_ref().map(|time| time.0)
    };
    let deleted = || {
        let grace = SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
        pod.metadata.deletion_timestamp.as_ref()?.0.checked_sub(grace).ok()
    };
    // A node whose clock is far behind reports an end from before the pod existed.
    let stated = last_exit(pod).or_else(unready).or_else(deleted).unwrap_or(Timestamp::MIN).max(pod.created_at());
    stated.checked_add(SignedDuration::from_secs(1)).unwrap_or(stated)
}

/// When the last main container or sidecar ended, if they all have.
fn last_exit(pod: &Pod) -> Option<Timestamp> {
    let inits = || pod.spec.iter().flat_map(|spec| &spec.init_containers).flatten();
    let is_plain_init =
        |name: &str| inits().any(|init| init.name == name && init.restart_policy.as_deref() != Some("Always"));
    containers(pod).filter(|container| !is_plain_init(&container.name)).try_fold(None, |latest, container| {
        let ended = container.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0;
        Some(latest.max(Some(ended)))
    })?
}

/// The last of these failures to happen.
pub(super) fn latest<'a, 'b>(failures: &[&'a Failure<'b>]) -> Option<&'a Failure<'b>> {
    failures.iter().copied().max_by_key(|failure| finished_by(failure.pod))
}

/// How a failed pod ended, as the rest of a sentence about it.
pub(super) fn how_it_ended(pod: &Pod) -> String {
    let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref());
    match (failed_containers(pod).next(), reason) {
        _ if pod.is_deleting() => "was deleted".to_owned(),
        (_, Some(reason)) => format!("failed ({})", reason.escape_debug()),
        (Some((_, code)), None) => format!("failed with exit code {code}"),
        (None, None) => "failed".to_owned(),
    }
}
