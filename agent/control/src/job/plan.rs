//! One sync of a Job as data, worked out from the Job, its pods and the time.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_clock::Timestamp;
use coracle_model::{annotations::FailureRun, pod::PodExt};
use k8s_openapi::{
    api::{
        batch::v1::{Job, JobStatus, UncountedTerminatedPods},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::{
    BURST, TRACKING, adjust,
    delay::{self, NextTry},
    outcome::{Outcome, holding, set_condition},
    tally::{Failure, Tally},
};
use crate::workload::{Stopwatch, count, template::Taken, unless_zero};

/// The steps are listed in the order in which they must happen.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) create: Vec<Pod>,
    /// Surplus pods. They lose the finalizer before they are deleted, so that they are no failures.
    pub(super) discard: Vec<Arc<Pod>>,
    /// As of the snapshot, without the effect of the steps above.
    pub(super) status: JobStatus,
    /// Stored in one write with the status.
    pub(super) run: Option<FailureRun>,
    /// Pods that the status accounts for, and that lose the finalizer.
    pub(super) release: Vec<Arc<Pod>>,
    /// Pods that still run though the outcome is settled. The outcome is stored first: if their end were seen
    /// without it, after a crash, it could pass for failures and decide the Job another way.
    pub(super) stop: Vec<Arc<Pod>>,
    pub(super) waits: Vec<Wait>,
    pub(super) wake_after: Option<Duration>,
}

pub(super) struct Wait {
    pub(super) next_try: NextTry,
    /// The failed pod that began it, while that is not yet accounted for.
    pub(super) cause: Option<Arc<Pod>>,
}

/// When a Job that is waiting out a failure will create its next pod. `pods` are those that it controls.
pub fn next_try(job: &Job, pods: &[Arc<Pod>], now: Timestamp) -> Option<NextTry> {
    if !super::is_ours(job) || super::is_over(job) {
        return None;
    }
    let waits = plan(job, pods, &|_| false, &mut Stopwatch::at(now))?.waits;
    waits.into_iter().map(|wait| wait.next_try).min_by_key(|next_try| next_try.wait)
}

/// Plans for a Job that is neither finished nor being deleted. None if it has no spec.
pub(super) fn plan(job: &Job, pods: &[Arc<Pod>], taken: Taken, time: &mut Stopwatch) -> Option<Plan> {
    let mut plan = Plan { status: job.status.clone().unwrap_or_default(), ..Plan::default() };
    let mut tally = Tally::new(job.spec.as_ref()?, &plan.status, pods);
    // As it will be stored.
    let now = Timestamp::from_second(time.now().as_second()).unwrap_or_default();

    let deadline = plan.time_left(&tally, now, time);
    let outcome = Outcome::of(&tally, &plan.status, deadline.is_some_and(|left| left.is_zero()));
    if let Some(outcome) = outcome {
        plan.wind_up(&mut tally, &outcome, now);
        plan.run = delay::stored_run(job);
        return Some(plan);
    }

    if tally.is_suspended() {
        set_condition(&mut plan.status, "Suspended", true, "JobSuspended", "Job suspended", now);
    }
    let held = tally.awaiting_replacement();
    let recorded = plan.record(&tally, &held);
    if tally.spec.backoff_limit_per_index.is_none() {
        plan.run = delay::extended_run(job, &recorded.successes, &recorded.failures, time.now());
    }
    // Asked at every sync, wanted or not, so that the stopwatch keeps following these dates.
    let job_wait = plan.run.as_ref().and_then(|run| delay::of_job(&tally, run, time));
    let index_waits =
        held.iter().filter_map(|(index, last)| Some((*index, delay::of_index(&tally, last, time)?))).collect();

    plan.discard = adjust::surplus(&tally);
    let vacancies = if plan.discard.is_empty() { adjust::vacancies(&tally) } else { Vec::new() };
    match job_wait {
        _ if vacancies.is_empty() => {}
        Some(next_try) => {
            let cause = delay::latest(&recorded.failures).map(|failure| failure.pod.clone());
            plan.waits.push(Wait { next_try, cause });
        }
        None => plan.fill(job, &tally, vacancies, &held, index_waits, taken),
    }
    plan.wake_after = plan.waits.iter().map(|wait| wait.next_try.wait).chain(deadline).min();
    Some(plan)
}

/// The pods that one status write accounts for.
struct Recorded<'a> {
    successes: Vec<&'a Arc<Pod>>,
    failures: Vec<&'a Failure<'a>>,
}

impl Plan {
    /// Starts the Job's clock if it begins or resumes now. Returns the time to its deadline, if one is running.
    fn time_left(&mut self, tally: &Tally, now: Timestamp, time: &mut Stopwatch) -> Option<Duration> {
        let is_decided =
            holding(&self.status, "SuccessCriteriaMet").or(holding(&self.status, "FailureTarget")).is_some();
        if tally.is_suspended() || is_decided {
            return None;
        }
        if self.status.start_time.is_none() || holding(&self.status, "Suspended").is_some() {
            self.status.start_time = Some(Time(now));
            set_condition(&mut self.status, "Suspended", false, "JobResumed", "Job resumed", now);
        }
        let allowed = Duration::from_secs(tally.spec.active_deadline_seconds?.try_into().unwrap_or(0));
        Some(time.remaining(allowed, "start", self.status.start_time.as_ref()?.0))
    }

    /// Stops what still runs, and ends the Job once everything has stopped and been counted.
    fn wind_up(&mut self, tally: &mut Tally, outcome: &Outcome, now: Timestamp) {
        outcome.announce(&mut self.status, now);
        let unfinished = std::mem::take(&mut tally.unfinished);
        if outcome.success {
            tally.spent.extend(unfinished);
        } else {
            unfinished.into_iter().for_each(|pod| tally.add_failure(pod));
        }
        let recorded = self.record(tally, &BTreeMap::new());

        let is_let_go =
            |pod: &&Arc<Pod>| !pod.has_finalizer(TRACKING) || self.release.iter().any(|other| Arc::ptr_eq(pod, other));
        self.stop = tally.active.iter().copied().filter(is_let_go).take(BURST).cloned().collect();
        let all_counted = recorded.failures.len() == tally.new_failures.len()
            && self.status.uncounted_terminated_pods == Some(UncountedTerminatedPods::default());
        if all_counted && tally.active.is_empty() && tally.terminating.is_empty() {
            outcome.conclude(&mut self.status, now);
        }
    }

    /// Brings the status up to date, and releases the pods that it then accounts for. `held` ones are left for later.
    fn record<'a>(&mut self, tally: &'a Tally, held: &BTreeMap<usize, &Failure>) -> Recorded<'a> {
        let (mut succeeded, mut failed) = (tally.succeeded.listed.clone(), tally.failed.listed.clone());
        let mut room = BURST.saturating_sub(succeeded.len() + failed.len());
        let mut successes = tally.new_successes.clone();
        // The set of completed indexes counts an Indexed Job's successes once, without a list.
        if !tally.is_indexed() {
            successes.truncate(room);
            room -= successes.len();
            succeeded.extend(&successes);
        }
        let is_held = |failure: &Failure| {
            failure.index.and_then(|index| held.get(&index)).is_some_and(|last| Arc::ptr_eq(last.pod, failure.pod))
        };
        let failures: Vec<_> = tally.new_failures.iter().filter(|failure| !is_held(failure)).take(room).collect();
        failed.extend(failures.iter().filter(|failure| !failure.is_ignored()).map(|failure| failure.pod));

        let known = tally.succeeded.listed.iter().chain(&tally.failed.listed).chain(&tally.spent).chain(&successes);
        self.release = known.copied().chain(failures.iter().map(|failure| failure.pod)).cloned().collect();

        let uids = |pods: Vec<&Arc<Pod>>| {
            let mut uids: Vec<_> = pods.iter().map(|pod| pod.uid().to_owned()).collect();
            uids.sort();
            Some(uids).filter(|uids| !uids.is_empty())
        };
        let status = &mut self.status;
        status.uncounted_terminated_pods =
            Some(UncountedTerminatedPods { succeeded: uids(succeeded), failed: uids(failed) });
        status.succeeded = unless_zero(count(tally.succeeded.counted));
        status.failed = unless_zero(count(tally.failed.counted));
        status.active = unless_zero(count(tally.active.len()));
        status.ready = Some(count(tally.active.iter().filter(|pod| pod.is_ready()).count()));
        status.terminating = Some(count(tally.terminating.len()));
        status.completed_indexes = Some(tally.completed_indexes.to_string()).filter(|text| !text.is_empty());
        status.failed_indexes = tally.spec.backoff_limit_per_index.map(|_| tally.failed_indexes.to_string());
        Recorded { successes, failures }
    }

    /// Creates a pod for each vacancy whose index is not waiting.
    fn fill(
        &mut self,
        job: &Job,
        tally: &Tally,
        vacancies: Vec<Option<usize>>,
        held: &BTreeMap<usize, &Failure>,
        mut waits: BTreeMap<usize, NextTry>,
        taken: Taken,
    ) {
        // A pod's name follows from how many came before it, which does not change as those finish. That number
        // falls when pods are discarded or ignored, but then the generation or the last failure has changed.
        let before = tally.successes() + tally.failures() + tally.active.len();
        let generation = job.metadata.generation.unwrap_or(0);
        let last_failure = self.run.as_ref().map_or(0, |run| run.finished_at.as_nanosecond());
        for index in vacancies {
            let last = index.and_then(|index| held.get(&index));
            if let Some(next_try) = index.and_then(|index| waits.remove(&index)) {
                self.waits.push(Wait { next_try, cause: last.map(|last| last.pod.clone()) });
                continue;
            }
            let earlier =
                tally.spec.backoff_limit_per_index.map(|_| last.map(|last| last.so_far()).unwrap_or_default());
            let ordinal = earlier.map_or(before + self.create.len(), |earlier| earlier.total() as usize);
            let seed = format!("{} {generation} {last_failure} {} {ordinal}", job.uid(), index.unwrap_or(0));
            let taken = |name: &str| taken(name) || self.create.iter().any(|pod| pod.name() == name);
            let pod = adjust::new_pod(job, tally, index, earlier, &seed, &taken);
            self.create.push(pod);
        }
    }
}
