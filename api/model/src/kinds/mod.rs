//! The table of kinds. Adding a kind takes a row, here or in its group's module, an entry in [`KINDS`], and a file of
//! its rules.

mod apps;
mod codec;
mod config_map;
mod controller_revision;
mod daemon_set;
mod definition;
mod disruption_budget;
mod domain_path;
mod event;
mod event_view;
mod job;
mod kind;
mod lease;
mod metrics;
mod namespace;
mod network;
mod node;
mod pod;
mod priority_class;
mod rbac;
mod review;
mod rules;
mod runtime_class;
mod scale;
mod secret;
mod service_account;
mod storage;
mod strategy;
mod workload;

pub use apps::*;
pub use codec::ScalePaths;
pub use definition::*;
pub use kind::{Kind, Subresource};
pub use metrics::{NODE_METRICS, POD_METRICS};
pub use network::*;
pub use priority_class::SYSTEM_PRIORITIES;
pub use rbac::*;
pub use review::*;
pub use rules::{Part, Policy};
pub use scale::SCALE;
pub use storage::*;

use Subresource::{Attach, Binding, EphemeralContainers, Eviction, Exec, Finalize, Log, PortForward, Status, Token};

pub static NAMESPACE: Kind = Kind::cluster("", "Namespace", "namespaces", &namespace::Namespace)
    .short_names(&["ns"])
    .subresources(&[Status, Finalize]);
pub static NODE: Kind = Kind::cluster("", "Node", "nodes", &node::Node).short_names(&["no"]).subresources(&[Status]);
pub static POD: Kind = Kind::namespaced("", "Pod", "pods", &pod::Pod)
    .short_names(&["po"])
    .categories(&["all"])
    .subresources(&[Status, Binding, Eviction, Log, Exec, Attach, PortForward, EphemeralContainers]);
pub static EVENT: Kind = Kind::namespaced("", "Event", "events", &event::Event).short_names(&["ev"]);
pub static EVENT_VIEW: Kind =
    Kind::namespaced("events.k8s.io", "Event", "events", &event_view::EventView).short_names(&["ev"]);
pub static SERVICE_ACCOUNT: Kind =
    Kind::namespaced("", "ServiceAccount", "serviceaccounts", &service_account::ServiceAccount)
        .short_names(&["sa"])
        .subresources(&[Token]);
pub static CONFIG_MAP: Kind =
    Kind::namespaced("", "ConfigMap", "configmaps", &config_map::ConfigMap).short_names(&["cm"]);
pub static SECRET: Kind = Kind::namespaced("", "Secret", "secrets", &secret::Secret);
pub static LEASE: Kind = Kind::namespaced("coordination.k8s.io", "Lease", "leases", &lease::Lease);
/// Where the Leases are that nodes renew as their heartbeat.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
pub static RUNTIME_CLASS: Kind =
    Kind::cluster("node.k8s.io", "RuntimeClass", "runtimeclasses", &runtime_class::RuntimeClass);
pub static JOB: Kind = Kind::namespaced("batch", "Job", "jobs", &job::Job).categories(&["all"]).subresources(&[Status]);
pub static DAEMON_SET: Kind = Kind::namespaced("apps", "DaemonSet", "daemonsets", &daemon_set::DaemonSet)
    .short_names(&["ds"])
    .categories(&["all"])
    .subresources(&[Status]);
pub static CONTROLLER_REVISION: Kind =
    Kind::namespaced("apps", "ControllerRevision", "controllerrevisions", &controller_revision::ControllerRevision);
pub static PRIORITY_CLASS: Kind =
    Kind::cluster("scheduling.k8s.io", "PriorityClass", "priorityclasses", &priority_class::PriorityClass)
        .short_names(&["pc"]);
pub static POD_DISRUPTION_BUDGET: Kind =
    Kind::namespaced("policy", "PodDisruptionBudget", "poddisruptionbudgets", &disruption_budget::DisruptionBudget)
        .short_names(&["pdb"])
        .subresources(&[Status]);

/// The built-in kinds that are stored.
pub static KINDS: &[&Kind] = &[
    &NAMESPACE,
    &NODE,
    &POD,
    &EVENT,
    &SERVICE_ACCOUNT,
    &CONFIG_MAP,
    &SECRET,
    &LEASE,
    &RUNTIME_CLASS,
    &JOB,
    &DAEMON_SET,
    &CONTROLLER_REVISION,
    &PRIORITY_CLASS,
    &POD_DISRUPTION_BUDGET,
    &DEPLOYMENT,
    &REPLICA_SET,
    &REPLICATION_CONTROLLER,
    &STATEFUL_SET,
    &CRON_JOB,
    &PERSISTENT_VOLUME,
    &PERSISTENT_VOLUME_CLAIM,
    &STORAGE_CLASS,
    &SERVICE,
    &ENDPOINTS,
    &ENDPOINT_SLICE,
    &INGRESS,
    &INGRESS_CLASS,
    &NETWORK_POLICY,
    &ROLE,
    &ROLE_BINDING,
    &CLUSTER_ROLE,
    &CLUSTER_ROLE_BINDING,
    &CUSTOM_RESOURCE_DEFINITION,
];

/// The kinds that are only ever created: the answer is computed, and nothing is stored.
pub static REVIEWS: &[&Kind] = &[
    &TOKEN_REVIEW,
    &SELF_SUBJECT_REVIEW,
    &SUBJECT_ACCESS_REVIEW,
    &LOCAL_SUBJECT_ACCESS_REVIEW,
    &SELF_SUBJECT_ACCESS_REVIEW,
    &SELF_SUBJECT_RULES_REVIEW,
];

/// Every built-in kind that has a URL.
pub fn served() -> impl Iterator<Item = &'static Kind> {
    KINDS.iter().chain(REVIEWS).copied().chain([&EVENT_VIEW, &NODE_METRICS, &POD_METRICS])
}

#[cfg(test)]
mod tests;
