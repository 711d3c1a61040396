//! The resources of a pod as a whole: `spec.resources`, how it relates to the containers', and the QoS class.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{containers, is_sidecar};
use crate::{
    quantity::Quantity,
    tree::{Tree, quantity},
    validation::{
        Field,
        resources::{self, Scope, is_huge_pages, is_pod_level},
    },
};

const REQUESTS: &str = "resources.requests";
const LIMITS: &str = "resources.limits";

fn amount(holder: &Value, list: &str, name: &str) -> Option<Quantity> {
    quantity(holder.dig(list).get(name)?)
}

fn sum(a: Option<Quantity>, b: Option<Quantity>) -> Option<Quantity> {
    a.zip(b).and_then(|(a, b)| a.checked_add(b)).or(a.max(b))
}

/// The most of one resource that the containers hold at any one time; None if none names it.
fn peak(spec: &Value, list: &str, name: &str) -> Option<Quantity> {
    let (mut running, mut peak) = (None, None);
    for container in spec.list("initContainers") {
        let with_this = sum(running, amount(container, list, name));
        peak = peak.max(with_this);
        if is_sidecar(container) {
            running = with_this;
        }
    }
    spec.list("containers").iter().map(|container| amount(container, list, name)).fold(running, sum).max(peak)
}

/// Requests each limited resource that has no request.
pub(super) fn request_limits(holder: &mut Value) {
    let missing = holder.pairs(LIMITS).filter(|(name, _)| holder.dig(REQUESTS).get(name).is_none());
    for (name, limit) in missing.map(|(name, limit)| (name.to_owned(), limit.clone())).collect::<Vec<_>>() {
        holder.put_entry(REQUESTS, &name, limit);
    }
}

pub(super) fn set_defaults(spec: &mut Value) {
    if !spec.has(LIMITS) && !spec.has(REQUESTS) {
        return;
    }
    let limited = containers(spec).flat_map(|container| container.pairs(LIMITS)).map(|(name, _)| name);
    let page_sizes: BTreeSet<_> = limited.filter(|name| is_huge_pages(name)).map(str::to_owned).collect();
    for name in page_sizes {
        if spec.dig(REQUESTS).get(&name).is_none() {
            default_to_peak(spec, LIMITS, &name);
        }
    }
    if spec.has(LIMITS) {
        default_to_peak(spec, REQUESTS, "cpu");
        default_to_peak(spec, REQUESTS, "memory");
        let unsupported = spec.pairs(LIMITS).any(|(name, _)| !is_pod_level(name));
        if !unsupported {
            request_limits(spec);
        }
    }
}

fn default_to_peak(spec: &mut Value, list: &str, name: &str) {
    if spec.dig(list).get(name).is_none()
        && let Some(peak) = peak(spec, list, name)
    {
        spec.put_entry(list, name, peak.to_string());
    }
}

pub(super) fn validate(spec: &Field) {
    let Some(own) = spec.opt("resources") else { return };
    if spec.text("os.name") == "windows" {
        return own.forbidden("may not be set for a windows pod");
    }
    own.at("claims").forbid_if_set("claims may not be set for Resources at pod-level");
    resources::requirements(&own, Scope::Pod);
    for (list, word) in [(REQUESTS, "requests"), (LIMITS, "limits")] {
        let amounts = own.at(word);
        for (name, field) in
            amounts.entries().filter(|(name, _)| is_pod_level(name) && (list == REQUESTS || is_huge_pages(name)))
        {
            if let Some(peak) = peak(spec, list, name).filter(|peak| Some(*peak) > quantity(&field)) {
                field.invalid(&format!("must be greater than or equal to aggregate container {word} of {peak}"));
            }
        }
    }
    for container in own.at("containers").with(spec.dig("containers")).items() {
        for (name, limit) in container.with(container.dig(LIMITS)).entries() {
            if let Some(most) = amount(spec, LIMITS, name).filter(|most| quantity(&limit) > Some(*most)) {
                limit.at("limits").with(&limit).invalid(&format!("must be less than or equal to pod limits of {most}"));
            }
        }
    }
}

pub(super) fn qos_class(spec: &Value) -> &'static str {
    let holders: Vec<_> = if spec.has("resources") { vec![spec] } else { containers(spec).collect() };
    let (mut any, mut guaranteed) = (false, true);
    for holder in holders {
        for name in ["cpu", "memory"] {
            let [request, limit] =
                [REQUESTS, LIMITS].map(|list| amount(holder, list, name).filter(|amount| amount.milli() > 0));
            any |= request.or(limit).is_some();
            guaranteed &= limit.is_some() && request == limit;
        }
    }
    match (any, guaranteed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}
