//! The table of kinds. Adding a kind takes one row here and one file of its rules.

mod config_map;
mod controller_revision;
mod daemon_set;
mod disruption_budget;
mod event;
mod job;
mod kind;
mod lease;
mod namespace;
mod node;
mod pod;
mod priority_class;
mod rules;
mod runtime_class;
mod secret;
mod service_account;
mod strategy;
mod workload;

pub use kind::{Kind, Subresource};
pub use rules::{Part, Policy};

use Subresource::{Binding, Eviction, Finalize, Log, Status};

pub static NAMESPACE: Kind = Kind::cluster("", "Namespace", "namespaces", &namespace::Namespace)
    .short_names(&["ns"])
    .subresources(&[Status, Finalize]);
pub static NODE: Kind = Kind::cluster("", "Node", "nodes", &node::Node).short_names(&["no"]).subresources(&[Status]);
pub static POD: Kind = Kind::namespaced("", "Pod", "pods", &pod::Pod)
    .short_names(&["po"])
    .categories(&["all"])
    .subresources(&[Status, Binding, Eviction, Log]);
pub static EVENT: Kind = Kind::namespaced("", "Event", "events", &event::Event).short_names(&["ev"]);
pub static SERVICE_ACCOUNT: Kind =
    Kind::namespaced("", "ServiceAccount", "serviceaccounts", &service_account::ServiceAccount).short_names(&["sa"]);
pub static CONFIG_MAP: Kind =
    Kind::namespaced("", "ConfigMap", "configmaps", &config_map::ConfigMap).short_names(&["cm"]);
pub static SECRET: Kind = Kind::namespaced("", "Secret", "secrets", &secret::Secret);
pub static LEASE: Kind = Kind::namespaced("coordination.k8s.io", "Lease", "leases", &lease::Lease);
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
];

#[cfg(test)]
mod tests;
