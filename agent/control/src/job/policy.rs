//! What a Job's `podFailurePolicy` makes of a failed pod.

use coracle_client::Object;
use coracle_model::pod::PodExt;
use k8s_openapi::api::{
    batch::v1::{JobSpec, PodFailurePolicyRule},
    core::v1::Pod,
};

use crate::pod_status::containers;

#[derive(PartialEq, Eq)]
pub(super) enum Action {
    Count,
    Ignore,
    FailIndex,
    /// With the message of the Job's condition.
    FailJob(String),
}

/// The action of the first rule that matches.
pub(super) fn action(spec: &JobSpec, pod: &Pod) -> Action {
    let rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let mut actions = rules.enumerate().filter_map(|(position, rule)| {
        let cause = matched(rule, pod)?;
        match rule.action.as_str() {
            "Count" => Some(Action::Count),
            "Ignore" => Some(Action::Ignore),
            "FailIndex" => Some(Action::FailIndex),
            "FailJob" => Some(Action::FailJob(format!("{cause} matching FailJob rule at index {position}"))),
            _ => None,
        }
    });
    actions.next().unwrap_or(Action::Count)
}

/// What about the pod the rule matches.
fn matched(rule: &PodFailurePolicyRule, pod: &Pod) -> Option<String> {
    if let Some(wanted) = &rule.on_exit_codes {
        let (container, code) = failed_containers(pod).find(|(container, code)| {
            wanted.container_name.as_deref().is_none_or(|name| name == *container)
                && wanted.values.contains(code) == (wanted.operator == "In")
        })?;
        return Some(format!("Container {container} for pod {} failed with exit code {code}", pod.key()));
    }
    let pattern =
        rule.on_pod_conditions.iter().flatten().find(|pattern| {
            pod.condition(&pattern.type_).is_some_and(|condition| condition.status == pattern.status)
        })?;
    Some(format!("Pod {} has condition {}", pod.key(), pattern.type_))
}

/// The containers that ended with an exit code other than 0, and those codes.
pub(super) fn failed_containers(pod: &Pod) -> impl Iterator<Item = (&str, i32)> {
    containers(pod)
        .filter_map(|container| {
            Some((container.name.as_str(), container.state.as_ref()?.terminated.as_ref()?.exit_code))
        })
        .filter(|(_, code)| *code != 0)
}
