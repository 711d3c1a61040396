//! The DaemonSet planner, case by case. A pod's node is the first letter of its name. Every plan is made at second 0.

use std::sync::Arc;

use coracle_client::Object;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Node};
use serde_json::{Value, json};

use super::{daemon_set, rolling, template};
use crate::{
    daemonset::{
        pin,
        plan::{Memory, Plan, Snapshot, plan},
    },
    testing::node,
    workload::{
        Stopwatch,
        builders::{PodBuilder, at, overlay, pod},
        history::HASH_LABEL,
    },
};

/// A revision whose hash is its version.
fn revision(version: &str, number: i64) -> Arc<ControllerRevision> {
    let data = json!({"spec": {"template": overlay(template(version), json!({"$patch": "replace"}))}});
    let metadata = json!({"name": version, "labels": {HASH_LABEL: version}});
    serde_json::from_value(json!({"metadata": metadata, "revision": number, "data": data})).unwrap()
}

fn old(name: &str) -> PodBuilder {
    pod(name).on(&name[..1]).label(HASH_LABEL, "0").ready(-99)
}

fn new(name: &str) -> PodBuilder {
    old(name).label(HASH_LABEL, "1").created(-500)
}

fn sick(pod: PodBuilder) -> PodBuilder {
    pod.with("status.conditions", json!([]))
}

/// The nodes a, b and c, of which c may have a taint.
fn nodes(taint: Option<(&str, &str)>) -> Vec<Arc<Node>> {
    let c = taint.into_iter().fold(node("c"), |node, (key, effect)| node.taint(key, effect));
    [node("a"), node("b"), c].map(|node| Arc::new(node.build())).into()
}

fn planned(changes: Value, nodes: &[Arc<Node>], pods: Vec<PodBuilder>, revisions: &[Arc<ControllerRevision>]) -> Plan {
    let pods: Vec<_> = pods.into_iter().map(PodBuilder::build).collect();
    let set = &daemon_set(changes);
    let snapshot = Snapshot { set, nodes, pods: &pods, revisions, revision_named: &|_| None, taken: &|_| false };
    plan(&snapshot, &mut Stopwatch::at(at(0)), &mut Memory::default()).unwrap()
}

type Case<'a> = (&'a str, Value, Option<(&'a str, &'a str)>, Vec<PodBuilder>, &'a str);

/// Expects `+node` for each new pod, `-pod` for each deleted one, and the timer.
fn check(cases: Vec<Case>) {
    for (case, changes, taint, pods, expected) in cases {
        let plan = planned(changes, &nodes(taint), pods, &[revision("1", 1)]);
        let created = plan.create.iter().map(|pod| format!("+{}", pin::node_of(pod).unwrap()));
        let deleted = plan.delete.iter().map(|pod| format!("-{}", pod.name()));
        let steps: Vec<_> = created.chain(deleted).chain(plan.wake_after.map(|delay| format!("{delay:?}"))).collect();
        assert_eq!(steps.join(" "), expected, "{case}");
    }
}

const OFFLINE: Option<(&str, &str)> = Some(("node.kubernetes.io/unreachable", "NoSchedule"));

#[test]
#[rustfmt::skip]
fn each_node_that_suits_keeps_exactly_one_pod() {
    let with = |field: &str, value: Value| {
        let mut template = template("1");
        template["spec"][field] = value;
        json!({"template": template})
    };
    let no_network = Some(("node.kubernetes.io/network-unavailable", "NoSchedule"));
    let pinned = |name: &str| {
        let mut spec = Default::default();
        pin::pin(&mut spec, &name[..1]);
        pod(name).label(HASH_LABEL, "1").with("spec", json!(spec))
    };
    let and = |more: Vec<PodBuilder>| [vec![new("a"), new("b")], more].concat();
    check(vec![
        ("new", json!({}), None, vec![], "+a +b +c"),
        ("settled", json!({}), None, and(vec![new("c")]), ""),
        ("an unbound pod counts", json!({}), None, and(vec![pinned("c")]), ""),
        ("node selector", with("nodeSelector", json!({"kubernetes.io/hostname": "b"})), None, vec![new("a")], "+b -a"),
        ("node name", with("nodeName", json!("c")), None, vec![], "+c"),
        ("cordoned", json!({}), Some(("node.kubernetes.io/unschedulable", "NoSchedule")), and(vec![]), "+c"),
        ("no network", json!({}), no_network, and(vec![]), ""),
        ("but it needs none", with("hostNetwork", json!(true)), no_network, vec![], "+a +b +c"),
        ("NoSchedule keeps a pod", json!({}), OFFLINE, and(vec![new("c")]), ""),
        ("NoExecute removes it", json!({}), Some(("x", "NoExecute")), and(vec![new("c")]), "-c"),
        ("missing nodes", json!({}), None, and(vec![new("c"), new("x"), pinned("y")]), "-y"),
        ("the oldest bound one stays", json!({}), None, and(vec![pinned("c1"), new("c2"), new("c3").created(-600)]), "-c2 -c1"),
        ("finished", json!({}), None, vec![new("a"), new("b").exited(0, -1), new("c").exited(1, -1)], "-b -c"),
        ("a second failure waits", json!({}), None, and(vec![new("c1").exited(1, -1), new("c2").exited(1, -1)]), "-c1 1s"),
        ("a terminating pod blocks", json!({}), None, and(vec![new("c").deleted(-1)]), ""),
        ("unless it has finished", json!({}), None, and(vec![new("c").deleted(-1).exited(0, 0)]), "+c"),
        ("or in a surge", rolling(0, 1), None, and(vec![new("c").deleted(-1)]), "+c"),
        ("where a Failed one still does", rolling(0, 1), None, and(vec![new("c").exited(1, -1)]), "-c"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_update_spends_its_budget_and_no_more() {
    let all_old = || vec![old("a"), old("b"), old("c")];
    let slow = || json!({"minReadySeconds": 10});
    check(vec![
        ("one at a time", json!({}), None, all_old(), "-a"),
        ("percentages round up", rolling("34%", 0), None, all_old(), "-a -b"),
        ("zero means one", rolling("0%", "0%"), None, all_old(), "-a"),
        ("OnDelete", json!({"updateStrategy": {"type": "OnDelete"}}), None, all_old(), ""),
        ("upkeep comes first", rolling(2, 0), None, vec![old("a"), old("b")], "+c"),
        ("one is terminating", json!({}), None, vec![old("a").deleted(-1), old("b"), old("c")], ""),
        ("one is not ready yet", json!({}), None, vec![sick(new("a")), old("b"), old("c")], ""),
        ("nor for long enough", slow(), None, vec![new("a").ready(-4), old("b"), old("c")], "6s"),
        ("now it is", slow(), None, vec![new("a").ready(-10), old("b"), old("c")], "-b"),
        ("broken old pods are free", json!({}), None, vec![old("a"), sick(old("b")), sick(old("c"))], "-b -c"),
        ("but not those dated in the future", slow(), None, all_old().into_iter().map(|pod| pod.ready(9000)).collect(), "10s"),
        ("an offline node stalls it", json!({}), OFFLINE, vec![old("a"), old("b"), sick(old("c")).deleted(-1)], ""),
        ("surge", rolling(0, 1), None, all_old(), "+a"),
        ("surge by percent", rolling(0, "34%"), None, all_old(), "+a +b"),
        ("surge under way", rolling(0, 1), None, vec![old("a"), sick(new("a2")), old("b"), old("c")], ""),
        ("surge done on a node", rolling(0, 1), None, vec![old("a"), new("a2"), old("b"), old("c")], "-a"),
        ("surge past a broken pod", rolling(0, 1), None, vec![old("a"), sick(new("a2")), old("b"), sick(old("c"))], "+c"),
        ("an offline node uses no surge", rolling(0, 1), OFFLINE, vec![old("a"), old("b"), sick(old("c"))], "+a -c"),
        ("a tainted node's pod goes if it is spare", rolling(0, 1), OFFLINE, vec![new("a"), new("b"), old("c")], "-c"),
        ("and stays if it is not", rolling(0, 1), OFFLINE, vec![new("a"), sick(new("b")), old("c")], ""),
    ]);
}

#[test]
fn the_status_judges_each_node_by_its_first_pod() {
    let pods = vec![old("a"), new("a2"), new("b").ready(-1), new("c"), new("x")];
    let plan =
        planned(overlay(rolling(0, 1), json!({"minReadySeconds": 5})), &nodes(OFFLINE), pods, &[revision("1", 1)]);
    let expected = json!({
        "desiredNumberScheduled": 2, "currentNumberScheduled": 2, "numberMisscheduled": 1,
        "numberReady": 2, "numberAvailable": 1, "numberUnavailable": 1, "updatedNumberScheduled": 1,
    });
    assert_eq!((json!(plan.status), plan.rolled_out), (expected, None));
}

#[test]
fn history_is_pruned_from_the_oldest_but_not_where_a_pod_needs_it() {
    let revisions = [revision("y", 3), revision("0", 1), revision("x", 2), revision("z", 4), revision("1", 5)];
    let plan = planned(json!({"revisionHistoryLimit": 2}), &nodes(None), vec![old("a")], &revisions);
    assert_eq!(plan.prune.iter().map(|revision| revision.name()).collect::<Vec<_>>(), ["x", "y"]);
    assert!(plan.revision.is_none());
}

#[test]
fn a_revision_name_that_other_content_holds_raises_the_collision_count() {
    for (holder, collisions, created) in [("9", Some(1), 0), ("1", None, 3)] {
        let (set, nodes) = (&daemon_set(json!({})), &nodes(None));
        let revision_named = &|_: &str| Some(revision(holder, 1));
        let snapshot = Snapshot { set, nodes, pods: &[], revisions: &[], revision_named, taken: &|_| false };
        let plan = plan(&snapshot, &mut Stopwatch::at(at(0)), &mut Memory::default()).unwrap();
        assert_eq!(
            (plan.status.collision_count, plan.create.len(), plan.revision.is_none()),
            (collisions, created, true)
        );
    }
}
