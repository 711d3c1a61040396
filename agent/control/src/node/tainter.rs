//! Carries out the plans of [`zones`]. One node's fate depends on all the others, so they share one key.

use std::collections::BTreeMap;

use async_trait::async_trait;
use coracle_client::{
    Error, ObjectKey,
    cache::{Change, Target, View},
    retry::Backoff,
};
use coracle_clock::Instant;
use coracle_model::placement::taints;
use futures_util::future::join_all;
use k8s_openapi::{
    api::core::v1::{Node, Taint},
    apimachinery::pkg::apis::meta::v1::Time,
};
use parking_lot::Mutex;
use serde_json::json;

use super::zones::{self, Step, Zone};
use crate::{
    as_seen,
    driver::{Controller, ErrorPolicy, Turn},
};

#[derive(Default)]
pub(crate) struct NodeTainter {
    last_tainted: Mutex<BTreeMap<Zone, Instant>>,
}

impl NodeTainter {
    async fn apply(&self, Step { node, key, paced }: Step, turn: &Turn<'_>) -> Result<(), Error> {
        let mut list = taints(&node).to_vec();
        list.retain(|taint| !zones::is_ours(taint));
        let time_added = Some(Time(turn.context.clock.now()));
        list.extend(key.map(|key| Taint { key: key.into(), effect: zones::EFFECT.into(), value: None, time_added }));
        let outcome = turn.write(&as_seen::merge(&*node, json!({"spec": {"taints": list}}))).await;
        if outcome.as_ref().err().is_none_or(Error::may_have_taken_effect) {
            self.last_tainted.lock().extend(paced.map(|zone| (zone, Instant::now())));
        }
        outcome.map(drop)
    }
}

#[async_trait]
impl Controller for NodeTainter {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    /// A taint that is lifted late costs pods, so the wait stays short.
    fn error_policy(&self) -> ErrorPolicy {
        ErrorPolicy::PerKey(Backoff::seconds(1, 5))
    }

    fn observe(&self, change: &Change, _: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(change) = change.of::<Node>() else { return };
        if change.old.zip(change.new).is_none_or(|(old, new)| zones::matters(&old, &new)) {
            enqueue(Target::of::<Node>(ObjectKey::cluster("(all)")));
        }
    }

    async fn sync(&self, _: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let nodes: Vec<_> = turn.context.cache.view().all::<Node>().collect();
        let plan = {
            let mut last_tainted = self.last_tainted.lock();
            last_tainted.retain(|_, last| last.elapsed() < zones::SLOW_PACE);
            zones::plan(&nodes, &last_tainted, Instant::now())
        };
        plan.wake_after.inspect(|&wait| turn.wake_after(wait));
        join_all(plan.steps.into_iter().map(|step| self.apply(step, turn))).await.into_iter().collect()
    }
}
