//! Carries out a Job's plan.

use std::{collections::BTreeSet, sync::Arc};

use coracle_client::{Error, Object, Write};
use coracle_model::{annotations::FailureRun, kinds, pod::PodExt};
use futures_util::future::join_all;
use k8s_openapi::api::{
    batch::v1::{Job, JobStatus},
    core::v1::Pod,
};

use super::{
    TRACKING, delay,
    outcome::holding,
    plan::{Plan, Wait},
};
use crate::{
    driver::Turn,
    workload::{
        Memories, count,
        pods::{PodControl, write_all},
        template::set,
        unless_zero,
    },
};

pub(super) async fn apply(
    turn: &Turn<'_>,
    job: &Job,
    plan: Plan,
    logged: &Memories<BTreeSet<String>>,
) -> Result<(), Error> {
    let Plan { create, discard, mut status, run, release: accounted, stop, waits, wake_after } = plan;
    wake_after.inspect(|delay| turn.wake_after(*delay));
    let control = PodControl::new(turn, job);

    // The status tells of these steps at once, which saves a write.
    let (created, mut adjusted) = control.create(&create).await;
    add(&mut status.active, count(created));
    let discards = discard.iter().map(|pod| async {
        turn.write_if_present(&untrack(pod)).await?;
        control.delete(pod).await
    });
    for (pod, outcome) in discard.iter().zip(join_all(discards).await) {
        if outcome.is_ok() {
            add(&mut status.active, -1);
            add(&mut status.ready, -i32::from(pod.is_ready()));
            add(&mut status.terminating, 1);
        }
        adjusted = adjusted.and(outcome);
    }
    status.active = status.active.and_then(unless_zero);

    store(turn, job, status, run).await?;
    logged.edit(job, |logged| log_waits(job, &waits, logged));
    release(turn, &accounted).await?;
    control.delete_all(&stop).await.and(adjusted)
}

fn add(field: &mut Option<i32>, change: i32) {
    *field = Some(field.unwrap_or(0).saturating_add(change));
}

fn untrack(pod: &Pod) -> Write {
    Write::remove_finalizer(&kinds::POD, pod, TRACKING)
}

pub(super) async fn release(turn: &Turn<'_>, pods: &[Arc<Pod>]) -> Result<(), Error> {
    for batch in pods.chunks(super::BURST) {
        write_all(turn, &batch.iter().map(|pod| untrack(pod)).collect::<Vec<_>>()).await?;
    }
    Ok(())
}

/// Writes the status and the run of failures together, if either has changed and the Job has not.
async fn store(turn: &Turn<'_>, job: &Job, status: JobStatus, run: Option<FailureRun>) -> Result<(), Error> {
    if job.status.as_ref() == Some(&status) && run == delay::stored_run(job) {
        return Ok(());
    }
    let mut updated = Job { status: Some(status), ..job.clone() };
    if let Some(run) = run {
        set(&mut updated.metadata.annotations, FailureRun::KEY, run.to_annotation());
    }
    turn.write_if_present(&Write::update_status(&updated)).await?;

    let recorder = &turn.context.recorder;
    let [before, after] =
        [job, &updated].map(|job| move |kind| job.status.as_ref().and_then(|status| holding(status, kind)));
    match (before("Suspended"), after("Suspended")) {
        (None, Some(_)) => recorder.normal(job, "Suspended", "Job suspended"),
        (Some(_), None) => recorder.normal(job, "Resumed", "Job resumed"),
        _ => {}
    }
    if after("Complete").is_some() {
        recorder.normal(job, "Completed", "Job completed");
    } else if let Some(failed) = after("Failed") {
        let reasons = [
            "BackoffLimitExceeded",
            "DeadlineExceeded",
            "PodFailurePolicy",
            "FailedIndexes",
            "MaxFailedIndexesExceeded",
        ];
        let reason = reasons.into_iter().find(|reason| failed.reason.as_deref() == Some(reason)).unwrap_or("Failed");
        recorder.warning(job, reason, failed.message.clone().unwrap_or_default());
    }
    Ok(())
}

/// Logs each wait once, when it begins.
fn log_waits(job: &Job, waits: &[Wait], logged: &mut BTreeSet<String>) {
    let before = std::mem::take(logged);
    for Wait { next_try, cause } in waits {
        let Some(pod) = cause else { continue };
        if !before.contains(pod.uid()) {
            tracing::info!("Job {}: pod {} {}; {next_try}", job.key(), pod.name(), delay::how_it_ended(pod));
        }
        logged.insert(pod.uid().to_owned());
    }
}
