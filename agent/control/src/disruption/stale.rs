//! Withdraws the DisruptionTarget condition of a pod that was never deleted, so that a later failure of its own is not
//! taken for a disruption.

use async_trait::async_trait;
use coracle_client::{
    Error, Object,
    cache::{Change, Target, View},
};
use coracle_clock::Timestamp;
use coracle_model::pod::PodExt;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time};
use serde_json::json;

use super::plan::DELETION_TIMEOUT;
use crate::{
    driver::{Controller, Turn},
    pod_status::{self, DISRUPTION_TARGET},
    workload::Memories,
};

#[derive(Default)]
pub(crate) struct StaleDisruptions(Memories<()>);

/// Since when the pod has awaited its deletion. One that its own node is ending awaits none.
fn marked_at(pod: &Pod) -> Option<Timestamp> {
    let target = pod.condition(DISRUPTION_TARGET).filter(|_| !pod.is_terminating() && !pod.is_finished())?;
    let is_awaited = target.status == "True" && target.reason.as_deref() != Some("TerminationByKubelet");
    is_awaited.then(|| target.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
}

#[async_trait]
impl Controller for StaleDisruptions {
    fn name(&self) -> &'static str {
        "disruption-controller"
    }

    fn observe(&self, change: &Change, _: &View, enqueue: &mut dyn FnMut(Target)) {
        if let Some(change) = change.of::<Pod>()
            && let Some(pod) = change.sides().find(|pod| marked_at(pod).is_some())
        {
            enqueue(Target::of::<Pod>(pod.key()));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let (pod, now) = (turn.context.cache.view().get::<Pod>(&target.key), turn.context.clock.now());
        let Some((pod, since)) = pod.as_deref().and_then(|pod| Some((pod, marked_at(pod)?))) else {
            self.0.forget(&target.key);
            return Ok(());
        };
        let left = self.0.plan(pod, now, |stopwatch, ()| stopwatch.remaining(DELETION_TIMEOUT, "", since));
        if !left.is_zero() {
            turn.wake_after(left);
            return Ok(());
        }
        let withdrawn = json!({
            "type": DISRUPTION_TARGET, "status": "False", "reason": null, "message": null, "lastTransitionTime": Time(now),
        });
        turn.write_if_present(&pod_status::patch(pod, &json!({"conditions": [withdrawn]}))).await
    }
}
