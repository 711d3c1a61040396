//! The table of kinds. Adding a kind takes one row here and one file of its rules.

mod kind;

pub use kind::{Kind, Subresource};

use Subresource::{Binding, Finalize, Log, Status};

pub static NAMESPACE: Kind =
    Kind::cluster("", "Namespace", "namespaces").short_names(&["ns"]).subresources(&[Status, Finalize]);
pub static NODE: Kind = Kind::cluster("", "Node", "nodes").short_names(&["no"]).subresources(&[Status]);
pub static POD: Kind =
    Kind::namespaced("", "Pod", "pods").short_names(&["po"]).categories(&["all"]).subresources(&[Status, Binding, Log]);
pub static EVENT: Kind = Kind::namespaced("", "Event", "events").short_names(&["ev"]);
pub static SERVICE_ACCOUNT: Kind = Kind::namespaced("", "ServiceAccount", "serviceaccounts").short_names(&["sa"]);
pub static CONFIG_MAP: Kind = Kind::namespaced("", "ConfigMap", "configmaps").short_names(&["cm"]);
pub static SECRET: Kind = Kind::namespaced("", "Secret", "secrets");
pub static LEASE: Kind = Kind::namespaced("coordination.k8s.io", "Lease", "leases");
pub static RUNTIME_CLASS: Kind = Kind::cluster("node.k8s.io", "RuntimeClass", "runtimeclasses");
pub static JOB: Kind = Kind::namespaced("batch", "Job", "jobs").categories(&["all"]).subresources(&[Status]);
pub static DAEMON_SET: Kind = Kind::namespaced("apps", "DaemonSet", "daemonsets")
    .short_names(&["ds"])
    .categories(&["all"])
    .subresources(&[Status]);
pub static CONTROLLER_REVISION: Kind = Kind::namespaced("apps", "ControllerRevision", "controllerrevisions");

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
];
