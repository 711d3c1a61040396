//! The rules of a Job's spec.

use serde_json::Value;

use super::{is_indexed, policies};
use crate::{
    kinds::{domain_path, pod, workload},
    tree::Tree,
    validation::{Field, labels},
};

/// These keep the lists of indexes in a Job's status small.
const MAX_INDEXED: i64 = 100_000;
const MAX_WITH_MANY_COMPLETIONS: i64 = 10_000;

pub(super) fn may_lose_indexes(spec: &Value) -> bool {
    is_indexed(spec) && spec.count("completions") > MAX_INDEXED && spec.count("parallelism") > MAX_WITH_MANY_COMPLETIONS
}

pub(super) fn validate(spec: &Field) {
    validate_template_spec(spec);
    match spec.opt("selector") {
        Some(selector) => labels::selector(&selector),
        None => spec.at("selector").required(""),
    }
    workload::selects_its_template(spec);
}

/// All but the selector. In a CronJob, the fields that a Job gets by default may be absent.
pub(in crate::kinds) fn validate_template_spec(spec: &Field) {
    spec.all_non_negative(&[
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
        "maxFailedIndexes",
    ]);
    if spec.has("maxFailedIndexes") && !spec.has("backoffLimitPerIndex") {
        spec.at("backoffLimitPerIndex").required("when maxFailedIndexes is specified");
    }
    if let Some(manager) = spec.opt("managedBy") {
        domain_path::validate(&manager);
        manager.max_bytes(63);
    }
    let known_mode = spec.at("completionMode").one_of_if_set(&["NonIndexed", "Indexed"]);
    if is_indexed(spec) {
        indexed(spec);
    } else {
        let names: &[_] = if known_mode {
            &["backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"]
        } else {
            &["successPolicy"]
        };
        for field in names.iter().filter_map(|name| spec.opt(name)) {
            field.invalid("requires indexed completion mode");
        }
    }
    policies::on_failure(spec);
    let has_failure_policy = spec.has("podFailurePolicy");
    spec.at("podReplacementPolicy").one_of_if_set(if has_failure_policy {
        &["Failed"]
    } else {
        &["Failed", "TerminatingOrFailed"]
    });

    pod::validate_template(&spec.at("template"));
    let restart = spec.at("template.spec.restartPolicy");
    if restart.str() == "Always" {
        // That is the default, so most likely the field was left out.
        restart.required("valid values: \"OnFailure\", \"Never\"");
    } else if restart.one_of(&["OnFailure", "Never"]) && has_failure_policy && restart.str() != "Never" {
        restart.invalid("only \"Never\" is supported when podFailurePolicy is specified");
    }
}

fn indexed(spec: &Field) {
    let (completions, parallelism, max_failed) =
        (spec.at("completions"), spec.at("parallelism"), spec.at("maxFailedIndexes"));
    let at_most = |field: &Field, max: i64, when: &str| {
        if field.num() > max {
            field.invalid(&format!("must be less than or equal to {max}{when}"));
        }
    };
    if completions.is_null() {
        completions.required("when completion mode is Indexed");
    } else if !max_failed.is_null() && max_failed.num() > completions.num() {
        max_failed.invalid("must be less than or equal to completions");
    }
    at_most(&parallelism, MAX_INDEXED, " when completion mode is Indexed");
    at_most(&max_failed, MAX_INDEXED, "");
    if completions.num() > MAX_INDEXED && spec.has("backoffLimitPerIndex") {
        if max_failed.is_null() {
            max_failed.required(&format!("must be specified when completions is above {MAX_INDEXED}"));
        }
        let when = format!(" when completions are above {MAX_INDEXED} and used with backoff limit per index");
        at_most(&parallelism, MAX_WITH_MANY_COMPLETIONS, &when);
        at_most(&max_failed, MAX_WITH_MANY_COMPLETIONS, &when);
    }
    policies::on_success(spec);
}
