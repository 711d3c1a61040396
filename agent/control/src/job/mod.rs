//! The Job controller.
//!
//! Every pod is counted once, through its finalizer: its UID is listed in the status, then it loses the finalizer,
//! then the UID becomes a number. The count and the delay before the next pod come from the stored Job alone.

mod adjust;
mod apply;
mod delay;
mod expiry;
mod indexes;
mod outcome;
mod plan;
mod policy;
mod tally;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey,
    cache::{Change, Target, View},
    retry::Backoff,
};
use coracle_model::kinds;
use k8s_openapi::{
    api::{batch::v1::Job, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde_json::json;

pub use self::{delay::NextTry, plan::next_try};
use crate::{
    as_seen,
    driver::{Controller, ErrorPolicy, Turn},
    workload::{
        Memories,
        claim::{self, Claims, Owner},
    },
};

/// Holds a pod until its Job has counted it.
pub const TRACKING: &str = "batch.kubernetes.io/job-tracking";
/// The most pods that one sync creates or deletes, and the most UIDs that a status lists.
const BURST: usize = 500;

#[derive(Default)]
pub struct JobController {
    /// For each Job, the failed pods whose wait has been logged.
    memories: Memories<BTreeSet<String>>,
}

impl Owner for Job {
    const FINALIZER: Option<&'static str> = Some(TRACKING);

    fn selector(&self) -> Option<&LabelSelector> {
        self.spec.as_ref()?.selector.as_ref()
    }
}

/// What one sync of a Job comes to.
enum Work {
    Claim(Claims),
    /// The Job is over, or is another controller's to run. Nothing will count the pods to release any more.
    Tidy {
        release: Vec<Arc<Pod>>,
        expires_in: Option<Duration>,
    },
    Apply(Box<plan::Plan>),
}

#[async_trait]
impl Controller for JobController {
    fn name(&self) -> &'static str {
        "job-controller"
    }

    fn error_policy(&self) -> ErrorPolicy {
        ErrorPolicy::PerKey(Backoff::seconds(1, 60))
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(object) = change.latest() else { return };
        if change.kind == &kinds::JOB {
            enqueue(Target::of::<Job>(object.key()));
            if change.new.is_none() {
                let tracked = view.controlled_by::<Pod>(object).filter(|pod| pod.has_finalizer(TRACKING));
                tracked.for_each(|pod| enqueue(Target::of::<Pod>(pod.key())));
            }
        } else if change.kind == &kinds::POD {
            claim::enqueue_owners::<Job>(change, view, enqueue);
            if change.new.is_some() && is_stray(object, view) {
                enqueue(Target::of::<Pod>(object.key()));
            }
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        if target.kind == &kinds::POD {
            return release_stray(&target.key, turn).await;
        }
        match self.decide(&target.key, turn) {
            None => Ok(()),
            Some((job, Work::Claim(claims))) => claims.settle(turn, &*job).await,
            Some((job, Work::Tidy { release, expires_in })) => {
                apply::release(turn, &release).await?;
                let Some(left) = expires_in else { return Ok(()) };
                expiry::delete_after(turn, &job, left).await
            }
            Some((job, Work::Apply(plan))) => apply::apply(turn, &job, *plan, &self.memories).await,
        }
    }
}

impl JobController {
    fn decide(&self, key: &ObjectKey, turn: &Turn<'_>) -> Option<(Arc<Job>, Work)> {
        let view = turn.context.cache.view();
        let Some(job) = view.get::<Job>(key) else {
            self.memories.forget(key);
            return None;
        };
        let now = turn.context.clock.now();
        let mut pods: Vec<_> = view.controlled_by::<Pod>(&*job).collect();
        if is_over(&job) || !is_ours(&job) {
            pods.retain(|pod| is_ours(&job) && pod.has_finalizer(TRACKING));
            let expires_in = if expiry::expires(&job) {
                self.memories.plan(&*job, now, |time, _| expiry::time_left(&job, time))
            } else {
                self.memories.forget(key);
                None
            };
            return Some((job, Work::Tidy { release: pods, expires_in }));
        }
        let claims = Claims::default().among::<Pod, _>(&*job, &view);
        if !claims.is_empty() {
            return Some((job, Work::Claim(claims)));
        }
        let taken = |name: &str| view.object(&kinds::POD, &ObjectKey::new(&key.namespace, name)).is_some();
        let plan = self.memories.plan(&*job, now, |time, _| plan::plan(&job, &pods, &taken, time))?;
        Some((job, Work::Apply(Box::new(plan))))
    }
}

/// The controller that the Job names to run it, unless that is this one.
pub fn other_manager(job: &Job) -> Option<&str> {
    job.spec.as_ref()?.managed_by.as_deref().filter(|manager| *manager != "kubernetes.io/job-controller")
}

fn is_ours(job: &Job) -> bool {
    other_manager(job).is_none()
}

fn is_over(job: &Job) -> bool {
    job.is_deleting() || job.status.as_ref().is_some_and(outcome::is_final)
}

/// Whether the pod holds the finalizer for a Job that it no longer has.
fn is_stray(pod: &dyn Object, view: &View) -> bool {
    pod.has_finalizer(TRACKING)
        && pod.controller().is_none_or(|owner| {
            let is_gone = |key| view.object(&kinds::JOB, &key).is_none_or(|job| job.uid() != owner.uid);
            claim::controller_key(pod, &kinds::JOB).is_some_and(is_gone)
        })
}

async fn release_stray(key: &ObjectKey, turn: &Turn<'_>) -> Result<(), Error> {
    let stray = {
        let view = turn.context.cache.view();
        view.get::<Pod>(key).filter(|pod| is_stray(&**pod, &view))
    };
    let Some(pod) = stray else { return Ok(()) };
    if let Some((owner, job)) = pod.controller().zip(claim::controller_key(&*pod, &kinds::JOB)) {
        // The cache may have heard of the pod before its Job, and a pod that is let go is never counted.
        let live = turn.context.client.get_metadata(&kinds::JOB, &job).await?;
        if live.is_some_and(|job| job.uid() == owner.uid) {
            // If the Job goes before the cache has shown it, no change will tell.
            turn.wake_after(Duration::from_secs(1));
            return Ok(());
        }
    }
    // As seen, because a Job may be adopting it right now.
    let metadata = json!({"$deleteFromPrimitiveList/finalizers": [TRACKING]});
    turn.write_if_present(&as_seen::strategic_metadata(&*pod, metadata)).await
}
