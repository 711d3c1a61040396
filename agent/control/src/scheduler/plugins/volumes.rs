//! VolumeBinding and VolumeRestrictions: a pod goes where its claims have or can get volumes.

use coracle_client::ObjectKey;
use k8s_openapi::api::core::v1::Node;

use super::{Event, Filter, NodeInfo, Plugin, PodInfo, Rejection, Usage, World, stateless};
use crate::volume::objects::Side;

/// The part that comes before all other filters: a claim that is missing or not ready rules out every node.
pub struct Claims;

struct Obstacle(String);

impl Plugin for Claims {
    fn filter<'a>(&self, pod: &'a PodInfo, world: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        Some(Box::new(Obstacle(world.storage.obstacle(pod)?)))
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Claim(_) | Event::Class)
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        !is_of_another_pod(event, pod)
    }
}

impl Filter<'_> for Obstacle {
    fn check(&self, _: &NodeInfo, _: &Usage) -> Result<(), Rejection> {
        Err(Rejection::outright("node(s) didn't satisfy plugin(s) [VolumeBinding]"))
    }

    fn contradiction(&self) -> Option<&str> {
        Some(&self.0)
    }
}

/// A ReadWriteOncePod claim serves one pod in the whole cluster.
pub struct SinglePod;

struct Holders<'a> {
    claims: Vec<&'a ObjectKey>,
    count: i64,
}

impl Plugin for SinglePod {
    fn filter<'a>(&self, pod: &'a PodInfo, world: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        let is_single = |key: &&ObjectKey| {
            world.storage.claims.get(key).is_some_and(|claim| claim.modes().iter().any(|it| it == "ReadWriteOncePod"))
        };
        let mut holders = Holders { claims: pod.claims.iter().filter(is_single).collect(), count: 0 };
        holders.claims.first()?;
        for node in world.nodes() {
            node.pods().for_each(|other| holders.adjust(other, &node.node, 1));
        }
        Some(Box::new(holders))
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Left(_) | Event::NodeGone | Event::Claim(_))
    }

    fn may_help(&self, event: Event, pod: &PodInfo, _: &World) -> bool {
        match event {
            Event::Left(other) => other.claims.iter().any(|claim| pod.claims.contains(claim)),
            _ => !is_of_another_pod(event, pod),
        }
    }
}

impl<'a> Filter<'a> for Holders<'a> {
    fn check(&self, _: &NodeInfo, _: &Usage) -> Result<(), Rejection> {
        match self.count {
            0 => Ok(()),
            _ => Err(Rejection::because_of_pods(
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
            )),
        }
    }

    fn adjust(&mut self, other: &'a PodInfo, _: &'a Node, by: i64) {
        if other.claims.iter().any(|claim| self.claims.contains(&claim)) {
            self.count += by;
        }
    }
}

pub struct Volumes;

impl Plugin for Volumes {
    fn filter<'a>(&self, pod: &'a PodInfo, world: &'a World) -> Option<Box<dyn Filter<'a> + 'a>> {
        pod.claims.first()?;
        let demands = world.storage.demands(pod);
        stateless(move |node, _| {
            let reject = |reasons: Vec<&'static str>| Rejection {
                reasons: reasons.into_iter().map(Into::into).collect(),
                ..Rejection::outright("")
            };
            demands.meet(&node.node).map(drop).map_err(reject)
        })
    }

    fn listens(&self, event: Event) -> bool {
        matches!(event, Event::Claim(_) | Event::Class | Event::Volume | Event::Node { labels: true, .. })
    }

    fn may_help(&self, event: Event, pod: &PodInfo, world: &World) -> bool {
        match event {
            // Volumes change several times for each claim of any pod, and every attempt that fails is an Event.
            Event::Volume => {
                let demands = world.storage.demands(pod);
                !pod.claims.is_empty() && world.nodes().any(|node| demands.meet(&node.node).is_ok())
            }
            _ => !is_of_another_pod(event, pod),
        }
    }
}

fn is_of_another_pod(event: Event, pod: &PodInfo) -> bool {
    matches!(event, Event::Claim(claim) if !pod.claims.contains(claim))
}
