//! Pod GC: fails and removes the pods that no node will, and bounds the number of finished pods.
//!
//! A key is a node's name, whether or not that node exists; the empty name stands for the unbound pods. One more key,
//! of the kind Pod, stands for the finished pods.

mod plan;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use coracle_client::{
    Error, Object, ObjectKey,
    cache::{Change, Target, View},
    retry::Backoff,
};
use coracle_clock::Instant;
use coracle_model::{kinds::NODE, pod::PodExt};
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use parking_lot::Mutex;

use self::plan::Why;
use crate::driver::{Controller, ErrorPolicy, Turn};

/// Kubernetes keeps 12,500. Each is held whole in the server's memory and keeps its logs on its node. No Job needs them:
/// it counts a pod in its own status before it lets go of it.
const MAX_FINISHED: usize = 500;
/// How long a node must be missing, so that one which registers anew keeps its pods.
const QUARANTINE: Duration = Duration::from_secs(40);
/// How many pods are collected at once.
const BATCH: usize = 64;

pub(crate) struct PodCollector {
    max_finished: usize,
    /// The finished pods at the last count, and all that have finished since. It tells when to count again.
    finished: AtomicUsize,
    /// Since when pods have been seen on each node that does not exist.
    missing: Mutex<BTreeMap<String, Instant>>,
}

impl Default for PodCollector {
    fn default() -> Self {
        Self::keeping(MAX_FINISHED)
    }
}

impl PodCollector {
    pub(crate) fn keeping(max_finished: usize) -> Self {
        Self { max_finished, finished: AtomicUsize::new(0), missing: Mutex::default() }
    }

    async fn doomed_on(&self, key: &ObjectKey, turn: &Turn<'_>) -> Result<Vec<(Arc<Pod>, Why)>, Error> {
        let doomed: Vec<_> = {
            let view = turn.context.cache.view();
            let node = view.get::<Node>(key);
            view.pods_on(&key.name).filter_map(|pod| plan::judge(&pod, node.as_deref()).map(|why| (pod, why))).collect()
        };
        if !matches!(doomed.first(), Some((_, Why::Orphaned))) {
            self.missing.lock().remove(&key.name);
            return Ok(doomed);
        }
        let since = *self.missing.lock().entry(key.name.clone()).or_insert_with(Instant::now);
        let mut left = QUARANTINE.saturating_sub(since.elapsed());
        if left.is_zero() {
            if turn.context.client.get_metadata(&NODE, key).await?.is_none() {
                return Ok(doomed);
            }
            self.missing.lock().insert(key.name.clone(), Instant::now());
            left = QUARANTINE;
        }
        turn.wake_after(left);
        Ok(Vec::new())
    }
}

async fn collect(pod: &Pod, why: Why, turn: &Turn<'_>) -> Result<(), Error> {
    for write in plan::writes(pod, why, turn.context.clock.now()) {
        turn.write_if_present(&write).await?;
    }
    if why == Why::Orphaned {
        tracing::info!(
            "Pod {}: removed, as its node {} does not exist",
            pod.key(),
            pod.node_name().unwrap_or_default()
        );
    }
    Ok(())
}

#[async_trait]
impl Controller for PodCollector {
    fn name(&self) -> &'static str {
        "pod-garbage-collector"
    }

    fn error_policy(&self) -> ErrorPolicy {
        ErrorPolicy::PerKey(Backoff::seconds(1, 20))
    }

    fn observe(&self, change: &Change, view: &View, enqueue: &mut dyn FnMut(Target)) {
        if let Some(change) = change.of::<Node>() {
            let [old, new] = [&change.old, &change.new].map(|side| side.as_deref().map(plan::is_out_of_service));
            if let Some(node) = change.sides().next().filter(|_| old != new) {
                self.missing.lock().remove(node.name());
                enqueue(Target::of::<Node>(node.key()));
            }
        }
        let Some(change) = change.of::<Pod>() else { return };
        for pod in change.sides() {
            let key = ObjectKey::cluster(pod.node_name().unwrap_or_default());
            if plan::judge(pod, view.get::<Node>(&key).as_deref()).is_some() {
                enqueue(Target::of::<Node>(key));
            }
        }
        let [was, is] = [&change.old, &change.new].map(|side| side.as_deref().is_some_and(plan::is_kept));
        if is && !was && self.finished.fetch_add(1, Relaxed) >= self.max_finished {
            enqueue(Target::of::<Pod>(ObjectKey::cluster("(finished)")));
        }
    }

    async fn sync(&self, target: &Target, turn: &Turn<'_>) -> Result<(), Error> {
        let doomed = if *target.kind == NODE {
            self.doomed_on(&target.key, turn).await?
        } else {
            let view = turn.context.cache.view();
            self.finished.store(view.all::<Pod>().filter(|pod| plan::is_kept(pod)).count(), Relaxed);
            plan::surplus(view.all(), self.max_finished).into_iter().map(|pod| (pod, Why::Surplus)).collect()
        };
        let mut outcome = Ok(());
        for batch in doomed.chunks(BATCH) {
            let outcomes = join_all(batch.iter().map(|(pod, why)| collect(pod, *why, turn))).await;
            outcome = outcomes.into_iter().fold(outcome, Result::and);
        }
        outcome
    }
}
