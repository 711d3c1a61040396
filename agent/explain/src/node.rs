//! Explains a node: whether it is heard from, whether it takes pods, its room and its pods.

use coracle_client::Object;
use coracle_model::{
    placement,
    resources::{CPU, MEMORY, PODS, Resources},
};
use k8s_openapi::api::core::v1::{Node, Taint};

use crate::{
    explanation::{Explanation, Health, Share},
    pod::NODE_OFFLINE,
    snapshot::{LATE, Snapshot, readiness},
    subject::Topic,
    text::{age, ago, clean, count, some_of, span},
    workload::{deletion, patience, troubled},
};

const PRESSURES: [(&str, &str); 3] =
    [("MemoryPressure", "memory"), ("DiskPressure", "disk space"), ("PIDPressure", "process ids")];

pub fn explain(node: &Node, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::Node, node);
    contact(&mut it, node, snapshot);
    deletion(&mut it, node, snapshot);
    restrictions(&mut it, node);
    room(&mut it, node, snapshot);
    let names: Vec<_> = snapshot.pods_on(node.name()).map(|pod| pod.key().to_string()).collect();
    if !names.is_empty() {
        it.note(format!("Pods: {}.", some_of(&names)));
    }
    if !snapshot.is_offline(node.name()) {
        it.include(troubled(snapshot.pods_on(node.name()), snapshot));
    }
    it
}

fn contact(it: &mut Explanation, node: &Node, snapshot: &Snapshot) {
    let (name, now) = (node.name(), snapshot.now);
    let heartbeat = snapshot.heartbeats.get(name).copied();
    let silence = heartbeat.and_then(|date| age(date, now));
    it.facts.heartbeat_age_seconds = silence;
    match readiness(node) {
        Some(ready) if ready.status == "True" => {
            match snapshot.lateness(name) {
                Some(seconds) => {
                    let text = format!("Its heartbeat is late, after {seconds}s of silence: it may be going offline.");
                    it.find(Health::Notice, "Late", text);
                    it.advise("If that lasts, check its way to the server, and if it stays online, its clock.");
                }
                None => it.find(Health::Ok, "Ready", "It is online and ready."),
            }
            if heartbeat.is_some() && silence.is_none_or(|seconds| seconds > *LATE.end()) {
                it.note("The date of its heartbeat does not fit that: its clock may be wrong.");
            }
        }
        Some(ready) if ready.status == "Unknown" => {
            let since = ago(ready.last_transition_time.as_ref().map(|time| time.0), now);
            let pods = count(snapshot.pods_on(name).count(), "pod");
            it.find(Health::Failing, NODE_OFFLINE, format!("It went offline{since}, with {pods}."));
            it.note("If only its link is down, its pods are still running there.");
            it.advise("Check its power and network, and that `coracle agent` runs on it. It reconnects by itself.");
            it.advise(format!("If it is gone for good, `kubectl delete node/{name}` releases its pods."));
        }
        Some(ready) => {
            let message = ready.message.as_deref().unwrap_or("no reason is given");
            it.find(Health::Failing, "NotReady", format!("It cannot run pods: {message}"));
            it.advise("Read coracle's log on the node.");
        }
        None => it.find(patience(node.created_at(), snapshot), "NotReported", "It has not reported yet."),
    }
    match (heartbeat, silence) {
        (_, Some(seconds)) => it.note(format!("Last heartbeat: {} ago.", span(seconds))),
        (Some(date), None) => it.note(format!("Last heartbeat: {date:.0} by its own clock.")),
        (None, None) => it.note("No heartbeat is on record."),
    }
}

fn restrictions(it: &mut Explanation, node: &Node) {
    let conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    for condition in conditions.filter(|condition| condition.status == "True") {
        if let Some((kind, what)) = PRESSURES.iter().find(|(kind, _)| *kind == condition.type_) {
            it.find(Health::Failing, kind, format!("It is running out of {what}."));
            it.advise(format!("Free some {what} on it, or move pods elsewhere."));
        }
    }
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    it.facts.cordoned = Some(is_cordoned);
    if is_cordoned {
        it.find(Health::Paused, "Cordoned", "It is cordoned: it keeps its pods, but gets no new ones.");
        it.advise(format!("Let it take pods again with `kubectl uncordon {}`.", node.name()));
    }
    it.facts.taints = placement::taints(node).iter().map(taint_text).collect();
    if !it.facts.taints.is_empty() {
        it.note(format!("Taints, which keep off pods that do not tolerate them: {}.", some_of(&it.facts.taints)));
    }
}

fn room(it: &mut Explanation, node: &Node, snapshot: &Snapshot) {
    let mut requested = Resources::default();
    let specs = snapshot.pods_on(node.name()).flat_map(|pod| &pod.spec);
    specs.for_each(|spec| requested.add(&Resources::of_pod(spec).with(PODS, 1)));
    let mut parts = Vec::new();
    for (name, allowed) in Resources::allocatable(node).iter().filter(|(_, allowed)| *allowed > 0) {
        let used = requested.get(name);
        it.facts.room.insert(clean(name), Share { used, allowed });
        parts.push(format!("{} of {}", number(name, allowed.saturating_sub(used).max(0)), amount(name, allowed)));
    }
    if !parts.is_empty() {
        it.note(format!("Room that no pod has requested: {}.", parts.join(", ")));
    }
}

/// Such as `512Mi memory` or `0.25 cpu`.
pub fn amount(resource: &str, amount: i64) -> String {
    format!("{} {resource}", number(resource, amount))
}

fn number(resource: &str, amount: i64) -> String {
    match resource {
        CPU => format!("{}.{:03}", amount / 1000, amount % 1000).trim_end_matches('0').trim_end_matches('.').to_owned(),
        MEMORY | "ephemeral-storage" if amount >= 10 << 30 => format!("{}Gi", amount >> 30),
        MEMORY | "ephemeral-storage" if amount >= 1 << 20 => format!("{}Mi", amount >> 20),
        _ => amount.to_string(),
    }
}

/// As `kubectl taint` takes it.
pub fn taint_text(taint: &Taint) -> String {
    let value = taint.value.as_deref().filter(|value| !value.is_empty()).map(|value| format!("={value}"));
    clean(&format!("{}{}:{}", taint.key, value.unwrap_or_default(), taint.effect))
}
