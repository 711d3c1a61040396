//! `ttlSecondsAfterFinished`: a finished Job deletes itself, and its pods, after a while.

use std::time::Duration;

use coracle_client::{Error, Object, Propagation, Write};
use coracle_model::kinds;
use k8s_openapi::api::batch::v1::Job;

use super::outcome::holding;
use crate::{
    driver::Turn,
    workload::{Stopwatch, amount},
};

/// Whether the Job is to be deleted once it has finished.
pub(super) fn expires(job: &Job) -> bool {
    !job.is_deleting() && job.spec.as_ref().is_some_and(|spec| spec.ttl_seconds_after_finished.is_some())
}

/// How much longer a Job that expires is kept. None until it has finished.
pub(super) fn time_left(job: &Job, time: &mut Stopwatch) -> Option<Duration> {
    let status = job.status.as_ref()?;
    let finished = holding(status, "Complete").or(holding(status, "Failed"))?.last_transition_time.as_ref()?.0;
    let ttl = amount(job.spec.as_ref()?.ttl_seconds_after_finished);
    Some(time.remaining(Duration::from_secs(ttl as u64), "finish", finished))
}

pub(super) async fn delete_after(turn: &Turn<'_>, job: &Job, left: Duration) -> Result<(), Error> {
    if !left.is_zero() {
        turn.wake_after(left);
        return Ok(());
    }
    // Its time may just have been extended. Any change brings another sync.
    let live = turn.context.client.get_metadata(&kinds::JOB, &job.key()).await?;
    if live.is_none_or(|live| live.revision() != job.revision()) {
        return Ok(());
    }
    turn.write_if_present(&Write::delete_with(&kinds::JOB, job, None, Some(Propagation::Foreground))).await
}
