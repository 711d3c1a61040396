//! The node monitor: gives up on a node that has fallen silent, and marks the pods of one that is not Ready.
//!
//! Silence counts from when this server saw the last sign of life, so no date matters and a restart begins it afresh.
//! Each heartbeat moves the node's one timer, which therefore never fires while the node is well.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey,
    cache::{Change, Target, View},
    retry::Backoff,
};
use coracle_clock::Instant;
use coracle_model::{
    kinds::{LEASE, NODE_LEASE_NAMESPACE, Subresource},
    pod::PodExt,
};
use futures_util::future::join_all;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use parking_lot::Mutex;
use serde_json::json;

use super::health;
use crate::{
    as_seen,
    driver::{Controller, ErrorPolicy, Turn},
    pod_status,
    vigil::Vigil,
};

/// By the node's name.
#[derive(Default)]
pub(crate) struct NodeMonitor(Mutex<BTreeMap<String, Watched>>);

struct Watched {
    silence: Vigil,
    /// The newest revision of the Lease that has counted as a heartbeat.
    lease: u64,
    /// The pods are marked once for each change of Ready. A node that lives may overrule that, and is not argued with.
    pods_marked: bool,
}

impl Watched {
    fn hear_lease(&mut self, node: &Node, revision: u64) {
        if revision > self.lease {
            (self.lease, self.silence) = (revision, Vigil::begin(Instant::now(), health::grace(node)));
        }
    }
}

impl NodeMonitor {
    fn with<T>(&self, node: &Node, edit: impl FnOnce(&mut Watched) -> T) -> Option<T> {
        self.0.lock().get_mut(node.name()).map(edit)
    }

    async fn check_silence(&self, node: &Node, turn: &Turn<'_>) -> Result<(), Error> {
        let context = turn.context;
        if health::given_up(node, context.clock.now()).is_empty() {
            return Ok(());
        }
        let Some(rest) = self.with(node, |watched| watched.silence.rest(Instant::now())) else { return Ok(()) };
        if !rest.is_zero() {
            turn.wake_after(rest);
            return Ok(());
        }
        // It may be the cache that is silent. And if the server cannot answer this, it cannot take a heartbeat either:
        // the look then comes late, which extends the wait.
        let lease = context.client.get_metadata(&LEASE, &lease_key(node)).await?;
        let look = |watched: &mut Watched| {
            watched.hear_lease(node, lease.map_or(0, |lease| lease.revision()));
            watched.silence.look(Instant::now())
        };
        match self.with(node, look) {
            // A store that refuses this, as a full etcd does, has refused the heartbeats too.
            Some(None) => give_up(node, turn).await.inspect_err(|error| {
                if error.code() == Some(507) {
                    self.with(node, |watched| watched.silence = Vigil::begin(Instant::now(), health::grace(node)));
                }
            }),
            Some(Some(rest)) => {
                turn.wake_after(rest);
                Ok(())
            }
            None => Ok(()),
        }
    }

    async fn mark_pods(&self, node: &Node, turn: &Turn<'_>) -> Result<(), Error> {
        if health::readiness(node).is_none_or(|status| status == "True")
            || self.with(node, |watched| std::mem::replace(&mut watched.pods_marked, true)) != Some(false)
        {
            return Ok(());
        }
        let pods: Vec<_> = turn.context.cache.view().pods_on(node.name()).filter(|pod| pod.is_ready()).collect();
        let outcome: Result<(), Error> = join_all(pods.iter().map(|pod| mark(pod, turn))).await.into_iter().collect();
        if outcome.is_err() {
            self.with(node, |watched| watched.pods_marked = false);
        }
        outcome
    }
}

fn lease_key(node: &Node) -> ObjectKey {
    ObjectKey::new(NODE_LEASE_NAMESPACE, node.name())
}

async fn give_up(node: &Node, turn: &Turn<'_>) -> Result<(), Error> {
    let status = json!({"conditions": health::given_up(node, turn.context.clock.now())});
    // A report that the cache has not seen yet makes this a conflict.
    turn.write(&as_seen::strategic(node, json!({"status": status})).through(Subresource::Status)).await?;
    if health::is_ready(node) {
        turn.context.recorder.normal(node, "NodeNotReady", format!("Node {} status is now: NodeNotReady", node.name()));
    }
    Ok(())
}

async fn mark(pod: &Pod, turn: &Turn<'_>) -> Result<(), Error> {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": Time(turn.context.clock.now())});
    turn.write(&pod_status::patch(pod, &json!({"conditions": [ready]}))).await?;
    turn.context.recorder.warning(pod, "NodeNotReady", "Node is not ready");
    Ok(())
}

#[async_trait]
impl Controller for NodeMonitor {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn error_policy(&self) -> ErrorPolicy {
        ErrorPolicy::PerKey(Backoff::new(Duration::from_millis(20), Duration::from_secs(5)))
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        if *change.kind == LEASE
            && let Some(lease) = change.new.as_deref().filter(|lease| lease.namespace() == NODE_LEASE_NAMESPACE)
            && let Some(node) = view.get::<Node>(&ObjectKey::cluster(lease.name()))
        {
            self.with(&node, |watched| watched.hear_lease(&node, lease.revision()));
            enqueue(Target::of::<Node>(node.key()));
        }
        let Some(change) = change.of::<Node>() else { return };
        match (change.old.as_deref(), change.new.as_deref()) {
            (None, Some(new)) => {
                let silence = Vigil::begin(Instant::now(), health::grace(new));
                let lease = view.object(&LEASE, &lease_key(new)).map_or(0, |lease| lease.revision());
                self.0.lock().insert(new.name().to_owned(), Watched { silence, lease, pods_marked: false });
            }
            (Some(old), Some(new)) if health::has_reported(old, new) => {
                self.with(new, |watched| {
                    watched.silence = Vigil::begin(Instant::now(), health::grace(new));
                    watched.pods_marked &= health::readiness(old) == health::readiness(new);
                });
            }
            (Some(old), None) => drop(self.0.lock().remove(old.name())),
            _ => {}
        }
        change.sides().take(1).for_each(|node| enqueue(Target::of::<Node>(node.key())));
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let Some(node) = turn.context.cache.view().get::<Node>(&target.key) else { return Ok(()) };
        let checked = self.check_silence(&node, turn).await;
        checked.and(self.mark_pods(&node, turn).await)
    }
}
