//! A Job keeps to its parallelism, its limit and its delays, and counts each pod once.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;

use super::{Change, Fact, Fields, IGNORED_CODE, JOBS, PODS, SERVER, Verdict, World, require};

#[derive(Default)]
pub struct Jobs(BTreeMap<String, Job>);

struct Job {
    stored: Arc<Value>,
    /// The highest parallelism that it has had.
    widest: usize,
    /// It was suspended or scaled, so it may have discarded pods.
    is_edited: bool,
    /// Every pod that it has ever had, oldest first.
    tries: Vec<Try>,
}

struct Try {
    pod: Arc<Value>,
    created: Duration,
    /// When its container exits if left alone, and with what code.
    exit: Option<(Duration, i64)>,
    /// When the store first showed that it no longer takes up a place in the Job.
    ended: Option<Duration>,
    succeeded: Option<Duration>,
    released: Option<Duration>,
    was_deleted_first: bool,
    was_disrupted: bool,
    is_discarded: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Failure,
    IgnoredFailure,
}

impl Jobs {
    pub fn observe(&mut self, world: &World, fact: &Fact) -> Verdict {
        match fact {
            Fact::Write(change) if change.collection == JOBS => return self.job_written(change),
            Fact::Write(change) if change.collection == PODS => return self.pod_written(world, change),
            Fact::Started(start) => {
                let mut tries = self.0.values_mut().flat_map(|job| &mut job.tries);
                if let Some(attempt) = tries.find(|attempt| attempt.pod.uid() == start.pod) {
                    attempt.exit = start.exits.map(|(after, code)| (world.now + after, code.into()));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn job_written(&mut self, change: &Change) -> Verdict {
        let stored = change.latest();
        if change.new.is_none() || stored.is_deleting() {
            self.0.remove(stored.uid());
            return Ok(());
        }
        let fresh = || Job { stored: stored.clone(), widest: 0, is_edited: false, tries: Vec::new() };
        let job = self.0.entry(stored.uid().into()).or_insert_with(fresh);
        job.is_edited |= job.stored["spec"] != stored["spec"];
        job.widest = job.widest.max(stored["spec"]["parallelism"].count());
        job.stored = stored.clone();
        job.check_counts()
    }

    fn pod_written(&mut self, world: &World, change: &Change) -> Verdict {
        let pod = change.latest();
        let Some(job) = self.0.get_mut(pod.owner()) else { return Ok(()) };
        if change.old.is_none() {
            job.check_creation(world, pod)
                .map_err(|why| format!("Job {} {why}, with pod {}", job.stored.name(), pod.name()))?;
            job.tries.push(Try::new(pod.clone(), world.now));
        }
        let (waits, status) = (job.waits_for_terminating(), &job.stored["status"]);
        let Some(attempt) = job.tries.iter_mut().find(|attempt| attempt.pod.uid() == pod.uid()) else { return Ok(()) };
        attempt.pod = pod.clone();
        attempt.was_deleted_first |= pod.is_deleting() && !pod.is_finished();
        attempt.was_disrupted |= pod.holds("DisruptionTarget");
        let first = |time: &mut Option<Duration>, is_so: bool| *time = time.or(is_so.then_some(world.now));
        first(&mut attempt.ended, pod.is_finished() || (pod.is_deleting() && !waits) || change.new.is_none());
        first(&mut attempt.succeeded, pod.phase() == "Succeeded");
        if attempt.released.is_none() && (!pod.is_tracked() || change.new.is_none()) {
            attempt.released = Some(world.now);
            let mut listed =
                ["succeeded", "failed"].into_iter().flat_map(|list| status["uncountedTerminatedPods"][list].items());
            let is_complete = index(pod).is_some_and(|index| status["completedIndexes"].indexes().contains(&index));
            let is_counted = listed.any(|uid| uid == pod.uid()) || (is_complete && attempt.succeeded.is_some());
            // As in Kubernetes, a surplus pod is let go uncounted, even if it has ended unseen in the meantime.
            attempt.is_discarded = !is_counted && (job.is_edited || is_decided(&job.stored));
        }
        Ok(())
    }

    /// No pod of a Job that is over has gone uncounted.
    pub fn check_final_counts(&self, world: &World) -> Verdict {
        for job in self.0.values().filter(|job| world.with_uid(JOBS, job.stored.uid()).is_some_and(is_decided)) {
            let (name, status) = (job.stored.name(), &job.stored["status"]);
            let (failures, counted) = (job.with(Outcome::Failure).count(), status["failed"].count());
            require!(counted >= failures, "Job {name} counts only {counted} of its {failures} failures");
            if job.stored.condition("Complete")["reason"] == "CompletionsReached" {
                let (wanted, counted) = (job.stored["spec"]["completions"].count().max(1), status["succeeded"].count());
                require!(counted >= wanted, "Job {name} is complete with {counted} of {wanted} successes");
            }
        }
        Ok(())
    }
}

fn index(pod: &Value) -> Option<usize> {
    pod.annotation("batch.kubernetes.io/job-completion-index").parse().ok()
}

fn is_decided(job: &Value) -> bool {
    job.holds("FailureTarget") || job.holds("SuccessCriteriaMet")
}

/// The wait after so many failures in a row.
fn delay(failures: usize) -> Duration {
    Duration::from_secs((5 << failures.min(7)).min(600))
}

impl Job {
    fn waits_for_terminating(&self) -> bool {
        self.stored["spec"]["podReplacementPolicy"] == "Failed"
    }

    /// None while it runs, and if Kubernetes' rules let it count either way or not at all.
    fn outcome(&self, attempt: &Try) -> Option<Outcome> {
        let is_excused = attempt.was_disrupted || attempt.pod.exit_code() == Some(IGNORED_CODE);
        if attempt.ended.is_none() || attempt.is_discarded {
            None
        } else if attempt.succeeded.is_some() {
            // It is a failure if the controller saw the deletion without the success.
            (!attempt.was_deleted_first || self.waits_for_terminating()).then_some(Outcome::Success)
        } else if is_excused && self.stored["spec"]["podFailurePolicy"].is_object() {
            Some(Outcome::IgnoredFailure)
        } else {
            Some(Outcome::Failure)
        }
    }

    fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Try> {
        self.tries.iter().filter(move |attempt| self.outcome(attempt) == Some(outcome))
    }

    fn failures(&self) -> impl Iterator<Item = &Try> {
        self.with(Outcome::Failure).chain(self.with(Outcome::IgnoredFailure))
    }

    fn check_counts(&self) -> Verdict {
        let (name, status) = (self.stored.name(), &self.stored["status"]);
        let [succeeded, failed] = ["succeeded", "failed"]
            .map(|way| status[way].count() + status["uncountedTerminatedPods"][way].items().len());
        let successes = self.tries.iter().filter(|attempt| attempt.succeeded.is_some()).count();
        require!(succeeded <= successes, "Job {name} counts {succeeded} successes, but had {successes}");
        // Once it has failed, the pods that it is about to stop count as failures.
        let ended =
            self.tries.iter().filter(|attempt| attempt.ended.is_some() || self.stored.holds("FailureTarget")).count();
        require!(succeeded + failed <= ended, "Job {name} counts {} pods, but {ended} have ended", succeeded + failed);
        if self.stored.condition("FailureTarget")["reason"] == "BackoffLimitExceeded" {
            let (spec, limit) = (&self.stored["spec"], self.stored["spec"]["backoffLimit"].count());
            let restarts_in_place = spec["template"]["spec"]["restartPolicy"] == "OnFailure";
            require!(
                restarts_in_place || failed > limit,
                "Job {name} gives up after {failed} failures, but may have {limit}"
            );
        }
        Ok(())
    }

    fn check_creation(&self, world: &World, pod: &Value) -> Verdict {
        let (spec, index) = (&self.stored["spec"], index(pod));
        require!(!is_decided(&self.stored), "goes on after its outcome is settled");
        let busy: Vec<_> = self.tries.iter().filter(|attempt| attempt.ended.is_none()).collect();
        require!(busy.len() < self.widest, "is over its parallelism of {}", self.widest);
        if let Some(completions) = spec["completions"].as_u64() {
            let done = self.with(Outcome::Success).count();
            require!(busy.len() + done < completions as usize, "is over its {completions} completions");
        }
        let is_same_index = |attempt: &&Try| index.is_some() && self::index(&attempt.pod) == index;
        let mut rivals = busy.iter().copied().chain(self.with(Outcome::Success));
        require!(!rivals.any(|attempt| is_same_index(&attempt)), "runs an index that is running or has succeeded");

        if let Some(limit) = spec["backoffLimitPerIndex"].as_u64() {
            // As in Kubernetes, only an index's latest pod carries its failures, so they go when that is discarded.
            let discarded = self.tries.iter().filter(is_same_index).rfind(|attempt| attempt.is_discarded);
            let is_carried =
                |attempt: &&Try| is_same_index(attempt) && discarded.is_none_or(|last| last.created < attempt.created);
            let counted = self.with(Outcome::Failure).filter(is_carried).count();
            require!(counted <= limit as usize, "is over its limit of {limit} for an index");
            return self.check_delay(world, self.failures().filter(is_carried).collect());
        }
        // A failure that the controller has not seen still takes up a place.
        let is_known =
            |attempt: &&Try| self.widest == 1 || attempt.released.is_some() || attempt.ended < Some(world.horizon);
        let limit = spec["backoffLimit"].count();
        let (all, known) = (self.with(Outcome::Failure).count(), self.with(Outcome::Failure).filter(is_known).count());
        require!(known <= limit && all + busy.len() < limit + self.widest, "is over its limit of {limit} failures");

        // A success ends the run of failures. Among pods that ran side by side, their dates tell which came after it.
        let last_success = self.tries.iter().filter_map(|attempt| attempt.succeeded).max();
        let is_in_run = |attempt: &&Try| match last_success {
            None => true,
            Some(success) if self.widest == 1 => attempt.created > success,
            Some(success) => attempt.finished() > success + world.skew() + Duration::from_secs(1),
        };
        self.check_delay(world, self.failures().filter(is_known).filter(is_in_run).collect())
    }

    fn check_delay(&self, world: &World, run: Vec<&Try>) -> Verdict {
        let (failures, delay) = (run.len(), delay(run.len()));
        // Each new failure has the controller read the dates anew.
        let last_release = run.iter().map(|attempt| attempt.released.unwrap_or(world.now)).max();
        for attempt in run {
            // As in Kubernetes, the delay counts from a date that a node stated, so it is short by as much as that
            // date was behind the server's clock when it was read. Once read, it must run on monotonic time.
            let is_read_once = self.widest == 1 && world.server_started <= attempt.created;
            let last_read = last_release.filter(|_| is_read_once).unwrap_or(world.now);
            let (least, most) = world.offsets(SERVER, attempt.created..=last_read);
            let (stated, _) = world.offsets(attempt.pod.node(), attempt.created..=attempt.ended.unwrap_or(world.now));
            let skew = Duration::from_secs(most.abs_diff(least.min(stated)));
            let waited = world.now.saturating_sub(attempt.finished());
            require!(
                waited + skew >= delay,
                "retries early: {waited:?} after {} ended, though {failures} failures call for {delay:?}",
                attempt.pod.name()
            );
        }
        Ok(())
    }
}

impl Try {
    fn new(pod: Arc<Value>, created: Duration) -> Self {
        let (exit, ended, succeeded, released) = Default::default();
        let (was_deleted_first, was_disrupted, is_discarded) = Default::default();
        Self { pod, created, exit, ended, succeeded, released, was_deleted_first, was_disrupted, is_discarded }
    }

    /// The earliest time from which Kubernetes may count its delay: its exit if it ended by itself, else its creation.
    fn finished(&self) -> Duration {
        let own_exit = self.exit.filter(|(_, code)| !self.was_deleted_first && self.pod.exit_code() == Some(*code));
        own_exit.map_or(self.created, |(at, _)| at)
    }
}
