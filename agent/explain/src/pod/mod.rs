//! Explains a pod, by following its life: a node, a start, readiness, an end.

pub mod claims;
mod container;
mod scheduling;

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{Pod, PodSpec};

use crate::{
    explanation::{Explanation, Health},
    snapshot::Snapshot,
    subject::Topic,
    text::{ago, clean},
    workload::{deletion, patience},
};

pub const NODE_OFFLINE: &str = "NodeOffline";

pub fn explain(pod: &Pod, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::Pod, pod);
    it.facts.node = pod.node_name().map(clean);
    let Some(spec) = &pod.spec else { return it };
    let is_cut_off = !pod.is_finished() && is_cut_off(&mut it, pod, snapshot);
    deletion(&mut it, pod, snapshot);
    if pod.is_finished() {
        ended(&mut it, pod, spec, snapshot);
    } else if is_cut_off || pod.is_deleting() {
        // What its containers last reported is out of date.
    } else if pod.node_name().is_none() {
        scheduling::explain(&mut it, pod, spec, snapshot);
    } else {
        if pod.phase() == "Pending" {
            claims::explain(&mut it, pod, spec, snapshot);
        }
        container::explain_all(&mut it, pod, spec, snapshot);
        settle(&mut it, pod, spec, snapshot);
    }
    if let Some(seconds) = pod.node_name().and_then(|node| snapshot.lateness(node)).filter(|_| !pod.is_finished()) {
        it.note(format!("Its node has not been heard from for {seconds}s, so this may be out of date."));
    }
    if let Some(node) = pod.node_name().filter(|node| snapshot.is_offline(node)) {
        it.output.iter_mut().for_each(|run| run.unavailable = Some(clean(&format!("node {node} is offline"))));
    }
    it
}

/// Reports a node that cannot speak for the pod.
fn is_cut_off(it: &mut Explanation, pod: &Pod, snapshot: &Snapshot) -> bool {
    let Some(node) = pod.node_name() else { return false };
    let is_missing = !snapshot.nodes.contains_key(node);
    if is_missing && had_a_node(pod) {
        it.find(Health::Notice, "NodeDeleted", format!("Node {node} was deleted, so this pod goes within 40s."));
        if pod.controller().is_none() {
            it.advise("Nothing replaces a pod that has no owner: create it anew when it has gone.");
        }
    } else if is_missing {
        it.find(Health::Blocked, "NodeMissing", format!("It is assigned to node {node}, which does not exist."));
        it.note("Unless that node joins, the pod is deleted within 40s.");
        it.advise(format!("Join a node named {node}, or correct nodeName in {}.", source(pod, snapshot)));
    } else if snapshot.is_offline(node) {
        let state = match pod.phase() {
            _ if pod.is_deleting() => "nothing can confirm that it has stopped",
            "Running" => "it may or may not still be running",
            _ => "it cannot start",
        };
        it.find(Health::Blocked, NODE_OFFLINE, format!("Node {node} is offline, so {state}."));
        it.advise(format!("See `coracle why node/{node}`."));
    } else {
        return false;
    }
    true
}

/// Whether the node that it names once existed: the pod was made for it, bound to it, or reported on by it.
fn had_a_node(pod: &Pod) -> bool {
    pod.controller().is_some_and(|owner| owner.kind == "DaemonSet")
        || pod.condition("PodScheduled").is_some_and(|condition| condition.status == "True")
        || pod.status.as_ref().is_some_and(|status| status.start_time.is_some())
}

fn ended(it: &mut Explanation, pod: &Pod, spec: &PodSpec, snapshot: &Snapshot) {
    if pod.phase() == "Succeeded" {
        it.find(Health::Ok, "Succeeded", "It has finished successfully.");
        if !snapshot.warnings(pod, "FailedPostStartHook").is_empty() {
            it.note("A postStart hook failed, and its container was stopped; it then exited with 0.");
        }
        return;
    }
    let stated = pod.status.as_ref().and_then(|status| Some((status.reason.as_deref()?, status.message.as_deref())));
    if let Some((reason, message)) = stated {
        it.find(Health::Failed, reason, format!("It failed ({reason}). {}", message.unwrap_or_default()));
        match (reason, pod.node_name()) {
            ("DeadlineExceeded", _) => it.advise(format!("Raise activeDeadlineSeconds in {}.", source(pod, snapshot))),
            (_, Some(node)) => it.advise(format!("See what its node has room for: `coracle why node/{node}`.")),
            _ => {}
        }
    }
    let disruption = pod.condition("DisruptionTarget").filter(|condition| condition.status == "True");
    if let Some(disruption) = disruption.filter(|it| stated.is_none_or(|(_, message)| message != it.message.as_deref()))
    {
        let text = format!("The cluster stopped it: {}", disruption.message.as_deref().unwrap_or("no reason is given"));
        it.find(Health::Failed, disruption.reason.as_deref().unwrap_or("Disrupted"), text);
    }
    container::explain_all(it, pod, spec, snapshot);
    if it.health < Health::Failed {
        it.find(Health::Failed, "Failed", "It failed, and its status does not say why.");
    }
    if pod.controller().is_none() {
        it.advise("A failed pod never runs again: delete it and create it anew.");
    }
}

/// What is left to say of a pod on a working node, after its containers.
fn settle(it: &mut Explanation, pod: &Pod, spec: &PodSpec, snapshot: &Snapshot) {
    for gate in spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type) {
        if pod.condition(gate).is_none_or(|condition| condition.status != "True") {
            it.find(
                Health::Blocked,
                "ReadinessGate",
                format!("It is not ready until the readiness gate {gate} opens."),
            );
            it.advise(format!("Check the program that should set the condition {gate} in the pod's status."));
        }
    }
    if !it.summary.is_empty() {
        return;
    }
    if pod.is_ready() {
        let since = ago(pod.ready_since(), snapshot.now);
        let since = if since.is_empty() { since } else { format!(" It became ready{since}.") };
        it.find(Health::Ok, "Ready", format!("It is running and ready.{since}"));
    } else {
        let changed = pod.condition("Ready").or(pod.condition("PodScheduled"));
        let since = changed.and_then(|condition| condition.last_transition_time.as_ref());
        let health = patience(since.map_or(pod.created_at(), |time| time.0), snapshot);
        it.find(health, "NotReported", "It waits for its node to report on it.");
        if health.is_trouble() {
            it.advise(format!("See `coracle why node/{}`.", pod.node_name().unwrap_or_default()));
        }
    }
}

/// Where a user changes this pod's settings: in the topmost of its owners, which writes the templates of the others.
fn source(pod: &Pod, snapshot: &Snapshot) -> String {
    match pod.controller().map(|owner| snapshot.controllers.get(&owner.uid).unwrap_or(owner)) {
        Some(owner) => format!("the pod template of {}/{}", owner.kind.to_lowercase(), owner.name),
        None => "the pod's manifest".to_owned(),
    }
}
