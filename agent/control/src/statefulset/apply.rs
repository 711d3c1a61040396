//! Carries out a StatefulSet's plan.

use coracle_client::{Error, Object, Write};
use coracle_model::{kinds, pod::PodExt};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim};

use super::plan::Plan;
use crate::{
    driver::Turn,
    workload::pods::{PodControl, write_all},
};

pub(super) async fn apply(turn: &Turn<'_>, set: &StatefulSet, plan: Plan) -> Result<(), Error> {
    plan.wake_after.inspect(|&delay| turn.wake_after(delay));
    if plan.risks_data && !is_still_as_seen(turn, set).await? {
        // The change that the cache has yet to show brings another sync.
        return Ok(());
    }
    if let Some(revision) = &plan.revision {
        match turn.write(revision).await {
            Err(error) if error.is_namespace_terminating() => return Ok(()),
            outcome => outcome?,
        };
    }
    let acted = act(turn, set, &plan).await;
    // Whatever became of the pods, the status is worth having.
    if set.status.as_ref() != Some(&plan.status) {
        let updated = StatefulSet { status: Some(plan.status), ..set.clone() };
        turn.write_if_present(&Write::update_status(&updated)).await?;
    }
    acted
}

async fn is_still_as_seen(turn: &Turn<'_>, set: &StatefulSet) -> Result<bool, Error> {
    let live = turn.context.client.get_metadata(&kinds::STATEFUL_SET, &set.key()).await?;
    Ok(live.is_some_and(|live| {
        (live.uid(), live.meta().generation) == (set.uid(), set.metadata.generation) && !live.is_deleting()
    }))
}

async fn act(turn: &Turn<'_>, set: &StatefulSet, plan: &Plan) -> Result<(), Error> {
    let (recorder, control) = (&turn.context.recorder, PodControl::new(turn, set));
    write_all(turn, &plan.reown).await?;
    if let Some(obstacle) = &plan.obstacle {
        recorder.warning(set, "FailedCreate", obstacle.clone());
    }
    let created = match create_claims(turn, set, &plan.claims).await {
        Ok(()) => control.create(&plan.create).await.1,
        Err(error) if error.is_namespace_terminating() => Ok(()),
        Err(error) => Err(error),
    };
    for pod in plan.delete.iter().filter(|pod| pod.phase() == "Failed") {
        recorder.warning(set, "RecreatingFailedPod", format!("Pod {} failed, and will be deleted", pod.name()));
    }
    let deleted = control.delete_all(&plan.delete).await;
    let pruning = plan.prune.iter().map(|revision| Write::delete(&**revision));
    let tidied = write_all(turn, &pruning.collect::<Vec<_>>()).await.and(write_all(turn, &plan.relabel).await);
    created.and(deleted).and(tidied)
}

async fn create_claims(turn: &Turn<'_>, set: &StatefulSet, claims: &[PersistentVolumeClaim]) -> Result<(), Error> {
    let recorder = &turn.context.recorder;
    for claim in claims {
        if let Err(error) = turn.write(&Write::create(claim)).await {
            // One that exists may be on its way out, so the next plan must see it before a pod names it.
            if !error.is_already_exists() && !error.is_namespace_terminating() {
                recorder.warning(set, "FailedCreate", format!("Error creating claim {}: {error}", claim.name()));
            }
            return Err(error);
        }
        recorder.normal(set, "SuccessfulCreate", format!("Created claim: {}", claim.name()));
    }
    Ok(())
}
