//! The whole cluster on one screen. The JSON form is a promise, and lists all the trouble that the screen cannot.

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
};
use serde::Serialize;

use crate::{
    cronjob, daemonset,
    explanation::{Explanation, Health},
    job,
    manifests::Problem,
    node, pod, replicated,
    snapshot::{Snapshot, readiness},
    subject::Topic,
    text::{COLUMNS, count, cut},
};

/// At two lines each, these and the rest fill 24 lines.
const SHOWN: usize = 8;

/// What needs attention, worst first, and totals. Its text ends with a newline.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    manifests: Vec<Problem>,
    trouble: Vec<Trouble>,
    nodes: Nodes,
    daemon_sets: Tally,
    deployments: Tally,
    stateful_sets: Tally,
    cron_jobs: Tally,
    jobs: Jobs,
    pods: Pods,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trouble {
    kind: Topic,
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    health: Health,
    reason: String,
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_try_seconds: Option<u64>,
    command: String,
}

#[derive(Serialize)]
struct Nodes {
    total: usize,
    ready: usize,
    offline: usize,
    cordoned: usize,
}

#[derive(Serialize)]
struct Tally {
    total: usize,
    ok: usize,
}

#[derive(Serialize)]
struct Jobs {
    total: usize,
    complete: usize,
    failed: usize,
}

#[derive(Serialize)]
struct Pods {
    total: usize,
    ready: usize,
    succeeded: usize,
    failed: usize,
}

#[derive(Default)]
pub(crate) struct Workloads {
    pub daemon_sets: Vec<DaemonSet>,
    pub jobs: Vec<Job>,
    pub deployments: Vec<Deployment>,
    pub replica_sets: Vec<ReplicaSet>,
    pub stateful_sets: Vec<StatefulSet>,
    pub cron_jobs: Vec<CronJob>,
}

impl Overview {
    pub(crate) fn new(snapshot: &Snapshot, workloads: &Workloads) -> Self {
        let Workloads { daemon_sets: sets, jobs, deployments, replica_sets, stateful_sets, cron_jobs } = workloads;
        let mut owners: BTreeSet<_> = sets.iter().map(Object::uid).chain(jobs.iter().map(Object::uid)).collect();
        owners.extend(deployments.iter().map(Object::uid).chain(replica_sets.iter().map(Object::uid)));
        owners.extend(stateful_sets.iter().map(Object::uid).chain(cron_jobs.iter().map(Object::uid)));
        let is_alone = |object: &dyn Object| object.controller().is_none_or(|one| !owners.contains(&*one.uid));
        let alone = snapshot.pods.iter().filter(|pod| is_alone(&***pod));
        let mut all: Vec<_> = snapshot.nodes.values().map(|node| node::explain(node, snapshot)).collect();
        all.extend(sets.iter().map(|set| daemonset::explain(set, snapshot)));
        all.extend(jobs.iter().map(|job| job::explain(job, snapshot)));
        all.extend(deployments.iter().map(|it| replicated::deployment(it, replica_sets, snapshot)));
        all.extend(replica_sets.iter().filter(|it| is_alone(*it)).map(|it| replicated::replica_set(it, snapshot)));
        all.extend(stateful_sets.iter().map(|it| replicated::stateful_set(it, snapshot)));
        all.extend(cron_jobs.iter().map(|it| cronjob::explain(it, jobs, snapshot)));
        all.extend(alone.map(|pod| pod::explain(pod, snapshot)));
        // An offline node stands for its pods, and for owners that have no other trouble.
        all.retain(|one| one.kind == Topic::Node || one.reason != pod::NODE_OFFLINE);

        let with = |kind, health| all.iter().filter(|one| (one.kind, one.health) == (kind, health)).count();
        let in_phase = |phase| snapshot.pods.iter().filter(|pod| pod.phase() == phase).count();
        let nodes = Nodes {
            total: snapshot.nodes.len(),
            ready: snapshot.nodes.values().filter_map(readiness).filter(|ready| ready.status == "True").count(),
            offline: snapshot.nodes.keys().filter(|name| snapshot.is_offline(name)).count(),
            cordoned: all.iter().filter(|one| one.facts.cordoned == Some(true)).count(),
        };
        let tally = |kind, total| {
            let is_ok =
                |one: &&Explanation| (one.is_rolled_out || kind == Topic::CronJob) && one.health <= Health::Notice;
            Tally { total, ok: all.iter().filter(|one| one.kind == kind).filter(is_ok).count() }
        };
        let (daemon_sets, deployments) =
            (tally(Topic::DaemonSet, sets.len()), tally(Topic::Deployment, deployments.len()));
        let (stateful_sets, cron_jobs) =
            (tally(Topic::StatefulSet, stateful_sets.len()), tally(Topic::CronJob, cron_jobs.len()));
        let is_heard = |node: &str| snapshot.nodes.contains_key(node) && !snapshot.is_offline(node);
        let (complete, failed) = (with(Topic::Job, Health::Ok), with(Topic::Job, Health::Failed));
        let ready = snapshot.pods.iter().filter(|pod| pod.is_ready());
        let pods = Pods {
            total: snapshot.pods.len(),
            ready: ready.filter(|pod| pod.node_name().is_some_and(is_heard)).count(),
            succeeded: in_phase("Succeeded"),
            failed: in_phase("Failed"),
        };
        // A CronJob stands for its Jobs.
        let runs: BTreeSet<_> =
            jobs.iter().filter(|job| !is_alone(*job)).map(|job| (job.namespace(), job.name())).collect();
        all.retain(|one| one.kind != Topic::Job || !runs.contains(&(&*one.namespace, &*one.name)));
        let mut trouble: Vec<_> = all.into_iter().filter(|one| one.health.is_trouble()).map(Trouble::from).collect();
        trouble.sort_by_key(|one| (Reverse(one.health), one.kind));
        let jobs = Jobs { total: jobs.len(), complete, failed };
        Self { manifests: Vec::new(), trouble, nodes, daemon_sets, deployments, stateful_sets, cron_jobs, jobs, pods }
    }

    pub(crate) fn with(self, manifests: Vec<Problem>) -> Self {
        Self { manifests, ..self }
    }
}

impl From<Explanation> for Trouble {
    fn from(it: Explanation) -> Self {
        let command = format!("coracle why {}", it.target());
        let Explanation { kind, name, namespace, health, reason, summary, facts, .. } = it;
        Self { kind, name, namespace, health, reason, summary, next_try_seconds: facts.next_try_seconds, command }
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { manifests, trouble, nodes, daemon_sets: sets, deployments, stateful_sets, cron_jobs, jobs, pods } =
            self;
        let mut applications = vec![
            ("Deployments", deployments, "rolled out"),
            ("StatefulSets", stateful_sets, "rolled out"),
            ("CronJobs", cron_jobs, "well"),
        ];
        applications.retain(|(_, tally, _)| tally.total > 0);
        match manifests.len() + trouble.len() {
            0 => writeln!(f, "Nothing needs attention.")?,
            1 => writeln!(f, "1 thing needs attention:")?,
            many => writeln!(f, "{many} things need attention, worst first:")?,
        }
        let (files, other_files) = manifests.split_at(manifests.len().min(SHOWN / 2));
        for Problem { node, path, problem } in files {
            writeln!(f, "  manifest {path} on {node}\n{:11}{}", "", cut(problem, 4 * COLUMNS))?;
        }
        let (shown, rest) = trouble.split_at(trouble.len().min(SHOWN - files.len() - applications.len() / 2));
        for Trouble { health, summary, command, .. } in shown {
            writeln!(f, "  {:<8} {command}\n{:11}{}", health.word(), "", cut(summary, COLUMNS - 11))?;
        }
        if rest.len() + other_files.len() > 0 {
            let kinds: BTreeSet<_> = rest.iter().map(|one| one.kind).collect();
            let tally = |kind: &Topic| count(rest.iter().filter(|one| one.kind == *kind).count(), &kind.to_string());
            let of_files = (!other_files.is_empty()).then(|| count(other_files.len(), "manifest"));
            let parts = of_files.into_iter().chain(kinds.iter().map(tally)).collect::<Vec<_>>().join(", ");
            writeln!(f, "  and {} more ({parts}); -o json lists all", rest.len() + other_files.len())?;
        }
        writeln!(f)?;
        let unfinished = jobs.total - jobs.complete - jobs.failed;
        let unready = pods.total.saturating_sub(pods.ready + pods.succeeded + pods.failed);
        let down = nodes.total - nodes.ready - nodes.offline;
        let states =
            [(nodes.ready, "ready"), (down, "not ready"), (nodes.offline, "offline"), (nodes.cordoned, "cordoned")];
        totals(f, "Nodes", &states)?;
        totals(f, "DaemonSets", &[(sets.ok, "rolled out"), (sets.total - sets.ok, "not settled")])?;
        for (title, Tally { total, ok }, word) in applications {
            totals(f, title, &[(*ok, word), (total - ok, "not settled")])?;
        }
        totals(f, "Jobs", &[(unfinished, "unfinished"), (jobs.complete, "complete"), (jobs.failed, "failed")])?;
        let states =
            [(pods.ready, "ready"), (unready, "not ready"), (pods.succeeded, "succeeded"), (pods.failed, "failed")];
        totals(f, "Pods", &states)
    }
}

fn totals(f: &mut fmt::Formatter<'_>, title: &str, states: &[(usize, &str)]) -> fmt::Result {
    let present = states.iter().filter(|(number, _)| *number > 0);
    let text = present.map(|(number, state)| format!("{number} {state}")).collect::<Vec<_>>().join(", ");
    writeln!(f, "{title:<10} {}", if text.is_empty() { "none" } else { &text })
}
