//! What it means for a cluster to have converged, and to stay so.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use super::{
    Change, DAEMON_SETS, EVENTS, Fields, JOBS, NODES, PODS, Verdict, World,
    applications::{REPLICA_SETS, STATEFUL_SETS},
    require,
};

/// What is really on a device.
pub struct Host {
    pub name: String,
    /// The UIDs of the pods that have a running container.
    pub running: BTreeSet<String>,
    /// Each names the UID of the pod that it belongs to.
    pub traces: Vec<String>,
}

/// Within this time the scheduler has tried every pending pod again.
const FLUSH: Duration = Duration::from_secs(330);

pub fn check_quiet(world: &World, change: &Change) -> Verdict {
    let Some(since) = world.quiet_since else { return Ok(()) };
    // As in Kubernetes, Events expire, and a pod that fits nowhere is tried again every five minutes and says so.
    // The first of those tries may word its reason anew, since only a change that might help wakes a pod earlier.
    let is_routine = match (change.collection.as_str(), &change.old, &change.new) {
        (EVENTS, _, new) => new.as_ref().is_none_or(|event| event["reason"] == "FailedScheduling"),
        (PODS, Some(old), Some(new)) => world.now <= since + FLUSH && is_reworded(old, new),
        _ => false,
    };
    require!(is_routine, "{} {} is written after the cluster had settled", change.collection, change.name);
    Ok(())
}

fn is_reworded(old: &Value, new: &Value) -> bool {
    let mut reworded = old.clone();
    let Some(message) = reworded.pointer_mut("/status/conditions/0/message") else { return false };
    *message = new.condition("PodScheduled")["message"].clone();
    new.node().is_empty() && reworded == *new
}

pub fn check(world: &World, hosts: &[Host]) -> Verdict {
    require!(world.all(NODES).count() == hosts.len(), "there are not as many Nodes as devices");
    hosts.iter().try_for_each(|host| check_host(world, host))?;
    world.all(PODS).try_for_each(|pod| check_pod(world, pod))?;
    world.all(JOBS).try_for_each(|job| check_job(world, job))?;
    world.all(DAEMON_SETS).try_for_each(|set| check_daemon_set(world, set))
}

fn check_host(world: &World, Host { name, running, traces }: &Host) -> Verdict {
    let is_well = |node: &Value| node.holds("Ready") && node["spec"]["taints"].items().len() == 0;
    require!(world.find(NODES, name).is_some_and(|node| is_well(node)), "node {name} is missing, not Ready or tainted");
    let wanted: BTreeSet<_> = world.tenants(name).map(|pod| pod.uid().to_owned()).collect();
    require!(*running == wanted, "node {name} runs {running:?}, but should run {wanted:?}");
    let is_owned = |trace: &&String| world.all(PODS).any(|pod| trace.contains(pod.uid()));
    traces
        .iter()
        .find(|trace| !is_owned(trace))
        .map_or(Ok(()), |trace| Err(format!("node {name} still has the {trace}")))
}

fn check_pod(world: &World, pod: &Value) -> Verdict {
    let (name, owner) = (pod.name(), pod.owner());
    // As in Kubernetes, the last failed pod of an index is held until the index's turn comes again.
    let holds_failures = |job: &Value| job["spec"]["backoffLimitPerIndex"].is_number();
    let is_held =
        pod.phase() == "Failed" && pod.is_tracked() && world.with_uid(JOBS, owner).is_some_and(holds_failures);
    require!(!pod.is_deleting() || is_held, "pod {name} is terminating");
    let is_owned =
        [JOBS, DAEMON_SETS, REPLICA_SETS, STATEFUL_SETS].iter().any(|kind| world.with_uid(kind, owner).is_some());
    require!(owner.is_empty() || is_owned, "pod {name} has outlived its owner");
    require!(!pod.is_tracked() || is_owned, "pod {name} holds the finalizer of no Job");
    if pod.node().is_empty() && !pod.is_finished() {
        require!(
            pod.condition("PodScheduled")["reason"] == "Unschedulable",
            "pod {name} does not say why it is pending"
        );
        let home = world.all(NODES).find(|node| could_fit(world, pod, node));
        return home.map_or(Ok(()), |node| Err(format!("pod {name} is pending, but could run on {}", node.name())));
    }
    require!(
        is_held || pod.node().is_empty() || world.find(NODES, pod.node()).is_some(),
        "pod {name} has outlived its node"
    );
    let is_service = pod["spec"]["restartPolicy"] == "Always";
    require!(
        pod.is_finished() || (is_service && pod.is_serving()),
        "pod {name} has neither finished nor come to serve"
    );
    Ok(())
}

/// Whether there is room, if need be by preemption.
fn could_fit(world: &World, pod: &Value, node: &Value) -> bool {
    let priority = |pod: &Value| pod["spec"]["priority"].count();
    ["cpu", "memory"].into_iter().all(|resource| {
        let staying = world.tenants(node.name()).filter(|other| priority(other) >= priority(pod));
        staying.chain([pod]).map(|pod| pod.request(resource)).sum::<u64>()
            <= node["status"]["allocatable"][resource].amount()
    })
}

/// A Job has finished, or has all the pods that it may have, and those fit nowhere.
fn check_job(world: &World, job: &Value) -> Verdict {
    let (name, spec, status) = (job.name(), &job["spec"], &job["status"]);
    let active = world.pods_of(job).filter(|pod| pod.is_active()).count();
    require!(!job.is_deleting(), "Job {name} is being deleted");
    require!(status["active"].count() == active, "Job {name} does not report its {active} active pods");
    if job.holds("Complete") || job.holds("Failed") {
        require!(spec["ttlSecondsAfterFinished"].is_null(), "Job {name} has not expired");
        require!(
            active == 0 && !world.pods_of(job).any(Fields::is_tracked),
            "Job {name} is over, but holds on to pods"
        );
        return Ok(());
    }
    require!(spec["activeDeadlineSeconds"].is_null(), "Job {name} has a deadline, but is not over");
    let done = status["succeeded"].count() + status["failedIndexes"].indexes().len();
    let wanted = match spec["completions"].as_u64() {
        None if done > 0 => active,
        None => spec["parallelism"].count(),
        Some(completions) => spec["parallelism"].count().min((completions as usize).saturating_sub(done)),
    };
    require!(active > 0 && active == wanted, "Job {name} is not over, and has {active} of {wanted} pods");
    Ok(())
}

fn check_daemon_set(world: &World, set: &Value) -> Verdict {
    let (name, status, nodes) = (set.name(), &set["status"], world.all(NODES).count());
    require!(!set.is_deleting(), "DaemonSet {name} is being deleted");
    for node in world.all(NODES).map(Fields::name) {
        let pods: Vec<_> = world.pods_of(set).filter(|pod| pod.pinned_node() == node).collect();
        let is_served = matches!(pods[..], [pod] if pod.is_serving() && pod.image() == set.image());
        require!(is_served, "DaemonSet {name} has not exactly one pod on {node}, current and Ready");
    }
    for field in ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"] {
        require!(
            status[field].count() == nodes,
            "DaemonSet {name} has the {field} {}, with {nodes} nodes",
            status[field]
        );
    }
    require!(status["observedGeneration"] == set["metadata"]["generation"], "DaemonSet {name} has not been observed");
    require!(!set.holds("RolloutBlocked"), "DaemonSet {name} says that its rollout is blocked");
    Ok(())
}
