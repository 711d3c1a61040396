//! How long a pod may stay on a node with NoExecute taints.

use std::time::Duration;

use coracle_model::placement::{taints, tolerates};
use k8s_openapi::api::core::v1::{Node, Pod, Taint};

pub(super) fn evicting(node: &Node) -> impl Iterator<Item = &Taint> {
    taints(node).iter().filter(|taint| taint.effect == "NoExecute")
}

/// None if the pod may stay for ever. For each taint the first toleration that matches counts, not the kindest.
pub(super) fn stay(pod: &Pod, node: &Node) -> Option<Duration> {
    let tolerations = pod.spec.as_ref().and_then(|spec| spec.tolerations.as_deref()).unwrap_or_default();
    let seconds = |taint| match tolerations.iter().find(|toleration| tolerates(toleration, taint)) {
        Some(toleration) => toleration.toleration_seconds,
        None => Some(0),
    };
    evicting(node).filter_map(seconds).min().map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{node, pod};

    #[test]
    fn the_least_tolerated_taint_decides() {
        let node = node("n").taint("a", "NoExecute").taint("b", "NoExecute").taint("c", "NoSchedule").build();
        for (case, tolerations, expected) in [
            ("one is not tolerated", vec![("a", None)], Some(0)),
            ("both for ever", vec![("a", None), ("b", None)], None),
            ("one for a while", vec![("a", None), ("b", Some(9))], Some(9)),
            ("the shorter", vec![("a", Some(4)), ("b", Some(9))], Some(4)),
            ("the first that matches", vec![("", Some(9)), ("a", Some(4)), ("b", None)], Some(9)),
            ("one that matches nothing", vec![("c", Some(1)), ("", None)], None),
            ("negative", vec![("", Some(-1))], Some(0)),
        ] {
            let toleration = |(key, seconds): (&str, Option<i64>)| json!({"key": key, "operator": "Exists", "tolerationSeconds": seconds});
            let pod = pod("p").spec("tolerations", Vec::from_iter(tolerations.into_iter().map(toleration))).build();
            assert_eq!(stay(&pod, &node), expected.map(Duration::from_secs), "{case}");
        }
    }
}
