//! Explains a CronJob: when it runs, why a run has not started, and how its latest Job went.

use coracle_client::Object;
use coracle_clock::elapsed;
use coracle_control::cronjob::AHEAD;
use coracle_model::kinds::{Schedule, time_zone};
use jiff::tz::TimeZone;
use k8s_openapi::api::batch::v1::{CronJob, CronJobSpec, Job};

use crate::{
    explanation::{Explanation, Health},
    job,
    snapshot::{Snapshot, last_seen},
    subject::Topic,
    text::{ago, span},
    workload::deletion,
};

/// `jobs` may hold others' too.
pub fn explain(cron: &CronJob, jobs: &[Job], snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::CronJob, cron);
    let Some(spec) = &cron.spec else { return it };
    let (status, target) = (cron.status.clone().unwrap_or_default(), it.target());
    let last_run = status.last_schedule_time.map(|time| time.0);
    let own = jobs.iter().filter(|job| job.controller().is_some_and(|owner| owner.uid == cron.uid()));
    let is_credible = |time| elapsed(snapshot.now, time) < AHEAD;
    let latest = own.max_by_key(|job| (is_credible(job.created_at()), job.created_at(), job.name()));
    deletion(&mut it, cron, snapshot);
    // A later run ends a complaint, even if its Job has been cleared away.
    let is_current = |event: &&&_| {
        latest.map(Object::created_at).filter(|time| is_credible(*time)).is_none_or(|made| made < last_seen(event))
            && last_run.filter(|time| is_credible(*time)) <= Some(last_seen(event))
    };
    for (reason, health, advice) in [
        ("FailedCreate", Health::Blocked, "Mend what the refusal names."),
        ("MissSchedule", Health::Notice, "To have a late run start all the same, raise startingDeadlineSeconds."),
    ] {
        if let Some(event) = snapshot.warnings(cron, reason).first().filter(is_current) {
            it.find(health, reason, format!("A run has not started. {}", event.message.as_deref().unwrap_or_default()));
            it.advise(advice);
        }
    }
    if spec.suspend == Some(true) {
        it.find(Health::Paused, "Suspended", "It is suspended, and starts no runs.");
        it.advise(format!("Go on with `kubectl patch {target} -p '{{\"spec\":{{\"suspend\":false}}}}'`."));
    } else {
        timetable(&mut it, spec, last_run.unwrap_or(cron.created_at()), status.active.is_some(), snapshot);
    }
    it.note(match last_run {
        None => "It has not run yet.".into(),
        Some(time) if elapsed(snapshot.now, time).as_secs() > 5 => {
            format!("Its last run is dated {time}, in the future, so a clock is or was wrong.")
        }
        Some(_) => format!("Its last run was due{}.", ago(last_run, snapshot.now)),
    });
    if let Some(job) = latest.map(|job| job::explain(job, snapshot)).filter(|job| job.health.is_trouble()) {
        it.find(job.health, &job.reason, format!("Its latest Job, {}, is in trouble. {}", job.name, job.summary));
        it.advise(format!("See `coracle why {}`.", job.target()));
        it.include(job.pods);
    }
    it
}

fn timetable(it: &mut Explanation, spec: &CronJobSpec, last: jiff::Timestamp, is_active: bool, snapshot: &Snapshot) {
    let zone = spec.time_zone.as_deref().map_or(Some(TimeZone::UTC), time_zone);
    let rule = Schedule::parse(&spec.schedule).ok().zip(zone);
    let after = |time| rule.as_ref().and_then(|(schedule, zone)| schedule.next_after(time, zone));
    let regardless = after(snapshot.now).filter(|next| elapsed(*next, last) >= AHEAD);
    let Some(due) = regardless.or_else(|| after(last)) else {
        it.find(Health::Blocked, "NeverDue", format!("The schedule {:?} names no time that comes.", spec.schedule));
        return it.advise("Correct its schedule.");
    };
    if due <= snapshot.now && is_active && spec.concurrency_policy.as_deref() == Some("Forbid") {
        it.find(
            Health::Notice,
            "JobAlreadyActive",
            "A run is due, but must wait for the last one, which is still going.",
        );
        return it.advise("To bound a run, give its Job an activeDeadlineSeconds.");
    }
    let next = if due > snapshot.now { due } else { after(snapshot.now).unwrap_or(due) };
    let seconds = elapsed(snapshot.now, next).as_secs();
    it.facts.next_try_seconds = Some(seconds);
    it.find(Health::Ok, "Scheduled", format!("Its next run is in {}, at {next}.", span(seconds)));
}
