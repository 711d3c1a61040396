//! The NoSchedule taints that mirror a node's conditions, so that placement need only look at taints.

use coracle_clock::Timestamp;
use coracle_model::placement::taints;
use k8s_openapi::{
    api::core::v1::{Node, Taint},
    apimachinery::pkg::apis::meta::v1::Time,
};

const EFFECT: &str = "NoSchedule";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// The key of a taint, and the condition and status that call for it.
const MIRRORS: [(&str, &str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "Ready", "False"),
    ("node.kubernetes.io/unreachable", "Ready", "Unknown"),
    ("node.kubernetes.io/memory-pressure", "MemoryPressure", "True"),
    ("node.kubernetes.io/disk-pressure", "DiskPressure", "True"),
    ("node.kubernetes.io/pid-pressure", "PIDPressure", "True"),
    ("node.kubernetes.io/network-unavailable", "NetworkUnavailable", "True"),
];

/// The keys of the taints that the node should have.
pub(super) fn wanted(node: &Node) -> impl Iterator<Item = &'static str> {
    let conditions = super::health::conditions(node);
    let cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    (MIRRORS.into_iter())
        .filter(|&(_, type_, status)| conditions.iter().any(|it| it.type_ == type_ && it.status == status))
        .map(|(key, ..)| key)
        .chain(cordoned.then_some(UNSCHEDULABLE))
}

/// The node's whole list of taints as it should be, unless it already is.
pub(super) fn corrected(node: &Node, now: Timestamp) -> Option<Vec<Taint>> {
    let mut missing: Vec<_> = wanted(node).collect();
    let mut list = taints(node).to_vec();
    list.retain(|taint| !is_mirror(taint) || missing.contains(&taint.key.as_str()));
    missing.retain(|&key| !list.iter().any(|taint| taint.key == key && taint.effect == EFFECT));
    let taint = |key: &str| Taint { key: key.into(), effect: EFFECT.into(), value: None, time_added: Some(Time(now)) };
    list.extend(missing.into_iter().map(taint));
    (list != taints(node)).then_some(list)
}

fn is_mirror(taint: &Taint) -> bool {
    taint.effect == EFFECT && (taint.key == UNSCHEDULABLE || MIRRORS.iter().any(|&(key, ..)| key == taint.key))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{START, node};

    #[test]
    fn only_the_mirroring_taints_are_added_and_removed() {
        let with = |type_, status| node("n").status("conditions", json!([{"type": type_, "status": status}]));
        let not_ready = "node.kubernetes.io/not-ready";
        for (case, node, expected) in [
            ("healthy", node("n").taint("own", EFFECT), None),
            ("already tainted", with("Ready", "False").taint(not_ready, EFFECT), None),
            ("recovered", node("n").taint(not_ready, EFFECT).taint("own", EFFECT), Some("own")),
            ("another effect", node("n").taint(not_ready, "NoExecute"), None),
            ("beside it", with("Ready", "False").taint(not_ready, "NoExecute"), Some("not-ready not-ready")),
            ("lost", with("Ready", "Unknown").taint(not_ready, EFFECT), Some("unreachable")),
            ("memory", with("MemoryPressure", "True"), Some("memory-pressure")),
            ("disk", with("DiskPressure", "True"), Some("disk-pressure")),
            ("processes", with("PIDPressure", "True"), Some("pid-pressure")),
            ("network", with("NetworkUnavailable", "True"), Some("network-unavailable")),
            ("pressure unknown", with("DiskPressure", "Unknown"), None),
            ("cordoned", node("n").spec("unschedulable", true), Some("unschedulable")),
            ("uncordoned", node("n").taint(UNSCHEDULABLE, EFFECT), Some("")),
        ] {
            let keys = corrected(&node.build(), START).map(|list| {
                Vec::from_iter(list.iter().map(|taint| taint.key.trim_start_matches("node.kubernetes.io/"))).join(" ")
            });
            assert_eq!(keys.as_deref(), expected, "{case}");
        }
    }
}
