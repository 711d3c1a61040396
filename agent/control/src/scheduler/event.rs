//! The changes that can make room for a rejected pod. Heartbeats and status writes are not among them.

use coracle_client::{Object, ObjectKey};
use coracle_model::{placement, resources::Resources};
use k8s_openapi::api::core::v1::Node;

use super::pod_info::PodInfo;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Says which parts of a node changed; for a new node, all. The cordon counts among the taints.
    Node {
        node: &'a Node,
        labels: bool,
        taints: bool,
        allocatable: bool,
    },
    NodeGone,
    /// A pod was bound.
    Arrived(&'a PodInfo),
    /// A pod no longer holds room: it went or finished, or lost its reservation or nomination.
    Left(&'a PodInfo),
    /// A bound pod changed its labels or began to terminate, so selectors may count it differently.
    Relabelled {
        old: &'a PodInfo,
        new: &'a PodInfo,
    },
    /// A bound pod requests less than it did.
    Shrank,
    NamespaceRelabelled,
    /// A claim came, changed or went.
    Claim(&'a ObjectKey),
    /// A volume came, changed or went, or a pod gave up what it had chosen for its claims.
    Volume,
    Class,
    /// The waiting pod itself was changed.
    Edited {
        labels: bool,
        tolerations: bool,
        shrank: bool,
    },
}

impl<'a> Event<'a> {
    pub fn of_node(old: Option<&Node>, node: &'a Node) -> Self {
        let differs = |same: &dyn Fn(&Node) -> bool| !old.is_some_and(same);
        Self::Node {
            node,
            labels: differs(&|old| old.labels() == node.labels()),
            taints: differs(&|old| {
                placement::taints(old) == placement::taints(node) && is_cordoned(old) == is_cordoned(node)
            }),
            allocatable: differs(&|old| Resources::allocatable(old) == Resources::allocatable(node)),
        }
    }

    pub fn of_edit(old: &PodInfo, new: &PodInfo) -> Self {
        Self::Edited {
            labels: old.pod.labels() != new.pod.labels(),
            tolerations: old.tolerations() != new.tolerations(),
            shrank: new.needs_less_than(old),
        }
    }
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}
