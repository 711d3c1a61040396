//! Updates of a Job's status: counts only grow, and a Job ends once, in order, with no pod left unaccounted for.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{holds, is_indexed, policies::parse_indexes};
use crate::{tree::Tree, validation::Field};

pub(super) fn validate(job: &Field, old: &Value) {
    let status = job.at("status");
    counts(&status, job.dig("spec"), old.dig("status"));
    indexes(&status, job.dig("spec"), old.dig("status"));
    conditions(job, old);
    times(job, old);
    if holds(job, "Complete") || holds(job, "Failed") {
        for name in ["active", "terminating"].into_iter().filter(|name| status.count(name) > 0) {
            status.at(name).invalid(&format!("{name}>0 is invalid for finished job"));
        }
        let never_ran = job.flag("spec.suspend") && job.int("spec.completions") == Some(0);
        if !status.has("startTime") && !never_ran {
            status.at("startTime").required("startTime is required for finished job");
        }
        if let Some(uncounted) = status.opt("uncountedTerminatedPods").filter(|uncounted| !uncounted.is_empty()) {
            uncounted.invalid("uncountedTerminatedPods needs to be empty for finished job");
        }
    }
}

fn counts(status: &Field, spec: &Value, old: &Value) {
    status.all_non_negative(&["active", "succeeded", "failed", "ready", "terminating"]);
    let mut seen = BTreeSet::new();
    for list in ["uncountedTerminatedPods.succeeded", "uncountedTerminatedPods.failed"] {
        for uid in status.at(list).items() {
            if uid.is_empty() {
                uid.invalid("must not be empty");
            } else {
                uid.unique(&mut seen);
            }
        }
    }
    if status.has("ready") && status.count("ready") > status.count("active") {
        status.at("ready").invalid("cannot set more ready pods than active");
    }
    // Scaling down such a Job forgets the successes of the indexes that it loses.
    let elastic = is_indexed(spec) && spec.dig("completions") == spec.dig("parallelism");
    for (name, may_fall) in [("failed", false), ("succeeded", elastic)] {
        if !may_fall && status.count(name) < old.count(name) {
            status.at(name).invalid_as(status.count(name), &format!("cannot decrease the {name} counter"));
        }
    }
}

fn indexes(status: &Field, spec: &Value, old: &Value) {
    let (completed, failed) = (status.at("completedIndexes"), status.at("failedIndexes"));
    if !completed.is_empty() && !is_indexed(spec) {
        completed.invalid("cannot set non-empty completedIndexes when non-indexed completion mode");
    }
    if !failed.is_null() && !spec.has("backoffLimitPerIndex") {
        failed.invalid("cannot set non-null failedIndexes when backoffLimitPerIndex is null");
    }
    let Some(completions) = spec.int("completions") else { return };
    let [completed, failed_ranges] = ["completedIndexes", "failedIndexes"].map(|name| {
        parse_indexes(status.text(name), completions).unwrap_or_else(|cause| {
            // A list written before the Job was scaled down may stay as it is.
            if status.dig(name) != old.dig(name) {
                status.at(name).invalid(&format!("error parsing {name}: {cause}"));
            }
            Vec::new()
        })
    });
    let shared = failed_ranges.iter().find_map(|failed| {
        let next = completed.get(completed.partition_point(|range| range.end() < failed.start()))?;
        (next.start() <= failed.end()).then(|| *next.start().max(failed.start()))
    });
    if let Some(index) = shared {
        failed.invalid(&format!("failedIndexes and completedIndexes overlap at index: {index}"));
    }
}

fn conditions(job: &Field, old: &Value) {
    let refuse = |detail: &str| job.at("status.conditions").inconsistent(detail);
    let [complete, failed, failing, succeeding] =
        ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"].map(|condition| holds(job, condition));
    let was_succeeding = holds(old, "SuccessCriteriaMet");
    for (broken, detail) in [
        (complete && failed, "cannot set Complete=True and Failed=true conditions"),
        (complete && failing, "cannot set Complete=True and FailureTarget=true conditions"),
        (failed && !failing, "cannot set Failed=True condition without the FailureTarget=true condition"),
        (complete && !succeeding, "cannot set Complete=True condition without the SuccessCriteriaMet=true condition"),
        (succeeding && failed, "cannot set SuccessCriteriaMet=True and Failed=true conditions"),
        (succeeding && failing, "cannot set SuccessCriteriaMet=True and FailureTarget=true conditions"),
        (was_succeeding && !succeeding, "cannot disable the SuccessCriteriaMet=True condition"),
    ] {
        if broken {
            refuse(detail);
        }
    }
    for condition in ["Failed", "Complete", "FailureTarget"] {
        if holds(old, condition) && !holds(job, condition) {
            refuse(&format!("cannot disable the terminal {condition}=True condition"));
        }
    }
}

fn times(job: &Field, old: &Value) {
    let (start, end) = (job.at("status.startTime"), job.at("status.completionTime"));
    match (holds(job, "Complete"), end.is_null()) {
        (true, true) => end.required("completionTime is required for Complete jobs"),
        (false, false) => end.invalid("cannot set completionTime when there is no Complete=True condition"),
        _ => {}
    }
    if job.time("status.completionTime").is_some_and(|end| Some(end) < job.time("status.startTime")) {
        end.invalid("must be equal to or after `startTime`");
    }
    if old.has("status.completionTime") && !end.is_null() {
        end.immutable(old.dig("status.completionTime"));
    }
    let resuming = holds(old, "Suspended") && !holds(job, "Suspended");
    if old.has("status.startTime")
        && start.value != old.dig("status.startTime")
        && !job.flag("spec.suspend")
        && !resuming
    {
        start.required("startTime cannot be removed for unsuspended job");
    }
}
