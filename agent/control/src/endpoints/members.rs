//! The pods behind a Service, and the ports at which each serves it.

use std::{collections::BTreeMap, net::Ipv4Addr};

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::{
    api::core::v1::{Node, ObjectReference, Pod, Service, ServicePort, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};

pub(super) const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";

/// A port as both kinds of list hold it. The name may be empty.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Port {
    pub name: String,
    pub number: i32,
    pub protocol: Option<String>,
    pub app_protocol: Option<String>,
}

pub(super) struct Member<'a> {
    pub pod: &'a Pod,
    pub address: &'a str,
    pub hostname: Option<&'a str>,
    /// Without the named ports that this pod lacks.
    pub ports: Vec<Port>,
}

impl Member<'_> {
    pub(super) fn reference(&self) -> ObjectReference {
        ObjectReference {
            kind: Some("Pod".into()),
            namespace: Some(self.pod.namespace().into()),
            name: Some(self.pod.name().into()),
            uid: Some(self.pod.uid().into()),
            ..ObjectReference::default()
        }
    }
}

/// The spec of a Service whose endpoints are found by its selector.
pub(super) fn selecting(service: &Service) -> Option<&ServiceSpec> {
    service.spec.as_ref().filter(|spec| has_selector(service) && spec.type_.as_deref() != Some("ExternalName"))
}

pub(super) fn has_selector(service: &Service) -> bool {
    service.spec.iter().flat_map(|spec| &spec.selector).any(|selector| !selector.is_empty())
}

pub(super) fn selects(spec: &ServiceSpec, pod: &Pod) -> bool {
    spec.selector.iter().flatten().all(|(key, value)| pod.label(key) == Some(value))
}

pub(super) fn is_headless(spec: &ServiceSpec) -> bool {
    spec.cluster_ip.as_deref() == Some("None")
}

pub(super) fn publishes_all(spec: &ServiceSpec) -> bool {
    spec.publish_not_ready_addresses == Some(true)
}

/// The labels that a Service hands on to its lists.
pub(super) fn labels(service: &Service, spec: &ServiceSpec) -> BTreeMap<String, String> {
    let mut labels = service.labels().cloned().unwrap_or_default();
    labels.remove(HEADLESS_LABEL);
    labels.extend(is_headless(spec).then(|| (HEADLESS_LABEL.into(), String::new())));
    labels
}

pub(super) fn zone(node: &Node) -> Option<&str> {
    node.label("topology.kubernetes.io/zone")
}

/// None if the pod is in no list, whoever selects it.
pub(super) fn address(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref().filter(|_| !pod.is_finished())?;
    let addresses = status.pod_ip.iter().chain(status.pod_ips.iter().flatten().map(|it| &it.ip));
    addresses.map(String::as_str).find(|it| it.parse().is_ok_and(is_routable))
}

/// Whether the API accepts this as an endpoint. One that it refuses would hold up the whole list.
pub(super) fn is_routable(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_loopback() || address.is_link_local() || address.is_multicast())
}

/// Whether a change of a pod may show in a list. The fields that give its ports and hostname cannot change.
pub(super) fn differs(old: &Pod, new: &Pod) -> bool {
    let state =
        |pod| (address(pod), Pod::is_ready(pod), Pod::is_terminating(pod), Pod::node_name(pod), Pod::labels(pod));
    state(old) != state(new)
}

pub(super) fn member<'a>(service: &Service, spec: &ServiceSpec, pod: &'a Pod) -> Option<Member<'a>> {
    let in_subdomain = pod.spec.as_ref().filter(|it| it.subdomain.as_deref() == Some(service.name()));
    Some(Member {
        pod,
        address: address(pod)?,
        hostname: in_subdomain.and_then(|it| it.hostname.as_deref()).filter(|name| !name.is_empty()),
        ports: spec.ports.iter().flatten().filter_map(|port| resolve(port, pod)).collect(),
    })
}

fn resolve(port: &ServicePort, pod: &Pod) -> Option<Port> {
    let number = match &port.target_port {
        None => port.port,
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let spec = pod.spec.as_ref()?;
            let sidecars =
                spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
            let mut offered = spec.containers.iter().chain(sidecars).flat_map(|it| &it.ports).flatten();
            offered.find(|it| it.name.as_ref() == Some(name) && it.protocol == port.protocol)?.container_port
        }
    };
    Some(Port {
        name: port.name.clone().unwrap_or_default(),
        number,
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
    })
}
