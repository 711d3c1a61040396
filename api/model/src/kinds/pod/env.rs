//! Environment variables, and the downward API references that they share with volumes.

use crate::{
    names,
    tree::Tree,
    validation::{Field, formats, labels, metadata},
};

const ENV_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
pub(super) const VOLUME_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
/// Fields that Kubernetes knows by name but does not offer to containers.
const OTHER_FIELDS: &[&str] = &["spec.restartPolicy", "spec.schedulerName", "status.phase"];
const RESOURCES: &[&str] = &[
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];
const BYTE_DIVISORS: &[&str] = &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];

pub(super) fn validate(container: &Field) {
    for variable in container.at("env").items() {
        variable.at("name").need_valid(variable_name);
        if let Some(source) = variable.opt("valueFrom") {
            value_source(&source, variable.has("value"));
        }
    }
    let sources = container.at("envFrom");
    for source in sources.items() {
        source.at("prefix").check_if_set(variable_name);
        let mut given = 0;
        for reference in ["configMapRef", "secretRef"].into_iter().filter_map(|name| source.opt(name)) {
            given += 1;
            reference.at("name").need_valid(|name| metadata::as_prefix(name, names::dns_subdomain));
        }
        match given {
            0 => sources.invalid_as("", "must specify one of: `configMapRef` or `secretRef`"),
            1 => {}
            _ => sources.invalid_as("", "may not have more than one field specified at a time"),
        }
    }
}

fn variable_name(name: &str) -> Vec<String> {
    formats::unless(
        name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'='),
        "a valid environment variable name must consist only of printable ASCII characters other than '='",
    )
}

fn value_source(source: &Field, has_value: bool) {
    if let Some(reference) = source.opt("fieldRef") {
        field_reference(&reference, ENV_FIELDS);
    }
    if let Some(reference) = source.opt("resourceFieldRef") {
        resource_reference(&reference);
    }
    for reference in ["configMapKeyRef", "secretKeyRef"].into_iter().filter_map(|name| source.opt(name)) {
        reference.at("name").check(names::dns_subdomain);
        reference.at("key").need_valid(names::config_key);
    }
    let complaint = match source.len() {
        0 => "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
        _ if has_value => "may not be specified when `value` is not empty",
        1 => return,
        _ => "may not have more than one field specified at a time",
    };
    source.invalid_as("", complaint);
}

pub(super) fn field_reference(reference: &Field, allowed: &[&str]) {
    let (version, path) = (reference.at("apiVersion"), reference.at("fieldPath"));
    if !version.need() || !path.need() {
        return;
    }
    let unknown = |cause: String| path.invalid(&format!("error converting fieldPath: {cause}"));
    if version.str() != "v1" {
        return unknown(format!("unsupported pod version: {}", version.str()));
    }
    match path.str().strip_suffix("']").and_then(|rest| rest.split_once("['")).filter(|(map, _)| !map.is_empty()) {
        Some(("metadata.annotations", key)) => _ = reference.check_text(key, labels::annotation_key),
        Some(("metadata.labels", key)) => _ = reference.check_text(key, names::qualified_name),
        Some(_) => unknown(format!("field label does not support subscript: {}", path.str())),
        None => {
            let name = if path.str() == "spec.host" { "spec.nodeName" } else { path.str() };
            if [ENV_FIELDS, VOLUME_FIELDS, OTHER_FIELDS].iter().all(|fields| !fields.contains(&name)) {
                unknown(format!("field label not supported: {name}"));
            } else if !allowed.contains(&name) {
                path.unsupported(allowed);
            }
        }
    }
}

pub(super) fn resource_reference(reference: &Field) {
    let resource = reference.at("resource");
    let name =
        ["limits.", "requests."].into_iter().find_map(|prefix| resource.str().strip_prefix(prefix)).unwrap_or("");
    let huge_pages = name.starts_with("hugepages-");
    if !huge_pages {
        resource.need_one_of(RESOURCES);
    }
    let (noun, divisors) = match name {
        "cpu" => ("cpu", &["1m", "1"][..]),
        "memory" => ("memory", BYTE_DIVISORS),
        "ephemeral-storage" => ("local ephemeral storage", BYTE_DIVISORS),
        _ if huge_pages => ("hugepages", BYTE_DIVISORS),
        _ => return,
    };
    let divisor = reference.at("divisor");
    if !matches!(divisor.str(), "" | "0") && !divisors.contains(&divisor.str()) {
        let listed = divisors.join(if name == "cpu" { " and " } else { ", " });
        divisor.invalid_as(
            resource.str(),
            &format!("only divisor's values {listed} are supported with the {noun} resource"),
        );
    }
}
