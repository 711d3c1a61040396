//! Deployments, StatefulSets and CronJobs, from their statuses.

use coracle_clock::Timestamp;
use k8s_openapi::api::apps::v1::ReplicaSet;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::assert_says;
use crate::{
    Overview, cronjob,
    explanation::Explanation,
    overview::Workloads,
    pod, replicated,
    snapshot::{Snapshot, Storage},
};

const NOW: &str = "2030-01-01T12:10:00Z";

fn object<K: DeserializeOwned>(mut spec: Value, status: Value) -> K {
    (spec["selector"], spec["template"], spec["jobTemplate"]) = (json!({}), json!({}), json!({}));
    let metadata =
        json!({"name": "web", "namespace": "default", "uid": "u", "creationTimestamp": "2030-01-01T12:05:00Z"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn owned(name: &str, kind: &str, owner: &str) -> Value {
    let reference = json!({"apiVersion": "apps/v1", "kind": kind, "name": "x", "uid": owner, "controller": true});
    json!({"name": name, "uid": name, "ownerReferences": [reference]})
}

fn snapshot() -> Snapshot {
    Snapshot::at(NOW.parse::<Timestamp>().unwrap())
}

fn finding(it: &Explanation) -> String {
    format!("{} {}", it.health.word(), it.reason)
}

#[test]
fn a_rollout_is_done_under_way_or_held_for_a_named_reason() {
    let counts = |all, updated| json!({"replicas": all, "updatedReplicas": updated, "availableReplicas": 2});
    let mut stuck = counts(3, 1);
    stuck["conditions"] = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    let mut refused = counts(2, 2);
    refused["conditions"] = json!([{"type": "Progressing", "status": "False", "reason": "ReplicaSetCreateError"}]);
    for (spec, status, expected) in [
        (json!({"replicas": 2}), counts(2, 2), "ok RolledOut"),
        (json!({"replicas": 2}), refused, "blocked ReplicaSetCreateError"),
        (json!({"replicas": 2}), counts(3, 2), "progressing RollingOut"),
        (json!({"replicas": 2, "paused": true}), counts(2, 0), "paused Paused"),
        (json!({"replicas": 2}), stuck, "blocked ProgressDeadlineExceeded"),
    ] {
        assert_eq!(finding(&replicated::deployment(&object(spec, status), &[], &snapshot())), expected);
    }
    let partition = json!({"rollingUpdate": {"partition": 1}});
    for (strategy, updated, expected) in [
        (partition.clone(), 0, "progressing RollingOut"),
        (partition, 1, "paused Partitioned"),
        (json!({"type": "OnDelete"}), 1, "paused OnDelete"),
        (json!({"type": "OnDelete"}), 2, "ok RolledOut"),
    ] {
        let set = object(json!({"replicas": 2, "updateStrategy": strategy}), counts(2, updated));
        assert_eq!(finding(&replicated::stateful_set(&set, &snapshot())), expected);
    }
}

#[test]
fn a_deployment_has_the_trouble_of_its_replica_sets_pods() {
    let set = serde_json::from_value(json!({"metadata": owned("set", "Deployment", "u")})).unwrap();
    let pod = json!({"metadata": owned("pod", "ReplicaSet", "set"), "spec": {"nodeName": "gone", "containers": []}});
    let mut snapshot = snapshot();
    snapshot.pods.push(serde_json::from_value(pod).unwrap());
    let it = replicated::deployment(&object(json!({"replicas": 1}), json!({})), &[set], &snapshot);
    assert_eq!((finding(&it).as_str(), it.pods[0].name.as_str()), ("blocked NodeMissing", "pod"));
}

#[test]
fn a_cronjob_tells_when_it_runs_next_or_why_it_does_not() {
    let going = json!({"active": [{}], "lastScheduleTime": "2030-01-01T12:06:00Z"});
    for (spec, status, expected, seconds) in [
        (json!({"schedule": "0 * * * *"}), json!({}), "ok Scheduled", Some(3000)),
        (json!({"schedule": "0 * * * *", "timeZone": "Asia/Kathmandu"}), json!({}), "ok Scheduled", Some(300)),
        (json!({"schedule": "0 * * * *", "suspend": true}), json!({}), "paused Suspended", None),
        (json!({"schedule": "0 0 30 2 *"}), json!({}), "blocked NeverDue", None),
        (json!({"schedule": "* * * * *", "concurrencyPolicy": "Forbid"}), going, "notice JobAlreadyActive", None),
    ] {
        let it = cronjob::explain(&object(spec, status), &[], &snapshot());
        assert_eq!((finding(&it).as_str(), it.facts.next_try_seconds), (expected, seconds));
    }
}

#[test]
fn a_last_run_in_the_future_holds_runs_up_only_within_a_day_of_it() {
    for (last, next) in [
        ("2035-01-01T00:00:00Z", "2030-01-01T13:00:00Z"),
        ("2030-01-02T13:00:00Z", "2030-01-01T13:00:00Z"),
        // By 13:00 it is less than a day ahead.
        ("2030-01-02T12:30:00Z", "2030-01-02T13:00:00Z"),
        ("2030-01-01T15:00:00Z", "2030-01-01T16:00:00Z"),
    ] {
        let cron = object(json!({"schedule": "0 * * * *"}), json!({"lastScheduleTime": last}));
        assert_says(&cronjob::explain(&cron, &[], &snapshot()), &[&format!("at {next}"), "in the future"]);
    }
}

#[test]
fn status_lists_a_stateful_set_once_its_pod_has_been_unready_for_a_minute() {
    for (started, phrase) in [("12:09:01", "Nothing needs attention"), ("12:09:00", "coracle why statefulset/web")] {
        let state = json!({"running": {"startedAt": format!("2030-01-01T{started}Z")}});
        let status = json!({"containerStatuses": [{"name": "main", "ready": false, "state": state}]});
        let spec = json!({"nodeName": "n1", "containers": [{"name": "main"}]});
        let pod = json!({"metadata": owned("web-0", "StatefulSet", "u"), "spec": spec, "status": status});
        let node = json!({"metadata": {"name": "n1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let mut snapshot = snapshot();
        snapshot.pods.push(serde_json::from_value(pod).unwrap());
        snapshot.nodes.insert("n1".into(), serde_json::from_value(node).unwrap());
        let stateful_sets = vec![object(json!({"replicas": 1}), json!({"replicas": 1}))];
        let overview = Overview::new(&snapshot, &Workloads { stateful_sets, ..Default::default() });
        assert_says(&overview, &[phrase, "StatefulSets 1 not settled"]);
    }
}

#[test]
fn a_claim_is_blamed_only_if_it_holds_the_pod_up() {
    let class =
        json!({"metadata": {}, "provisioner": "coracle/local-path", "volumeBindingMode": "WaitForFirstConsumer"});
    let (waiting, binding) = (json!({}), json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}));
    for (metadata, phase, node, expected) in [
        (waiting.clone(), "Lost", None, "blocked ClaimLost"),
        (json!({"deletionTimestamp": NOW}), "Bound", None, "blocked ClaimDeleting"),
        (waiting.clone(), "Pending", Some("n1"), "blocked ClaimUnbound"),
        (waiting, "Pending", None, "blocked Scheduling"),
        (binding, "Pending", Some("n1"), "blocked NotReported"),
    ] {
        let claim = json!({"metadata": metadata, "spec": {"storageClassName": "folder"}, "status": {"phase": phase}});
        let mut snapshot = snapshot();
        snapshot.nodes.insert("n1".into(), Default::default());
        snapshot.storage = Some(Storage {
            claims: [(("default".into(), "data".into()), serde_json::from_value(claim).unwrap())].into(),
            classes: [("folder".into(), serde_json::from_value(class.clone()).unwrap())].into(),
        });
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let one = object(json!({"nodeName": node, "volumes": volumes}), json!({"phase": "Pending"}));
        assert_eq!(finding(&pod::explain(&one, &snapshot)), expected);
    }
}

#[test]
fn a_failed_pod_is_shown_until_its_own_controller_has_replaced_it() {
    let with_failure = |kind, owner| {
        let status = json!({"phase": "Failed", "reason": "OutOfcpu", "message": "no room"});
        let pod = json!({"metadata": owned("pod", kind, owner), "spec": {"containers": []}, "status": status});
        let mut snapshot = snapshot();
        snapshot.pods.push(serde_json::from_value(pod).unwrap());
        snapshot
    };
    // One pod is counted: an old one of the Deployment, or the StatefulSet's failed one.
    let one = || json!({"replicas": 1});
    for (replaced, shown) in [(0, 1), (1, 0)] {
        let mut set: ReplicaSet = object(one(), json!({"replicas": replaced}));
        set.metadata = serde_json::from_value(owned("set", "Deployment", "u")).unwrap();
        let it = replicated::deployment(&object(one(), one()), &[set], &with_failure("ReplicaSet", "set"));
        assert_eq!((it.pods.len(), it.health.is_trouble()), (shown, shown > 0));
    }
    let it = replicated::stateful_set(&object(one(), one()), &with_failure("StatefulSet", "u"));
    assert_eq!((it.pods.len(), it.health.is_trouble()), (1, true));
}

#[test]
fn a_later_run_ends_a_cronjobs_complaint_though_its_job_is_gone() {
    let event = json!({"metadata": {}, "involvedObject": {"uid": "u"}, "type": "Warning", "reason": "FailedCreate",
        "lastTimestamp": "2030-01-01T12:07:00Z"});
    let mut snapshot = snapshot();
    snapshot.add_event(serde_json::from_value(event).unwrap());
    for (last, expected) in [("2030-01-01T12:06:00Z", "blocked FailedCreate"), ("2030-01-01T12:08:00Z", "ok Scheduled")]
    {
        let cron = object(json!({"schedule": "* * * * *"}), json!({"lastScheduleTime": last}));
        assert_eq!(finding(&cronjob::explain(&cron, &[], &snapshot)), expected);
    }
}
