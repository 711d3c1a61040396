//! Which pods a Job that goes on should lose or gain.

use std::{collections::BTreeSet, sync::Arc};

use coracle_client::{Object, Typed};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, Pod},
};

use super::{
    BURST, TRACKING,
    indexes::{Earlier, INDEX},
    tally::Tally,
};
use crate::workload::{
    amount,
    order::deletion_rank,
    template::{self, Taken, free_name, set},
};

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";
/// How much of a prefix a generated name keeps.
const MAX_PREFIX: usize = 58;

/// How many pods should be active.
fn wanted(tally: &Tally) -> usize {
    let parallelism = amount(tally.spec.parallelism);
    match tally.spec.completions {
        _ if tally.is_suspended() => 0,
        None if tally.successes() > 0 => tally.active.len(),
        None => parallelism,
        completions => parallelism.min(amount(completions).saturating_sub(tally.successes())),
    }
}

/// The active pods that should go, through no fault of theirs.
pub(super) fn surplus(tally: &Tally) -> Vec<Arc<Pod>> {
    let mut pods = tally.active.clone();
    // One without the finalizer was already being discarded when a request failed.
    pods.sort_by_cached_key(|pod| (pod.has_finalizer(TRACKING), deletion_rank(pod)));
    let mut indexes = BTreeSet::new();
    let (kept, mut surplus): (Vec<_>, Vec<_>) = pods
        .into_iter()
        .rev()
        .partition(|pod| !tally.is_indexed() || tally.index_of(pod).is_some_and(|index| indexes.insert(index)));
    surplus.extend(kept.into_iter().skip(wanted(tally)).rev());
    surplus.into_iter().take(BURST).cloned().collect()
}

/// One entry for each pod that is lacking: its index, if the Job has indexes.
pub(super) fn vacancies(tally: &Tally) -> Vec<Option<usize>> {
    let lingering = if tally.waits_for_terminating() { tally.terminating.as_slice() } else { &[] };
    let lacking = wanted(tally).saturating_sub(tally.active.len() + lingering.len()).min(BURST);
    if !tally.is_indexed() {
        return vec![None; lacking];
    }
    let busy = tally.active.iter().chain(lingering).filter_map(|pod| tally.index_of(pod));
    let closed = tally.completed_indexes.union(&tally.failed_indexes).with(busy);
    closed.missing(amount(tally.spec.completions)).take(lacking).map(Some).collect()
}

/// A new pod. `earlier` is given if the Job limits failures for each index.
pub(super) fn new_pod(
    job: &Job,
    tally: &Tally,
    index: Option<usize>,
    earlier: Option<Earlier>,
    seed: &str,
    taken: Taken,
) -> Pod {
    let suffix = index.map_or("-".to_owned(), |index| format!("-{index}-"));
    let room = if index.is_some() { MAX_PREFIX - suffix.len() } else { usize::MAX };
    let prefix = format!("{}{suffix}", job.name()[..job.name().floor_char_boundary(room)].trim_end_matches('.'));
    let name = free_name(&prefix, seed, taken);
    let mut pod = template::pod(&tally.spec.template, job.namespace(), job.as_controller(), prefix, name);
    if !pod.has_finalizer(TRACKING) {
        pod.metadata.finalizers.get_or_insert_default().push(TRACKING.to_owned());
    }
    if let Some(index) = index {
        tell_index(&mut pod, job, index);
    }
    for (key, count) in earlier.into_iter().flat_map(Earlier::annotations) {
        set(&mut pod.metadata.annotations, key, count.to_string());
    }
    pod
}

fn tell_index(pod: &mut Pod, job: &Job, index: usize) {
    set(&mut pod.metadata.annotations, INDEX, index.to_string());
    set(&mut pod.metadata.labels, INDEX, index.to_string());
    let spec = pod.spec.get_or_insert_default();
    spec.hostname = Some(format!("{}-{index}", job.name()));
    let field = ObjectFieldSelector { api_version: None, field_path: format!("metadata.labels['{INDEX}']") };
    let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
    for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
        let variables = container.env.get_or_insert_default();
        if variables.iter().all(|variable| variable.name != INDEX_VARIABLE) {
            variables.push(EnvVar { name: INDEX_VARIABLE.to_owned(), value: None, value_from: Some(source.clone()) });
        }
    }
}
