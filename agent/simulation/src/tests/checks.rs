//! Hand-made histories. Each bad one has a good twin that differs in one step, so no check can fail or pass for ever.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::check::{CONTROL, Change, Checker, DAEMON_SETS, Fact, Host, JOBS, NODES, PODS, SERVER, Start};

#[derive(Default)]
struct Story {
    checker: Checker,
    now: u64,
    violation: Option<String>,
}

fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut target[key], value)),
        value => *target = value,
    }
}

fn ready(status: &str) -> Value {
    json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": status}]}})
}

fn deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
}

impl Story {
    /// The nodes `a` and `b`, with one core each.
    fn new() -> Self {
        let mut story = Self::default();
        for name in ["a", "b"] {
            story.put(NODES, name, ready("True")).put(NODES, name, json!({"status": {"allocatable": {"cpu": "1"}}}));
        }
        story
    }

    fn fact(&mut self, fact: Fact) -> &mut Self {
        let verdict = self.checker.observe(Duration::from_secs(self.now), &fact);
        self.violation = self.violation.take().or(verdict.err());
        self
    }

    /// The controllers see all that came before.
    fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now += seconds;
        self.fact(Fact::CaughtUp(Duration::from_secs(self.now)))
    }

    fn put_as(&mut self, actor: &str, collection: &str, name: &str, patch: Value) -> &mut Self {
        let old = self.checker.world.find(collection, name).cloned();
        let mut new = old.as_deref().cloned().unwrap_or(json!({"metadata": {"name": name, "uid": name}}));
        merge(&mut new, patch);
        let (actor, collection, name) = (actor.into(), collection.into(), name.into());
        self.fact(Fact::Write(Change { actor, collection, name, revision: 0, old, new: Some(Arc::new(new)) }))
    }

    fn put(&mut self, collection: &str, name: &str, patch: Value) -> &mut Self {
        self.put_as(CONTROL, collection, name, patch)
    }

    fn bind(&mut self, pod: &str, node: &str) -> &mut Self {
        self.put(PODS, pod, json!({"spec": {"nodeName": node}}))
    }

    fn start(&mut self, pod: &str, node: &str, exits: Option<(u64, i32)>, is_running_already: bool) -> &mut Self {
        let exits = exits.map(|(after, code)| (Duration::from_secs(after), code));
        self.fact(Fact::Started(Start {
            node: node.into(),
            pod: pod.into(),
            container: "main".into(),
            exits,
            is_running_already,
        }))
    }

    fn job(&mut self, spec: Value) -> &mut Self {
        self.put(JOBS, "job", json!({"spec": spec}))
    }

    fn job_pod(&mut self, name: &str, index: Option<&str>) -> &mut Self {
        let metadata = json!({
            "ownerReferences": [{"uid": "job"}],
            "finalizers": ["batch.kubernetes.io/job-tracking"],
            "annotations": {"batch.kubernetes.io/job-completion-index": index},
        });
        self.put(PODS, name, json!({"metadata": metadata, "spec": {"nodeName": "a"}}))
    }

    /// The pod runs for five seconds.
    fn run(&mut self, pod: &str, code: i32) -> &mut Self {
        let (phase, state) =
            (if code == 0 { "Succeeded" } else { "Failed" }, json!({"terminated": {"exitCode": code}}));
        let status = json!({"status": {"phase": phase, "containerStatuses": [{"state": state}]}});
        self.start(pod, "a", Some((5, code)), false).wait(5).put(PODS, pod, status)
    }

    /// With the Ready pods `old-a` and `old-b`.
    fn daemon_set(&mut self, budget: Value) -> &mut Self {
        self.put(DAEMON_SETS, "set", json!({"spec": {"updateStrategy": {"rollingUpdate": budget}}}));
        self.daemon("old-a", "a").put(PODS, "old-a", ready("True"));
        self.daemon("old-b", "b").put(PODS, "old-b", ready("True")).wait(60)
    }

    fn daemon(&mut self, name: &str, node: &str) -> &mut Self {
        let spec = json!({"nodeName": node, "restartPolicy": "Always"});
        self.put(PODS, name, json!({"metadata": {"ownerReferences": [{"uid": "set"}]}, "spec": spec}))
    }

    fn settle(&mut self, running: [&[&str]; 2]) -> &mut Self {
        let host = |(name, pods): (&str, &[&str])| Host {
            name: name.into(),
            running: pods.iter().map(|pod| pod.to_string()).collect(),
            traces: Vec::new(),
        };
        let hosts: Vec<_> = ["a", "b"].into_iter().zip(running).map(host).collect();
        self.violation = self.violation.take().or(self.checker.settled(&hosts).err());
        self
    }
}

/// `tell` is told whether to go wrong.
#[track_caller]
fn fires(violation: &str, tell: impl Fn(&mut Story, bool) -> &mut Story) {
    assert_eq!(tell(&mut Story::new(), false).violation, None, "the good twin");
    let found = tell(&mut Story::new(), true).violation.clone().unwrap_or_default();
    assert!(found.contains(violation), "expected {violation:?}, but found {found:?}");
}

fn either<T>(is_bad: bool, bad: T, good: T) -> T {
    if is_bad { bad } else { good }
}

fn asking(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}})
}

#[test]
fn a_wrong_binding_or_a_revived_pod_is_caught() {
    fires("overcommitted in cpu", |story, bad| {
        story
            .put(PODS, "p", asking("600m"))
            .bind("p", "a")
            .put(PODS, "q", asking(either(bad, "401m", "400m")))
            .bind("q", "a")
    });
    fires("bound twice", |story, bad| story.bind("p", "a").bind("p", either(bad, "b", "a")));
    fires("says that it is not scheduled", |story, bad| {
        let conditions = json!([{"type": "PodScheduled", "status": either(bad, "False", "True")}]);
        story.bind("p", "a").put(PODS, "p", json!({"status": {"conditions": conditions}}))
    });
    fires("had Failed", |story, bad| {
        story.put(PODS, "p", json!({"status": {"phase": either(bad, "Failed", "Pending")}})).put(
            PODS,
            "p",
            ready("True"),
        )
    });
}

#[test]
fn a_job_with_a_pod_too_many_is_caught() {
    fires("over its parallelism", |story, bad| {
        story.job(json!({"parallelism": either(bad, 1, 2)})).job_pod("p", None).job_pod("q", None)
    });
    fires("over its 1 completions", |story, bad| {
        story
            .job(json!({"parallelism": 1, "completions": either(bad, 1, 2)}))
            .job_pod("p", None)
            .run("p", 0)
            .job_pod("q", None)
    });
    fires("runs an index", |story, bad| {
        story.job(json!({"parallelism": 2})).job_pod("p", Some("0")).job_pod("q", Some(either(bad, "0", "1")))
    });
    for (field, parallelism) in [("backoffLimit", 1), ("backoffLimit", 3), ("backoffLimitPerIndex", 1)] {
        fires("over its limit", |story, bad| {
            story.job(json!({"parallelism": parallelism, field: either(bad, 0, 1)}));
            story.job_pod("p", Some("0")).run("p", 1).wait(10).job_pod("q", Some("0"))
        });
    }
}

#[test]
fn an_early_retry_is_caught_even_if_the_date_says_otherwise() {
    for field in ["backoffLimit", "backoffLimitPerIndex"] {
        fires("retries early", |story, bad| {
            story.job(json!({"parallelism": 1, field: 5})).job_pod("p", Some("0")).run("p", 1).wait(10);
            story.job_pod("q", Some("0")).run("q", 1).wait(either(bad, 19, 20)).job_pod("r", Some("0"))
        });
    }
    fires("retries early", |story, bad| {
        story.job(json!({"parallelism": 1, "backoffLimit": 5})).job_pod("p", None).run("p", 1);
        story.put(JOBS, "job", json!({"status": {"uncountedTerminatedPods": {"failed": ["p"]}}}));
        story.put(PODS, "p", json!({"metadata": {"finalizers": []}})).wait(1);
        story.fact(Fact::ClockStepped(SERVER.into(), 3600)).wait(either(bad, 1, 9)).job_pod("q", None)
    });
}

#[test]
fn a_pod_that_is_counted_twice_or_not_at_all_is_caught() {
    let status = |status| json!({"status": status});
    fires("counts 2 successes", |story, bad| {
        story.job(json!({"parallelism": 1})).job_pod("p", None).run("p", 0);
        story.put(JOBS, "job", status(json!({"succeeded": either(bad, 2, 1)})))
    });
    fires("counts 2 pods", |story, bad| {
        story.job(json!({"parallelism": 1})).job_pod("p", None).run("p", 1);
        story.put(JOBS, "job", status(json!({"failed": either(bad, 2, 1)})))
    });
    fires("counts only 0", |story, bad| {
        story.job(json!({"parallelism": 1})).job_pod("p", None).run("p", 1);
        story.put(PODS, "p", json!({"metadata": {"finalizers": []}}));
        let conditions = ["FailureTarget", "Failed"].map(|kind| json!({"type": kind, "status": "True"}));
        story
            .put(JOBS, "job", status(json!({"failed": either(bad, 0, 1), "conditions": conditions})))
            .settle([&[], &[]])
    });
}

#[test]
fn a_rollout_over_its_budget_is_caught() {
    fires("are unavailable", |story, bad| {
        story.daemon_set(json!({"maxUnavailable": either(bad, "50%", "51%")}));
        story.put(PODS, "old-a", deleted()).put(PODS, "old-b", deleted())
    });
    fires("are unavailable", |story, bad| {
        story.daemon_set(json!({"maxUnavailable": 1})).put_as("a", PODS, "old-a", ready("False"));
        story.wait(either(bad, 1, 0)).put(PODS, "old-b", deleted())
    });
    fires("have two pods", |story, bad| {
        story.daemon_set(json!({"maxSurge": either(bad, 1, 2)})).daemon("new-a", "a").daemon("new-b", "b")
    });
    fires("before another has been Ready", |story, bad| {
        story.daemon_set(json!({"maxSurge": 1})).daemon("new-a", "a");
        story.put(PODS, "new-a", ready(either(bad, "False", "True"))).put(PODS, "old-a", deleted())
    });
}

#[test]
fn only_a_node_that_went_offline_before_its_update_may_be_skipped() {
    let template = |image| json!({"spec": {"template": {"spec": {"containers": [{"image": image}]}}}});
    for (mode, image) in [("", "old"), ("skip", "new")] {
        fires("are unavailable", |story, bad| {
            let (mode, image) = either(bad, (mode, image), ("skip", "old"));
            story.daemon_set(json!({"maxUnavailable": 1})).put_as("user", DAEMON_SETS, "set", template("new"));
            story.put(DAEMON_SETS, "set", json!({"metadata": {"annotations": {"coracle/offline-nodes": mode}}}));
            story.put_as("user", PODS, "old-a", json!({"status": {"phase": "Failed"}})).daemon("next-a", "a");
            story.put(PODS, "next-a", json!({"spec": {"containers": [{"image": image}]}})).put(
                PODS,
                "next-a",
                ready("True"),
            );
            story.put(NODES, "a", ready("Unknown")).put_as("a", PODS, "next-a", ready("False"));
            story.wait(60).put(PODS, "old-b", deleted())
        });
    }
}

#[test]
fn a_rollback_that_loops_is_caught() {
    fires("no update to undo", |story, bad| {
        let template = |image: &str| json!({"spec": {"template": image}});
        story.put(DAEMON_SETS, "set", json!({"metadata": {"annotations": {"coracle/rollback-after": "1m"}}}));
        story.put_as("user", DAEMON_SETS, "set", template("2")).put(DAEMON_SETS, "set", template("1"));
        story.put_as(either(bad, CONTROL, "user"), DAEMON_SETS, "set", template("2"))
    });
}

#[test]
fn a_container_that_runs_twice_is_caught() {
    let pod = |policy| json!({"spec": {"nodeName": "a", "restartPolicy": policy}});
    fires("must never restart", |story, bad| {
        story.put(PODS, "p", pod(either(bad, "Never", "Always"))).start("p", "a", None, false);
        story.fact(Fact::PowerCut("a".into())).start("p", "a", None, false)
    });
    fires("must never restart", |story, bad| {
        let status = json!({"containerStatuses": [{"name": "main", "containerID": bad.then_some("1")}]});
        story.put(PODS, "p", pod("Never")).start("p", "a", None, false).put(PODS, "p", json!({"status": status}));
        story.fact(Fact::Wiped("a".into())).start("p", "a", None, false)
    });
    fires("had succeeded", |story, bad| {
        story.put(PODS, "p", pod("OnFailure")).start("p", "a", Some((1, either(bad, 0, 1))), false);
        story.wait(2).start("p", "a", None, false)
    });
    fires("twice at once", |story, bad| story.put(PODS, "p", pod("Always")).start("p", "a", None, bad));
    fires("but is bound to", |story, bad| {
        story.put(PODS, "p", pod("Always")).start("p", either(bad, "b", "a"), None, false)
    });
}

#[test]
fn a_cluster_that_has_not_settled_or_moves_again_is_caught() {
    fires("could run on a", |story, bad| {
        let status = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
        story.put(PODS, "p", asking(either(bad, "1", "2"))).put(PODS, "p", json!({"status": status})).settle([&[], &[]])
    });
    fires("but should run", |story, bad| story.settle([either(bad, &["stray"], &[]), &[]]));
    fires("is not over", |story, bad| {
        let conditions = json!([{"type": "Complete", "status": either(bad, "False", "True")}]);
        story
            .job(json!({"parallelism": 1}))
            .put(JOBS, "job", json!({"status": {"conditions": conditions}}))
            .settle([&[], &[]])
    });
    fires("not exactly one pod on b", |story, bad| {
        let status = json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2});
        story.daemon_set(json!({"maxUnavailable": 1})).put(DAEMON_SETS, "set", json!({"status": status}));
        story.put(PODS, "old-b", json!({"spec": {"containers": [{"image": either(bad, "other", "")}]}}));
        story.settle([&["old-a"], &["old-b"]])
    });
    fires("after the cluster had settled", |story, bad| {
        let says = |text| json!({"status": {"conditions": [{"type": "PodScheduled", "message": text}]}});
        story.put(PODS, "p", says("old")).fact(Fact::Quiet).wait(either(bad, 400, 300)).put(PODS, "p", says("new"))
    });
    fires("after the cluster had settled", |story, bad| {
        story.fact(Fact::Quiet).put("events", "e", json!({"reason": either(bad, "Started", "FailedScheduling")}))
    });
}

fn owned(owner: &str, mut object: Value) -> Value {
    object["metadata"] = json!({"ownerReferences": [{"uid": owner}]});
    object
}

#[test]
fn a_deployment_or_replica_set_beyond_its_bounds_is_caught() {
    const DEPLOYMENTS: &str = "deployments.apps";
    const SETS: &str = "replicasets.apps";
    let set = |replicas| owned("web", json!({"spec": {"replicas": replicas}}));
    let deployment = |strategy| json!({"spec": {"replicas": 2, "strategy": strategy}});
    fires("grows to a total of 4", |story, bad| {
        let strategy = json!({"rollingUpdate": {"maxSurge": "25%"}});
        story.put(DEPLOYMENTS, "web", deployment(strategy)).put(SETS, "old", set(2)).put(
            SETS,
            "new",
            set(either(bad, 2, 1)),
        )
    });
    fires("makes 2 for a ReplicaSet of 1", |story, bad| {
        story.put(SETS, "set", set(either(bad, 1, 2))).put(PODS, "p", owned("set", json!({}))).put(
            PODS,
            "q",
            owned("set", json!({})),
        )
    });
    fires("before the old pods have ended", |story, bad| {
        story.put(DEPLOYMENTS, "web", deployment(json!({"type": "Recreate"}))).put(SETS, "old", set(1));
        story.put(PODS, "p", owned("old", json!({"status": {"phase": either(bad, "Running", "Failed")}})));
        story.put(SETS, "old", set(0)).put(SETS, "new", set(2))
    });
    fires("has not exactly 2 current pods", |story, bad| {
        let replicas = either(bad, 2, 0);
        story.put(DEPLOYMENTS, "web", json!({"spec": {"replicas": replicas}})).settle([&[], &[]])
    });
    fires("Service web lists", |story, bad| {
        let slice = owned("web", json!({"endpoints": either(bad, json!([{"addresses": ["10.42.0.2"]}]), json!([]))}));
        story.put("services", "web", json!({"spec": {"selector": {"app": "web"}}}));
        story.put("endpointslices.discovery.k8s.io", "slice", slice).settle([&[], &[]])
    });
}

#[test]
fn a_stateful_set_out_of_order_a_lost_claim_and_a_wrong_run_are_caught() {
    const CLAIMS: &str = "persistentvolumeclaims";
    fires("before db-0 serves", |story, bad| {
        story.put("statefulsets.apps", "db", json!({})).put(
            PODS,
            "db-0",
            owned("db", ready(either(bad, "False", "True"))),
        );
        story.put(PODS, "db-1", owned("db", json!({})))
    });
    fires("before its claim", |story, bad| {
        let spec = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
        story.put("statefulsets.apps", "db", json!({})).put(CLAIMS, either(bad, "other", "data"), json!({}));
        story.put(PODS, "db-0", owned("db", spec))
    });
    fires("no policy says so", |story, bad| story.put_as(either(bad, CONTROL, "user"), CLAIMS, "data", deleted()));
    fires("overlaps another", |story, bad| {
        story.put("cronjobs.batch", "cron", json!({"spec": {"concurrencyPolicy": either(bad, "Forbid", "Allow")}}));
        story.put(JOBS, "cron-1", owned("cron", json!({}))).put(JOBS, "cron-2", owned("cron", json!({})))
    });
    fires("is made twice", |story, bad| {
        story.put("cronjobs.batch", "cron", json!({"spec": {"concurrencyPolicy": "Allow"}}));
        let old = story.put(JOBS, "cron-1", owned("cron", json!({}))).checker.world.find(JOBS, "cron-1").cloned();
        let (actor, collection, name) = (CONTROL.into(), JOBS.into(), "cron-1".into());
        story.fact(Fact::Write(Change { actor, collection, name, revision: 0, old, new: None }));
        story.put(JOBS, either(bad, "cron-1", "cron-2"), owned("cron", json!({})))
    });
}
