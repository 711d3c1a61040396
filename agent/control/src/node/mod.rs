//! Keeps each Node's spec in order: its range of pod addresses, and the taints that mirror its conditions.
//!
//! Two more controllers deal with nodes that fail: [`NodeMonitor`] notices it, and [`NodeTainter`] has their pods evicted.

pub(crate) mod health;
mod monitor;
mod ranges;
mod tainter;
mod taints;
#[cfg(test)]
mod tests;
mod zones;

use std::net::Ipv4Addr;

use async_trait::async_trait;
use coracle_client::{
    Error, Object, Write,
    cache::{Change, Target, View},
};
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use serde_json::json;

use self::ranges::Allocator;
pub(crate) use self::{monitor::NodeMonitor, tainter::NodeTainter};
use crate::{
    as_seen,
    driver::{Context, Controller, Turn},
};

pub struct NodeController(Mutex<Allocator>);

impl NodeController {
    pub fn new(pod_cidr: (Ipv4Addr, u8)) -> Self {
        Self(Mutex::new(Allocator::new(pod_cidr)))
    }

    /// One write for both, so that a new node costs one.
    fn plan(&self, target: &Target, context: &Context) -> Option<Write> {
        let view = context.cache.view();
        let node = view.get::<Node>(&target.key)?;
        let mut spec = serde_json::Map::new();
        if let Some(taints) = taints::corrected(&node, context.clock.now()) {
            spec.insert("taints".into(), json!(taints));
        }
        if ranges::needs_one(&node) {
            match self.0.lock().offer(&node, &view.all().collect::<Vec<_>>()) {
                Ok(range) => spec.extend([("podCIDRs".into(), json!([range])), ("podCIDR".into(), json!(range))]),
                Err(exhausted) => context.recorder.warning(&*node, "CIDRNotAvailable", exhausted.to_string()),
            }
        }
        // The patch replaces the whole list of taints, so it must not meet a newer one.
        (!spec.is_empty()).then(|| as_seen::merge(&*node, json!({"spec": spec})))
    }
}

#[async_trait]
impl Controller for NodeController {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        let Some(change) = change.of::<Node>() else { return };
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        if let Some(new) = new
            && old.is_none_or(|old| old.spec != new.spec || !taints::wanted(old).eq(taints::wanted(new)))
        {
            enqueue(Target::of::<Node>(new.key()));
        }
        // A range is freed when its node goes, and an offer when its node gets another range.
        if old.is_some_and(|old| new.is_none_or(|new| ranges::held(old) != ranges::held(new))) {
            let waiting = view.all::<Node>().filter(|node| ranges::needs_one(node));
            waiting.for_each(|node| enqueue(Target::of::<Node>(node.key())));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        match self.plan(target, turn.context) {
            Some(write) => turn.write_if_present(&write).await,
            None => Ok(()),
        }
    }
}
