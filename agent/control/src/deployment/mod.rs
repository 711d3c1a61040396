//! The Deployment controller: a ReplicaSet for each template, and replicas moved between them within bounds.
//!
//! It takes a step only when every ReplicaSet has answered the last, and remembers nothing but the age of the last
//! progress. So a lagging status, a lost reply or a restart delays a rollout and does not change its course.

mod apply;
mod plan;
mod revision;
mod sizes;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use coracle_client::{
    Error, ObjectKey,
    cache::{Change, Target, View},
};
use coracle_model::kinds;
use k8s_openapi::{
    api::apps::v1::{Deployment, ReplicaSet},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use self::plan::{Plan, Snapshot};
use crate::{
    driver::{Controller, Turn},
    workload::{
        Memories,
        claim::{self, Claims, Owner, Work, controller_key},
    },
};

#[derive(Default)]
pub(crate) struct DeploymentController {
    memories: Memories<()>,
}

impl Owner for Deployment {
    fn selector(&self) -> Option<&LabelSelector> {
        Some(&self.spec.as_ref()?.selector)
    }
}

#[async_trait]
impl Controller for DeploymentController {
    fn name(&self) -> &'static str {
        "deployment-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        if change.kind == &kinds::POD {
            let sets = change
                .sides()
                .filter_map(|pod| view.object(&kinds::REPLICA_SET, &controller_key(pod, &kinds::REPLICA_SET)?));
            let keys = sets.filter_map(|set| controller_key(&**set, &kinds::DEPLOYMENT));
            keys.for_each(|key| enqueue(Target::of::<Deployment>(key)));
        } else if change.kind == &kinds::REPLICA_SET {
            claim::enqueue_owners::<Deployment>(change, view, enqueue);
        } else if let Some(deployment) = change.latest().filter(|_| change.kind == &kinds::DEPLOYMENT) {
            enqueue(Target::of::<Deployment>(deployment.key()));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        match self.decide(&target.key, turn) {
            None => Ok(()),
            Some((deployment, Work::Claim(claims))) => claims.settle(turn, &*deployment).await,
            Some((deployment, Work::Apply(plan))) => apply::apply(turn, &deployment, *plan).await,
        }
    }
}

impl DeploymentController {
    fn decide(&self, key: &ObjectKey, turn: &Turn<'_>) -> Option<(Arc<Deployment>, Work<Plan>)> {
        let view = turn.context.cache.view();
        let Some(deployment) = view.get::<Deployment>(key) else {
            self.memories.forget(key);
            return None;
        };
        let claims = Claims::default().among::<ReplicaSet, _>(&*deployment, &view);
        if !claims.is_empty() {
            return Some((deployment, Work::Claim(claims)));
        }
        let sets = view.controlled_by::<ReplicaSet>(&*deployment);
        let sets: Vec<_> = sets.map(|set| (set.clone(), view.controlled_by(&*set).collect())).collect();
        if !sets.iter().all(|(set, _)| plan::is_settled(set)) {
            return None;
        }
        let taken = |name: &str| view.object(&kinds::REPLICA_SET, &ObjectKey::new(&key.namespace, name)).is_some();
        let snapshot = Snapshot { deployment: &deployment, sets: &sets, taken: &taken };
        let plan =
            self.memories.plan(&*deployment, turn.context.clock.now(), |time, ()| plan::plan(&snapshot, time))?;
        Some((deployment.clone(), Work::Apply(Box::new(plan))))
    }
}
