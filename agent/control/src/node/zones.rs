//! Which nodes get the NoExecute taint of a node that is not Ready, and how soon.
//!
//! When many nodes fail together the fault is more likely the network's or the server's, and evicting would only make
//! it worse. So each zone has a pace, which drops as more of it fails.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_clock::Instant;
use coracle_model::placement::taints;
use k8s_openapi::api::core::v1::{Node, Taint};

use super::health;

pub(super) const EFFECT: &str = "NoExecute";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// A node with this label does not count towards its zone's health.
const UNCOUNTED: &str = "node.kubernetes.io/exclude-disruption";
const USUAL_PACE: Duration = Duration::from_secs(10);
pub(super) const SLOW_PACE: Duration = Duration::from_secs(100);
const LARGEST_SMALL_ZONE: usize = 50;

/// A region, and a zone in it. Both are empty for a node without labels.
pub(super) type Zone = [String; 2];

#[derive(Default)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub wake_after: Option<Duration>,
}

pub(super) struct Step {
    pub node: Arc<Node>,
    /// The one taint of ours that the node is to have.
    pub key: Option<&'static str>,
    /// The zone whose turn this uses up. Lifting a taint, or swapping it for the other, is free.
    pub paced: Option<Zone>,
}

/// `last_tainted` tells when each zone last used its turn.
pub(super) fn plan(nodes: &[Arc<Node>], last_tainted: &BTreeMap<Zone, Instant>, now: Instant) -> Plan {
    let mut zones = BTreeMap::<Zone, Vec<&Arc<Node>>>::new();
    nodes.iter().for_each(|node| zones.entry(zone(node)).or_default().push(node));
    let (counted, down) = census(nodes.iter());
    let is_blackout = counted > 0 && down == counted;

    let mut plan = Plan::default();
    for (zone, members) in zones {
        let mut waiting = Vec::new();
        for &node in &members {
            let key = match health::readiness(node) {
                _ if is_blackout => None,
                Some("True") => None,
                Some("False") => Some(NOT_READY),
                Some(_) => Some(UNREACHABLE),
                None => continue,
            };
            if key.is_some() && held(node).next().is_none() {
                waiting.push((node, key));
            } else if !held(node).eq(key) {
                plan.steps.push(Step { node: node.clone(), key, paced: None });
            }
        }
        let since = |node| health::ready(node).and_then(|ready| ready.last_transition_time.as_ref()).map(|it| it.0);
        let first = waiting.into_iter().min_by_key(|&(node, _)| since(node));
        let (Some((node, key)), Some(pace)) = (first, pace(census(members.into_iter()))) else { continue };
        match last_tainted.get(&zone).map(|&last| (last + pace).saturating_duration_since(now)) {
            None | Some(Duration::ZERO) => plan.steps.push(Step { node: node.clone(), key, paced: Some(zone) }),
            Some(wait) => plan.wake_after = Some(plan.wake_after.map_or(wait, |other| other.min(wait))),
        }
    }
    plan
}

/// Whether the change can alter a plan.
pub(super) fn matters(old: &Node, new: &Node) -> bool {
    health::readiness(old) != health::readiness(new) || old.labels() != new.labels() || !held(old).eq(held(new))
}

pub(super) fn is_ours(taint: &Taint) -> bool {
    taint.effect == EFFECT && [NOT_READY, UNREACHABLE].contains(&taint.key.as_str())
}

fn held(node: &Node) -> impl Iterator<Item = &str> {
    taints(node).iter().filter(|taint| is_ours(taint)).map(|taint| taint.key.as_str())
}

fn zone(node: &Node) -> Zone {
    [
        ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"],
        ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"],
    ]
    .map(|labels| labels.into_iter().find_map(|label| node.label(label)).unwrap_or_default().to_owned())
}

/// How many of the nodes count, and how many of those are not Ready.
fn census<'a>(nodes: impl Iterator<Item = &'a Arc<Node>>) -> (usize, usize) {
    let counted = nodes.filter(|node| node.label(UNCOUNTED).is_none());
    counted.fold((0, 0), |(all, down), node| (all + 1, down + usize::from(!health::is_ready(node))))
}

/// The time between two taints in a zone, or None if there are to be none. A zone that is down as a whole keeps the
/// usual pace, since its pods can move to another.
fn pace((counted, down): (usize, usize)) -> Option<Duration> {
    let is_disrupted = down < counted && down >= 3 && down * 100 >= counted * 55;
    if is_disrupted { (counted > LARGEST_SMALL_ZONE).then_some(SLOW_PACE) } else { Some(USUAL_PACE) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::node;

    /// Nodes are named by their place. `R`eady, `F`alse, `U`nknown or `N`ever reported; then `u` or `n` for a taint,
    /// `z` for another zone and `x` for one that does not count.
    fn nodes(sketch: &str) -> Vec<Arc<Node>> {
        let one = |(index, marks): (usize, &str)| {
            let ready = |status| json!([{"type": "Ready", "status": status}]);
            let marked = marks.chars().fold(node(&index.to_string()), |node, mark| match mark {
                'F' => node.status("conditions", ready("False")),
                'U' => node.status("conditions", ready("Unknown")),
                'N' => node.status("conditions", json!([])),
                'u' => node.taint(UNREACHABLE, EFFECT),
                'n' => node.taint(NOT_READY, EFFECT),
                'z' => node.label("topology.kubernetes.io/zone", "z"),
                'x' => node.label(UNCOUNTED, ""),
                _ => node,
            });
            Arc::new(marked.build())
        };
        sketch.split(' ').enumerate().map(one).collect()
    }

    #[test]
    fn taints_follow_readiness_at_the_pace_of_the_zone() {
        for (case, sketch, tainted_ago, steps, wake) in [
            ("all is well", "R R", None, "", None),
            ("one at a time", "R U F", None, "1=unreachable", None),
            ("not yet", "R Uu F", Some(4), "", Some(6)),
            ("now", "R Uu F", Some(10), "2=not-ready", None),
            ("a swap and a lift do not wait", "Ru Un Fun", Some(0), "0= 1=unreachable 2=not-ready", None),
            ("nothing is known yet", "R N Nu", None, "", None),
            ("each zone has its own turn", "R U Uz", Some(4), "2=unreachable", Some(6)),
            ("most of a small zone", "R R U U Uu", None, "", None),
            ("half of it", "R R R U U U", None, "3=unreachable", None),
            ("a whole zone", "R Uz Uz Uz", None, "1=unreachable", None),
            ("everything", "Uu Fn Uz", None, "0= 1=", None),
            ("everything that counts", "Rx Uu", None, "1=", None),
            ("most, but one does not count", "R U U Ux", None, "1=unreachable", None),
        ] {
            let now = Instant::now() + SLOW_PACE;
            let last = BTreeMap::from_iter(tainted_ago.map(|ago| (Zone::default(), now - Duration::from_secs(ago))));
            let plan = plan(&nodes(sketch), &last, now);
            let told = plan.steps.iter().map(|step| format!("{}={}", step.node.name(), step.key.unwrap_or_default()));
            assert_eq!(Vec::from_iter(told).join(" ").replace("node.kubernetes.io/", ""), steps, "{case}");
            assert_eq!(plan.wake_after.map(|wait| wait.as_secs()), wake, "{case}");
        }
    }

    #[test]
    fn the_pace_drops_from_three_nodes_and_55_percent() {
        for (counted, down, seconds) in [
            (3, 2, Some(10)),
            (20, 10, Some(10)),
            (20, 11, None),
            (50, 49, None),
            (51, 29, Some(100)),
            (51, 51, Some(10)),
        ] {
            assert_eq!(pace((counted, down)), seconds.map(Duration::from_secs), "{down} of {counted}");
        }
    }
}
