//! Whether a pod that was bound to this node may run on it. Pods that name their node have passed no scheduler.

use coracle_model::{
    placement,
    pod::PodExt,
    resources::{PODS, Resources},
};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Taint};

use crate::{
    pod::{forbidden_sysctl, spec},
    pressure::Pressure,
    record::Verdict,
};

/// Whether the pod's priority is that of a system class, so that no pressure turns it away or evicts it.
pub fn is_critical(pod: &Pod) -> bool {
    pod.priority() >= 2_000_000_000
}

/// A shortage of memory alone refuses only BestEffort pods that do not tolerate its taint. Any other refuses all.
pub fn pressure_refusal(pod: &Pod, pressure: Pressure) -> Option<Verdict> {
    let holding: Vec<_> = pressure.conditions().into_iter().filter_map(|(name, holds)| holds.then_some(name)).collect();
    if holding.is_empty() || is_critical(pod) {
        return None;
    }
    let taint =
        Taint { key: "node.kubernetes.io/memory-pressure".into(), effect: "NoSchedule".into(), ..Taint::default() };
    let is_tolerant = spec(pod).tolerations.iter().flatten().any(|it| placement::tolerates(it, &taint));
    let is_best_effort = pod.status.as_ref().and_then(|status| status.qos_class.as_deref()) == Some("BestEffort");
    let why = format!("Pod was rejected: The node had condition: [{}]. ", holding.join(" "));
    (pressure.disk || pressure.processes || (is_best_effort && !is_tolerant)).then(|| Verdict::failed("Evicted", why))
}

/// Why the pod cannot run beside `others`, if it cannot.
pub fn refusal(spec: &PodSpec, node: &Node, others: &[&PodSpec]) -> Option<Verdict> {
    let refuse = |reason: &str, why: String| Some(Verdict::failed(reason, format!("Pod was rejected: {why}")));
    if spec.os.as_ref().is_some_and(|os| os.name != "linux") {
        return refuse("PodOSNotSupported", "this node runs only Linux pods".into());
    }
    if let Some(why) = forbidden_sysctl(spec) {
        return refuse("SysctlForbidden", why);
    }
    let (room, mut used) = (Resources::allocatable(node), Resources::default());
    others.iter().for_each(|other| used.add(&Resources::of_pod(other)));
    let used = used.with(PODS, others.len() as i64);
    let listed = node.status.as_ref().and_then(|status| status.allocatable.as_ref());
    for (name, requested) in Resources::of_pod(spec).with(PODS, 1).iter() {
        // An extended resource that the node does not list may be one of the whole cluster.
        let is_elsewhere = name.contains('/') && listed.is_none_or(|listed| !listed.contains_key(name));
        let (used, capacity) = (used.get(name), room.get(name));
        if requested > 0 && !is_elsewhere && requested > capacity.saturating_sub(used) {
            let why = format!(
                "Node didn't have enough resource: {name}, requested: {requested}, used: {used}, capacity: {capacity}"
            );
            return refuse(&format!("OutOf{name}"), why);
        }
    }
    if !placement::selects_node(spec, node) {
        return refuse("NodeAffinity", "the node does not match its nodeSelector or node affinity".into());
    }
    let taken: Vec<_> = others.iter().flat_map(|other| placement::host_ports(other)).collect();
    if let Some(port) = placement::host_ports(spec).iter().find(|port| taken.iter().any(|held| held.conflicts(port))) {
        return refuse("NodePorts", format!("another pod on the node has the host port {}", port.port));
    }
    let taint = placement::untolerated(node, spec.tolerations.as_deref().unwrap_or_default(), &["NoExecute"])?;
    refuse("TaintToleration", format!("it does not tolerate the node's taint {}", taint.key))
}

/// Refuses a pod that asks for a profile on a machine without AppArmor. The API has turned annotations into fields.
pub fn apparmor_refusal(spec: &PodSpec, has_apparmor: bool) -> Option<Verdict> {
    let listed = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let own = listed.filter_map(|container| container.security_context.as_ref()?.app_armor_profile.as_ref());
    let shared = spec.security_context.as_ref().and_then(|shared| shared.app_armor_profile.as_ref());
    let why = "Pod was rejected: Cannot enforce AppArmor: AppArmor is not enabled on the host";
    (!has_apparmor && own.chain(shared).any(|profile| profile.type_ != "Unconfined"))
        .then(|| Verdict::failed("AppArmor", why.to_owned()))
}

/// The reason of the Event for a refusal. Those for extended resources share one.
pub fn event_reason(reason: &str) -> &'static str {
    const KNOWN: [&str; 11] = [
        "Evicted",
        "AppArmor",
        "OutOfcpu",
        "OutOfmemory",
        "OutOfpods",
        "OutOfephemeral-storage",
        "NodeAffinity",
        "NodePorts",
        "TaintToleration",
        "PodOSNotSupported",
        "SysctlForbidden",
    ];
    KNOWN.into_iter().find(|known| *known == reason).unwrap_or("OutOfResource")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_a_pod_that_asks_for_a_profile_needs_apparmor() {
        let context = |kind| json!({"appArmorProfile": {"type": kind}});
        let containers = |kind| json!([{"name": "c", "securityContext": context(kind)}]);
        for (spec, needs) in [
            (json!({"containers": [{"name": "c"}]}), false),
            (json!({"containers": containers("Unconfined"), "securityContext": context("Unconfined")}), false),
            (json!({"containers": [], "securityContext": context("RuntimeDefault")}), true),
            (json!({"containers": containers("Localhost")}), true),
            (json!({"containers": [], "initContainers": containers("RuntimeDefault")}), true),
        ] {
            let reason = |has| apparmor_refusal(&from_value(spec.clone()).unwrap(), has).and_then(|it| it.reason);
            assert_eq!((reason(false).as_deref(), reason(true)), (needs.then_some("AppArmor"), None), "{spec}");
        }
    }

    #[test]
    fn a_pod_is_refused_with_kubernetes_reason() {
        let node = json!({
            "spec": {"taints": [{"key": "soft", "effect": "NoSchedule"}, {"key": "hard", "effect": "NoExecute"}]},
            "status": {"allocatable": {"cpu": "2", "pods": "3", "a.io/dongle": "1"}},
        });
        let asks = |requests: Value| json!({"containers": [{"name": "c", "resources": {"requests": requests}}], "tolerations": [{"key": "hard", "operator": "Exists"}]});
        let sets = |name| json!({"containers": [], "securityContext": {"sysctls": [{"name": name, "value": "1"}]}});
        let port =
            json!({"containers": [{"name": "c", "ports": [{"containerPort": 1, "hostPort": 80, "protocol": "TCP"}]}]});
        for (case, spec, copies, reason) in [
            ("fits exactly", asks(json!({"cpu": "1"})), 1, None),
            ("cpu", asks(json!({"cpu": "1001m"})), 1, Some("OutOfcpu")),
            ("pods", asks(json!({})), 3, Some("OutOfpods")),
            ("listed device", asks(json!({"a.io/dongle": "1"})), 1, Some("OutOfa.io/dongle")),
            ("unlisted device", asks(json!({"a.io/licence": "1"})), 1, None),
            ("selector", json!({"containers": [], "nodeSelector": {"a": "b"}}), 0, Some("NodeAffinity")),
            ("safe sysctl", sets("net/ipv4/tcp_rmem"), 0, Some("TaintToleration")),
            ("unsafe sysctl", sets("net.core.somaxconn"), 0, Some("SysctlForbidden")),
            ("port", port, 1, Some("NodePorts")),
            ("taint", json!({"containers": []}), 0, Some("TaintToleration")),
        ] {
            let spec: PodSpec = from_value(spec).unwrap();
            let verdict = refusal(&spec, &from_value(node.clone()).unwrap(), &vec![&spec; copies]);
            assert_eq!(verdict.and_then(|verdict| verdict.reason).as_deref(), reason, "{case}");
        }
    }
}
