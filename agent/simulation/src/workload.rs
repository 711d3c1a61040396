//! What the users of a cluster ask of it, and when.

use std::time::Duration;

use coracle_client::Propagation;
use coracle_model::{
    Kind,
    kinds::{DAEMON_SET, JOB, NODE, POD, POD_DISRUPTION_BUDGET, PRIORITY_CLASS},
};
use serde_json::{Value, json};

use crate::{
    check::{IGNORED_CODE, OFFLINE_NODES, ROLLBACK_AFTER},
    dice::Dice,
};

/// The one image that no registry has.
pub const MISSING_IMAGE: &str = "missing:1";
/// Daemons outrank all else, and are small enough that the smallest node has room for all of them twice.
const CLASSES: [(&str, i32); 4] = [("low", 0), ("middle", 100), ("high", 1000), ("daemon", 10_000)];

pub enum Action {
    Create(&'static Kind, Value),
    Patch(&'static Kind, String, Value),
    Delete(&'static Kind, String, Propagation),
    /// Of whichever pod the dice choose by then. The number is the grace period.
    DeletePod(Option<i64>),
    EvictPod,
}

pub struct Step {
    pub at: Duration,
    /// What kinds of workload it is.
    pub kinds: Vec<&'static str>,
    pub action: Action,
}

pub struct Author<'a> {
    pub dice: &'a Dice,
    pub length: Duration,
    steps: Vec<Step>,
}

/// The steps, in order.
pub fn choose(dice: &Dice, nodes: usize, length: Duration) -> Vec<Step> {
    let mut author = Author { dice, length, steps: Vec::new() };
    for (name, value) in CLASSES {
        let class = json!({"metadata": {"name": name}, "value": value});
        author.add(Duration::ZERO, &[], Action::Create(&PRIORITY_CLASS, class));
    }
    (0..dice.between(0, 3)).for_each(|number| author.job(format!("job{number}")));
    (0..dice.pick(&[0, 1, 1, 1, 2])).for_each(|number| author.daemon_set(format!("set{number}")));
    (0..dice.between(0, 5)).for_each(|number| author.pod(format!("pod{number}")));
    (0..dice.between(0, 4)).for_each(|_| author.disruption(nodes));
    if dice.percent(50) {
        author.application();
    }
    author.steps.sort_by_key(|step| step.at);
    author.steps
}

/// A patch that gives a DaemonSet a template that works.
pub fn working_template(version: usize) -> Value {
    daemon_template(&format!("daemon:{version}"), json!(["serve"]))
}

fn daemon_template(image: &str, command: Value) -> Value {
    let resources = json!({"requests": {"cpu": "100m", "memory": "64Mi"}});
    let container = json!({"name": "main", "image": image, "command": command, "resources": resources});
    json!({"spec": {"template": {"spec": {"priorityClassName": "daemon", "containers": [container]}}}})
}

impl Author<'_> {
    pub fn add(&mut self, at: Duration, kinds: &[&'static str], action: Action) {
        self.steps.push(Step { at, kinds: kinds.to_vec(), action });
    }

    /// A moment between `start` and the end.
    pub fn after(&self, start: Duration) -> Duration {
        start + self.dice.within(self.length - start)
    }

    fn pod_spec(&self, policy: &str, command: Value) -> Value {
        let dice = self.dice;
        let (cpu, memory) = (dice.pick(&["0", "100m", "400m", "700m", "1500m"]), dice.pick(&["0", "128Mi", "700Mi"]));
        let resources = json!({"requests": {"cpu": cpu, "memory": memory}});
        json!({
            "restartPolicy": policy,
            "priorityClassName": dice.pick(&CLASSES[..3]).0,
            "terminationGracePeriodSeconds": dice.pick(&[1, 10, 30]),
            "containers": [{"name": "main", "image": "app:1", "command": command, "resources": resources}],
        })
    }

    fn pod(&mut self, name: String) {
        let policy = self.dice.pick(&["Always", "Always", "OnFailure", "Never"]);
        let work = json!(["work", "30", "1"]);
        let mut spec = self.pod_spec(policy, if policy == "Always" { json!(["serve"]) } else { work.clone() });
        if self.dice.percent(25) {
            spec["initContainers"] = json!([{"name": "setup", "image": "app:1", "command": work}]);
        }
        let pod = json!({"metadata": {"name": name, "labels": {"app": "bare"}}, "spec": spec});
        self.add(self.after(Duration::ZERO), &["bare pod"], Action::Create(&POD, pod));
    }

    fn job(&mut self, name: String) {
        let (dice, created) = (self.dice, self.dice.within(self.length / 2));
        let mode = dice.pick(&["plain Job", "work queue", "Indexed Job", "limit per index", "OnFailure Job"]);
        let (mut kinds, completions) = (vec![mode], dice.between(1, 4));
        let mut spec = json!({"parallelism": dice.pick(&[1, 1, 2, 3]), "backoffLimit": dice.between(0, 4)});
        let mut command = vec!["work".to_owned(), dice.pick(&["0", "30", "60", "100"]).to_owned(), "1".to_owned()];
        let mut maybe = |chance, kind| dice.percent(chance).then(|| kinds.push(kind)).is_some();

        if mode != "work queue" {
            spec["completions"] = completions.into();
        }
        if matches!(mode, "Indexed Job" | "limit per index") {
            spec["completionMode"] = "Indexed".into();
            if maybe(25, "success policy") {
                spec["successPolicy"] = json!({"rules": [{"succeededCount": dice.between(1, completions)}]});
            }
        }
        if mode == "limit per index" {
            (spec["backoffLimit"], spec["backoffLimitPerIndex"]) = (Value::Null, dice.between(0, 2).into());
            spec["maxFailedIndexes"] = dice.pick(&[Value::Null, Value::Null, 1.into()]);
        }
        if mode != "OnFailure Job" && maybe(35, "failure policy") {
            let on_code = |action, code| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
            spec["podFailurePolicy"] = json!({"rules": [
                on_code("Ignore", IGNORED_CODE),
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
                on_code(if mode == "limit per index" { "FailIndex" } else { "FailJob" }, 42),
            ]});
            command.extend([1, 42, IGNORED_CODE].map(|code| code.to_string()));
        } else if maybe(25, "replacement once failed") {
            spec["podReplacementPolicy"] = "Failed".into();
        }
        if maybe(15, "deadline") {
            spec["activeDeadlineSeconds"] = dice.between(5, 200).into();
        }
        if maybe(15, "time to live") {
            spec["ttlSecondsAfterFinished"] = dice.between(0, 60).into();
        }
        let policy = if mode == "OnFailure Job" { "OnFailure" } else { "Never" };
        spec["template"] = json!({"spec": self.pod_spec(policy, command.into())});
        self.add(created, &kinds, Action::Create(&JOB, json!({"metadata": {"name": name}, "spec": spec})));
        self.edit_job(name, created, policy);
    }

    fn edit_job(&mut self, name: String, created: Duration, policy: &str) {
        let (dice, patch) = (self.dice, |patch| Action::Patch(&JOB, name.clone(), patch));
        for number in 0..dice.between(0, 2) {
            let annotation = json!({"metadata": {"annotations": {"note": number.to_string()}}});
            self.add(self.after(created), &[], patch(annotation));
        }
        let soon = (created + dice.seconds(0, 40)).min(self.length);
        if dice.percent(15) {
            self.add(soon, &["suspension"], patch(json!({"spec": {"suspend": true}})));
            self.add(self.after(soon), &[], patch(json!({"spec": {"suspend": false}})));
        } else if dice.percent(15) {
            self.add(soon, &["scaling"], patch(json!({"spec": {"parallelism": dice.between(1, 3)}})));
        }
        if dice.percent(15) {
            // An orphan that restarts in place has no limit, and might never end.
            let third = if policy == "Never" { Propagation::Orphan } else { Propagation::Background };
            let how = dice.pick(&[Propagation::Background, Propagation::Foreground, third]);
            self.add(self.after(created), &["Job deletion"], Action::Delete(&JOB, name, how));
        }
    }

    fn daemon_set(&mut self, name: String) {
        let (dice, created) = (self.dice, self.dice.within(self.length / 4));
        let (budget, other) = dice.pick(&[("maxUnavailable", "maxSurge"), ("maxSurge", "maxUnavailable")]);
        let limit = dice.pick(&[json!(1), json!(1), json!(2), json!("30%")]);
        let (mut set, mut kinds) = (working_template(0), vec![budget]);
        set["metadata"] = json!({"name": name});
        set["spec"]["selector"] = json!({"matchLabels": {"app": name}});
        set["spec"]["template"]["metadata"] = json!({"labels": {"app": name}});
        set["spec"]["minReadySeconds"] = dice.pick(&[0, 0, 5]).into();
        set["spec"]["updateStrategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {budget: limit, other: 0}});
        for (key, value) in [(OFFLINE_NODES, "skip"), (ROLLBACK_AFTER, dice.pick(&["20s", "2m"]))] {
            if dice.percent(35) {
                set["metadata"]["annotations"][key] = value.into();
                kinds.push(key);
            }
        }
        self.add(created, &kinds, Action::Create(&DAEMON_SET, set));
        for version in 1..=dice.between(0, 3) {
            let (kind, template) = match dice.between(0, 6) {
                0 => ("update to a missing image", daemon_template(MISSING_IMAGE, json!(["serve"]))),
                1 => ("update that crashes", daemon_template("crashing:1", json!(["work", "100", "1"]))),
                2 => ("update to the first template", working_template(0)),
                _ => ("update", working_template(version)),
            };
            self.add(self.after(created), &[kind], Action::Patch(&DAEMON_SET, name.clone(), template));
        }
        if dice.percent(10) {
            let how = dice.pick(&[Propagation::Background, Propagation::Foreground]);
            self.add(self.after(created), &["DaemonSet deletion"], Action::Delete(&DAEMON_SET, name, how));
        }
    }

    fn disruption(&mut self, nodes: usize) {
        let at = self.after(Duration::ZERO);
        match self.dice.between(0, 5) {
            0 | 1 => self.add(at, &["pod deletion"], Action::DeletePod(None)),
            2 => self.add(at, &["forced pod deletion"], Action::DeletePod(Some(0))),
            3 => self.add(at, &["eviction"], Action::EvictPod),
            4 => {
                let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "bare"}}});
                let budget = json!({"metadata": {"name": "bare"}, "spec": spec});
                self.add(at / 2, &["disruption budget"], Action::Create(&POD_DISRUPTION_BUDGET, budget));
                self.add(at, &[], Action::EvictPod);
            }
            _ => {
                let node = format!("n{}", self.dice.between(0, nodes - 1));
                let cordon = |is_on| Action::Patch(&NODE, node.clone(), json!({"spec": {"unschedulable": is_on}}));
                self.add(at, &["cordon"], cordon(true));
                self.add(self.after(at), &[], cordon(false));
            }
        }
    }
}
