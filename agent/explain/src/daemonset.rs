//! Explains a DaemonSet: how far its rollout is, what holds it up, and its troubled pods.

use coracle_client::Object;
use coracle_control::daemonset::{ROLLED_BACK, ROLLOUT_BLOCKED};
use coracle_model::{annotations::Rollback, pod::PodExt};
use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetStatus};

use crate::{
    explanation::{Explanation, Health, Rollout},
    pod::NODE_OFFLINE,
    snapshot::Snapshot,
    subject::Topic,
    text::{ago, count, some_of},
    workload::{deletion, failed_create, inherit, starting, troubled},
};

pub fn explain(set: &DaemonSet, snapshot: &Snapshot) -> Explanation {
    let mut it = Explanation::of(Topic::DaemonSet, set);
    let (status, mut pods) = (set.status.clone().unwrap_or_default(), snapshot.pods_of(set));
    deletion(&mut it, set, snapshot);
    conditions(&mut it, &status, snapshot);
    if status.current_number_scheduled < status.desired_number_scheduled {
        failed_create(&mut it, set, &pods, snapshot);
    }
    // A pod on an offline node is that node's trouble. If it holds up the rollout, a condition says so.
    let (away, mut shown): (Vec<_>, Vec<_>) =
        troubled(pods.iter(), snapshot).into_iter().partition(|pod| pod.reason == NODE_OFFLINE);
    let offline: Vec<_> = away.iter().filter_map(|pod| pod.facts.node.as_deref()).collect();
    progress(&mut it, set, &status, &offline);
    inherit(&mut it, &shown);
    if shown.is_empty() {
        pods.retain(|pod| pod.node_name().is_none_or(|node| !snapshot.is_offline(node)));
        shown.extend(starting(&pods, snapshot));
    }
    shown.extend(away);
    it.include(shown);
    it
}

fn conditions(it: &mut Explanation, status: &DaemonSetStatus, snapshot: &Snapshot) {
    let target = it.target();
    for condition in status.conditions.iter().flatten().filter(|condition| condition.status == "True") {
        let message = condition.message.as_deref().unwrap_or("no reason is given");
        match condition.type_.as_str() {
            ROLLOUT_BLOCKED => {
                it.find(Health::Blocked, "RolloutBlocked", format!("Its rollout cannot go on: {message}"));
                it.advise(match condition.reason.as_deref() {
                    Some("NodeOffline") => format!(
                        "Bring the node back. If it went offline before its update, it can be left to catch up later: \
                         `kubectl annotate {target} coracle/offline-nodes=skip`."
                    ),
                    _ => format!("If the new version is at fault, go back with `kubectl rollout undo {target}`."),
                });
            }
            ROLLED_BACK => {
                let when = ago(condition.last_transition_time.as_ref().map(|time| time.0), snapshot.now);
                let text = format!("Rolled back{when}; a new template or removing {} clears this.", Rollback::KEY);
                it.find(Health::Notice, "RolledBack", text);
                it.note(message);
                it.advise("Mend what kept the new version from becoming ready, and apply it again.");
                it.advise(format!(
                    "This notice clears with any change of the template; applying the restored one again is none. To \
                     clear it now: `kubectl annotate {target} {}-`.",
                    Rollback::KEY
                ));
            }
            _ => {}
        }
    }
}

/// `offline` names the offline nodes that have one of its pods.
fn progress(it: &mut Explanation, set: &DaemonSet, status: &DaemonSetStatus, offline: &[&str]) {
    let wanted = status.desired_number_scheduled;
    let (updated, available) = (status.updated_number_scheduled.unwrap_or(0), status.number_available.unwrap_or(0));
    it.facts.rollout = Some(Rollout { wanted, updated, available });
    let counts = format!("{updated} of {wanted} nodes have the latest version, and {available} have a working pod.");
    let strategy = set.spec.as_ref().and_then(|spec| spec.update_strategy.as_ref()?.type_.as_deref());
    if set.is_deleting() {
        it.note(counts);
    } else if status.observed_generation < set.metadata.generation {
        it.find(Health::Progressing, "RollingOut", "Its latest change has not been acted on yet.");
    } else if wanted == 0 && !offline.is_empty() && !it.health.is_trouble() {
        it.find(Health::Blocked, NODE_OFFLINE, "Every node that runs it is offline.");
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
        it.is_rolled_out = true;
    }
    if !offline.is_empty() && !set.is_deleting() {
        it.note(format!("Offline, and to catch up on returning: {}.", some_of(offline)));
    }
    if status.number_misscheduled > 0 {
        let left_out = count(status.number_misscheduled.unsigned_abs() as usize, "more node");
        it.note(format!("Not counted, for being offline or no longer suitable: {left_out} with a pod."));
    }
}
