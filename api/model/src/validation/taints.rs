//! Taints and tolerations.

use std::collections::BTreeSet;

use super::{Field, FieldErrorKind};
use crate::{names, tree::Tree};

const EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

pub(crate) fn taints(taints: &Field) {
    let mut seen = BTreeSet::new();
    for taint in taints.items() {
        taint.at("key").check(names::qualified_name);
        label_value(&taint.at("value"));
        taint.at("effect").need_one_of(EFFECTS);
        if !seen.insert((taint.value.text("key"), taint.value.text("effect"))) {
            taint.report(FieldErrorKind::Duplicate, Some(taint.value), "taints must be unique by key and effect pair");
        }
    }
}

pub(crate) fn tolerations(tolerations: &Field) {
    for toleration in tolerations.items() {
        let (operator, effect) = (toleration.at("operator"), toleration.at("effect"));
        toleration.at("key").check_if_set(names::qualified_name);
        if !toleration.has("key") && operator.str() != "Exists" {
            operator
                .invalid("operator must be Exists when `key` is empty, which means \"match all values and all keys\"");
        }
        if toleration.has("tolerationSeconds") && effect.str() != "NoExecute" {
            effect.invalid("effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        let value = operator.with(toleration.dig("value"));
        match operator.str() {
            "" | "Equal" => label_value(&value),
            "Exists" if value.is_empty() => {}
            "Exists" => value.invalid("value must be empty when `operator` is 'Exists'"),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        effect.one_of_if_set(EFFECTS);
    }
}

fn label_value(value: &Field) {
    let complaints = names::label_value(value.str());
    if !complaints.is_empty() {
        value.invalid(&complaints.join(";"));
    }
}
