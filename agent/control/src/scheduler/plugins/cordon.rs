//! NodeUnschedulable: a cordoned node takes only pods that tolerate the cordon's taint.

use coracle_model::placement::tolerates;
use k8s_openapi::api::core::v1::{Node, Taint};

use super::{Event, Filter, Plugin, PodInfo, Rejection, World, stateless};
use crate::scheduler::event::is_cordoned;

pub struct Cordon;

impl Plugin for Cordon {
    fn filter<'a>(&self, pod: &'a PodInfo, _: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        stateless(
            |node, _| {
                if admits(&node.node, pod) { Ok(()) } else { Err(Rejection::outright("node(s) were unschedulable")) }
            },
        )
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Node { taints: true, .. } | Event::Edited { tolerations: true, .. })
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        !matches!(event, Event::Node { node, .. } if !admits(node, pod))
    }
}

fn admits(node: &Node, pod: &PodInfo) -> bool {
    if !is_cordoned(node) {
        return true;
    }
    let taint =
        Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
    pod.tolerations().iter().any(|toleration| tolerates(toleration, &taint))
}
