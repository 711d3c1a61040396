//! Explains a DaemonSet: how far its rollout is, what holds it up, and its troubled pods.

use coracle_client::Object;
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetStatus};

use crate::{
    explanation::{Explanation, Health, Rollout},
    snapshot::Snapshot,
    subject::Topic,
    text::{ago, count},
    workload::{deletion, failed_create, inherit, starting, troubled},
};

pub fn explain(set: &DaemonSet, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::DaemonSet, set);
    let (status, pods) = (set.status.clone().unwrap_or_default(), snapshot.pods_of(set));
    deletion(&mut it, set, snapshot);
    conditions(&mut it, &status, snapshot);
    if status.current_number_scheduled < status.desired_number_scheduled {
        failed_create(&mut it, set, &pods, snapshot);
    }
    progress(&mut it, set, &status);
    let mut shown = troubled(pods.iter(), snapshot);
    inherit(&mut it, &shown);
    if shown.is_empty() {
        shown.extend(starting(&pods, snapshot));
    }
    it.include(shown);
    it
}

fn conditions(it: &mut Explanation, status: &DaemonSetStatus, snapshot: &Snapshot) {
    let target = it.target();
    for condition in status.conditions.iter().flatten().filter(|condition| condition.status == "True") {
        let message = condition.message.as_deref().unwrap_or("no reason is given");
        match condition.type_.as_str() {
            "RolloutBlocked" => {
                it.find(Health::Blocked, "RolloutBlocked", format!("Its rollout cannot go on: {message}"));
                it.advise(match condition.reason.as_deref() {
                    Some("NodeOffline") => format!(
                        "Bring the node back. If it went offline before its update, it can be left to catch up later: \
                         `kubectl annotate {target} coracle/offline-nodes=skip`."
                    ),
                    _ => format!("If the new version is at fault, go back with `kubectl rollout undo {target}`."),
                });
            }
            "RolledBack" => {
                let when = ago(condition.last_transition_time.as_ref().map(|time| time.0), snapshot.now);
                it.find(Health::Failed, "RolledBack", format!("An update was rolled back{when}: {message}"));
                it.advise("Mend what kept the new version from becoming ready, and apply it again.");
            }
            _ => {}
        }
    }
}

fn progress(it: &mut Explanation, set: &DaemonSet, status: &DaemonSetStatus) {
    let wanted = status.desired_number_scheduled;
    let (updated, available) = (status.updated_number_scheduled.unwrap_or(0), status.number_available.unwrap_or(0));
    it.facts.rollout = Some(Rollout { wanted, updated, available });
    let counts = format!("{updated} of {wanted} nodes have the latest version, and {available} have a working pod.");
    let strategy = set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref());
    if set.is_deleting() {
        it.note(counts);
    } else if status.observed_generation < set.metadata.generation {
        it.find(Health::Progressing, "RollingOut", "Its latest change has not been acted on yet.");
    } else if wanted == 0 {
        it.find(Health::Paused, "NoNodes", "No node that is online suits it.");
        it.advise("Compare its nodeSelector, affinity and tolerations with the nodes' labels and taints.");
    } else if updated < status.current_number_scheduled && strategy == Some("OnDelete") {
        it.find(Health::Paused, "OnDelete", format!("It updates a pod only when that is deleted. {counts}"));
        it.advise("Delete its old pods, one at a time, to have them replaced.");
    } else if updated < wanted || available < wanted {
        it.find(Health::Progressing, "RollingOut", counts);
    } else {
        it.find(Health::Ok, "RolledOut", counts);
    }
    if status.number_misscheduled > 0 {
        let left_out = count(status.number_misscheduled.unsigned_abs() as usize, "more node");
        it.note(format!("Not counted, for being offline or no longer suitable: {left_out} with a pod."));
    }
}
