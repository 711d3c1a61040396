//! A Deployment's status: the sum of its ReplicaSets', its conditions, and the progress deadline.

use std::time::Duration;

use coracle_client::Object;
use coracle_clock::Timestamp;
use k8s_openapi::{
    api::apps::v1::{Deployment, DeploymentCondition, DeploymentSpec, DeploymentStatus, ReplicaSet, ReplicaSetStatus},
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::sizes::{Goal, total};
use crate::{
    replicaset::REPLICA_FAILURE,
    workload::{Stopwatch, amount, count, unless_zero},
};

pub(super) const PROGRESSING: &str = "Progressing";
const COMPLETE: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";
const CREATE_FAILED: &str = "ReplicaSetCreateError";

/// What has just become of the ReplicaSet for the present template.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    None,
    Created,
    /// It has a revision that the Deployment does not show yet.
    Promoted,
}

pub(super) struct Rollout<'a> {
    pub(super) deployment: &'a Deployment,
    pub(super) spec: &'a DeploymentSpec,
    pub(super) goal: Goal,
    pub(super) old: &'a [&'a ReplicaSet],
    pub(super) new: Option<&'a ReplicaSet>,
    pub(super) news: News,
    /// The sum of the sizes that the ReplicaSets are about to have.
    pub(super) size: usize,
}

impl Rollout<'_> {
    /// The status, and the time until the deadline if one is running.
    pub(super) fn status(&self, time: &mut Stopwatch) -> (DeploymentStatus, Option<Duration>) {
        let stored = self.deployment.status.clone().unwrap_or_default();
        let statuses = || self.new.iter().chain(self.old).filter_map(|set| set.status.as_ref());
        let sum = |field: fn(&ReplicaSetStatus) -> Option<i32>| total(statuses().map(|status| amount(field(status))));
        let available = sum(|status| status.available_replicas);
        let mut status = DeploymentStatus {
            observed_generation: self.deployment.metadata.generation,
            replicas: unless_zero(count(sum(|status| Some(status.replicas)))),
            updated_replicas: self.new.and_then(|set| unless_zero(set.status.as_ref()?.replicas)),
            ready_replicas: unless_zero(count(sum(|status| status.ready_replicas))),
            available_replicas: unless_zero(count(available)),
            unavailable_replicas: unless_zero(count(self.size.saturating_sub(available))),
            ..stored.clone()
        };
        let now = time.now();
        let (progress, is_fresh) = self.progress(&stored, &status, time);
        match progress {
            _ if self.deadline().is_none() => remove(&mut status, PROGRESSING),
            Some(progress) if is_fresh => renew(&mut status, progress),
            Some(progress) => ensure(&mut status, progress),
            None => {}
        }
        let (truth, reason, message) = if available >= self.goal.fewest_available() {
            ("True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
        } else {
            ("False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
        };
        ensure(&mut status, condition("Available", truth, reason, message.to_owned(), now));

        match statuses().flat_map(|status| status.conditions.iter().flatten()).find(|it| it.type_ == REPLICA_FAILURE) {
            Some(failure) => {
                let since = failure.last_transition_time.as_ref().map_or(now, |time| time.0);
                let [reason, message] = [&failure.reason, &failure.message].map(|it| it.clone().unwrap_or_default());
                ensure(&mut status, condition(REPLICA_FAILURE, &failure.status, &reason, message, since));
            }
            None => remove(&mut status, REPLICA_FAILURE),
        }
        let left = self.time_left(&status, time);
        (status, left)
    }

    pub(super) fn is_complete(&self, status: &DeploymentStatus) -> bool {
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        self.new.is_some() && counts.map(amount) == [self.goal.replicas; 3]
    }

    /// What the `Progressing` condition should say if there is a verdict, and whether the deadline starts over.
    fn progress(
        &self,
        before: &DeploymentStatus,
        after: &DeploymentStatus,
        time: &mut Stopwatch,
    ) -> (Option<DeploymentCondition>, bool) {
        let (now, was) = (time.now(), find(before, PROGRESSING).and_then(|it| it.reason.as_deref()));
        let says = |truth, reason, message| Some(condition(PROGRESSING, truth, reason, message, now));
        let (kind, name) = self.new.map_or(("Deployment", self.deployment.name()), |set| ("ReplicaSet", set.name()));
        let is_news = self.news != News::None;
        if self.deployment.is_deleting() {
            (None, false)
        } else if self.spec.paused == Some(true) {
            (says("Unknown", PAUSED, "Deployment is paused".to_owned()).filter(|_| was != Some(TIMED_OUT)), false)
        } else if self.news == News::Created {
            (says("True", "NewReplicaSetCreated", format!("Created new replica set \"{name}\"")), true)
        } else if self.is_complete(after) {
            (says("True", COMPLETE, format!("{kind} \"{name}\" has successfully progressed.")), is_news)
        } else if was == Some(COMPLETE) && !is_news && self.new.is_some() && after.replicas == after.updated_replicas {
            // Neither scaling nor a pod that fails reopens a rollout.
            (None, false)
        } else if was.is_none() && self.new.is_some() {
            (says("True", "FoundNewReplicaSet", format!("Found new replica set \"{name}\"")), true)
        } else if is_news || has_advanced(before, after) {
            (says("True", "ReplicaSetUpdated", format!("{kind} \"{name}\" is progressing.")), true)
        } else if was == Some(PAUSED) {
            (says("Unknown", "DeploymentResumed", "Deployment is resumed".to_owned()), true)
        } else if self.time_left(before, time) == Some(Duration::ZERO) {
            (says("False", TIMED_OUT, format!("{kind} \"{name}\" has timed out progressing.")), false)
        } else {
            (None, false)
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let seconds = self.spec.progress_deadline_seconds.filter(|&seconds| seconds != i32::MAX)?;
        Some(Duration::from_secs(amount(Some(seconds)) as u64))
    }

    fn time_left(&self, status: &DeploymentStatus, time: &mut Stopwatch) -> Option<Duration> {
        let progress = find(status, PROGRESSING)?;
        let is_over = progress.reason.as_deref().is_some_and(|reason| [COMPLETE, TIMED_OUT].contains(&reason));
        if is_over || self.spec.paused == Some(true) || self.deployment.is_deleting() {
            return None;
        }
        // The date was cut to the second, which must not shorten the wait.
        let patience = self.deadline()? + Duration::from_secs(1);
        Some(time.remaining(patience, PROGRESSING, progress.last_update_time.as_ref()?.0))
    }
}

/// The stored status, saying that the new ReplicaSet was refused.
pub(super) fn refused(deployment: &Deployment, message: String, now: Timestamp) -> DeploymentStatus {
    let mut status = deployment.status.clone().unwrap_or_default();
    if deployment.spec.as_ref().is_some_and(|spec| spec.progress_deadline_seconds != Some(i32::MAX)) {
        ensure(&mut status, condition(PROGRESSING, "False", CREATE_FAILED, message, now));
    }
    status
}

fn has_advanced(before: &DeploymentStatus, after: &DeploymentStatus) -> bool {
    let rose = |field: fn(&DeploymentStatus) -> Option<i32>| amount(field(after)) > amount(field(before));
    let old = |status: &DeploymentStatus| amount(status.replicas).saturating_sub(amount(status.updated_replicas));
    old(after) < old(before)
        || rose(|status| status.updated_replicas)
        || rose(|status| status.ready_replicas)
        || rose(|status| status.available_replicas)
}

/// Its dates are whole seconds, as they will be once stored.
fn condition(name: &str, truth: &str, reason: &str, message: String, now: Timestamp) -> DeploymentCondition {
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    DeploymentCondition {
        type_: name.to_owned(),
        status: truth.to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message).filter(|message| !message.is_empty()),
        last_update_time: Some(now.clone()),
        last_transition_time: Some(now),
    }
}

pub(super) fn find<'a>(status: &'a DeploymentStatus, name: &str) -> Option<&'a DeploymentCondition> {
    status.conditions.as_ref()?.iter().find(|condition| condition.type_ == name)
}

/// Sets the condition, unless it has this status and reason already.
fn ensure(status: &mut DeploymentStatus, wanted: DeploymentCondition) {
    if find(status, &wanted.type_).is_none_or(|held| (&held.status, &held.reason) != (&wanted.status, &wanted.reason)) {
        renew(status, wanted);
    }
}

fn renew(status: &mut DeploymentStatus, mut wanted: DeploymentCondition) {
    if let Some(held) = find(status, &wanted.type_).filter(|held| held.status == wanted.status) {
        wanted.last_transition_time.clone_from(&held.last_transition_time);
    }
    remove(status, &wanted.type_);
    status.conditions.get_or_insert_default().push(wanted);
}

fn remove(status: &mut DeploymentStatus, name: &str) {
    status.conditions.iter_mut().for_each(|list| list.retain(|condition| condition.type_ != name));
    status.conditions.take_if(|list| list.is_empty());
}
