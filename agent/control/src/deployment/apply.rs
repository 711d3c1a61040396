//! Carries out a Deployment's plan.

use coracle_client::{Error, Object, Propagation, Write};
use coracle_model::kinds;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentStatus, ReplicaSet};

use super::{
    plan::{Plan, size_of},
    revision::REVISION,
    status,
};
use crate::{driver::Turn, workload::template};

pub(super) async fn apply(turn: &Turn<'_>, deployment: &Deployment, plan: Plan) -> Result<(), Error> {
    let Plan { create, update, prune, revision, status, wake_after } = plan;
    wake_after.into_iter().for_each(|delay| turn.wake_after(delay));
    if let Some(set) = create {
        match turn.write(&Write::create(&set)).await {
            Ok(_) => tell_of_scaling(turn, deployment, 0, &set),
            Err(error) if error.is_namespace_terminating() => return Ok(()),
            Err(error) if error.is_stale() || error.code().is_none() => return Err(error),
            Err(error) => {
                let message = format!("Failed to create new replica set \"{}\": {error}", set.name());
                turn.context.recorder.warning(deployment, "ReplicaSetCreateError", &message);
                store(turn, deployment, None, status::refused(deployment, message, turn.context.clock.now())).await?;
                return Err(error);
            }
        }
    }
    for (from, set) in update {
        turn.write(&Write::update(&set)).await?;
        tell_of_scaling(turn, deployment, from, &set);
    }
    let mut pruned = Ok(());
    for set in prune {
        let delete = Write::delete_unchanged(&kinds::REPLICA_SET, &*set, Propagation::Background);
        pruned = pruned.and(turn.write_if_present(&delete).await);
    }
    store(turn, deployment, revision, status).await.and(pruned)
}

/// The revision goes with the status: written to the Deployment itself, an annotation would raise its generation.
async fn store(
    turn: &Turn<'_>,
    deployment: &Deployment,
    revision: Option<String>,
    status: DeploymentStatus,
) -> Result<(), Error> {
    if revision.is_none() && deployment.status.as_ref() == Some(&status) {
        return Ok(());
    }
    let mut updated = Deployment { status: Some(status), ..deployment.clone() };
    if let Some(revision) = revision {
        template::set(&mut updated.metadata.annotations, REVISION, revision);
    }
    turn.write_if_present(&Write::update_status(&updated)).await
}

fn tell_of_scaling(turn: &Turn<'_>, deployment: &Deployment, from: usize, set: &ReplicaSet) {
    let to = size_of(set);
    if to != from {
        let way = if to > from { "up" } else { "down" };
        let message = format!("Scaled {way} replica set {} from {from} to {to}", set.name());
        turn.context.recorder.normal(deployment, "ScalingReplicaSet", message);
    }
}
