//! Explaining, from objects that are written out.

use std::sync::Arc;

use coracle_clock::Timestamp;
use k8s_openapi::api::{apps::v1::DaemonSet, batch::v1::Job, core::v1::Pod};
use proptest::{prelude::*, test_runner::RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::assert_says;
use crate::{Overview, daemonset, job, node, overview::Workloads, pod, snapshot::Snapshot, text};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_893_456_000 + seconds).unwrap()
}

fn merge(base: &mut Value, more: Value) {
    match more {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value)),
        other => *base = other,
    }
}

fn object<K: DeserializeOwned>(name: &str, mut base: Value, more: Value) -> K {
    merge(&mut base, json!({"metadata": {"name": name, "uid": name, "creationTimestamp": at(-600)}}));
    merge(&mut base, more);
    serde_json::from_value(base).unwrap()
}

fn a_pod(name: &str, more: Value) -> Pod {
    let resources = json!({"requests": {"cpu": "250m", "memory": "64Mi"}, "limits": {"memory": "64Mi"}});
    let spec = json!({"nodeName": "up", "containers": [{"name": "main", "image": "app:1", "resources": resources}]});
    object(name, json!({"metadata": {"namespace": "shop"}, "spec": spec}), more)
}

fn container(name: &str, state: Value, last: Value) -> Value {
    json!({"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 3, "state": state, "lastState": last})
}

fn main_is(state: Value, last: Value) -> Value {
    json!({"status": {"containerStatuses": [container("main", state, last)]}})
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

fn exit(code: i32, reason: &str, seconds: i64) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": at(seconds)}})
}

fn crashed_at(seconds: i64) -> Value {
    main_is(waiting("CrashLoopBackOff", "back-off 2m40s restarting"), exit(42, "Error", seconds))
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let one =
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": at(-300)});
    json!({"status": {"conditions": [one]}})
}

fn all(parts: impl IntoIterator<Item = Value>) -> Value {
    let mut whole = json!({});
    parts.into_iter().for_each(|part| merge(&mut whole, part));
    whole
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": name, "controller": true}]}})
}

fn add_node(snapshot: &mut Snapshot, name: &str, ready: &str, more: Value) {
    let room = json!({"status": {"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "110"}}});
    snapshot.nodes.insert(name.into(), object(name, all([room, condition("Ready", ready, "", "")]), more));
}

fn warn(snapshot: &mut Snapshot, uid: &str, reason: &str, message: &str) {
    let about = json!({"uid": uid, "fieldPath": "spec.containers{main}"});
    let event =
        json!({"involvedObject": about, "reason": reason, "message": message, "count": 2, "lastTimestamp": at(-6)});
    snapshot.add_event(object("event", event, json!({})));
}

fn cluster() -> Snapshot {
    let mut snapshot = Snapshot::at(at(0));
    add_node(&mut snapshot, "up", "True", json!({}));
    let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    add_node(&mut snapshot, "down", "Unknown", json!({"spec": {"taints": taints}}));
    snapshot
}

#[test]
fn a_pod_tells_what_it_waits_for_or_how_it_failed() {
    let unbound = || json!({"spec": {"nodeName": ""}});
    let running = |seconds| json!({"running": {"startedAt": at(seconds)}});
    let phase = |phase| json!({"status": {"phase": phase}});
    let no_fit = "0/3 nodes are available: 1 node(s) had untolerated taint(s), 2 Insufficient cpu. preemption: no.";
    let init = json!({
        "spec": {"initContainers": [{"name": "prepare"}]},
        "status": {"initContainerStatuses": [container("prepare", running(-20), json!({}))]},
    });
    let table: Vec<(Value, &str, &[&str])> = vec![
        (condition("Ready", "True", "", ""), "Ready", &["running and ready", "5m ago", "!What to do"]),
        (phase("Succeeded"), "Succeeded", &["successfully"]),
        (
            all([unbound(), condition("PodScheduled", "False", "Unschedulable", no_fit)]),
            "Unschedulable",
            &["not enough free cpu (2 nodes)", "requests 0.25 cpu", "down (offline)", "!preemption"],
        ),
        (all([unbound(), json!({"spec": {"schedulingGates": [{"name": "quota"}]}})]), "SchedulingGated", &["quota"]),
        (all([unbound(), json!({"spec": {"schedulerName": "other"}})]), "OtherScheduler", &["scheduler other"]),
        (json!({"spec": {"nodeName": "typo"}}), "NodeMissing", &["typo, which does not exist"]),
        (
            all([json!({"spec": {"nodeName": "n3"}}), condition("PodScheduled", "True", "", "")]),
            "NodeDeleted",
            &["n3 was deleted", "within 40s", "create it anew", "!nodeName"],
        ),
        (all([crashed_at(0), json!({"spec": {"nodeName": "down"}})]), "NodeOffline", &["why node/down", "!next try"]),
        (json!({"metadata": {"deletionTimestamp": at(0), "finalizers": ["a.b/c"]}}), "Finalizer", &["a.b/c"]),
        (crashed_at(-146), "CrashLoopBackOff", &["exit code 42", "next try in 14s", "3 restarts"]),
        (
            main_is(waiting("ErrImagePull", "no such tag"), json!({})),
            "ImagePullBackOff",
            &["next try in 14s", "no such tag"],
        ),
        (main_is(waiting("ErrImagePull", "unheard of"), json!({})), "ImagePullBackOff", &["at most 5m", "!next try"]),
        (
            main_is(waiting("CreateContainerConfigError", "spec.x is not supported: no"), json!({})),
            "Unsupported",
            &["spec.x"],
        ),
        (main_is(waiting("ContainerCreating", "no volume"), json!({})), "SetupFailed", &["no volume"]),
        (all([init, main_is(waiting("PodInitializing", ""), json!({}))]), "Initializing", &["prepare", "!downloading"]),
        (main_is(running(-90), json!({})), "NotReady", &["readiness probe", "status 503"]),
        (main_is(running(-1), exit(1, "Error", -40)), "Restarting", &["exit code 1", "main, previous run"]),
        (json!({"spec": {"readinessGates": [{"conditionType": "lb"}]}}), "ReadinessGate", &["gate lb"]),
        (
            all([phase("Failed"), main_is(exit(137, "OOMKilled", -5), json!({}))]),
            "OOMKilled",
            &["out of memory", "64Mi"],
        ),
        (
            all([phase("Failed"), main_is(exit(1, "Error", -5), json!({})), json!({"spec": {"nodeName": "down"}})]),
            "Error",
            &["not available, because node down is offline"],
        ),
        (json!({"status": {"phase": "Failed", "reason": "OutOfcpu", "message": "full"}}), "OutOfcpu", &["why node/up"]),
    ];
    let mut snapshot = cluster();
    warn(&mut snapshot, "p", "Failed", "no such tag");
    warn(&mut snapshot, "p", "Unhealthy", "Readiness probe failed: status 503");
    for (more, reason, phrases) in table {
        let it = pod::explain(&a_pod("p", more), &snapshot);
        assert_eq!(it.reason, reason, "{it}");
        assert_says(&it, phrases);
    }
}

#[test]
fn the_advice_names_a_failed_hook_a_missing_object_or_a_wrong_mount() {
    let mut snapshot = cluster();
    warn(&mut snapshot, "hooked", "FailedPostStartHook", "its command exited with 3");
    let crashed = |more: Value| {
        main_is(waiting("CrashLoopBackOff", ""), all([exit(0, "Completed", -5), json!({"terminated": more})]))
    };
    for (name, more, phrases) in [
        (
            "hooked",
            crashed(json!({"startedAt": at(-7)})),
            &["postStart hook failed", "exited with 3", "!use a Job"][..],
        ),
        ("hooked", json!({"status": {"phase": "Succeeded"}}), &["postStart hook failed"]),
        ("p", crashed(json!({"reason": "StartError", "message": "cannot mount at /a"})), &["volumeMounts"]),
        (
            "p",
            main_is(waiting("CreateContainerConfigError", "secret \"s\" not found"), json!({})),
            &["Create that object"],
        ),
    ] {
        assert_says(&pod::explain(&a_pod(name, more), &snapshot), phrases);
    }
}

#[test]
fn a_wrong_clock_makes_no_negative_or_absurd_time() {
    for (ended, wait, phrase) in
        [(86_400, 160, "failed with"), (-1_893_456_000, 0, "failed with"), (-161, 0, "due now")]
    {
        let it = pod::explain(&a_pod("p", crashed_at(ended)), &cluster());
        assert_eq!(it.facts.next_try_seconds, Some(wait));
        assert_says(&it, &[phrase]);
    }
}

fn a_job(more: Value) -> Job {
    let spec = json!({"backoffLimit": 4, "parallelism": 1, "completions": 1, "template": {}});
    object("sync", json!({"metadata": {"namespace": "shop"}, "spec": spec}), more)
}

#[test]
fn a_job_tells_its_outcome_or_what_holds_it() {
    let failed = |reason, count| all([condition("Failed", "True", reason, ""), json!({"status": {"failed": count}})]);
    let table: Vec<(Value, &str, &[&str])> = vec![
        (condition("Complete", "True", "", ""), "Complete", &["successfully 5m ago", "!What to do"]),
        (failed("BackoffLimitExceeded", 7), "BackoffLimitExceeded", &["5 of 5 tries", "have been deleted"]),
        (
            all([failed("DeadlineExceeded", 0), json!({"spec": {"activeDeadlineSeconds": 90}})]),
            "DeadlineExceeded",
            &["90s"],
        ),
        (json!({"spec": {"suspend": true}}), "Suspended", &["kubectl patch job/sync -n shop"]),
        (json!({"spec": {"managedBy": "a.b/c"}}), "ManagedElsewhere", &["a.b/c"]),
        (json!({}), "FailedCreate", &["refuses to create its pods: no such account"]),
    ];
    let mut snapshot = cluster();
    warn(&mut snapshot, "sync", "FailedCreate", "Error creating: no such account");
    for (more, reason, phrases) in table {
        let it = job::explain(&a_job(more), &snapshot);
        assert_eq!(it.reason, reason, "{it}");
        assert_says(&it, phrases);
    }
    let later = json!({"metadata": {"creationTimestamp": at(-1)}});
    snapshot.pods.push(Arc::new(a_pod("p", all([owned_by("Job", "sync"), later]))));
    let it = job::explain(&a_job(json!({"spec": {"parallelism": 2, "completions": 2}})), &snapshot);
    assert_says(&it, &["under way", "0 of 2", "!refuses", "pod/p on node up: It waits for its node", "!heard from"]);
    snapshot.heartbeats.insert("up".into(), at(-25));
    assert_says(&job::explain(&a_job(json!({})), &snapshot), &["not been heard from for 25s"]);
    assert_says(&node::explain(&snapshot.nodes["up"], &snapshot), &["heartbeat is late"]);
}

fn a_set(updated: i32, more: Value) -> DaemonSet {
    let status = json!({
        "desiredNumberScheduled": 3, "currentNumberScheduled": 3, "numberMisscheduled": 0, "numberReady": 3,
        "numberAvailable": 3, "updatedNumberScheduled": updated,
    });
    let spec = json!({"selector": {}, "template": {}});
    object("sensor", json!({"metadata": {"namespace": "shop"}, "spec": spec, "status": status}), more)
}

#[test]
fn a_daemonset_tells_how_far_its_rollout_is() {
    let table: Vec<(i32, Value, &str, &[&str])> = vec![
        (3, json!({}), "RolledOut", &["3 of 3"]),
        (1, json!({}), "RollingOut", &["1 of 3"]),
        (1, json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}), "OnDelete", &["Delete its old pods"]),
        (
            1,
            condition("RolloutBlocked", "True", "NodeOffline", "n3"),
            "RolloutBlocked",
            &["n3", "1 of 3", "nodes=skip"],
        ),
        (1, condition("RolloutBlocked", "False", "", ""), "RollingOut", &["!cannot go on"]),
        (
            3,
            condition("RolledBack", "True", "", "to revision 1"),
            "RolledBack",
            &["back 5m ago", "to revision 1", "-n shop coracle/rolled-back-`"],
        ),
    ];
    for (updated, more, reason, phrases) in table {
        let it = daemonset::explain(&a_set(updated, more), &cluster());
        assert_eq!(it.reason, reason, "{it}");
        assert_says(&it, phrases);
    }
}

#[test]
fn a_node_tells_its_heartbeat_limits_room_and_pods() {
    let mut snapshot = cluster();
    let spec = json!({"unschedulable": true, "taints": [{"key": "site", "value": "a", "effect": "NoSchedule"}]});
    add_node(&mut snapshot, "up", "True", json!({"spec": spec}));
    snapshot.heartbeats = [("up".into(), at(-4)), ("down".into(), at(9000))].into();
    snapshot.pods =
        [a_pod("p", crashed_at(0)), a_pod("done", json!({"status": {"phase": "Failed"}}))].map(Arc::new).into();
    let room = "1.75 of 2 cpu, 960Mi of 1024Mi memory, 109 of 110 pods";
    let up = node::explain(&snapshot.nodes["up"], &snapshot);
    assert_says(&up, &["cordoned", "heartbeat: 4s ago", "site=a:NoSchedule", room, "Pods: shop/p.", "exit code 42"]);
    assert_says(&node::explain(&snapshot.nodes["down"], &snapshot), &["offline 5m ago", "by its own clock"]);
}

#[test]
fn a_large_cluster_fits_one_screen_with_the_worst_first_and_no_pod_twice() {
    let mut snapshot = cluster();
    for index in 0..48 {
        add_node(&mut snapshot, &format!("n{index}"), "True", json!({"spec": {"unschedulable": index < 5}}));
    }
    for index in 0..2000 {
        let more = match index % 4 {
            0 => all([owned_by("DaemonSet", "sensor"), crashed_at(0)]),
            1 => json!({"spec": {"nodeName": "down"}}),
            2 => main_is(waiting("CreateContainerError", &"long ".repeat(99)), json!({})),
            _ => condition("Ready", "True", "", ""),
        };
        snapshot.pods.push(Arc::new(a_pod(&format!("p{index}"), more)));
    }
    let workloads = Workloads { daemon_sets: vec![a_set(3, json!({}))], ..Default::default() };
    let overview = Overview::new(&snapshot, &workloads);
    let screen = overview.to_string();
    assert!(screen.lines().count() <= 24 && screen.lines().all(|line| line.len() <= 100), "{screen}");
    assert_says(&overview, &["and 499 more (5 nodes, 494 pods)", "49 ready, 1 offline, 5 cordoned"]);
    let trouble = &json!(overview)["trouble"];
    let commands =
        [0, 1, 2].map(|index| trouble[index]["command"].as_str().unwrap().trim_start_matches("coracle why "));
    assert_eq!(commands, ["node/down", "daemonset/sensor -n shop", "pod/p2 -n shop"]);
    assert_says(
        &daemonset::explain(&workloads.daemon_sets[0], &snapshot),
        &["500 pods in trouble", "and 499 more pods"],
    );
}

#[test]
fn status_lists_each_trouble_once_and_agrees_with_why() {
    let on = |kind, name, node| {
        all([owned_by(kind, name), condition("Ready", "True", "", ""), json!({"spec": {"nodeName": node}})])
    };
    let daemon = |node| on("DaemonSet", "sensor", node);
    let stuck = |kind, name| all([owned_by(kind, name), main_is(waiting("InvalidImageName", ""), json!({}))]);
    let nowhere = json!({"status": {"desiredNumberScheduled": 0}});
    let table: Vec<(Value, Vec<Value>, i64, &[&str])> = vec![
        (json!({}), vec![daemon("down")], 4, &["1 thing", "node/down", "1 rolled out"]),
        (nowhere, vec![daemon("down")], 4, &["1 thing", "1 not settled"]),
        (json!({}), vec![on("Job", "sync", "down")], 4, &["1 thing", "1 unfinished"]),
        (json!({}), vec![daemon("down"), stuck("DaemonSet", "sensor")], 4, &["blocked coracle why daemonset/"]),
        (json!({}), vec![on("Job", "sync", "down"), stuck("Job", "sync")], 4, &["blocked coracle why job/"]),
        (condition("RolloutBlocked", "True", "NodeOffline", ""), vec![daemon("down")], 4, &["2 things", "not settled"]),
        (json!({}), vec![daemon("n3")], 4, &["notice", "n3 was deleted", "within 40s", "Pods 1 not ready"]),
        (json!({}), vec![], 48, &["notice coracle why node/up", "48s of silence"]),
        (
            condition("RolledBack", "True", "", ""),
            vec![daemon("up")],
            4,
            &["notice coracle why daemonset/", "coracle/rolled-back clears this.", "1 rolled out", "!failed"],
        ),
    ];
    for (set, pods, silence, phrases) in table {
        let mut snapshot = cluster();
        snapshot.heartbeats.insert("up".into(), at(-silence));
        snapshot.pods = pods.into_iter().map(|more| Arc::new(a_pod("p", more))).collect();
        let workloads =
            Workloads { daemon_sets: vec![a_set(3, set)], jobs: vec![a_job(json!({}))], ..Default::default() };
        assert_says(&Overview::new(&snapshot, &workloads), phrases);
    }
}

#[test]
fn a_job_tells_what_became_of_pods_that_are_gone() {
    let stopped = ("p", "Normal", "Killing", "Stopping container main");
    let withdrawn = ("sync", "Normal", "SuccessfulDelete", "Deleted pod: p");
    let probe = ("p", "Warning", "Unhealthy", "Liveness probe failed: ");
    let tainted = ("p", "Normal", "TaintManagerEviction", "Marking for deletion Pod shop/p");
    let table: Vec<(&str, i32, Vec<_>, &[&str])> = vec![
        ("OnFailure", 1, vec![], &["1 of 1 restarts used", "Events record neither"]),
        ("OnFailure", 0, vec![probe, withdrawn, stopped], &["1 of 1 restarts", "printed nothing", "!evicted"]),
        ("OnFailure", 0, vec![tainted, stopped], &["1 of 1 tries", "NoExecute taint", "!restarts"]),
        ("Never", 0, vec![("p", "Normal", "Preempted", ""), stopped], &["last pod was preempted", "DisruptionTarget"]),
        ("Never", 0, vec![stopped], &["evicted or deleted"]),
        ("Never", 0, vec![("other", "Normal", "Preempted", "")], &["1 of 1 tries", "!preempted"]),
    ];
    for (policy, limit, events, phrases) in table {
        let mut snapshot = cluster();
        for (name, severity, reason, message) in
            events.into_iter().chain([("sync", "Normal", "SuccessfulCreate", "Created pod: p")])
        {
            let kind = if name == "sync" { "Job" } else { "Pod" };
            let about = json!({"kind": kind, "namespace": "shop", "name": name, "uid": name});
            let event = json!({"involvedObject": about, "type": severity, "reason": reason, "message": message});
            snapshot.add_event(object("event", event, json!({})));
        }
        let spec = json!({"backoffLimit": limit, "template": {"spec": {"restartPolicy": policy, "containers": []}}});
        let failed = condition("Failed", "True", "BackoffLimitExceeded", "");
        let it = job::explain(&a_job(all([failed, json!({"spec": spec, "status": {"failed": 1}})])), &snapshot);
        assert_says(&it, phrases);
        assert_eq!(json!(it)["tries"], json!({"used": 1, "allowed": 1}), "{it}");
    }
}

#[test]
fn a_probe_without_output_is_a_whole_sentence() {
    let killed = json!({"terminated": {"exitCode": 137, "startedAt": at(-60), "finishedAt": at(-5)}});
    for (message, state, phrase) in [
        ("Liveness probe failed: ", killed.clone(), "Liveness probe failed: its command exited"),
        ("Readiness probe failed:", json!({"running": {}}), "Readiness probe failed: its command exited"),
        ("Liveness probe failed: missing:", killed, "!printed nothing"),
    ] {
        let mut snapshot = cluster();
        warn(&mut snapshot, "p", "Unhealthy", message);
        assert_says(&pod::explain(&a_pod("p", main_is(state, json!({}))), &snapshot), &[message.trim(), phrase]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_text_in_a_status_reaches_the_terminal_as_a_control_character(words in "[\\x00-\\xa0\u{202e}é`]{0,300}") {
        let end = json!({"terminated": {"exitCode": 1, "reason": words, "message": words}});
        let message = format!("back-off {words}");
        for more in [
            main_is(waiting(&words, &words), json!({})),
            main_is(waiting("CrashLoopBackOff", &message), end),
            all([json!({"spec": {"nodeName": ""}}), condition("PodScheduled", "False", &words, &words)]),
        ] {
            let it = pod::explain(&a_pod("p", more), &cluster());
            let shown = format!("{it}{}", json!(it));
            prop_assert!(shown.chars().all(|one| one == '\n' || !one.is_control() && one != '\u{202e}'), "{shown:?}");
        }
    }
}

#[test]
fn colours_are_dropped_and_spans_are_short() {
    assert_eq!(text::clean("\x1b[1;31mred\x1b[0m\tbell\x07\r\n"), "red bell?");
    assert_eq!([0, 119, 160, 300, 3900, 200_000].map(text::span), ["0s", "119s", "2m40s", "5m", "1h5m", "2d"]);
}
