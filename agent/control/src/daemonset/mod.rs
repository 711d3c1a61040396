//! The DaemonSet controller: one pod on each node that suits, replaced within a budget when the template changes.
//!
//! It pins pods to their nodes and leaves binding them to the scheduler.

mod apply;
mod blocked;
mod pin;
mod plan;
mod proof;
mod rollback;
mod site;
#[cfg(test)]
mod tests;
mod update;
mod upkeep;

use std::sync::Arc;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey,
    cache::{Change, Target, View},
};
use coracle_model::kinds;
use k8s_openapi::{
    api::{
        apps::v1::{ControllerRevision, DaemonSet},
        core::v1::{Node, Pod, Taint},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use self::plan::{Memory, Plan, Snapshot};
pub use self::{blocked::ROLLOUT_BLOCKED, rollback::ROLLED_BACK};
use crate::{
    driver::{Controller, Turn},
    workload::{
        Memories,
        claim::{self, Claims, Owner, Work},
    },
};

#[derive(Default)]
pub struct DaemonSetController {
    memories: Memories<Memory>,
}

impl Owner for DaemonSet {
    fn selector(&self) -> Option<&LabelSelector> {
        Some(&self.spec.as_ref()?.selector)
    }
}

#[async_trait]
impl Controller for DaemonSetController {
    fn name(&self) -> &'static str {
        "daemonset-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(object) = change.latest() else { return };
        if change.kind == &kinds::DAEMON_SET {
            enqueue(Target::of::<DaemonSet>(object.key()));
        } else if change.kind == &kinds::POD || change.kind == &kinds::CONTROLLER_REVISION {
            claim::enqueue_owners::<DaemonSet>(change, view, enqueue);
        } else if let Some(node) = change.of::<Node>()
            && node.old.zip(node.new).is_none_or(|(old, new)| {
                (old.labels(), taints(&old), site::is_online(&old))
                    != (new.labels(), taints(&new), site::is_online(&new))
            })
        {
            view.objects(&kinds::DAEMON_SET).for_each(|set| enqueue(Target::of::<DaemonSet>(set.key())));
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

impl DaemonSetController {
    fn decide(&self, key: &ObjectKey, turn: &Turn<'_>) -> Option<(Arc<DaemonSet>, Work<Plan>)> {
        let view = turn.context.cache.view();
        let Some(set) = view.get::<DaemonSet>(key).filter(|set| !set.is_deleting()) else {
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
            nodes: &view.all().collect::<Vec<_>>(),
            pods: &view.controlled_by(&*set).collect::<Vec<_>>(),
            revisions: &view.controlled_by(&*set).collect::<Vec<_>>(),
            revision_named: &|name| view.get(&nearby(name)),
            heartbeat: &|node| {
                Some(view.object(&kinds::LEASE, &ObjectKey::new(kinds::NODE_LEASE_NAMESPACE, node))?.revision())
            },
            taken: &|name| view.object(&kinds::POD, &nearby(name)).is_some(),
        };
        let plan =
            self.memories.plan(&*set, turn.context.clock.now(), |time, memory| plan::plan(&snapshot, time, memory))?;
        Some((set.clone(), Work::Apply(Box::new(plan))))
    }
}

fn taints(node: &Node) -> Option<&Vec<Taint>> {
    node.spec.as_ref()?.taints.as_ref()
}
