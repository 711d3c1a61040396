//! Carries out a DaemonSet's plan.

use coracle_client::{Error, Object, Write};
use coracle_model::pod::PodExt;
use futures_util::future::join;
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetStatus};

use super::{
    ROLLED_BACK, ROLLOUT_BLOCKED, pin,
    plan::{Plan, condition},
};
use crate::{
    driver::Turn,
    workload::pods::{PodControl, write_all},
};

pub(super) async fn apply(turn: &Turn<'_>, set: &DaemonSet, plan: Plan) -> Result<(), Error> {
    let Plan { rollback, revision, create, delete, prune, rolled_out, status, wake_after, judge_after } = plan;
    wake_after.into_iter().chain(judge_after).for_each(|delay| turn.wake_after(delay));
    let mut refused = Ok(());
    if let Some(rollback) = rollback {
        match turn.write(&rollback).await {
            // A revision that the server no longer accepts must not leave the pods untended.
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                turn.context.recorder.warning(set, "FailedRollback", format!("Error rolling back: {error}"));
                refused = Err(error);
            }
            outcome => return outcome.map(drop),
        }
    }
    if let Some(revision) = revision {
        match turn.write(&revision).await {
            Err(error) if error.is_namespace_terminating() => return Ok(()),
            outcome => outcome?,
        };
    }

    for pod in delete.iter().filter(|pod| pod.phase() == "Failed") {
        let message =
            format!("Pod {} failed on node {}, and will be deleted", pod.name(), pin::node_of(pod).unwrap_or_default());
        turn.context.recorder.warning(set, "FailedDaemonPod", message);
    }
    let control = PodControl::new(turn, set);
    let ((_, created), deleted) = join(control.create(&create), control.delete_all(&delete)).await;
    let pruned = write_all(turn, &prune.iter().map(|revision| Write::delete(&**revision)).collect::<Vec<_>>()).await;

    // Before the status, so that whoever waits for the rollout and then starts another has this one to go back to.
    if let Some((number, mark)) = rolled_out {
        turn.write(&mark).await?;
        let (available, nodes) = (status.number_available.unwrap_or(0), status.desired_number_scheduled);
        let plural = if nodes == 1 { "" } else { "s" };
        tracing::info!(
            "DaemonSet {}: revision {number} is available on {available} of {nodes} node{plural}",
            set.key()
        );
    }
    // Whatever became of the pods, the status is worth having.
    if set.status.as_ref() != Some(&status) {
        write_status(turn, set, status).await?;
    }
    refused.and(created).and(deleted).and(pruned)
}

/// Stores the status, and tells of each condition that it raises.
async fn write_status(turn: &Turn<'_>, set: &DaemonSet, status: DaemonSetStatus) -> Result<(), Error> {
    let updated = DaemonSet { status: Some(status), ..set.clone() };
    let outcome = turn.write_if_present(&Write::update_status(&updated)).await;
    // Without an answer the write may have landed, and then no later sync would find the condition new.
    if outcome.as_ref().is_err_and(|error| error.code().is_some() || error.is_refused_connection()) {
        return outcome;
    }
    for name in [ROLLED_BACK, ROLLOUT_BLOCKED] {
        let [before, after] = [set, &updated].map(|set| condition(set.status.as_ref(), name));
        if let Some(message) = after.filter(|_| before.is_none()).and_then(|raised| raised.message.as_ref()) {
            tracing::warn!("DaemonSet {}: {}", set.key(), message.escape_debug());
            turn.context.recorder.warning(set, name, message);
        }
    }
    outcome
}
