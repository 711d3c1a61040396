//! What a CronJob does now: which Jobs to delete, which to make, its status and when to look again.

use std::{sync::Arc, time::Duration};

use coracle_client::{Object, Severity, Typed};
use coracle_clock::{SignedDuration, Timestamp, elapsed};
use coracle_model::kinds::{Schedule, time_zone};
use jiff::tz::TimeZone;
use k8s_openapi::{
    api::{
        batch::v1::{CronJob, CronJobSpec, CronJobStatus, Job},
        core::v1::ObjectReference,
    },
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};

use crate::workload::{amount, template::set};

const SCHEDULED_AT: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// Timers follow monotonic time, so this bounds how late a step of the clock is noticed.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A stored time that lies further ahead than this came from a wrong clock, and must not hold up every run until then.
pub const AHEAD: Duration = Duration::from_secs(24 * 3600);

pub struct Snapshot<'a> {
    pub cron: &'a CronJob,
    /// Those that it controls.
    pub jobs: &'a [Arc<Job>],
    /// Whether any Job in its namespace has this name.
    pub taken: &'a dyn Fn(&str) -> bool,
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Memory {
    /// When the stored times were first seen to lie far ahead.
    ahead_since: Option<Timestamp>,
    /// The last run that an Event said was not started.
    complained_of: Option<Timestamp>,
}

#[derive(Default)]
pub struct Plan {
    /// Before anything is created.
    pub delete: Vec<Arc<Job>>,
    /// With the time that it is for.
    pub create: Option<(Job, Timestamp)>,
    pub status: CronJobStatus,
    pub events: Vec<(Severity, &'static str, String)>,
    pub wake_after: Option<Duration>,
}

pub fn plan(snapshot: &Snapshot, memory: &mut Memory) -> Plan {
    let (mut plan, cron) = (Plan::default(), snapshot.cron);
    let Some(spec) = &cron.spec else { return plan };
    plan.observe(snapshot);
    for (outcome, limit) in
        [("Complete", spec.successful_jobs_history_limit), ("Failed", spec.failed_jobs_history_limit)]
    {
        let mut ended: Vec<_> = snapshot.jobs.iter().filter(|job| outcome_of(job) == Some(outcome)).collect();
        // Jobs from a clock that was far ahead must not pass for the newest, and crowd out every later one.
        ended.sort_by_key(|job| {
            let is_plausible = scheduled_at(job).is_none_or(|due| elapsed(snapshot.now, due) < AHEAD);
            (is_plausible, job.status.as_ref().and_then(|status| Some(status.start_time.as_ref()?.0)), job.revision())
        });
        ended.truncate(ended.len().saturating_sub(limit.map_or(usize::MAX, |limit| amount(Some(limit)))));
        // A Job is the only trace of its run until the status has it.
        let is_recorded = |job: &&Arc<Job>| scheduled_at(job) <= last_schedule(cron.status.as_ref());
        plan.delete.extend(ended.into_iter().filter(|job| !job.is_deleting()).filter(is_recorded).cloned());
    }
    if spec.suspend != Some(true) {
        match timetable(spec) {
            Ok(timetable) => plan.schedule(snapshot, spec, &timetable, memory),
            Err((reason, message)) => plan.events.push((Severity::Warning, reason, message)),
        }
    }
    plan
}

impl Plan {
    /// The status follows from the Jobs, so a crash between making one and writing the status loses nothing.
    fn observe(&mut self, Snapshot { cron, jobs, now, .. }: &Snapshot) {
        let before = cron.status.clone().unwrap_or_default();
        for active in before.active.iter().flatten() {
            let name = active.name.as_deref().unwrap_or_default();
            match jobs.iter().find(|job| Some(job.uid()) == active.uid.as_deref()).map(|job| outcome_of(job)) {
                Some(Some(outcome)) => {
                    let message = format!("Saw completed job: {name}, condition: {outcome}");
                    self.events.push((Severity::Normal, "SawCompletedJob", message));
                }
                Some(None) => {}
                None => self.events.push((Severity::Normal, "MissingJob", format!("Active job went missing: {name}"))),
            }
        }
        let active: Vec<_> = jobs.iter().filter(|job| is_active(job)).map(|job| reference(job)).collect();
        let completions = jobs.iter().filter_map(|job| Some(job.status.as_ref()?.completion_time.as_ref()?.0));
        let runs = jobs.iter().filter_map(|job| scheduled_at(job));
        let latest = |stored: Option<Time>, seen: &mut dyn Iterator<Item = Timestamp>| {
            let all: Vec<_> = seen.chain(stored.map(|time| time.0)).collect();
            all.into_iter().max_by_key(|time| (elapsed(*now, *time) < AHEAD, *time)).map(Time)
        };
        self.status = CronJobStatus {
            active: Some(active).filter(|active| !active.is_empty()),
            last_schedule_time: latest(before.last_schedule_time, &mut { runs }),
            last_successful_time: latest(before.last_successful_time, &mut { completions }),
        };
    }

    fn schedule(&mut self, snapshot: &Snapshot, spec: &CronJobSpec, timetable: &Timetable, memory: &mut Memory) {
        let Snapshot { cron, jobs, taken, now } = *snapshot;
        let mut since = last_schedule(Some(&self.status)).unwrap_or(cron.created_at());
        memory.ahead_since = (elapsed(now, since) >= AHEAD).then(|| memory.ahead_since.unwrap_or(now).min(now));
        since = memory.ahead_since.unwrap_or(since);
        let due = timetable.latest(since, now);
        let next = timetable.after(due.unwrap_or(since));
        self.wake_after = next.map(|next| elapsed(now, next).min(LONGEST_WAIT));
        let Some(due) = due else { return };

        let mut complain = |severity, reason, message: String| {
            if memory.complained_of.replace(due) != Some(due) {
                self.events.push((severity, reason, message));
            }
        };
        let deadline = spec.starting_deadline_seconds.map(SignedDuration::from_secs);
        if deadline.is_some_and(|deadline| SignedDuration::from_secs(now.as_second() - due.as_second()) > deadline) {
            return complain(Severity::Warning, "MissSchedule", format!("Missed scheduled time to start a job: {due}"));
        }
        let (running, policy) = (jobs.iter().filter(|job| is_active(job)), spec.concurrency_policy.as_deref());
        if policy == Some("Forbid") && running.clone().next().is_some() {
            let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
            return complain(Severity::Normal, "JobAlreadyActive", message.into());
        }
        let job = job(cron, spec, due, &timetable.zone);
        if taken(job.name()) {
            let message = format!("Error creating job: the name {} is taken; delete that Job", job.name());
            return complain(Severity::Warning, "FailedCreate", message);
        }
        self.delete.extend(running.filter(|job| policy == Some("Replace") && !job.is_deleting()).cloned());
        self.create = Some((job, due));
    }
}

struct Timetable {
    schedule: Schedule,
    zone: TimeZone,
}

/// Without a zone it is UTC, so that a manifest means the same on every device.
fn timetable(spec: &CronJobSpec) -> Result<Timetable, (&'static str, String)> {
    let unknown = |name| ("UnknownTimeZone", format!("invalid timeZone: {name:?}; give a name such as Europe/Oslo"));
    let zone =
        spec.time_zone.as_ref().map_or(Ok(TimeZone::UTC), |name| time_zone(name).ok_or_else(|| unknown(name)))?;
    let unparseable = |why| ("UnparseableSchedule", format!("unparseable schedule: {:?} : {why}", spec.schedule));
    Ok(Timetable { schedule: Schedule::parse(&spec.schedule).map_err(unparseable)?, zone })
}

impl Timetable {
    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedule.next_after(time, &self.zone)
    }

    /// The last time after `since` that has come. However many were missed, finding it takes a few dozen steps.
    fn latest(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let first = self.after(since).filter(|first| *first <= now)?;
        if let Some(period) = self.schedule.period_seconds() {
            let passed = now.as_second() - first.as_second();
            return Timestamp::from_second(first.as_second() + passed - passed % period).ok();
        }
        // A time has come after `low`, and none after `high`.
        let (mut low, mut high) = (first.as_second() - 1, now.as_second());
        let after = |second| self.after(Timestamp::from_second(second).ok()?).filter(|time| *time <= now);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if after(middle).is_some() { low = middle } else { high = middle }
        }
        after(low)
    }
}

/// Its name stands for its time, so that no run is made twice.
fn job(cron: &CronJob, spec: &CronJobSpec, due: Timestamp, zone: &TimeZone) -> Job {
    let ObjectMeta { labels, mut annotations, .. } = spec.job_template.metadata.clone().unwrap_or_default();
    let local = due.display_with_offset(zone.to_offset(due)).to_string();
    set(&mut annotations, SCHEDULED_AT, local.replace("+00:00", "Z"));
    let metadata = ObjectMeta {
        name: Some(format!("{}-{}", cron.name(), due.as_second() / 60)),
        namespace: Some(cron.namespace().to_owned()),
        owner_references: Some(vec![cron.as_controller()]),
        labels,
        annotations,
        ..ObjectMeta::default()
    };
    Job { metadata, spec: spec.job_template.spec.clone(), status: None }
}

fn last_schedule(status: Option<&CronJobStatus>) -> Option<Timestamp> {
    Some(status?.last_schedule_time.as_ref()?.0)
}

/// None for a Job that someone has made by hand.
fn scheduled_at(job: &Job) -> Option<Timestamp> {
    job.annotation(SCHEDULED_AT)?.parse().ok()
}

fn is_active(job: &Job) -> bool {
    outcome_of(job).is_none() && scheduled_at(job).is_some()
}

fn outcome_of(job: &Job) -> Option<&str> {
    let holding = job.status.as_ref()?.conditions.iter().flatten().filter(|condition| condition.status == "True");
    holding.map(|condition| condition.type_.as_str()).find(|name| ["Complete", "Failed"].contains(name))
}

fn reference(job: &Job) -> ObjectReference {
    ObjectReference {
        api_version: Some(Job::kind().api_version().to_string()),
        kind: Some(Job::kind().name.to_owned()),
        namespace: Some(job.namespace().to_owned()),
        name: Some(job.name().to_owned()),
        uid: Some(job.uid().to_owned()),
        ..ObjectReference::default()
    }
}
