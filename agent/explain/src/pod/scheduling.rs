//! Why a pod has no node: the scheduler's diagnosis, put into plain words.

use coracle_client::Object;
use coracle_model::{placement, pod::PodExt, resources::Resources};
use k8s_openapi::api::core::v1::{Pod, PodSpec};

use super::{claims, source};
use crate::{
    explanation::{Explanation, Health},
    node::{amount, taint_text},
    snapshot::Snapshot,
    text::{count, some_of},
    workload::patience,
};

/// A part of the scheduler's reason, what it means for a node, and the remedy.
const CAUSES: &[(&str, &str, &str)] = &[
    ("Too many pods", "no room for more pods", "Delete pods that are not needed, or add a node."),
    ("free ports", "its hostPort is taken", "Choose another hostPort, or delete the pod that holds this one."),
    (
        "node affinity/selector",
        "labels do not match",
        "Compare its nodeSelector and node affinity with `kubectl get nodes --show-labels`.",
    ),
    (claims::NO_VOLUME, "no volume for its claim", ""),
    ("[NodeAffinity]", "not the node that it names", ""),
    ("untolerated taint", "a taint keeps it off", "Bring back offline nodes. Tolerate or remove any other taint."),
    ("were unschedulable", "cordoned", "Let a cordoned node take pods again with `kubectl uncordon NODE`."),
    ("anti-affinity", "too near a pod that it must avoid", "Loosen the podAntiAffinity, or add a node."),
    ("pod affinity", "not near a pod that it needs", "Start the pod that its podAffinity names, or loosen that rule."),
    ("missing required label", "no label to spread by", "Label the nodes with the topologyKey that it spreads by."),
    ("topology spread", "pods would be spread unevenly", "Raise maxSkew, or make room where the pods are fewest."),
];

pub fn explain(it: &mut Explanation, pod: &Pod, spec: &PodSpec, snapshot: &Snapshot) {
    let gates: Vec<_> = spec.scheduling_gates.iter().flatten().map(|gate| &gate.name).collect();
    let refusal = pod.condition("PodScheduled").filter(|condition| condition.status == "False");
    let refusal = refusal.and_then(|condition| condition.message.as_deref());
    let nominated = pod.status.as_ref().and_then(|status| status.nominated_node_name.as_deref());
    if !gates.is_empty() {
        it.find(Health::Paused, "SchedulingGated", format!("It is held by a scheduling gate: {}.", some_of(&gates)));
        it.advise(format!("To let it go, remove spec.schedulingGates with `kubectl edit {}`.", it.target()));
    } else if let Some(other) = spec.scheduler_name.as_ref().filter(|name| *name != "default-scheduler") {
        let text = format!("It waits for the scheduler {other}, which is not part of coracle.");
        it.find(Health::Blocked, "OtherScheduler", text);
        it.advise(format!("Run that scheduler, or remove schedulerName from {}.", source(pod, snapshot)));
    } else if let Some(node) = nominated.filter(|node| !node.is_empty()) {
        let text = format!("It waits for pods of lower priority to stop and make room on node {node}.");
        it.find(patience(pod.created_at(), snapshot), "Preempting", text);
    } else if snapshot.nodes.is_empty() {
        it.find(Health::Blocked, "Unschedulable", "No node fits: the cluster has none.");
        it.advise("Join a node with `coracle agent`.");
    } else if claims::explain(it, pod, spec, snapshot) {
        // The other nodes may have been ruled out for other reasons.
        if let Some(message) = refusal.filter(|message| message.contains(claims::NO_VOLUME)) {
            no_node_fits(it, pod, spec, message, snapshot);
        }
    } else if let Some(message) = refusal {
        no_node_fits(it, pod, spec, message, snapshot);
        if message.to_lowercase().contains("persistentvolumeclaim") || message.contains(claims::NO_VOLUME) {
            it.advise(format!("See what its claims wait for: `kubectl describe pvc -n {}`.", pod.namespace()));
        } else {
            it.note("It gets a node by itself as soon as one fits.");
        }
    } else {
        it.find(patience(pod.created_at(), snapshot), "Scheduling", "It waits to be given a node.");
    }
}

/// `message` is such as `0/3 nodes are available: 1 Too many pods, 2 Insufficient cpu. preemption: ...`.
fn no_node_fits(it: &mut Explanation, pod: &Pod, spec: &PodSpec, message: &str, snapshot: &Snapshot) {
    let list = message.split_once("available: ").map_or(message, |(_, rest)| rest);
    let list = list.split(". ").next().unwrap_or(list).trim_end_matches('.');
    let mut causes = Vec::new();
    for entry in list.split(", ") {
        let counted = entry.split_once(' ').and_then(|(nodes, reason)| Some((nodes.parse().ok()?, reason)));
        let Some((nodes, reason)) = counted else {
            causes.push(entry.to_owned());
            continue;
        };
        let plain = if let Some(resource) = reason.strip_prefix("Insufficient ") {
            it.note(format!("It requests {}.", amount(resource, Resources::of_pod(spec).get(resource))));
            it.advise(format!(
                "Lower the request for {resource} in {}, delete other pods, or add a node. \
                 `coracle why node/NAME` shows a node's room.",
                source(pod, snapshot)
            ));
            format!("not enough free {resource}")
        } else if let Some((_, plain, remedy)) = CAUSES.iter().find(|(part, ..)| reason.contains(part)) {
            it.advise(remedy);
            (*plain).to_owned()
        } else {
            reason.to_owned()
        };
        causes.push(format!("{plain} ({})", count(nodes, "node")));
    }
    it.find(Health::Blocked, "Unschedulable", format!("No node fits: {}.", causes.join("; ")));
    if list.contains("untolerated taint") {
        note_taints(it, spec, snapshot);
    }
}

/// The scheduler does not say which taints.
fn note_taints(it: &mut Explanation, spec: &PodSpec, snapshot: &Snapshot) {
    let tolerations = spec.tolerations.as_deref().unwrap_or_default();
    let repelling = snapshot.nodes.iter().filter_map(|(name, node)| {
        let taint = placement::untolerated(node, tolerations, &["NoSchedule", "NoExecute"])?;
        Some(format!("{name} ({})", if snapshot.is_offline(name) { "offline".to_owned() } else { taint_text(taint) }))
    });
    let repelling: Vec<_> = repelling.collect();
    if !repelling.is_empty() {
        it.note(format!("Tainted: {}.", some_of(&repelling)));
    }
}
