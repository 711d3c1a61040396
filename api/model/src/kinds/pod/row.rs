//! A pod's row in `kubectl get`.

use jiff::Timestamp;
use serde_json::Value;

use super::{is_finished, is_sidecar};
use crate::{
    table::{Column, age_cell, name_cell, or_none, since},
    tree::Tree,
};

pub(super) const COLUMNS: &[Column] = &[
    Column::NAME,
    Column::text("Ready", "How many of its containers are ready."),
    Column::text("Status", "What it is doing, or why it is not."),
    Column::text("Restarts", "How often its containers restarted, and when last."),
    Column::AGE,
    Column::text("IP", "Its address.").wide(),
    Column::text("Node", "The node that it is bound to.").wide(),
    Column::text("Nominated Node", "The node where room is being made for it.").wide(),
    Column::text("Readiness Gates", "How many of its extra conditions hold.").wide(),
];

pub(super) fn cells(pod: &Value, now: Timestamp) -> Vec<Value> {
    let (inits, mains) = (pod.list("status.initContainerStatuses"), pod.list("status.containerStatuses"));
    let sidecar = |status: &Value| pod.find("spec.initContainers", "name", status.text("name")).is_some_and(is_sidecar);
    let passed = |status: &Value| {
        status.int("state.terminated.exitCode") == Some(0) || (sidecar(status) && status.flag("started"))
    };
    // The init container that the pod is held at, and those that have had their turn.
    let held_at = inits.iter().position(|status| !passed(status));
    let reached = inits.iter().take(held_at.map_or(usize::MAX, |index| index + 1));
    let initialized = held_at.is_none() || holds(pod, "Initialized");

    let mut ready =
        reached.clone().filter(|status| sidecar(status) && status.flag("started") && status.flag("ready")).count();
    let mut status = match held_at {
        Some(index) => init_status(&inits[index], index, pod.list("spec.initContainers").len()),
        None => phase_status(pod).to_owned(),
    };
    let counted: Vec<_> = if initialized {
        ready += mains.iter().filter(|status| is_serving(status)).count();
        status = containers_status(pod, status);
        reached.filter(|status| sidecar(status)).chain(mains).collect()
    } else {
        reached.collect()
    };
    if pod.has("metadata.deletionTimestamp") {
        if pod.text("status.reason") == "NodeLost" {
            status = "Unknown".to_owned();
        } else if !is_finished(pod) {
            status = "Terminating".to_owned();
        }
    }

    let total = pod.list("spec.containers").len()
        + pod.list("spec.initContainers").iter().filter(|init| is_sidecar(init)).count();
    let gates = pod.list("spec.readinessGates");
    let open_gates = gates.iter().filter(|gate| holds(pod, gate.text("conditionType"))).count();
    vec![
        name_cell(pod),
        format!("{ready}/{total}").into(),
        status.into(),
        restarts(&counted, now).into(),
        age_cell(pod, now),
        or_none(pod.text("status.podIP")),
        or_none(pod.text("spec.nodeName")),
        or_none(pod.text("status.nominatedNodeName")),
        if gates.is_empty() { or_none("") } else { format!("{open_gates}/{}", gates.len()).into() },
    ]
}

fn holds(pod: &Value, condition: &str) -> bool {
    pod.find("status.conditions", "type", condition).is_some_and(|condition| condition.text("status") == "True")
}

fn is_serving(status: &Value) -> bool {
    status.flag("ready") && status.has("state.running")
}

fn phase_status(pod: &Value) -> &str {
    match pod.find("status.conditions", "type", "PodScheduled").map(|condition| condition.text("reason")) {
        Some(reason @ "SchedulingGated") => reason,
        _ if pod.has("status.reason") => pod.text("status.reason"),
        _ => pod.text("status.phase"),
    }
}

/// Why a container is not running, if it says.
fn stopped_because(status: &Value) -> Option<String> {
    if let Some(reason) = status.dig("state.waiting.reason").as_str() {
        return Some(reason.to_owned());
    }
    let end = status.get("state")?.get("terminated")?;
    Some(match (end.text("reason"), end.count("signal")) {
        ("", 0) => format!("ExitCode:{}", end.count("exitCode")),
        ("", signal) => format!("Signal:{signal}"),
        (reason, _) => reason.to_owned(),
    })
}

fn init_status(status: &Value, index: usize, total: usize) -> String {
    match stopped_because(status).filter(|reason| reason != "PodInitializing") {
        Some(reason) => format!("Init:{reason}"),
        None => format!("Init:{index}/{total}"),
    }
}

/// The first stopped container speaks for the pod, unless it merely completed while others run or failed.
fn containers_status(pod: &Value, otherwise: String) -> String {
    let statuses = pod.list("status.containerStatuses");
    let status = statuses.iter().find_map(stopped_because).unwrap_or(otherwise);
    if status != "Completed" {
        return status;
    }
    let running = statuses.iter().any(is_serving);
    let failure =
        statuses.iter().find(|status| status.count("state.terminated.exitCode") != 0).and_then(stopped_because);
    match failure {
        _ if running && holds(pod, "Ready") => "Running".to_owned(),
        Some(reason) => reason,
        None if running => "NotReady".to_owned(),
        None => status,
    }
}

fn restarts(statuses: &[&Value], now: Timestamp) -> String {
    let count = statuses.iter().map(|status| status.count("restartCount")).fold(0, i64::saturating_add);
    match statuses.iter().filter_map(|status| status.time("lastState.terminated.finishedAt")).max() {
        Some(last) if count != 0 => format!("{count} ({} ago)", since(Some(last), now)),
        _ => count.to_string(),
    }
}
