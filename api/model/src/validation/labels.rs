//! Labels, annotations and label selectors.

use super::Field;
use crate::{names, tree::Tree};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(crate) fn labels(labels: &Field) {
    for (key, value) in labels.entries() {
        labels.check_text(key, names::qualified_name);
        labels.check_text(value.str(), names::label_value);
    }
}

pub(crate) fn annotation_key(key: &str) -> Vec<String> {
    names::qualified_name(&key.to_lowercase())
}

pub(crate) fn annotations(annotations: &Field) {
    let mut bytes = 0;
    for (key, value) in annotations.entries() {
        annotations.check_text(key, annotation_key);
        bytes += key.len() + value.len();
    }
    if bytes > MAX_ANNOTATION_BYTES {
        annotations.too_long(MAX_ANNOTATION_BYTES);
    }
}

pub(crate) fn selector(selector: &Field) {
    labels(&selector.at("matchLabels"));
    for requirement in selector.at("matchExpressions").items() {
        if !set_operator(&requirement) {
            requirement.at("operator").invalid("not a valid selector operator");
        }
        key_and_values(&requirement);
    }
}

/// Checks the values against the operator, if it is one of the four that every selector has. False if it is not.
pub(crate) fn set_operator(requirement: &Field) -> bool {
    let values = requirement.at("values");
    match requirement.text("operator") {
        "In" | "NotIn" => _ = values.need_because("must be specified when `operator` is 'In' or 'NotIn'"),
        "Exists" | "DoesNotExist" if values.is_empty() => {}
        "Exists" | "DoesNotExist" => {
            values.forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
        }
        _ => return false,
    }
    true
}

pub(crate) fn key_and_values(requirement: &Field) {
    requirement.at("key").check(names::qualified_name);
    for value in requirement.at("values").items() {
        value.check(names::label_value);
    }
}
