//! Affinities and topology spread constraints.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    names,
    tree::{Tree, string},
    validation::{Field, labels},
};

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn affinity(affinity: &Field) {
    let nodes = affinity.at("nodeAffinity");
    if let Some(required) = nodes.opt(REQUIRED) {
        required_nodes(&required);
    }
    for preferred in nodes.at(PREFERRED).items() {
        weight(&preferred);
        node_term(&preferred.at("preference"), false);
    }
    for pods in ["podAffinity", "podAntiAffinity"].map(|name| affinity.at(name)) {
        pods.at(REQUIRED).items().for_each(|term| pod_term(&term));
        for preferred in pods.at(PREFERRED).items() {
            weight(&preferred);
            pod_term(&preferred.at("podAffinityTerm"));
        }
    }
}

fn weight(term: &Field) {
    if !(1..=100).contains(&term.count("weight")) {
        term.at("weight").invalid("must be in the range 1-100");
    }
}

pub(in crate::kinds) fn required_nodes(selector: &Field) {
    let terms = selector.at("nodeSelectorTerms");
    terms.need_because("must have at least one node selector term");
    terms.items().for_each(|term| node_term(&term, true));
}

fn node_term(term: &Field, check_values: bool) {
    for requirement in term.at("matchExpressions").items() {
        let (operator, values) = (requirement.at("operator"), requirement.at("values"));
        if matches!(operator.str(), "Gt" | "Lt") {
            if values.len() != 1 {
                values.required("must be specified single value when `operator` is 'Lt' or 'Gt'");
            }
        } else if !labels::set_operator(&requirement) {
            operator.invalid("not a valid selector operator");
        }
        if check_values {
            labels::key_and_values(&requirement);
        } else {
            requirement.at("key").check(names::qualified_name);
        }
    }
    for requirement in term.at("matchFields").items() {
        let (key, operator, values) = (requirement.at("key"), requirement.at("operator"), requirement.at("values"));
        if !matches!(operator.str(), "In" | "NotIn") {
            operator.invalid("not a valid selector operator");
        } else if values.len() != 1 {
            values.required("must be only one value when `operator` is 'In' or 'NotIn' for node field selector");
        }
        if key.str() == "metadata.name" {
            values.items().for_each(|value| _ = value.check(names::dns_subdomain));
        } else {
            key.invalid("not a valid field selector key");
        }
    }
}

fn pod_term(term: &Field) {
    labels::selector(&term.at("labelSelector"));
    labels::selector(&term.at("namespaceSelector"));
    for namespace in term.at("namespace").with(term.dig("namespaces")).unindexed() {
        namespace.check(names::dns_label);
    }
    label_keys(term, "matchLabelKeys");
    label_keys(term, "mismatchLabelKeys");
    let mismatched: BTreeSet<_> = term.list("mismatchLabelKeys").iter().map(string).collect();
    for key in term.at("matchLabelKeys").items().filter(|key| mismatched.contains(key.str())) {
        key.invalid("exists in both matchLabelKeys and mismatchLabelKeys");
    }
    keys_not_in_selector(term);
    let key = term.at("topologyKey");
    key.need_because("can not be empty");
    key.check(names::qualified_name);
}

fn label_keys(term: &Field, list: &str) {
    let Some(keys) = term.opt(list) else { return };
    if term.has("labelSelector") {
        keys.items().for_each(|key| _ = key.check(names::qualified_name));
    } else {
        keys.forbidden("must not be specified when labelSelector is not set");
    }
}

/// Creating a pod adds one expression for each key, so a key is a duplicate only if the selector has it twice.
fn keys_not_in_selector(term: &Field) {
    let keys = term.list("matchLabelKeys");
    if keys.is_empty() {
        return;
    }
    let mut seen: BTreeSet<_> = term.pairs("labelSelector.matchLabels").map(|(key, _)| key).collect();
    let expressions = term.list("labelSelector.matchExpressions").iter().map(|expression| expression.text("key"));
    let mut repeated: BTreeSet<_> = expressions.filter(|key| !seen.insert(key)).collect();
    for (index, key) in keys.iter().enumerate().rev().filter(|(_, key)| repeated.remove(string(key))) {
        term.index(index).with(key).invalid("exists in both matchLabelKeys and labelSelector");
    }
}

pub(super) fn topology_spread(constraints: &Field) {
    let mut later = BTreeMap::<_, usize>::new();
    let identity = |constraint: &Field| {
        format!("{{{}, {}}}", constraint.text("topologyKey"), constraint.text("whenUnsatisfiable"))
    };
    for constraint in constraints.items() {
        *later.entry(identity(&constraint)).or_default() += 1;
    }
    for constraint in constraints.items() {
        constraint.at("maxSkew").at_least(1, "must be greater than zero");
        constraint.at("topologyKey").need_because("can not be empty");
        let action = constraint.at("whenUnsatisfiable");
        action.one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        let pair = identity(&constraint);
        if let Some(remaining) = later.get_mut(&pair).filter(|remaining| **remaining > 1) {
            *remaining -= 1;
            constraint.at("{topologyKey, whenUnsatisfiable}").with(&pair.into()).duplicate();
        }
        if let Some(domains) = constraint.opt("minDomains") {
            domains.at_least(1, "must be greater than zero");
            if action.str() != "DoNotSchedule" {
                domains.invalid(&format!(
                    "can only use minDomains if whenUnsatisfiable=DoNotSchedule, not {}",
                    action.str()
                ));
            }
        }
        constraint.at("nodeAffinityPolicy").one_of_if_set(&["Honor", "Ignore"]);
        constraint.at("nodeTaintsPolicy").one_of_if_set(&["Honor", "Ignore"]);
        label_keys(&constraint, "matchLabelKeys");
        keys_not_in_selector(&constraint);
        labels::selector(&constraint.at("labelSelector"));
    }
}
