//! Carries out a DaemonSet's plan.

use coracle_client::{Error, Object, Write};
use coracle_model::pod::PodExt;
use futures_util::future::join;
use k8s_openapi::api::apps::v1::DaemonSet;

use super::{
    pin,
    plan::{Memory, Plan},
};
use crate::{
    driver::Turn,
    workload::{
        Memories,
        pods::{PodControl, write_all},
    },
};

pub(super) async fn apply(
    turn: &Turn<'_>,
    set: &DaemonSet,
    plan: Plan,
    memories: &Memories<Memory>,
) -> Result<(), Error> {
    let Plan { revision, create, delete, prune, status, rolled_out, wake_after } = plan;
    wake_after.inspect(|delay| turn.wake_after(*delay));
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

    // Whatever became of the pods, the status is worth having.
    let (changed, nodes) = (set.status.as_ref() != Some(&status), status.desired_number_scheduled);
    if changed {
        turn.write_if_present(&Write::update_status(&DaemonSet { status: Some(status), ..set.clone() })).await?;
    }
    // A restart finds the status as it was, and so says nothing.
    if let Some(number) = rolled_out
        && memories.edit(set, |memory| memory.rolled_out.replace(number)) != rolled_out
        && changed
    {
        let plural = if nodes == 1 { "" } else { "s" };
        tracing::info!("DaemonSet {}: revision {number} is available on {nodes} of {nodes} node{plural}", set.key());
    }
    created.and(deleted).and(pruned)
}
