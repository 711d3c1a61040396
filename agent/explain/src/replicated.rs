//! Explains a Deployment, ReplicaSet or StatefulSet: how far its rollout is, what holds it up, and its troubled pods.

use std::sync::Arc;

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet, StatefulSet},
    core::v1::Pod,
};

use crate::{
    explanation::{Explanation, Health, Rollout},
    snapshot::Snapshot,
    subject::Topic,
    workload::{deletion, failed_create, inherit, starting, troubled},
};

/// What the three kinds' statuses have in common.
struct Counts {
    rollout: Rollout,
    /// Pods of any version.
    present: i32,
    observed_generation: Option<i64>,
}

/// `sets` may hold other Deployments' too.
pub fn deployment(deployment: &Deployment, sets: &[ReplicaSet], snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::Deployment, deployment);
    let (spec, status) = (deployment.spec.clone().unwrap_or_default(), deployment.status.clone().unwrap_or_default());
    let sets = sets.iter().filter(|set| set.controller().is_some_and(|owner| owner.uid == deployment.uid()));
    let (pods, target): (Vec<_>, _) = (sets.clone().flat_map(|set| telling_pods(set, snapshot)).collect(), it.target());
    deletion(&mut it, deployment, snapshot);
    sets.for_each(|set| refused_pods(&mut it, set, snapshot));
    let condition = |reason| status.conditions.iter().flatten().find(|it| it.reason.as_deref() == Some(reason));
    if let Some(refusal) = condition("ReplicaSetCreateError") {
        let message = refusal.message.as_deref().unwrap_or_default();
        it.find(Health::Blocked, "ReplicaSetCreateError", format!("Its rollout cannot start. {message}"));
        it.advise("Mend what the refusal names.");
    }
    if condition("ProgressDeadlineExceeded").is_some() {
        let seconds = spec.progress_deadline_seconds.unwrap_or(600);
        it.find(
            Health::Blocked,
            "ProgressDeadlineExceeded",
            format!("Its rollout has made no progress for {seconds}s."),
        );
        it.advise(format!("If the new version is at fault, go back with `kubectl rollout undo {target}`."));
    }
    if spec.paused == Some(true) {
        it.find(Health::Paused, "Paused", "It is paused, so changes to its template wait.");
        it.advise(format!("Go on with `kubectl rollout resume {target}`."));
    }
    let [wanted, updated, available, present] =
        [spec.replicas, status.updated_replicas, status.available_replicas, status.replicas]
            .map(Option::unwrap_or_default);
    let counts = Counts {
        rollout: Rollout { wanted, updated, available },
        present,
        observed_generation: status.observed_generation,
    };
    conclude(it, deployment, counts, &pods, snapshot)
}

pub fn replica_set(set: &ReplicaSet, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::ReplicaSet, set);
    let (wanted, status) = (wanted_of(set), set.status.clone().unwrap_or_default());
    deletion(&mut it, set, snapshot);
    refused_pods(&mut it, set, snapshot);
    let rollout = Rollout { wanted, updated: status.replicas, available: status.available_replicas.unwrap_or(0) };
    let counts = Counts { rollout, present: status.replicas, observed_generation: status.observed_generation };
    conclude(it, set, counts, &telling_pods(set, snapshot), snapshot)
}

pub fn stateful_set(set: &StatefulSet, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::StatefulSet, set);
    let (spec, status) = (set.spec.clone().unwrap_or_default(), set.status.clone().unwrap_or_default());
    let (pods, strategy) = (snapshot.pods_of(set), spec.update_strategy.unwrap_or_default());
    let [wanted, updated, available] =
        [spec.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
    deletion(&mut it, set, snapshot);
    if status.replicas < wanted {
        failed_create(&mut it, set, &pods, snapshot);
    }
    let partition = strategy.rolling_update.and_then(|rolling| rolling.partition).unwrap_or(0);
    if updated < status.replicas && strategy.type_.as_deref() == Some("OnDelete") {
        it.find(Health::Paused, "OnDelete", "It updates a pod only when that is deleted.");
        it.advise("Delete its old pods, one at a time, to have them replaced.");
    } else if updated < status.replicas && partition > 0 && updated >= wanted.saturating_sub(partition) {
        it.find(Health::Paused, "Partitioned", format!("Its partition keeps the first {partition} pods as they were."));
        it.advise("Lower updateStrategy.rollingUpdate.partition to go on.");
    }
    let is_outdated = |pod: &Pod| pod.label("controller-revision-hash") != status.update_revision.as_deref();
    let first_unready = pods.iter().filter(|pod| !pod.is_ready()).min_by_key(|pod| (pod.name().len(), pod.name()));
    if let Some(pod) = first_unready.filter(|_| spec.pod_management_policy.as_deref() != Some("Parallel")) {
        it.note(format!("It acts on its pods in order, and waits for {}.", pod.name()));
        if is_outdated(pod) && !pod.is_deleting() {
            it.advise(format!("If the template has been mended since, delete {} to have it made anew.", pod.name()));
        }
    }
    let rollout = Rollout { wanted, updated, available };
    let counts = Counts { rollout, present: status.replicas, observed_generation: status.observed_generation };
    conclude(it, set, counts, &pods, snapshot)
}

fn wanted_of(set: &ReplicaSet) -> i32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0)
}

fn is_short(set: &ReplicaSet) -> bool {
    set.status.as_ref().map_or(0, |status| status.replicas) < wanted_of(set)
}

/// A pod that has ended matters only while its own ReplicaSet has put nothing in its place.
fn telling_pods(set: &ReplicaSet, snapshot: &Snapshot) -> Vec<Arc<Pod>> {
    let mut pods = snapshot.pods_of(set);
    pods.retain(|pod| !pod.is_finished() || is_short(set));
    pods
}

fn refused_pods(it: &mut Explanation, set: &ReplicaSet, snapshot: &Snapshot) {
    if is_short(set) {
        failed_create(it, set, &snapshot.pods_of(set), snapshot);
    }
}

fn conclude(
    mut it: Explanation,
    owner: &dyn Object,
    counts: Counts,
    pods: &[Arc<Pod>],
    snapshot: &Snapshot,
) -> Explanation {
    let Counts { rollout: Rollout { wanted, updated, available }, present, observed_generation } = counts;
    it.facts.rollout = Some(counts.rollout);
    let text = format!("{updated} of {wanted} pods have the latest version, and {available} are available.");
    if owner.is_deleting() {
        it.note(text);
    } else if observed_generation < owner.meta().generation {
        it.find(Health::Progressing, "RollingOut", "Its latest change has not been acted on yet.");
    } else if updated < wanted || available < wanted || present > wanted {
        it.find(Health::Progressing, "RollingOut", text);
    } else {
        it.find(Health::Ok, "RolledOut", if wanted == 0 { "It is scaled to no pods.".to_owned() } else { text });
        it.is_rolled_out = true;
    }
    let mut shown = troubled(pods.iter(), snapshot);
    inherit(&mut it, &shown);
    if shown.is_empty() {
        shown.extend(starting(pods, snapshot));
    }
    it.include(shown);
    it
}
