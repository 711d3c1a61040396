//! Pod, and the pod templates of other kinds.

mod annotations;
mod container;
mod create;
mod defaults;
mod env;
mod overlaps;
mod placement;
mod pod_resources;
mod probes;
mod row;
mod security;
mod spec;
mod status;
pub(super) mod storage_plugins;
mod update;
mod volumes;
mod warnings;

use jiff::Timestamp;
use serde_json::Value;

use super::rules::{Part, Policy, Rules, Selectable};
use crate::{
    table::Column,
    tree::Tree,
    validation::{Field, labels, metadata},
};

pub(super) use defaults::volume as default_volume;
pub(super) use placement::required_nodes;
pub(super) use update::{cut_node_choice, validate_ephemeral_update};
pub(super) use volumes::host_path;
pub(super) use warnings::{
    fractional_bytes, name_warning, old_label_key, old_node_label, old_volume_sources, template_warnings,
    template_warnings_at,
};

pub(super) struct Pod;

/// The lists of a pod spec that hold containers.
const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| spec.list(list))
}

fn each_container(spec: &Field, visit: &mut dyn FnMut(&Field)) {
    for list in CONTAINER_LISTS {
        spec.at(list).items().for_each(|container| visit(&container));
    }
}

/// For an init container: whether it keeps running beside the others.
fn is_sidecar(container: &Value) -> bool {
    container.text("restartPolicy") == "Always"
}

fn is_finished(pod: &Value) -> bool {
    matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

/// Defaults `spec.template` of an object that makes pods.
pub(super) fn default_template(object: &mut Value) {
    defaults::spec(object.slot("spec.template.spec"));
}

pub(super) fn validate_template(template: &Field) {
    labels::labels(&template.at("labels").with(template.dig("metadata.labels")));
    let notes = template.at("annotations").with(template.dig("metadata.annotations"));
    labels::annotations(&notes);
    let spec = template.at("spec");
    annotations::validate(&notes, &spec);
    annotations::agree_with_fields(&notes, &spec);
    spec::validate(&spec, "");
    spec::host_network_ports(&spec, true);
    spec.at("ephemeralContainers").forbid_if_set("ephemeral containers not allowed in pod template");
}

impl Rules for Pod {
    fn policy(&self) -> Policy {
        Policy { return_deleted: true, ..Policy::USUAL }
    }

    fn counts_generations(&self) -> bool {
        true
    }

    fn set_defaults(&self, object: &mut Value) {
        defaults::pod(object);
    }

    fn prepare_create(&self, object: &mut Value, now: Timestamp) {
        create::prepare(object, now);
    }

    fn prepare_update(&self, new: &mut Value, old: &Value, part: Part) {
        match part {
            Part::Status => status::prepare(new, old),
            Part::EphemeralContainers => {
                let asked = std::mem::replace(new, old.clone());
                new.copy("spec.ephemeralContainers", &asked);
            }
            Part::Main | Part::Finalize => {}
        }
    }

    fn validate(&self, pod: &Field) {
        let spec = pod.at("spec");
        annotations::validate(&pod.at("metadata.annotations"), &spec);
        spec::validate(&spec, pod.text("metadata.name"));
        spec::validate_outside_templates(&spec);
    }

    fn validate_create(&self, pod: &Field) {
        let spec = pod.at("spec");
        spec.at("ephemeralContainers").forbid_if_set("cannot be set on create");
        if spec.has("schedulingGates") {
            spec.at("nodeName").forbid_if_set("cannot be set until all schedulingGates have been cleared");
        }
        annotations::agree_with_fields(pod.dig("metadata.annotations"), &spec);
    }

    fn validate_update(&self, new: &Field, old: &Value) {
        metadata::name_prefix(&new.at("metadata"), self.name_format());
        annotations::validate_update(&new.at("metadata.annotations"), old.dig("metadata.annotations"));
        update::validate(&new.at("spec"), old.dig("spec"));
    }

    fn validate_status(&self, new: &Field, old: &Value) {
        let notes = new.at("metadata.annotations");
        annotations::validate(&notes, new.dig("spec"));
        annotations::validate_update(&notes, old.dig("metadata.annotations"));
        status::validate(&new.at("status"), old);
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        warnings::pod_warnings(object)
    }

    fn grace_period(&self, pod: &Value, requested: Option<i64>) -> Option<i64> {
        if !pod.has("spec.nodeName") || is_finished(pod) {
            return Some(0);
        }
        let seconds = requested.unwrap_or_else(|| pod.count("spec.terminationGracePeriodSeconds"));
        Some(if seconds < 0 { 1 } else { seconds })
    }

    fn selectable(&self) -> &'static [Selectable] {
        use Selectable::{Computed, Text};
        &[
            Text("spec.nodeName"),
            Text("spec.restartPolicy"),
            Text("spec.schedulerName"),
            Text("spec.serviceAccountName"),
            Computed("spec.hostNetwork", |pod| pod.flag("spec.hostNetwork").to_string()),
            Text("status.phase"),
            Text("status.podIP"),
            Text("status.nominatedNodeName"),
        ]
    }

    fn columns(&self) -> &'static [Column] {
        row::COLUMNS
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        row::cells(object, now)
    }
}
