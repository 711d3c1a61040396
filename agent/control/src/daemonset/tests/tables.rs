//! The DaemonSet planner, case by case. A pod's node is the first letter of its name. Every plan is made at second 0.

use std::{sync::Arc, time::Duration};

use coracle_client::Object;
use coracle_model::annotations::{OfflineNodes, ROLLBACK_AFTER, ROLLED_OUT};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Node};
use serde_json::{Value, json};

use super::{daemon_set, rolling, template};
use crate::{
    daemonset::{
        ROLLOUT_BLOCKED, pin,
        plan::{Memory, Plan, Snapshot, condition, plan},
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
    let snapshot = Snapshot {
        set,
        nodes,
        pods: &pods,
        revisions,
        revision_named: &|_| None,
        heartbeat: &|_| None,
        taken: &|_| false,
    };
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
        ("of two old pods the serving one stays", rolling(0, 1), None, vec![sick(old("a")), old("a2"), old("b"), old("c")], "-a"),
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
    assert_eq!((json!(plan.status), plan.rolled_out.is_some()), (expected, false));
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
        let snapshot =
            Snapshot { set, nodes, pods: &[], revisions: &[], revision_named, heartbeat: &|_| None, taken: &|_| false };
        let plan = plan(&snapshot, &mut Stopwatch::at(at(0)), &mut Memory::default()).unwrap();
        assert_eq!(
            (plan.status.collision_count, plan.create.len(), plan.revision.is_none()),
            (collisions, created, true)
        );
    }
}

/// The plan for a DaemonSet with this annotation, once nothing has changed for `seconds`. Version 0 rolled out whole.
fn after(seconds: u64, annotation: (&str, &str), changes: Value, nodes: &[Arc<Node>], pods: Vec<PodBuilder>) -> Plan {
    let pods: Vec<_> = pods.into_iter().map(PodBuilder::build).collect();
    let (mut set, mut whole) = (daemon_set(changes), (*revision("0", 1)).clone());
    set.metadata.annotations = Some([(annotation.0.into(), annotation.1.into())].into());
    whole.metadata.annotations = Some([(ROLLED_OUT.into(), "1".into())].into());
    let revisions = &[Arc::new(whole), revision("1", 2)];
    let snapshot = Snapshot {
        set: &set,
        nodes,
        pods: &pods,
        revisions,
        revision_named: &|_| None,
        heartbeat: &|_| None,
        taken: &|_| false,
    };
    let (mut time, mut memory) = (Stopwatch::at(at(0)), Memory::default());
    plan(&snapshot, &mut time, &mut memory);
    time.advance(at(0), Duration::from_secs(seconds));
    plan(&snapshot, &mut time, &mut memory).unwrap()
}

fn blocked(plan: &Plan) -> Option<String> {
    condition(Some(&plan.status), ROLLOUT_BLOCKED)?.reason.clone()
}

/// A new pod of which its node has said nothing.
fn unreported(name: &str) -> PodBuilder {
    new(name).with("status", json!({}))
}

fn unschedulable(name: &str) -> PodBuilder {
    let mut spec = Default::default();
    pin::pin(&mut spec, &name[..1]);
    let conditions = json!([{"type": "PodScheduled", "status": "False"}]);
    unreported(name).with("spec", json!(spec)).with("status.conditions", conditions)
}

fn waiting(name: &str, reason: &str) -> PodBuilder {
    let state = json!({"waiting": {"reason": reason}});
    let status = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    unreported(name).with("status.containerStatuses", json!([status]))
}

#[test]
#[rustfmt::skip]
fn only_a_node_that_went_offline_before_its_update_is_skipped() {
    let mut nodes = nodes(None);
    let lost = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": at(-100)}]);
    nodes[2] = Arc::new(node("c").status("conditions", lost).taint("node.kubernetes.io/unreachable", "NoSchedule").build());
    let mut tolerant = template("1");
    tolerant["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let surge = || rolling(0, 1);
    for (case, changes, on_c, expected) in [
        ("its old pod is left alone", json!({}), vec![sick(old("c"))], "-a"),
        ("stuck terminating", json!({}), vec![sick(old("c")).deleted(-1)], "-a"),
        ("between two pods", json!({}), vec![], "-a"),
        ("its new pod was never bound", json!({}), vec![unschedulable("c")], "-a"),
        ("or was made too late", json!({}), vec![unreported("c").created(-50)], "-a"),
        ("it gets no pod that tolerates it", json!({"template": tolerant}), vec![], "-a"),
        ("its new pod may have run", json!({}), vec![unreported("c")], "NodeOffline"),
        ("it did run", json!({}), vec![sick(new("c"))], "NodeOffline"),
        ("and still looks ready", json!({}), vec![new("c")], "NodeOffline"),
        ("or was deleted since", json!({}), vec![sick(new("c")).deleted(-1)], "NodeOffline"),
        ("it takes one of a larger budget", rolling(2, 0), vec![sick(new("c"))], "-a"),
        ("surge, before", surge(), vec![sick(old("c")), unschedulable("c2")], "+a"),
        ("surge, after", surge(), vec![sick(new("c"))], "NodeOffline"),
    ] {
        let plan = after(0, (OfflineNodes::KEY, "skip"), changes, &nodes, [vec![old("a"), old("b")], on_c].concat());
        let created = plan.create.iter().map(|pod| format!("+{}", pin::node_of(pod).unwrap()));
        let deleted = plan.delete.iter().map(|pod| format!("-{}", pod.name()));
        assert_eq!(created.chain(deleted).chain(blocked(&plan)).collect::<Vec<_>>().join(" "), expected, "{case}");
    }
}

#[test]
#[rustfmt::skip]
fn a_rollout_is_blocked_once_its_step_is_overdue_and_nothing_else_can_move() {
    let first = |pod| vec![pod, old("b"), old("c")];
    let probed = json!([{"name": "main", "readinessProbe": {"initialDelaySeconds": 100}}]);
    for (case, changes, pods, expected) in [
        ("not ready", json!({}), first(sick(new("a"))), Some((30, "PodNotReady"))),
        ("as its probe foretold", json!({}), first(sick(new("a")).with("spec.containers", probed)), Some((130, "PodNotReady"))),
        ("pulling", json!({}), first(waiting("a", "ContainerCreating")), Some((300, "PodNotReady"))),
        ("no such image", json!({}), first(waiting("a", "ErrImagePull")), Some((0, "PodNotReady"))),
        ("not created", json!({}), vec![old("b"), old("c")], Some((30, "PodNotReady"))),
        ("no room", json!({}), first(unschedulable("a")), Some((30, "PodUnschedulable"))),
        ("past its grace", json!({}), first(old("a").deleted(-1)), Some((60, "PodTerminating"))),
        ("the last node", rolling(2, 0), vec![new("a"), new("b"), sick(new("c"))], Some((30, "PodNotReady"))),
        ("surge", rolling(0, 1), [first(old("a")), vec![sick(new("a2"))]].concat(), Some((30, "PodNotReady"))),
        ("budget to spare", rolling(2, 0), first(sick(new("a"))), None),
        ("warming", json!({"minReadySeconds": 9999}), vec![new("a"), new("b"), new("c")], None),
        ("OnDelete", json!({"updateStrategy": {"type": "OnDelete"}}), first(sick(new("a"))), None),
    ] {
        let plan = |seconds| after(seconds, (OfflineNodes::KEY, "wait"), changes.clone(), &nodes(None), pods.clone());
        let (due, reason) = expected.unzip();
        assert_eq!(blocked(&plan(due.unwrap_or(3600))).as_deref(), reason, "{case}");
        if let Some(early) = due.and_then(|due| due.checked_sub(1)).map(plan) {
            assert_eq!((blocked(&early), early.judge_after), (None, Some(Duration::from_secs(1))), "{case}");
        }
    }
}

#[test]
#[rustfmt::skip]
fn only_a_new_pod_that_fails_on_a_node_in_touch_brings_a_rollback() {
    for (case, changes, taint, on_c, expected) in [
        ("not ready", json!({}), None, sick(new("c")), true),
        ("no such image", json!({}), None, waiting("c", "ImagePullBackOff"), true),
        ("no room", json!({}), None, unschedulable("c"), true),
        ("rejected", json!({}), None, new("c").exited(1, -1), true),
        ("offline", json!({}), OFFLINE, sick(new("c")), false),
        ("perhaps offline", json!({}), None, unreported("c"), false),
        ("kept out by a taint", json!({}), Some(("x", "NoSchedule")), unschedulable("c"), false),
        ("an old pod", json!({}), None, sick(old("c")), false),
        ("warming", json!({"minReadySeconds": 9999}), None, new("c"), false),
        ("OnDelete", json!({"updateStrategy": {"type": "OnDelete"}}), None, sick(new("c")), false),
    ] {
        let undone = [9, 10].map(|seconds| {
            let pods = vec![old("a"), old("b"), on_c.clone()];
            after(seconds, (ROLLBACK_AFTER, "10s"), changes.clone(), &nodes(taint), pods).rollback.is_some()
        });
        assert_eq!(undone, [false, expected], "{case}");
    }
}
