//! NodePorts: a node gives each of its ports to one pod.

use coracle_model::placement::HostPort;

use super::{Event, Filter, Plugin, PodInfo, Rejection, World, stateless};

pub struct Ports;

impl Plugin for Ports {
    fn filter<'a>(&self, pod: &'a PodInfo, _: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        stateless(|_, usage| match clash(&pod.ports, &usage.ports) {
            true => Err(Rejection::because_of_pods("node(s) didn't have free ports for the requested pod ports")),
            false => Ok(()),
        })
    }

    fn listens(&self, event: Event) -> bool {
        // A new node is one of which everything changed.
        matches!(event, Event::Left(_) | Event::Node { labels: true, taints: true, allocatable: true, .. })
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        !matches!(event, Event::Left(other) if !clash(&pod.ports, &other.ports))
    }
}

fn clash(wanted: &[HostPort], held: &[HostPort]) -> bool {
    wanted.iter().any(|wanted| held.iter().any(|held| held.conflicts(wanted)))
}
