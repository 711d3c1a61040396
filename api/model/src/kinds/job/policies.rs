//! A Job's `podFailurePolicy` and `successPolicy`, and the lists of indexes that the latter shares with the status.

use std::{collections::BTreeSet, ops::RangeInclusive};

use serde_json::Value;

use crate::{names, tree::Tree, validation::Field};

const MAX_RULES: usize = 20;

pub(super) fn on_failure(spec: &Field) {
    let rules = spec.at("podFailurePolicy.rules");
    rules.max_items(MAX_RULES);
    for rule in rules.items() {
        const ACTIONS: &[&str] = &["Count", "FailIndex", "FailJob", "Ignore"];
        let action = rule.at("action");
        if enumerated(&action, ACTIONS) && action.str() == "FailIndex" && !spec.has("backoffLimitPerIndex") {
            action.invalid("requires the backoffLimitPerIndex to be set");
        }
        if let Some(requirement) = rule.opt("onExitCodes") {
            exit_codes(&requirement, spec.dig("template.spec"));
        }
        let patterns = rule.at("onPodConditions");
        patterns.max_items(MAX_RULES);
        for pattern in patterns.items() {
            pattern.at("type").check(names::qualified_name);
            enumerated(&pattern.at("status"), &["False", "True", "Unknown"]);
        }
        match (rule.has("onExitCodes"), !patterns.is_empty()) {
            (true, true) => rule.inconsistent("specifying both OnExitCodes and OnPodConditions is not supported"),
            (false, false) => rule.inconsistent("specifying one of OnExitCodes and OnPodConditions is required"),
            _ => {}
        }
    }
}

fn enumerated(field: &Field, allowed: &[&str]) -> bool {
    if field.is_empty() {
        field.required(&format!("valid values: [\"{}\"]", allowed.join("\" \"")));
        return false;
    }
    field.one_of(allowed)
}

fn exit_codes(requirement: &Field, pod_spec: &Value) {
    enumerated(&requirement.at("operator"), &["In", "NotIn"]);
    if let Some(name) = requirement.opt("containerName")
        && ["containers", "initContainers"].iter().all(|list| pod_spec.find(list, "name", name.str()).is_none())
    {
        name.invalid("must be one of the container or initContainer names in the pod template");
    }
    let values = requirement.at("values");
    if values.is_empty() {
        values.invalid_as(Value::Null, "at least one value is required");
    }
    values.max_items(255);
    let mut seen = BTreeSet::new();
    for value in values.items() {
        if value.num() == 0 && requirement.text("operator") == "In" {
            value.invalid("must not be 0 for the In operator");
        }
        if !seen.insert(value.num()) {
            value.duplicate();
        }
    }
    if !values.items().is_sorted_by_key(|value| value.num()) {
        values.invalid("must be ordered");
    }
}

pub(super) fn on_success(spec: &Field) {
    let Some(policy) = spec.opt("successPolicy") else { return };
    let rules = policy.at("rules");
    rules.need_because("at least one rules must be specified when the successPolicy is specified");
    rules.max_items(MAX_RULES);
    let completions = spec.count("completions");
    for rule in rules.items() {
        if rule.is_empty() {
            rule.required("at least one of succeededCount or succeededIndexes must be specified");
        }
        let listed = rule.opt("succeededIndexes").map(|indexes| {
            indexes.max_bytes(64 << 10);
            let ranges = parse_indexes(indexes.str(), completions)
                .inspect_err(|cause| indexes.invalid(&format!("error parsing succeededIndexes: {cause}")));
            ranges.unwrap_or_default().iter().map(|range| range.end() - range.start() + 1).sum::<i64>()
        });
        let Some(count) = rule.opt("succeededCount") else { continue };
        count.non_negative();
        if count.num() > completions {
            count
                .invalid(&format!("must be less than or equal to {completions} (the number of specified completions)"));
        }
        if let Some(listed) = listed.filter(|listed| count.num() > *listed) {
            count.invalid(&format!(
                "must be less than or equal to {listed} (the number of indexes in the specified succeededIndexes field)"
            ));
        }
    }
}

/// Reads a list such as `1,3-5`, whose indexes must rise and stay below `completions`.
pub(super) fn parse_indexes(text: &str, completions: i64) -> Result<Vec<RangeInclusive<i64>>, String> {
    let mut ranges = Vec::<RangeInclusive<i64>>::new();
    let index = |text: &str| match text.parse::<i64>() {
        Ok(index) if index < completions => Ok(index),
        Ok(_) => Err(format!("too large index: {}", Value::from(text))),
        Err(_) => Err(format!("cannot convert string to integer for index: {}", Value::from(text))),
    };
    let rising = |before: i64, after: i64| match before < after {
        true => Ok(()),
        false => Err(format!("non-increasing order, previous: {before}, current: {after}")),
    };
    for fragment in text.split(',').filter(|_| !text.is_empty()) {
        let range = match fragment.split_once('-') {
            None => index(fragment)?..=index(fragment)?,
            Some((_, last)) if last.contains('-') => {
                return Err(format!(
                    "the fragment {} violates the requirement that an index interval can have at most two parts separated by '-'",
                    Value::from(fragment)
                ));
            }
            Some((first, last)) => {
                let (first, last) = (index(first)?, index(last)?);
                rising(first, last)?;
                first..=last
            }
        };
        if let Some(previous) = ranges.last() {
            rising(*previous.end(), *range.start())?;
        }
        ranges.push(range);
    }
    Ok(ranges)
}
