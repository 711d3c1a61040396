//! The StatefulSet controller: numbered pods that keep their names and their claims, started and replaced in order.
//!
//! A pod's name follows from its ordinal, so the server itself refuses a second pod until the first is wholly gone.

mod apply;
mod identity;
mod plan;
mod steps;
mod storage;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey,
    cache::{Change, Target, View},
};
use coracle_model::{Kind, kinds};
use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, StatefulSet},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use self::{
    identity::Ordinal,
    plan::{Plan, Snapshot},
};
use crate::{
    driver::{Controller, Turn},
    workload::{
        Brakes, Memories,
        claim::{self, Claims, Owner, Work},
    },
};

#[derive(Default)]
pub(crate) struct StatefulSetController {
    memories: Memories<Brakes<Ordinal>>,
}

impl Owner for StatefulSet {
    fn selector(&self) -> Option<&LabelSelector> {
        Some(&self.spec.as_ref()?.selector)
    }

    fn may_own(&self, kind: &Kind, name: &str) -> bool {
        kind != &kinds::POD || identity::ordinal_of(self, name).is_some()
    }
}

#[async_trait]
impl Controller for StatefulSetController {
    fn name(&self) -> &'static str {
        "statefulset-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(object) = change.latest() else { return };
        if change.kind == &kinds::STATEFUL_SET {
            enqueue(Target::of::<StatefulSet>(object.key()));
        } else if change.kind == &kinds::CONTROLLER_REVISION {
            claim::enqueue_owners::<StatefulSet>(change, view, enqueue);
        } else if change.kind == &kinds::POD {
            claim::enqueue_owners::<StatefulSet>(change, view, enqueue);
            // A stranger may have held a member's name.
            if let Some((stem, _)) = identity::split(object.name()).filter(|_| change.new.is_none()) {
                let key = ObjectKey::new(object.namespace(), stem);
                if view.object(&kinds::STATEFUL_SET, &key).is_some() {
                    enqueue(Target::of::<StatefulSet>(key));
                }
            }
        } else if change.kind == &kinds::PERSISTENT_VOLUME_CLAIM {
            view.in_namespace::<StatefulSet>(object.namespace())
                .filter(|set| identity::ordinal_of_claim(set, object.name()).is_some())
                .for_each(|set| enqueue(Target::of::<StatefulSet>(set.key())));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        match self.decide(&target.key, turn) {
            None => Ok(()),
            Some((set, Work::Claim(claims))) => claims.settle(turn, &*set).await,
            Some((set, Work::Apply(plan))) => apply::apply(turn, &set, *plan).await,
        }
    }
}

impl StatefulSetController {
    fn decide(&self, key: &ObjectKey, turn: &Turn<'_>) -> Option<(Arc<StatefulSet>, Work<Plan>)> {
        let view = turn.context.cache.view();
        let Some(set) = view.get::<StatefulSet>(key) else {
            self.memories.forget(key);
            return None;
        };
        let claims = Claims::default().among::<ControllerRevision, _>(&*set, &view).among::<Pod, _>(&*set, &view);
        if !claims.is_empty() {
            return Some((set, Work::Claim(claims)));
        }
        let nearby = |name: &str| ObjectKey::new(&key.namespace, name);
        let snapshot = Snapshot {
            set: &set,
            pods: &view.controlled_by(&*set).collect::<Vec<_>>(),
            revisions: &view.controlled_by(&*set).collect::<Vec<_>>(),
            claims: &view.in_namespace(&key.namespace).collect::<Vec<_>>(),
            revision_named: &|name| view.get(&nearby(name)),
            taken: &|name| view.object(&kinds::POD, &nearby(name)).is_some(),
        };
        let plan =
            self.memories.plan(&*set, turn.context.clock.now(), |time, brakes| plan::plan(&snapshot, time, brakes))?;
        Some((set.clone(), Work::Apply(Box::new(plan))))
    }
}
