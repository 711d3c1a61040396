//! The ReplicaSet controller: a number of like pods.
//!
//! Deployments rely on this: a status that has observed a generation was worked out after every pod write for the
//! earlier ones, and counts no pod as available that this generation does away with.

mod brake;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey, Write,
    cache::{Change, Target, View},
};
use coracle_model::kinds;
use k8s_openapi::{
    api::{
        apps::v1::{ReplicaSet, ReplicaSetCondition},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, Time},
};

use self::plan::{Memory, Plan, Snapshot};
use crate::{
    driver::{Controller, Turn},
    workload::{
        Memories,
        claim::{self, Claims, Owner, Work},
        pods::PodControl,
    },
};

/// The condition of a ReplicaSet, and of its Deployment, whose pods cannot be created or deleted.
pub(crate) const REPLICA_FAILURE: &str = "ReplicaFailure";

#[derive(Default)]
pub(crate) struct ReplicaSetController {
    memories: Memories<Memory>,
}

impl Owner for ReplicaSet {
    fn selector(&self) -> Option<&LabelSelector> {
        Some(&self.spec.as_ref()?.selector)
    }
}

#[async_trait]
impl Controller for ReplicaSetController {
    fn name(&self) -> &'static str {
        "replicaset-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        if change.kind == &kinds::POD {
            claim::enqueue_owners::<ReplicaSet>(change, view, enqueue);
        } else if let Some(set) = change.latest().filter(|_| change.kind == &kinds::REPLICA_SET) {
            enqueue(Target::of::<ReplicaSet>(set.key()));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        match self.decide(&target.key, turn) {
            None => Ok(()),
            Some((set, Work::Claim(claims))) => claims.settle(turn, &*set).await,
            Some((set, Work::Apply(plan))) => apply(turn, &set, *plan).await,
        }
    }
}

impl ReplicaSetController {
    fn decide(&self, key: &ObjectKey, turn: &Turn<'_>) -> Option<(Arc<ReplicaSet>, Work<Plan>)> {
        let view = turn.context.cache.view();
        let Some(set) = view.get::<ReplicaSet>(key) else {
            self.memories.forget(key);
            return None;
        };
        let claims = Claims::default().among::<Pod, _>(&*set, &view);
        if !claims.is_empty() {
            return Some((set, Work::Claim(claims)));
        }
        let is_sibling = |other: &Arc<ReplicaSet>| {
            other.controller().zip(set.controller()).is_some_and(|(theirs, ours)| theirs.uid == ours.uid)
        };
        let snapshot = Snapshot {
            set: &set,
            pods: &view.controlled_by(&*set).collect::<Vec<_>>(),
            relatives: &|| {
                let mut pods = Vec::new();
                for sibling in view.in_namespace(&key.namespace).filter(is_sibling) {
                    pods.extend(view.controlled_by::<Pod>(&*sibling));
                }
                pods
            },
            taken: &|name| view.object(&kinds::POD, &ObjectKey::new(&key.namespace, name)).is_some(),
        };
        let plan =
            self.memories.plan(&*set, turn.context.clock.now(), |time, memory| plan::plan(&snapshot, time, memory))?;
        Some((set.clone(), Work::Apply(Box::new(plan))))
    }
}

async fn apply(turn: &Turn<'_>, set: &ReplicaSet, plan: Plan) -> Result<(), Error> {
    let Plan { create, delete, mut status, warning, wake_after } = plan;
    wake_after.into_iter().for_each(|delay| turn.wake_after(delay));
    if let Some(message) = warning {
        turn.context.recorder.warning(set, "BackOff", message);
    }
    let control = PodControl::new(turn, set);
    let (reason, (changed, outcome)) = if delete.is_empty() {
        ("FailedCreate", control.create(&create).await)
    } else {
        ("FailedDelete", (delete.len(), control.delete_all(&delete).await))
    };

    let mut conditions = status.conditions.take().unwrap_or_default();
    match &outcome {
        // The changed pods bring another sync, whose status will count them.
        Ok(()) if changed > 0 => return Ok(()),
        Err(error) if error.is_stale() => return outcome,
        Ok(()) => conditions.retain(|condition| condition.type_ != REPLICA_FAILURE),
        // The first message stays, because each may name another pod.
        Err(_) if conditions.iter().any(|condition| condition.type_ == REPLICA_FAILURE) => {}
        Err(error) => conditions.push(ReplicaSetCondition {
            type_: REPLICA_FAILURE.to_owned(),
            status: "True".to_owned(),
            reason: Some(reason.to_owned()),
            message: Some(error.to_string()),
            last_transition_time: Some(Time(turn.context.clock.now())),
        }),
    }
    status.conditions = (!conditions.is_empty()).then_some(conditions);
    if set.status.as_ref() != Some(&status) {
        turn.write_if_present(&Write::update_status(&ReplicaSet { status: Some(status), ..set.clone() })).await?;
    }
    outcome
}
