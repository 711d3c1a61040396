//! One sync of a ReplicaSet as data.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::{Object, Typed};
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    apps::v1::{ReplicaSet, ReplicaSetStatus},
    core::v1::{Pod, PodTemplateSpec},
};

use super::brake::Brake;
use crate::workload::{
    Readiness, Stopwatch, amount, count,
    order::replica_rank,
    pods::is_active,
    template::{self, Taken, free_name},
    unless_zero,
};

/// The most pods that one sync creates or deletes.
const BURST: usize = 500;
/// The longest name that leaves room for a dash in `generateName`.
const MAX_STEM: usize = 252;

pub(super) struct Snapshot<'a> {
    pub(super) set: &'a ReplicaSet,
    /// Those that it controls.
    pub(super) pods: &'a [Arc<Pod>],
    /// The pods of all the ReplicaSets that have its controller. It is asked only for scaling down.
    pub(super) relatives: &'a dyn Fn() -> Vec<Arc<Pod>>,
    pub(super) taken: Taken<'a>,
}

#[derive(Default)]
pub(super) struct Memory {
    brake: Brake,
    names: Option<Names>,
}

/// An endless series of pod names. A name stays next until a pod has it, so a create that is sent twice makes one
/// pod, and it does not come round again when that pod has gone.
struct Names {
    /// The ReplicaSet's resourceVersion when it was first seen, which sets this series apart from those before a restart.
    series: u64,
    next: u64,
}

pub(super) struct Plan {
    pub(super) create: Vec<Pod>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// With the conditions as they are stored. The pods in `delete` count as neither ready nor available.
    pub(super) status: ReplicaSetStatus,
    /// Says that pods are being held back, once for each delay.
    pub(super) warning: Option<String>,
    pub(super) wake_after: Option<Duration>,
}

/// None if the ReplicaSet has no template.
pub(super) fn plan(snapshot: &Snapshot, time: &mut Stopwatch, memory: &mut Memory) -> Option<Plan> {
    let &Snapshot { set, pods, taken, .. } = snapshot;
    let spec = set.spec.as_ref()?;
    let template = spec.template.as_ref()?;
    let min_ready = Duration::from_secs(amount(spec.min_ready_seconds) as u64);
    let active = pods.iter().filter(|pod| is_active(pod));
    let mut active: Vec<_> = active.map(|pod| (pod, Readiness::of(pod, min_ready, time))).collect();
    let replicas = active.len();
    let labelled = active.iter().filter(|(pod, _)| has_labels_of(template, pod)).count();
    let wanted = if set.is_deleting() { replicas } else { amount(spec.replicas) };

    let surplus = replicas.saturating_sub(wanted).min(BURST);
    if surplus > 0 {
        let relatives = (snapshot.relatives)();
        let mut crowds = BTreeMap::<_, usize>::new();
        relatives.iter().filter(|pod| is_active(pod)).for_each(|pod| *crowds.entry(pod.node_name()).or_default() += 1);
        active.sort_by_cached_key(|&(pod, readiness)| {
            let crowd = crowds.get(&pod.node_name()).copied().unwrap_or(0);
            replica_rank(pod, readiness == Readiness::Available, crowd, time.now())
        });
    }
    let (leaving, staying) = active.split_at(surplus);

    let failed = memory.brake.advance(set.metadata.generation, pods, time.ticks());
    let missing = wanted.saturating_sub(replicas).min(BURST);
    let held = Some(memory.brake.holds_for(time.ticks())).filter(|left| missing > 0 && !left.is_zero());
    let names = memory.names.get_or_insert(Names { series: set.revision(), next: 0 });
    let prefix = format!("{}{}", set.name(), if set.name().len() <= MAX_STEM { "-" } else { "" });
    let create: Vec<_> = names
        .free(set, &prefix, taken)
        .take(if held.is_some() { 0 } else { missing })
        .map(|name| template::pod(template, set.namespace(), set.as_controller(), prefix.clone(), name))
        .collect();
    memory.brake.note_created(&create, time.ticks());

    let those = |test: fn(Readiness) -> bool| unless_zero(count(staying.iter().filter(|(_, it)| test(*it)).count()));
    Some(Plan {
        create,
        delete: leaving.iter().map(|&(pod, _)| pod.clone()).collect(),
        status: ReplicaSetStatus {
            replicas: count(replicas),
            fully_labeled_replicas: unless_zero(count(labelled)),
            ready_replicas: those(|readiness| readiness != Readiness::Unready),
            available_replicas: those(|readiness| readiness == Readiness::Available),
            observed_generation: set.metadata.generation,
            ..set.status.clone().unwrap_or_default()
        },
        warning: failed.zip(held).map(|(pod, left)| warning(pod, left)),
        wake_after: staying.iter().filter_map(|(_, readiness)| readiness.available_in()).chain(held).min(),
    })
}

impl Names {
    /// Moves past the names that have come into use, and returns those that are free.
    fn free(&mut self, set: &ReplicaSet, prefix: &str, taken: Taken) -> impl Iterator<Item = String> {
        let series = self.series;
        let name = move |place| free_name(prefix, &format!("{} {series} {place}", set.uid()), &|_| false);
        while taken(&name(self.next)) {
            self.next += 1;
        }
        (self.next..).map(name).filter(move |name| !taken(name))
    }
}

fn has_labels_of(template: &PodTemplateSpec, pod: &Pod) -> bool {
    let mut labels = template.metadata.iter().filter_map(|metadata| metadata.labels.as_ref()).flatten();
    labels.all(|(key, value)| pod.label(key) == Some(value))
}

fn warning(pod: &Pod, delay: Duration) -> String {
    let reason = pod.status.as_ref().and_then(|status| status.reason.as_deref()).unwrap_or(pod.phase());
    let node = pod.node_name().map(|node| format!(" on node {node}")).unwrap_or_default();
    format!("New pods keep failing{node} ({reason}): see their status. Waiting {}s to create more", delay.as_secs())
}
