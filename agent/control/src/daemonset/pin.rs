//! What a daemon pod has beyond its template: tolerations for node trouble, and an affinity for its one node.

use coracle_model::pod::PodExt;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, Toleration};

const NAME_FIELD: &str = "metadata.name";

/// The template's tolerations, and those that every daemon pod gets.
pub(super) fn tolerations(spec: &PodSpec) -> Vec<Toleration> {
    let always = [
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    ];
    let without_network = (spec.host_network == Some(true)).then_some(("network-unavailable", "NoSchedule"));
    let mut all = spec.tolerations.clone().unwrap_or_default();
    for (trouble, effect) in always.into_iter().chain(without_network) {
        let lasting = Toleration {
            key: Some(format!("node.kubernetes.io/{trouble}")),
            operator: Some("Exists".to_owned()),
            effect: Some(effect.to_owned()),
            ..Toleration::default()
        };
        all.retain(|own| Toleration { toleration_seconds: None, ..own.clone() } != lasting);
        all.push(lasting);
    }
    all
}

/// Replaces the required node affinity by one that only this node meets.
pub(super) fn pin(spec: &mut PodSpec, node: &str) {
    let name = NodeSelectorRequirement {
        key: NAME_FIELD.to_owned(),
        operator: "In".to_owned(),
        values: Some(vec![node.to_owned()]),
    };
    let term = NodeSelectorTerm { match_fields: Some(vec![name]), match_expressions: None };
    let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    affinity.required_during_scheduling_ignored_during_execution =
        Some(NodeSelector { node_selector_terms: vec![term] });
}

/// The node that the pod is bound to, or else pinned to.
pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    pod.node_name().or_else(|| {
        let affinity = pod.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
        let mut fields = terms.iter().flat_map(|term| &term.match_fields).flatten();
        match fields.find(|field| field.key == NAME_FIELD && field.operator == "In")?.values.as_deref()? {
            [node] => Some(node.as_str()),
            _ => None,
        }
    })
}
