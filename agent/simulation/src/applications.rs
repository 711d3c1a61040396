//! The Deployments, StatefulSets and CronJobs that users ask for. Their pods request nothing, so they always fit.

use std::time::Duration;

use coracle_client::Propagation;
use coracle_model::{
    Kind,
    kinds::{CRON_JOB, DEPLOYMENT, SERVICE, STATEFUL_SET},
};
use serde_json::{Value, json};

use crate::workload::{Action, Author, MISSING_IMAGE};

fn template(image: &str) -> Value {
    let container = json!({"name": "main", "image": image, "command": ["serve"]});
    json!({"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 10, "containers": [container]}}}})
}

impl Author<'_> {
    pub fn application(&mut self) {
        match self.dice.between(0, 4) {
            0 | 1 => self.deployment(),
            2 | 3 => self.stateful_set(),
            _ => self.cron_job(),
        }
    }

    fn deployment(&mut self) {
        let (dice, created) = (self.dice, self.dice.within(self.length / 4));
        let rolling = |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let (kind, strategy) = dice.pick(&[
            ("Recreate", json!({"type": "Recreate"})),
            ("rolling Deployment", rolling(json!(1), json!(0))),
            ("rolling Deployment", rolling(json!(0), json!(1))),
            ("rolling Deployment", rolling(json!("50%"), json!("50%"))),
        ]);
        self.replicated(&DEPLOYMENT, created, &[kind], json!({"strategy": strategy, "revisionHistoryLimit": 1}));
        let patch = |patch| Action::Patch(&DEPLOYMENT, "web".into(), patch);
        let trouble = self.after(created);
        if dice.percent(30) {
            self.add(trouble, &["stuck Deployment"], patch(template(MISSING_IMAGE)));
            self.add(self.after(trouble), &[], patch(template("app:9")));
        } else if dice.percent(25) {
            self.add(trouble, &["paused Deployment"], patch(json!({"spec": {"paused": true}})));
            self.add(self.after(trouble), &[], patch(json!({"spec": {"paused": false}})));
        }
    }

    fn stateful_set(&mut self) {
        let (dice, created) = (self.dice, self.dice.within(self.length / 4));
        let policy = dice.pick(&["OrderedReady", "Parallel"]);
        let (mut spec, mut kinds) = (json!({"podManagementPolicy": policy, "serviceName": "web"}), vec![policy]);
        if dice.percent(50) {
            let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
            spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim}]);
            kinds.push("claim template");
        }
        self.replicated(&STATEFUL_SET, created, &kinds, spec);
    }

    /// With a Service, updates, scaling and perhaps a deletion.
    fn replicated(&mut self, kind: &'static Kind, created: Duration, kinds: &[&'static str], mut spec: Value) {
        let (dice, labels) = (self.dice, json!({"app": "web"}));
        (spec["replicas"], spec["selector"]) = (dice.between(1, 3).into(), json!({"matchLabels": labels}));
        spec["minReadySeconds"] = dice.pick(&[0, 0, 5]).into();
        spec["template"] = template("app:0")["spec"]["template"].take();
        spec["template"]["metadata"] = json!({"labels": labels});
        self.add(created, kinds, Action::Create(kind, json!({"metadata": {"name": "web"}, "spec": spec})));
        let service = json!({"metadata": {"name": "web"}, "spec": {"selector": labels, "ports": [{"port": 80}]}});
        self.add(self.after(Duration::ZERO), &["Service"], Action::Create(&SERVICE, service));
        for _ in 0..dice.between(0, 3) {
            let (what, patch) = match dice.percent(60) {
                true => ("application update", template(&format!("app:{}", dice.between(0, 2)))),
                false => ("application scaling", json!({"spec": {"replicas": dice.between(0, 4)}})),
            };
            self.add(self.after(created), &[what], Action::Patch(kind, "web".into(), patch));
        }
        if dice.percent(15) {
            let how = dice.pick(&[Propagation::Background, Propagation::Foreground]);
            self.add(self.after(created), &["application deletion"], Action::Delete(kind, "web".into(), how));
        }
    }

    /// It is suspended in the end, or the cluster would never be quiet.
    fn cron_job(&mut self) {
        let (policy, limit) = (self.dice.pick(&["Allow", "Forbid", "Replace"]), self.dice.between(0, 2));
        let container = json!({"name": "main", "image": "app:1", "command": ["work", "30", "1"]});
        let job =
            json!({"backoffLimit": 2, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
        let spec = json!({
            "schedule": "* * * * *", "concurrencyPolicy": policy, "jobTemplate": {"spec": job},
            "successfulJobsHistoryLimit": limit, "failedJobsHistoryLimit": limit,
        });
        let created = self.dice.within(self.length / 4);
        self.add(created, &[policy], Action::Create(&CRON_JOB, json!({"metadata": {"name": "cron"}, "spec": spec})));
        self.add(self.length, &[], Action::Patch(&CRON_JOB, "cron".into(), json!({"spec": {"suspend": true}})));
    }
}
