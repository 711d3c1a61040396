//! Ingress.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{SHOWN, addresses, ingress_class::reference};
use crate::{
    kinds::rules::Rules,
    names,
    table::{Column, age_cell, name_cell, or_else, or_none},
    tree::Tree,
    validation::{Field, formats, metadata},
};

pub(super) struct Ingress;

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const WILDCARD: &str = "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain, which \
    must consist of lower case alphanumeric characters, '-' or '.' and end with an alphanumeric character (e.g. \
    '*.example.com', regex used for validation is \
    '\\*\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";

impl Rules for Ingress {
    fn counts_generations(&self) -> bool {
        true
    }

    fn prepare_create(&self, object: &mut Value, _: Timestamp) {
        object.put("status", json!({"loadBalancer": {}}));
    }

    fn validate(&self, object: &Field) {
        let spec = object.at("spec");
        if !spec.has("rules") && !spec.has("defaultBackend") {
            spec.invalid_as(Value::Null, "either `defaultBackend` or `rules` must be specified");
        }
        if let Some(default) = spec.opt("defaultBackend") {
            backend(&default);
        }
        for rule in spec.at("rules").items() {
            rule.at("host").check_if_set(addresses::not_an_address);
            rule.at("host").check_if_set(host);
            if let Some(http) = rule.opt("http") {
                http.at("paths").need();
                http.at("paths").items().for_each(|item| route(&item));
            }
        }
        for tls in spec.at("tls").items() {
            tls.at("hosts").items().for_each(|name| _ = name.check(host));
            tls.at("secretName").check_if_set(names::dns_subdomain);
        }
        spec.at("ingressClassName").check_if_set(names::dns_subdomain);
    }

    fn validate_create(&self, object: &Field) {
        let (annotated, class) =
            (&object["metadata"]["annotations"][CLASS_ANNOTATION], object.dig("spec.ingressClassName"));
        if !annotated.is_null() && !class.is_null() && annotated != class {
            let annotations = object.at("annotations");
            let why = "must match `ingressClassName` when both are specified";
            annotations.at(CLASS_ANNOTATION).with(annotated).invalid(why);
        }
    }

    fn validate_update(&self, new: &Field, _: &Value) {
        metadata::name_prefix(&new.at("metadata"), self.name_format());
    }

    fn validate_status(&self, new: &Field, _: &Value) {
        for point in new.at("status.loadBalancer.ingress").items() {
            point.at("ip").check_if_set(formats::ip);
            point.at("hostname").check_if_set(names::dns_subdomain);
            point.at("hostname").check_if_set(addresses::not_an_address);
        }
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        let is_annotated = object["metadata"]["annotations"][CLASS_ANNOTATION].is_string();
        // Only a new object is warned of, and every change of the spec raises the generation.
        if is_annotated && !object.has("spec.ingressClassName") && object.count("metadata.generation") <= 1 {
            vec![format!("annotation {CLASS_ANNOTATION:?} is deprecated, please use 'spec.ingressClassName' instead")]
        } else {
            Vec::new()
        }
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::NAME,
                Column::text("Class", "The IngressClass that serves it."),
                Column::text("Hosts", "The host names that its rules match."),
                Column::text("Address", "Where its load balancer listens."),
                Column::text("Ports", "The ports that are open for it."),
                Column::AGE,
            ]
        }
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        vec![
            name_cell(object),
            or_none(object.text("spec.ingressClassName")),
            or_else(&hosts_cell(object.list("spec.rules")), "*"),
            balancer_addresses(object).join(",").into(),
            if object.has("spec.tls") { "80, 443" } else { "80" }.into(),
            age_cell(object, now),
        ]
    }
}

/// What the status of an Ingress or a Service gives as the load balancer's addresses, sorted.
pub(super) fn balancer_addresses(object: &Value) -> Vec<&str> {
    let points = object.list("status.loadBalancer.ingress").iter();
    let all: BTreeSet<_> = points.filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str())).collect();
    all.into_iter().collect()
}

/// Rules without a host are not shown, but count among the others.
fn hosts_cell(rules: &[Value]) -> String {
    let mut rest = rules.iter();
    let shown: Vec<_> = rest.by_ref().filter_map(|rule| rule["host"].as_str()).take(SHOWN).collect();
    match rest.len() {
        0 => shown.join(","),
        _ => format!("{} + {} more...", shown.join(","), rules.len() - SHOWN),
    }
}

fn host(name: &str) -> Vec<String> {
    if !name.contains('*') {
        return names::dns_subdomain(name);
    }

    let is_wildcard = name.strip_prefix("*.").is_some_and(|domain| names::dns_subdomain(domain).is_empty());
    [formats::unless(name.len() <= 253, "must be no more than 253 characters"), formats::unless(is_wildcard, WILDCARD)]
        .concat()
}

fn route(route: &Field) {
    let (path, how) = (route.at("path"), route.at("pathType"));
    if how.is_null() {
        return how.required("pathType must be specified");
    }
    let is_literal = matches!(how.str(), "Exact" | "Prefix");
    let is_known = how.one_of(&["Exact", "ImplementationSpecific", "Prefix"]);
    if is_known && (is_literal || !path.is_empty()) && !path.str().starts_with('/') {
        path.invalid("must be an absolute path");
    }
    if is_literal {
        for part in ["//", "/./", "/../", "%2f", "%2F"].into_iter().filter(|part| path.str().contains(part)) {
            path.invalid(&format!("must not contain '{part}'"));
        }
        for end in ["/..", "/."].into_iter().filter(|end| path.str().ends_with(end)) {
            path.invalid(&format!("cannot end with '{end}'"));
        }
    }
    backend(&route.at("backend"));
}

fn backend(backend: &Field) {
    match (backend.opt("resource"), backend.opt("service")) {
        (Some(_), Some(_)) => backend.invalid_as("", "cannot set both resource and service backends"),
        (None, None) => backend.invalid_as("", "resource or service backend is required"),
        (Some(resource), None) => reference(&resource),
        (None, Some(service)) => {
            service.at("name").need_valid(names::dns_1035_label);
            match (service.opt("port.name"), service.opt("port.number")) {
                (Some(_), Some(_)) => backend.invalid_as("", "cannot set both port name & port number"),
                (None, None) => backend.required("port name or number is required"),
                (Some(name), None) => _ = name.check(formats::port_name),
                (None, Some(number)) => number.between(1, 65535),
            }
        }
    }
}
