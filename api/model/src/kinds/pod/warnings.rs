//! What Kubernetes accepts in a pod but warns of: deprecated spellings, and likely mistakes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    annotations::{APP_ARMOR_PREFIX, POD_SECCOMP, SECCOMP_PREFIX, profile},
    each_container, overlaps,
    placement::{PREFERRED, REQUIRED},
};
use crate::{
    names,
    tree::{Tree, quantity, string},
    validation::{Field, address_warnings, notes},
};

/// Each with the release that deprecated it, and its replacement.
const OLD_NODE_LABELS: [(&str, &str, &str); 5] = [
    ("beta.kubernetes.io/arch", "1.14", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "1.14", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "1.17", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "1.17", "topology.kubernetes.io/zone"),
    ("beta.kubernetes.io/instance-type", "1.17", "node.kubernetes.io/instance-type"),
];
/// Each with the release that deprecated it, and the one that removed it.
const OLD_VOLUMES: [(&str, &str, &str); 8] = [
    ("photonPersistentDisk", "1.11", "1.16"),
    ("scaleIO", "1.16", "1.22"),
    ("flocker", "1.22", "1.25"),
    ("storageos", "1.22", "1.25"),
    ("quobyte", "1.22", "1.25"),
    ("glusterfs", "1.25", "1.26"),
    ("cephfs", "1.28", "1.31"),
    ("rbd", "1.28", "1.31"),
];

/// For a name that becomes part of `what`, such as "the Pod's hostname".
pub(in crate::kinds) fn name_warning(object: &Value, what: &str) -> Option<String> {
    let complaints = names::dns_label(object.text("metadata.name"));
    (!complaints.is_empty()).then(|| {
        format!(
            "metadata.name: this is used in {what}, which can result in surprising behavior; a DNS label is recommended: [{}]",
            complaints.join(" ")
        )
    })
}

pub(super) fn pod_warnings(pod: &Value) -> Vec<String> {
    let (name, fields) = (name_warning(pod, "the Pod's hostname"), notes(pod, &|pod| warn(pod, false)));
    name.into_iter().chain(fields).chain(overlaps::volume_files(pod.dig("spec"))).collect()
}

pub(in crate::kinds) fn template_warnings(object: &Value) -> Vec<String> {
    template_warnings_at(object, "spec.template")
}

pub(in crate::kinds) fn template_warnings_at(object: &Value, path: &str) -> Vec<String> {
    let mut warnings = notes(object, &|object| warn(&object.at(path), true));
    warnings.extend(overlaps::volume_files(object.dig(path).dig("spec")));
    warnings
}

fn warn(pod: &Field, is_template: bool) {
    let spec = pod.at("spec");
    placement(&spec);
    for volume in spec.at("volumes").items() {
        for list in ["requests", "limits"] {
            fractional_bytes(&volume.at("ephemeral.volumeClaimTemplate.spec.resources").at(list), &["storage"]);
        }
        if let Some(source) = volume.opt("gitRepo") {
            source.note("deprecated in v1.11, and disabled by default in v1.33+");
        }
        old_volume_sources(&volume, &[]);
    }
    fractional_bytes(&spec.at("overhead"), &["memory", "ephemeral-storage"]);
    spec.at("dnsConfig.nameservers").items().for_each(|server| address_warnings::ip(&server));
    spec.at("hostAliases").items().for_each(|alias| address_warnings::ip(&alias.at("ip")));
    repeats(&spec.at("hostAliases"), "ip");
    repeats(&spec.at("imagePullSecrets"), "name");
    for secret in spec.at("imagePullSecrets").items().filter(|secret| !secret.has("name")) {
        secret.at("name").note("invalid empty name \"\"");
    }
    annotations(&pod.at("metadata.annotations"), &spec, is_template);
    each_container(&spec, &mut |container| {
        for list in ["resources.limits", "resources.requests"] {
            fractional_bytes(&container.at(list), &["memory", "ephemeral-storage"]);
        }
        hidden_variables(&container.at("env"));
    });
    overlaps::ports(&spec);
    if spec.count("terminationGracePeriodSeconds") < 0 {
        spec.at("terminationGracePeriodSeconds")
            .note("must be >= 0; negative values are invalid and will be treated as 1");
    }
}

pub(in crate::kinds) fn old_volume_sources(volume: &Field, except: &[&str]) {
    for (name, deprecated, removed) in OLD_VOLUMES {
        if volume.has(name) && !except.contains(&name) {
            volume
                .at(if name == "storageos" { "storageOS" } else { name })
                .note(&format!("deprecated in v{deprecated}, non-functional in v{removed}+"));
        }
    }
}

pub(in crate::kinds) fn fractional_bytes(amounts: &Field, names: &[&str]) {
    for amount in names.iter().map(|name| amounts.key(name)) {
        if quantity(&amount).is_some_and(|bytes| !bytes.is_integer()) {
            amount.note(&format!("fractional byte value {} is invalid, must be an integer", amount.value));
        }
    }
}

fn repeats(list: &Field, name: &str) {
    let mut seen = BTreeSet::new();
    for item in list.items().filter(|item| !seen.insert(item.value.text(name))) {
        item.at(name).note(&format!("duplicate {name} {}", Value::from(item.text(name))));
    }
}

fn hidden_variables(variables: &Field) {
    let mut seen = BTreeSet::new();
    for variable in variables.items().filter(|variable| !seen.insert(variable.value.text("name"))) {
        let (value, earlier) = (variable.text("value"), format!("$({})", variable.text("name")));
        if value != earlier && value.contains(&earlier) {
            continue;
        }
        variable.note(&format!(
            "hides previous definition of {}, which may be dropped when using apply",
            variable.dig("name")
        ));
    }
}

pub(in crate::kinds) fn old_node_label(key: &str) -> Option<String> {
    if key == "node-role.kubernetes.io/master" {
        return Some("use \"node-role.kubernetes.io/control-plane\" instead".to_owned());
    }
    let (_, release, replacement) = OLD_NODE_LABELS.into_iter().find(|label| label.0 == key)?;
    Some(format!("deprecated since v{release}; use \"{replacement}\" instead"))
}

pub(in crate::kinds) fn old_label_key(key: &Field) {
    if let Some(advice) = old_node_label(key.str()) {
        key.note(&format!("{} is {advice}", key.str()));
    }
}

fn placement(spec: &Field) {
    for (key, entry) in spec.at("nodeSelector").entries() {
        old_node_label(key).inspect(|advice| entry.note(advice));
    }
    let term =
        |term: &Field| term.at("matchExpressions").items().for_each(|expression| old_label_key(&expression.at("key")));
    let nodes = spec.at("affinity.nodeAffinity");
    nodes.at(REQUIRED).at("nodeSelectorTerms").items().for_each(|item| term(&item));
    for weighted in nodes.at(PREFERRED).items() {
        term(&weighted.at("preference"));
        for expression in weighted.at("preference.matchExpressions").items() {
            for value in expression.at("values").items() {
                for complaint in names::label_value(value.str()) {
                    value.note(&format!("{} is invalid, {complaint}", value.str()));
                }
            }
        }
    }
    for pods in ["affinity.podAffinity", "affinity.podAntiAffinity"].map(|path| spec.at(path)) {
        pods.at(REQUIRED).items().for_each(|term| selects_no_pod(&term));
        pods.at(PREFERRED).items().for_each(|term| selects_no_pod(&term.at("podAffinityTerm")));
    }
    for constraint in spec.at("topologySpreadConstraints").items() {
        old_label_key(&constraint.at("topologyKey"));
        selects_no_pod(&constraint);
    }
}

fn selects_no_pod(term: &Field) {
    if !term.has("labelSelector") {
        term.at("labelSelector").note("a null labelSelector results in matching no pod");
    }
}

fn annotations(annotations: &Field, spec: &Value, is_template: bool) {
    for (key, entry) in annotations.entries() {
        let context_of = |prefix| {
            let name = key.strip_prefix(prefix)?;
            super::containers(spec)
                .find(|container| container.text("name") == name)
                .map(|found| found.dig("securityContext"))
        };
        let seccomp = if key == POD_SECCOMP { Some(spec.dig("securityContext")) } else { context_of(SECCOMP_PREFIX) };
        if seccomp.is_some_and(|context| !context.has("seccompProfile")) {
            entry.note("non-functional in v1.27+; use the \"seccompProfile\" field instead");
        } else if let Some(context) = context_of(APP_ARMOR_PREFIX) {
            let inherited = profile(string(&entry)).as_ref() == Some(spec.dig("securityContext.appArmorProfile"));
            let overridden = is_template && context.has("appArmorProfile");
            if !inherited && !overridden {
                entry.note("deprecated since v1.30; use the \"appArmorProfile\" field instead");
            }
        } else if key == "scheduler.alpha.kubernetes.io/critical-pod" {
            entry.note("non-functional in v1.16+; use the \"priorityClassName\" field instead");
        } else if matches!(key.strip_prefix("security.alpha.kubernetes.io/"), Some("sysctls" | "unsafe-sysctls")) {
            entry.note("non-functional in v1.11+; use the \"sysctls\" field instead");
        }
    }
}
