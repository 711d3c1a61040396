//! Creating and deleting an owner's pods, and the Events that tell of it.

use std::sync::Arc;

use coracle_client::{Error, Object, Severity, Typed, Write};
use coracle_model::{Kind, pod::PodExt};
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;

use crate::driver::Turn;

/// Whether the pod counts as a replica: it has neither finished nor been deleted.
pub(crate) fn is_active(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.is_deleting()
}

/// Acts on pods for one owner during one sync.
pub(crate) struct PodControl<'a> {
    turn: &'a Turn<'a>,
    kind: &'static Kind,
    owner: &'a dyn Object,
}

impl<'a> PodControl<'a> {
    pub(crate) fn new<K: Typed>(turn: &'a Turn<'a>, owner: &'a K) -> Self {
        Self { turn, kind: K::kind(), owner }
    }

    /// Creates pods in batches of 1, 2, 4, ..., so that a template which the server refuses costs one request.
    /// Returns how many were made. A terminating namespace ends it without an error: the owner is about to go too.
    pub(crate) async fn create(&self, mut pods: &[Pod]) -> (usize, Result<(), Error>) {
        let (mut created, mut size) = (0, 1);
        while !pods.is_empty() {
            let (batch, rest) = pods.split_at(size.min(pods.len()));
            let outcomes = join_all(batch.iter().map(|pod| self.create_one(pod))).await;
            created += outcomes.iter().filter(|outcome| outcome.is_ok()).count();
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                return (created, if error.is_namespace_terminating() { Ok(()) } else { Err(error) });
            }
            (pods, size) = (rest, size * 2);
        }
        (created, Ok(()))
    }

    async fn create_one(&self, pod: &Pod) -> Result<(), Error> {
        let outcome = self.turn.write(&Write::create(pod)).await;
        match &outcome {
            Ok(_) => self.tell(Severity::Normal, "SuccessfulCreate", format!("Created pod: {}", pod.name())),
            // The next plan sees who has the name: a pod of ours whose reply was lost, or a stranger to step around.
            Err(error) if error.is_already_exists() || error.is_namespace_terminating() => {}
            Err(error) => self.tell(Severity::Warning, "FailedCreate", format!("Error creating: {error}")),
        }
        outcome.map(drop)
    }

    /// Deletes all these pods at once, even if some requests fail.
    pub(crate) async fn delete_all(&self, pods: &[Arc<Pod>]) -> Result<(), Error> {
        join_all(pods.iter().map(|pod| self.delete(pod))).await.into_iter().collect()
    }

    pub(crate) async fn delete(&self, pod: &Pod) -> Result<(), Error> {
        match self.turn.write(&Write::delete(pod)).await {
            Ok(_) => self.tell(Severity::Normal, "SuccessfulDelete", format!("Deleted pod: {}", pod.name())),
            Err(error) if error.is_not_found() => {}
            Err(error) => {
                if !error.is_conflict() {
                    self.tell(Severity::Warning, "FailedDelete", format!("Error deleting: {error}"));
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn tell(&self, severity: Severity, reason: &'static str, message: String) {
        self.turn.context.recorder.record(self.kind, self.owner, None, severity, reason, message);
    }
}

/// Sends all these writes at once, even if some fail. One whose object is gone has succeeded.
pub(crate) async fn write_all(turn: &Turn<'_>, writes: &[Write]) -> Result<(), Error> {
    join_all(writes.iter().map(|write| turn.write_if_present(write))).await.into_iter().collect()
}
