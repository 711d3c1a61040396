//! What a Node says of its health, and what is written there when it falls silent.

use std::time::Duration;

use coracle_clock::Timestamp;
use k8s_openapi::{
    api::core::v1::{Node, NodeCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};

use crate::vigil::GRACE;

const STARTUP_GRACE: Duration = Duration::from_secs(60);
/// The conditions that a node reports itself. NetworkUnavailable is set by others.
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];

pub(super) fn conditions(node: &Node) -> &[NodeCondition] {
    node.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

pub(crate) fn ready(node: &Node) -> Option<&NodeCondition> {
    conditions(node).iter().find(|condition| condition.type_ == "Ready")
}

/// The status of the Ready condition. None for a node that never reported.
pub(crate) fn readiness(node: &Node) -> Option<&str> {
    ready(node).map(|ready| ready.status.as_str())
}

pub(crate) fn is_ready(node: &Node) -> bool {
    readiness(node) == Some("True")
}

/// How long the node may be silent.
pub(super) fn grace(node: &Node) -> Duration {
    if ready(node).is_some() { GRACE } else { STARTUP_GRACE }
}

/// Whether the change is a sign of life. Dates are only compared for equality, as the node's clock may step either way.
pub(super) fn has_reported(old: &Node, new: &Node) -> bool {
    let report = |node| ready(node).map(|ready| (&ready.status, &ready.last_heartbeat_time));
    report(old) != report(new)
}

/// The conditions that change when the node is given up on: none if it already has been.
pub(super) fn given_up(node: &Node, now: Timestamp) -> Vec<NodeCondition> {
    let unknown = |type_: &str| {
        let (reason, message, heartbeat) = match conditions(node).iter().find(|condition| condition.type_ == type_) {
            Some(old) if old.status == "Unknown" => return None,
            Some(old) => ("NodeStatusUnknown", "Kubelet stopped posting node status.", &old.last_heartbeat_time),
            None => ("NodeStatusNeverUpdated", "Kubelet never posted node status.", &node.metadata.creation_timestamp),
        };
        Some(NodeCondition {
            type_: type_.into(),
            status: "Unknown".into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_heartbeat_time: heartbeat.clone(),
            last_transition_time: Some(Time(now)),
        })
    };
    REPORTED.into_iter().filter_map(unknown).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{START, node};

    #[test]
    fn only_the_conditions_that_a_node_reports_become_unknown() {
        let all = |status| REPORTED.map(|type_| (type_, status)).to_vec();
        for (case, held, stopped, never) in [
            ("healthy", all("True"), 4, 0),
            ("never reported", vec![], 0, 4),
            ("partly", vec![("Ready", "False"), ("DiskPressure", "Unknown"), ("NetworkUnavailable", "False")], 1, 2),
            ("already given up on", all("Unknown"), 0, 0),
        ] {
            let held = Vec::from_iter(held.iter().map(|(type_, status)| json!({"type": type_, "status": status})));
            let changed = given_up(&node("n").status("conditions", held).build(), START);
            let count = |reason| changed.iter().filter(|it| it.reason.as_deref() == Some(reason)).count();
            assert_eq!((count("NodeStatusUnknown"), count("NodeStatusNeverUpdated")), (stopped, never), "{case}");
        }
    }
}
