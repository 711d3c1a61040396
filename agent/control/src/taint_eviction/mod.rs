//! Deletes the pods that do not tolerate their node's NoExecute taints, or have done so for long enough.
//!
//! A toleration runs on monotonic time from when this server saw the pod and the taint together, never from the taint's
//! date. As in Kubernetes, a restart begins it afresh, and once it runs, another limit does not move its end.

mod plan;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey, Write,
    cache::{Change, Target, View},
    retry::Attempts,
};
use coracle_clock::Instant;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    driver::{Controller, Turn},
    pod_status,
    vigil::Vigil,
};

const EVENT: &str = "TaintManagerEviction";
/// For a cache that is behind the server, in case the difference is undone before the cache sees it.
const RECHECK: Duration = Duration::from_secs(1);

/// The tolerations that are running out, by pod.
#[derive(Default)]
pub(crate) struct TaintEviction(Mutex<BTreeMap<ObjectKey, Countdown>>);

struct Countdown {
    uid: String,
    vigil: Vigil,
}

impl TaintEviction {
    /// When to look at the pod again, or None if its time is up.
    fn look(&self, pod: &Pod, stay: Duration) -> Option<Duration> {
        if stay.is_zero() {
            return None;
        }
        let (mut countdowns, now) = (self.0.lock(), Instant::now());
        let fresh = || Countdown { uid: pod.uid().to_owned(), vigil: Vigil::begin(now, stay) };
        let countdown = countdowns.entry(pod.key()).or_insert_with(fresh);
        if countdown.uid != pod.uid() {
            *countdown = fresh();
        }
        countdown.vigil.look(now)
    }
}

fn node_of(pod: &Pod, view: &View) -> Option<Arc<Node>> {
    view.get(&ObjectKey::cluster(pod.node_name()?))
}

fn is_evicted(pod: &Pod) -> bool {
    pod.is_terminating() && pod_status::is_disruption_target(pod)
}

async fn evict(pod: &Pod, turn: &Turn<'_>) -> Result<(), Error> {
    let (context, is_transient) = (turn.context, |error: &Error| !error.is_stale());
    if !pod_status::is_disruption_target(pod) {
        let message = "Taint manager: deleting due to NoExecute taint";
        let target = pod_status::disruption_target(pod, "DeletionByTaintManager", message, context.clock.now());
        let mark = pod_status::patch(pod, &json!({"conditions": [target]}));
        Attempts::QUICK.run(&context.random, is_transient, || turn.write(&mark)).await?;
    }
    if !pod.is_terminating() {
        let delete = Write::delete(pod);
        Attempts::QUICK.run(&context.random, is_transient, || turn.write_if_present(&delete)).await?;
    }
    context.recorder.normal(pod, EVENT, format!("Marking for deletion Pod {}", pod.key()));
    Ok(())
}

#[async_trait]
impl Controller for TaintEviction {
    fn name(&self) -> &'static str {
        "taint-eviction-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        if let Some(change) = change.of::<Node>() {
            let [old, new] = [&change.old, &change.new].map(|side| side.iter().flat_map(|node| plan::evicting(node)));
            if !old.eq(new) {
                let pods = change.sides().take(1).flat_map(|node| view.pods_on(node.name()));
                pods.for_each(|pod| enqueue(Target::of::<Pod>(pod.key())));
            }
        } else if let Some(change) = change.of::<Pod>()
            && let Some(pod) = change.sides().last()
            && node_of(pod, view).is_some_and(|node| plan::evicting(&node).next().is_some())
        {
            enqueue(Target::of::<Pod>(pod.key()));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let (pod, node) = {
            let view = turn.context.cache.view();
            let pod = view.get::<Pod>(&target.key).filter(|pod| !is_evicted(pod));
            (pod.clone(), pod.and_then(|pod| node_of(&pod, &view)))
        };
        let stay = pod.as_ref().zip(node.as_ref()).and_then(|(pod, node)| plan::stay(pod, node));
        let (Some(pod), Some(node), Some(stay)) = (&pod, node, stay) else {
            if let Some(countdown) = self.0.lock().remove(&target.key)
                && let Some(pod) = pod.filter(|pod| pod.uid() == countdown.uid)
            {
                turn.context.recorder.normal(&*pod, EVENT, format!("Cancelling deletion of Pod {}", target.key));
            }
            return Ok(());
        };
        let mut wait = self.look(pod, stay);
        if wait.is_none() {
            // The node may be back without the cache knowing. Asking may itself take long, hence the second look.
            let live = turn.context.client.get::<Node>(&node.key()).await?;
            let is_confirmed = live.is_some_and(|live| plan::evicting(&live).eq(plan::evicting(&node)));
            wait = if is_confirmed { self.look(pod, stay) } else { Some(RECHECK) };
        }
        let Some(wait) = wait else { return evict(pod, turn).await };
        turn.wake_after(wait);
        Ok(())
    }
}
