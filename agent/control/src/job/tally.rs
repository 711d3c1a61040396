//! Where a Job stands: its stored counts, together with what its pods have done since.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    batch::v1::{JobSpec, JobStatus},
    core::v1::Pod,
};

use super::{
    TRACKING,
    indexes::{Earlier, IndexSet, index_of},
    policy::{self, Action},
};
use crate::workload::{amount, pods::is_active};

/// The pods that ended one way.
#[derive(Default)]
pub(super) struct Ledger<'a> {
    /// Those that have lost their finalizer, and are only a number now.
    pub(super) counted: usize,
    /// Those that the status lists by UID, and that still hold the finalizer.
    pub(super) listed: Vec<&'a Arc<Pod>>,
}

/// A failed pod that the status does not know of yet.
pub(super) struct Failure<'a> {
    pub(super) pod: &'a Arc<Pod>,
    pub(super) action: Action,
    pub(super) index: Option<usize>,
}

impl Failure<'_> {
    pub(super) fn is_ignored(&self) -> bool {
        self.action == Action::Ignore
    }

    /// The failures of its index, with this one.
    pub(super) fn so_far(&self) -> Earlier {
        let mut failures = Earlier::of(self.pod);
        let count = if self.is_ignored() { &mut failures.ignored } else { &mut failures.counted };
        *count = count.saturating_add(1);
        failures
    }
}

pub(super) struct Tally<'a> {
    pub(super) spec: &'a JobSpec,
    pub(super) active: Vec<&'a Arc<Pod>>,
    pub(super) terminating: Vec<&'a Arc<Pod>>,
    pub(super) succeeded: Ledger<'a>,
    pub(super) failed: Ledger<'a>,
    /// Successes that the status does not know of yet.
    pub(super) new_successes: Vec<&'a Arc<Pod>>,
    pub(super) new_failures: Vec<Failure<'a>>,
    /// Pods that ended but add nothing: their index is invalid, or had ended before they succeeded.
    pub(super) spent: Vec<&'a Arc<Pod>>,
    /// Pods that hold the finalizer and have no result yet.
    pub(super) unfinished: Vec<&'a Arc<Pod>>,
    pub(super) completed_indexes: IndexSet,
    pub(super) failed_indexes: IndexSet,
}

impl<'a> Tally<'a> {
    pub(super) fn new(spec: &'a JobSpec, status: &JobStatus, pods: &'a [Arc<Pod>]) -> Self {
        let uncounted = status.uncounted_terminated_pods.clone().unwrap_or_default();
        let (succeeded, failed) = (uncounted.succeeded.unwrap_or_default(), uncounted.failed.unwrap_or_default());
        let indexes = |text: &Option<String>| IndexSet::parse(text.as_deref(), amount(spec.completions));
        let mut tally = Self {
            spec,
            active: pods.iter().filter(|pod| is_active(pod)).collect(),
            terminating: pods.iter().filter(|pod| !pod.is_finished() && pod.is_deleting()).collect(),
            succeeded: Ledger::default(),
            failed: Ledger::default(),
            new_successes: Vec::new(),
            new_failures: Vec::new(),
            spent: Vec::new(),
            unfinished: Vec::new(),
            completed_indexes: indexes(&status.completed_indexes),
            failed_indexes: indexes(&status.failed_indexes),
        };
        for pod in pods.iter().filter(|pod| pod.has_finalizer(TRACKING)) {
            if failed.iter().any(|uid| uid == pod.uid()) {
                tally.failed.listed.push(pod);
            } else if succeeded.iter().any(|uid| uid == pod.uid()) {
                tally.succeeded.listed.push(pod);
            } else {
                tally.classify(pod);
            }
        }
        tally.succeeded.counted =
            amount(status.succeeded) + succeeded.len().saturating_sub(tally.succeeded.listed.len());
        tally.failed.counted = amount(status.failed) + failed.len().saturating_sub(tally.failed.listed.len());
        if tally.is_indexed() {
            tally.end_indexes();
        }
        tally
    }

    fn classify(&mut self, pod: &'a Arc<Pod>) {
        let ended = pod.is_finished() || (pod.is_deleting() && !self.waits_for_terminating());
        if !ended {
            self.unfinished.push(pod);
            return;
        }
        let index = self.index_of(pod);
        if self.is_indexed() && index.is_none() {
            self.spent.push(pod);
        } else if pod.phase() != "Succeeded" {
            self.add_failure(pod);
        } else if index.is_some_and(|index| self.has_ended(index)) {
            self.spent.push(pod);
        } else {
            self.new_successes.push(pod);
        }
    }

    pub(super) fn add_failure(&mut self, pod: &'a Arc<Pod>) {
        self.new_failures.push(Failure { pod, action: policy::action(self.spec, pod), index: self.index_of(pod) });
    }

    fn end_indexes(&mut self) {
        self.completed_indexes =
            self.completed_indexes.with(self.new_successes.iter().filter_map(|pod| self.index_of(pod)));
        self.succeeded.counted = self.completed_indexes.len();
        let Some(limit) = self.spec.backoff_limit_per_index else { return };
        let fatal = self.new_failures.iter().filter(|failure| {
            failure.action == Action::FailIndex
                || (!failure.is_ignored() && i64::from(failure.so_far().counted) > i64::from(limit))
        });
        let indexes =
            fatal.filter_map(|failure| failure.index).filter(|index| !self.completed_indexes.contains(*index));
        self.failed_indexes = self.failed_indexes.with(indexes);
    }

    pub(super) fn is_indexed(&self) -> bool {
        self.spec.completion_mode.as_deref() == Some("Indexed")
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.spec.suspend == Some(true)
    }

    /// Whether a pod that is being deleted keeps its place until it has really finished.
    pub(super) fn waits_for_terminating(&self) -> bool {
        self.spec.pod_replacement_policy.as_deref() == Some("Failed") || self.spec.pod_failure_policy.is_some()
    }

    pub(super) fn index_of(&self, pod: &Pod) -> Option<usize> {
        index_of(pod, amount(self.spec.completions)).filter(|_| self.is_indexed())
    }

    fn has_ended(&self, index: usize) -> bool {
        self.completed_indexes.contains(index) || self.failed_indexes.contains(index)
    }

    pub(super) fn successes(&self) -> usize {
        let unlisted = if self.is_indexed() { 0 } else { self.new_successes.len() };
        self.succeeded.counted + self.succeeded.listed.len() + unlisted
    }

    /// The failures that count against `backoffLimit`.
    pub(super) fn failures(&self) -> usize {
        let unlisted = self.new_failures.iter().filter(|failure| !failure.is_ignored()).count();
        self.failed.counted + self.failed.listed.len() + unlisted
    }

    /// With a limit for each index: the last failure of each index that waits for another pod.
    /// That pod is the only record of the index's failures, so it must stay until its replacement carries them.
    pub(super) fn awaiting_replacement(&self) -> BTreeMap<usize, &Failure<'a>> {
        let mut last = BTreeMap::<usize, &Failure>::new();
        if self.spec.backoff_limit_per_index.is_none() {
            return last;
        }
        for failure in &self.new_failures {
            let Some(index) = failure.index.filter(|index| !self.has_ended(*index)) else { continue };
            if last.get(&index).is_none_or(|other| other.so_far().total() < failure.so_far().total()) {
                last.insert(index, failure);
            }
        }
        for index in self.active.iter().filter_map(|pod| self.index_of(pod)) {
            last.remove(&index);
        }
        last
    }
}
