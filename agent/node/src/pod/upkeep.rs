//! The worker's care of the disk: storing the pod's record, and removing what the pod no longer needs.

use std::time::Duration;

use coracle_client::{Object, transport::BoxError};
use coracle_clock::Instant;
use coracle_model::{placement, pod::PodExt};
use tokio::time::sleep;

use super::{
    sandbox,
    state::Sandbox,
    worker::{RETRY, Worker},
};
use crate::orphans;

/// How long a change that no promise rests on may wait, in the hope of sharing a write with one that cannot.
const LAZY_SAVE: Duration = Duration::from_secs(1);

impl Worker {
    pub fn save_soon(&mut self) {
        self.save_at.get_or_insert(Instant::now() + LAZY_SAVE);
    }

    pub async fn save(&mut self) -> std::io::Result<()> {
        let record = &self.state.record;
        let outcome = self.context.options.machine.save_record(record.pod.uid(), record.encode()).await;
        self.save_at = outcome.is_err().then(|| Instant::now() + RETRY);
        outcome
    }

    pub fn is_saved(&self) -> bool {
        self.save_at.is_none()
    }

    /// Does what should precede a report. A failure does not hold the report back, or a full disk would keep pods
    /// from being deleted.
    pub async fn catch_up(&mut self) {
        let pod = self.state.record.pod.clone();
        if is_due(self.save_at)
            && let Err(error) = self.save().await
        {
            tracing::warn!("Pod {}: cannot store its state, and will try again: {error}", pod.key());
        }
        // Taking a sandbox down waits for the kernel, so the report goes first. But a successor may need what it holds,
        // and a pod that its report removes from the API must have left nothing mounted.
        if pod.is_terminating() || self.state.is_evicted() || !placement::host_ports(super::spec(&pod)).is_empty() {
            self.release().await;
        }
    }

    pub async fn release(&mut self) {
        if is_due(self.release_at) {
            let pod = self.state.record.pod.clone();
            self.state.sandbox = Sandbox::Absent;
            let outcome = sandbox::release(self.options(), &pod).await;
            self.release_at = outcome.err().map(|error| {
                tracing::warn!("Pod {}: cannot release its sandbox, and will try again: {error}", pod.key());
                Instant::now() + RETRY
            });
        }
    }

    /// What cannot be removed now stays in the list for the next time.
    pub async fn collect_garbage(&mut self) {
        while let Some(id) = self.garbage.last() {
            if let Err(error) = self.runtime().remove(id).await {
                return tracing::warn!("cannot remove container {id}: {error}");
            }
            self.garbage.pop();
        }
    }

    pub async fn remove(&mut self) {
        // A power cut can undo the record's removal, so what it brings back must say that the pod is over.
        // On a full disk the removal goes ahead all the same.
        if !self.is_saved() {
            let _ = self.save().await;
        }
        let mut failures = 0u32;
        while let Err(error) = self.remove_once().await {
            tracing::warn!(
                "Pod {}: cannot remove what is left of it, and will try again: {error}",
                self.state.record.pod.key()
            );
            failures = failures.saturating_add(1);
            sleep(orphans::RETRY.after(failures)).await;
        }
    }

    /// The record goes first: with it but without the containers, a restarted node would run the pod again.
    async fn remove_once(&self) -> Result<(), BoxError> {
        let pod = &self.state.record.pod;
        self.options().machine.remove_record(pod.uid()).await?;
        let ids: Vec<_> = self.state.record.container_ids().collect();
        for id in ids.iter().chain(&self.garbage) {
            self.runtime().remove(id).await?;
        }
        if self.release_at.is_some() { sandbox::release(self.options(), pod).await } else { Ok(()) }
    }
}

fn is_due(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time <= Instant::now())
}
