//! Whether a pod may run on a node: taints, node selectors and host ports.
//!
//! The scheduler, the DaemonSet controller and the node must agree on these, so they are decided here alone.

use k8s_openapi::api::core::v1::{
    Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, Taint, Toleration,
};

const ANY_ADDRESS: &str = "0.0.0.0";

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let covers = |wanted: &Option<String>, actual: &str| text(wanted).is_empty() || text(wanted) == actual;
    covers(&toleration.effect, &taint.effect)
        && covers(&toleration.key, &taint.key)
        && match text(&toleration.operator) {
            "" | "Equal" => text(&toleration.value) == text(&taint.value),
            operator => operator == "Exists",
        }
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

/// The node's first taint that has one of `effects` and that nothing in `tolerations` covers.
pub fn untolerated<'a>(node: &'a Node, tolerations: &[Toleration], effects: &[&str]) -> Option<&'a Taint> {
    let mut relevant = taints(node).iter().filter(|taint| effects.contains(&taint.effect.as_str()));
    relevant.find(|taint| !tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

/// Whether the node satisfies both the pod's nodeSelector and its required node affinity.
pub fn selects_node(spec: &PodSpec, node: &Node) -> bool {
    spec.node_selector.iter().flatten().all(|(key, value)| label(node, key) == Some(value))
        && required_node_affinity(spec)
            .is_none_or(|required| required.node_selector_terms.iter().any(|term| term_matches(term, node)))
}

pub fn required_node_affinity(spec: &PodSpec) -> Option<&NodeSelector> {
    spec.affinity.as_ref()?.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
}

/// Whether the node meets every requirement of the term. A term without any matches no node.
pub fn term_matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let on_labels = term.match_expressions.as_deref().unwrap_or_default();
    let on_fields = term.match_fields.as_deref().unwrap_or_default();
    let field = |key: &str| node.metadata.name.as_deref().filter(|_| key == "metadata.name");
    !(on_labels.is_empty() && on_fields.is_empty())
        && on_labels.iter().all(|requirement| accepts(requirement, label(node, &requirement.key)))
        && on_fields.iter().all(|requirement| accepts(requirement, field(&requirement.key)))
}

fn accepts(requirement: &NodeSelectorRequirement, actual: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = || actual.is_some_and(|actual| values.iter().any(|value| value == actual));
    let numbers = || match values {
        [bound] => Some((actual?.parse::<i64>().ok()?, bound.parse::<i64>().ok()?)),
        _ => None,
    };
    match requirement.operator.as_str() {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => actual.is_some(),
        "DoesNotExist" => actual.is_none(),
        "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

/// A port of the node that a pod claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// `0.0.0.0` stands for every address.
    pub address: String,
    pub protocol: String,
    pub port: i32,
}

impl HostPort {
    pub fn conflicts(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address == other.address || self.address == ANY_ADDRESS || other.address == ANY_ADDRESS)
    }
}

/// The host ports of the pod's sidecars and containers. Other init containers end too soon to hold any.
pub fn host_ports(spec: &PodSpec) -> Vec<HostPort> {
    let or = |value: &Option<String>, unset: &str| if text(value).is_empty() { unset } else { text(value) }.to_owned();
    let sidecars = spec.init_containers.iter().flatten().filter(|init| text(&init.restart_policy) == "Always");
    let ports = sidecars.chain(&spec.containers).flat_map(|container| container.ports.iter().flatten());
    ports
        .filter_map(|port| {
            let number = port.host_port.filter(|&number| number > 0)?;
            Some(HostPort {
                address: or(&port.host_ip, ANY_ADDRESS),
                protocol: or(&port.protocol, "TCP"),
                port: number,
            })
        })
        .collect()
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

fn text(value: &Option<String>) -> &str {
    value.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node() -> Node {
        let taints = json!([{"key": "k", "value": "v", "effect": "NoSchedule"}]);
        from_value(json!({"metadata": {"name": "n1", "labels": {"gen": "9"}}, "spec": {"taints": taints}})).unwrap()
    }

    #[test]
    fn a_toleration_covers_a_taint_by_effect_key_and_value() {
        for (toleration, covers) in [
            (json!({"key": "k", "value": "v"}), true),
            (json!({"key": "k", "value": "other"}), false),
            (json!({"key": "k"}), false),
            (json!({"key": "k", "operator": "Exists"}), true),
            (json!({"key": "other", "operator": "Exists"}), false),
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            let tolerations = [from_value(toleration.clone()).unwrap()];
            assert_eq!(untolerated(&node(), &tolerations, &["NoSchedule"]).is_none(), covers, "{toleration}");
        }
        assert_eq!(untolerated(&node(), &[], &["NoExecute"]), None);
    }

    #[test]
    fn a_node_must_meet_the_selector_and_all_of_any_one_term() {
        let gen_is = |operator, value| json!({"key": "gen", "operator": operator, "values": [value]});
        let named = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        let all = |requirements: &[Value]| json!({"matchExpressions": requirements});
        for (selector, terms, selected) in [
            (json!({}), json!([all(&[gen_is("Gt", "2"), gen_is("Lt", "10")])]), true),
            (json!({}), json!([all(&[gen_is("Gt", "2"), gen_is("Lt", "9")])]), false),
            (json!({}), json!([all(&[gen_is("Gt", "x")])]), false),
            (json!({}), json!([all(&[gen_is("NotIn", "9")]), named("n1")]), true),
            (json!({}), json!([all(&[json!({"key": "absent", "operator": "NotIn", "values": ["a"]})])]), true),
            (json!({}), json!([all(&[json!({"key": "gen", "operator": "DoesNotExist"})])]), false),
            (json!({}), json!([named("n2")]), false),
            (json!({}), json!([{}]), false),
            (json!({"gen": "9"}), json!([named("n1")]), true),
            (json!({"gen": "10"}), json!([named("n1")]), false),
            (json!({"absent": ""}), json!([named("n1")]), false),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let spec = json!({"containers": [], "nodeSelector": selector, "affinity": {"nodeAffinity": required}});
            assert_eq!(selects_node(&from_value(spec).unwrap(), &node()), selected, "{selector} {terms}");
        }
    }

    #[test]
    fn host_ports_conflict_on_one_protocol_and_overlapping_addresses() {
        let claims = |mut port: Value| {
            port["containerPort"] = json!(80);
            let ignored = json!([{"name": "i", "ports": [{"containerPort": 1, "hostPort": 1}]}]);
            let spec = json!({"initContainers": ignored, "containers": [{"name": "c", "ports": [port]}]});
            host_ports(&from_value(spec).unwrap())
        };
        let held = claims(json!({"hostPort": 80, "hostIP": "10.0.0.1"}));
        for (port, conflicts) in [
            (json!({"hostPort": 80}), true),
            (json!({"hostPort": 80, "hostIP": "10.0.0.1", "protocol": "TCP"}), true),
            (json!({"hostPort": 80, "hostIP": "10.0.0.2"}), false),
            (json!({"hostPort": 80, "protocol": "UDP"}), false),
            (json!({"hostPort": 81}), false),
            (json!({}), false),
        ] {
            let found = claims(port.clone()).iter().any(|wanted| held.iter().any(|held| held.conflicts(wanted)));
            assert_eq!(found, conflicts, "{port}");
        }
    }
}
