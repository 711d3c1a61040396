//! Whether a Job has succeeded or failed, and the conditions that say so.

use coracle_clock::Timestamp;
use coracle_model::pod::PodExt;
use k8s_openapi::{
    api::batch::v1::{JobCondition, JobStatus, SuccessPolicyRule},
    apimachinery::pkg::apis::meta::v1::Time,
};

use super::{indexes::IndexSet, policy::Action, tally::Tally};
use crate::{pod_status::containers, workload::amount};

pub(super) struct Outcome {
    pub(super) success: bool,
    reason: String,
    message: String,
}

impl Outcome {
    /// The first rule that applies. So a failure or the deadline beats a last success that is seen with it.
    pub(super) fn of(tally: &Tally, status: &JobStatus, past_deadline: bool) -> Option<Self> {
        Self::stored(status).or_else(|| Self::failure(tally, past_deadline)).or_else(|| Self::success(tally))
    }

    fn stored(status: &JobStatus) -> Option<Self> {
        [("SuccessCriteriaMet", true), ("FailureTarget", false)].into_iter().find_map(|(kind, success)| {
            let JobCondition { reason, message, .. } = holding(status, kind)?.clone();
            Some(Self { success, reason: reason.unwrap_or_default(), message: message.unwrap_or_default() })
        })
    }

    fn failure(tally: &Tally, past_deadline: bool) -> Option<Self> {
        let (spec, failed_indexes) = (tally.spec, tally.failed_indexes.len());
        let by_policy = tally.new_failures.iter().find_map(|failure| match &failure.action {
            Action::FailJob(message) => Some(message),
            _ => None,
        });
        let (reason, message) = if let Some(message) = by_policy {
            ("PodFailurePolicy", message.as_str())
        } else if tally.failures() > amount(spec.backoff_limit) || restarted_too_often(tally) {
            ("BackoffLimitExceeded", "Job has reached the specified backoff limit")
        } else if past_deadline {
            ("DeadlineExceeded", "Job was active longer than specified deadline")
        } else if spec.max_failed_indexes.is_some() && failed_indexes > amount(spec.max_failed_indexes) {
            ("MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes")
        } else if failed_indexes > 0 && failed_indexes + tally.completed_indexes.len() >= amount(spec.completions) {
            ("FailedIndexes", "Job has failed indexes")
        } else {
            return None;
        };
        Some(Self { success: false, reason: reason.to_owned(), message: message.to_owned() })
    }

    fn success(tally: &Tally) -> Option<Self> {
        let mut rules = tally.spec.success_policy.iter().flat_map(|policy| &policy.rules);
        let (reason, message) = if let Some(position) = rules.position(|rule| is_met(rule, tally)) {
            ("SuccessPolicy", format!("Matched rules at index {position}"))
        } else if tally.active.is_empty() && tally.successes() >= amount(tally.spec.completions.or(Some(1))) {
            ("CompletionsReached", "Reached expected number of succeeded pods".to_owned())
        } else {
            return None;
        };
        Some(Self { success: true, reason: reason.to_owned(), message })
    }

    /// Says how the Job will end, while pods may still be stopping.
    pub(super) fn announce(&self, status: &mut JobStatus, now: Timestamp) {
        let kind = if self.success { "SuccessCriteriaMet" } else { "FailureTarget" };
        set_condition(status, kind, true, &self.reason, &self.message, now);
    }

    pub(super) fn conclude(&self, status: &mut JobStatus, now: Timestamp) {
        set_condition(status, if self.success { "Complete" } else { "Failed" }, true, &self.reason, &self.message, now);
        // The server refuses an end without a start, or before it, as after a clock step.
        let started = status.start_time.get_or_insert(Time(now)).0;
        status.completion_time = self.success.then_some(Time(now.max(started)));
    }
}

/// With `restartPolicy: OnFailure`, restarts within the live pods have a limit of their own.
fn restarted_too_often(tally: &Tally) -> bool {
    let in_place =
        tally.spec.template.spec.as_ref().is_some_and(|pod| pod.restart_policy.as_deref() == Some("OnFailure"));
    let live = tally.active.iter().chain(&tally.terminating).filter(|pod| matches!(pod.phase(), "Pending" | "Running"));
    let restarts = live.flat_map(|pod| containers(pod)).map(|container| i64::from(container.restart_count));
    in_place && restarts.sum::<i64>() >= tally.spec.backoff_limit.unwrap_or(0).max(1).into()
}

fn is_met(rule: &SuccessPolicyRule, tally: &Tally) -> bool {
    let listed =
        rule.succeeded_indexes.as_deref().map(|text| IndexSet::parse(Some(text), amount(tally.spec.completions)));
    let reached =
        listed.as_ref().map_or(tally.completed_indexes.len(), |listed| listed.overlap(&tally.completed_indexes));
    let needed = rule.succeeded_count.map(|count| amount(Some(count))).or(listed.map(|listed| listed.len()));
    needed.is_some_and(|needed| needed > 0 && reached >= needed)
}

/// The condition of this type, if it is true.
pub(super) fn holding<'a>(status: &'a JobStatus, kind: &str) -> Option<&'a JobCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind && condition.status == "True")
}

pub(super) fn is_final(status: &JobStatus) -> bool {
    holding(status, "Complete").or(holding(status, "Failed")).is_some()
}

/// Makes a condition true or false, unless it is so already. One that is absent is false.
pub(super) fn set_condition(
    status: &mut JobStatus,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    if holding(status, kind).is_some() == holds {
        return;
    }
    let condition = JobCondition {
        type_: kind.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: Some(reason.to_owned()),
        message: Some(message.to_owned()),
        last_probe_time: Some(Time(now)),
        last_transition_time: Some(Time(now)),
    };
    let conditions = status.conditions.get_or_insert_default();
    match conditions.iter_mut().find(|other| other.type_ == kind) {
        Some(other) => *other = condition,
        None => conditions.push(condition),
    }
}
