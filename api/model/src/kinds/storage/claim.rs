//! PersistentVolumeClaim. Its spec is also that of a StatefulSet's claim templates and of a pod's ephemeral volumes.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{CLASS_ANNOTATION, annotated_class};
use crate::{
    kinds::{
        pod,
        rules::{Part, Policy, Rules},
    },
    names,
    table::{Column, age_cell, name_cell},
    tree::{Tree, quantity, same},
    validation::{Field, labels, metadata, notes, resources::round_up},
};

pub(super) struct Claim;

const SIZE: &str = "resources.requests.storage";
const ATTRIBUTES: &str = "volumeAttributesClassName";
const SOURCE_GROUPS: [&str; 2] = ["dataSource.apiGroup", "dataSourceRef.apiGroup"];
const RESIZE_STATES: &[&str] = &[
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

/// None if the claim leaves the choice to the cluster; empty if it asks for a volume without a class.
pub fn class_of_claim(claim: &Value) -> Option<&str> {
    annotated_class(claim).or(claim.dig("spec.storageClassName").as_str())
}

pub(in crate::kinds) fn set_defaults(claim: &mut Value) {
    claim.put_default("spec.volumeMode", "Filesystem");
    claim.put_default("status.phase", "Pending");
    for path in ["spec.resources.limits", "spec.resources.requests", "status.capacity", "status.allocatedResources"] {
        round_up(claim, path);
    }
}

pub(in crate::kinds) fn validate_spec(spec: &Field) {
    all_but_source_groups(spec);
    source_groups(spec);
}

fn source_groups(spec: &Field) {
    for group in SOURCE_GROUPS.map(|path| spec.at(path)).iter().filter(|group| !group.is_empty()) {
        group.check(names::dns_subdomain);
    }
}

fn all_but_source_groups(spec: &Field) {
    let modes = spec.at("accessModes");
    modes.need_because("at least 1 access mode is required");
    super::access_modes(&modes);
    labels::selector(&spec.at("selector"));
    let requests = spec.at("resources").with(spec.dig("resources.requests"));
    let storage = requests.key("storage");
    storage.need();
    super::positive(&storage);
    for class in ["storageClassName", ATTRIBUTES].map(|name| spec.at(name)) {
        if !class.is_empty() {
            class.check(names::dns_subdomain);
        }
    }
    spec.at("volumeMode").one_of_if_set(&["Block", "Filesystem"]);
    data_sources(spec);
}

fn data_sources(spec: &Field) {
    let (source, reference) = (spec.at("dataSource"), spec.at("dataSourceRef"));
    for source in [&source, &reference].into_iter().filter(|source| !source.is_null()) {
        source.need_all(&["name", "kind"]);
        if source.text("apiGroup").is_empty() && source.text("kind") != "PersistentVolumeClaim" {
            source.invalid_as(
                source.text("kind"),
                "must be 'PersistentVolumeClaim' when referencing the default apiGroup",
            );
        }
    }
    let namespace = reference.at("namespace");
    if !namespace.is_empty() {
        namespace.check(names::dns_label);
        if !source.is_null() {
            spec.invalid_as("dataSource", "may not be specified when dataSourceRef.namespace is specified");
        }
    } else if !source.is_null()
        && !reference.is_null()
        && ["apiGroup", "kind", "name"].iter().any(|name| source.dig(name) != reference.dig(name))
    {
        spec.invalid_as("dataSource", "must match dataSourceRef");
    }
}

pub(in crate::kinds) fn warn_of_fractions(spec: &Field) {
    for list in ["resources.requests", "resources.limits"].map(|path| spec.at(path)) {
        pod::fractional_bytes(&list, &["storage"]);
    }
}

/// Drops the sources that Kubernetes drops, and makes the older and the newer field say the same.
fn align_data_sources(spec: &mut Value, had_source: bool) {
    // The feature gate for sources in other namespaces is off.
    if !had_source && !spec.text("dataSourceRef.namespace").is_empty() {
        spec.cut("dataSourceRef");
    }
    if spec.has("dataSourceRef") {
        let mut source = spec.dig("dataSourceRef").clone();
        source.cut("namespace");
        return spec.put_default("dataSource", source);
    }
    let known = matches!(
        (spec.text("dataSource.apiGroup"), spec.text("dataSource.kind")),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    let source = spec.cut("dataSource");
    if !source.is_null() && (known || had_source) {
        spec.put("dataSource", source.clone());
        spec.put("dataSourceRef", source);
    }
}

impl Rules for Claim {
    fn policy(&self) -> Policy {
        super::POLICY
    }

    fn set_defaults(&self, object: &mut Value) {
        set_defaults(object);
    }

    fn prepare_create(&self, object: &mut Value, _: Timestamp) {
        object.put("status", json!({"phase": "Pending"}));
        align_data_sources(object.slot("spec"), false);
    }

    fn prepare_update(&self, new: &mut Value, old: &Value, _: Part) {
        align_data_sources(new.slot("spec"), old.has("spec.dataSource"));
    }

    fn validate(&self, object: &Field) {
        all_but_source_groups(&object.at("spec"));
    }

    fn validate_create(&self, object: &Field) {
        source_groups(&object.at("spec"));
    }

    fn validate_update(&self, new: &Field, old: &Value) {
        let (spec, old_spec) = (new.at("spec"), old.dig("spec"));
        metadata::name_prefix(&new.at("metadata"), self.name_format());
        if !SOURCE_GROUPS.iter().any(|path| old_spec.has(path)) {
            source_groups(&spec);
        }
        // The old spec, with the changes that are allowed.
        let mut allowed = old_spec.clone();
        if !old_spec.has("volumeName") {
            allowed.copy("volumeName", &spec);
        }
        if sets_class_for_the_first_time(new, old) {
            allowed.copy("storageClassName", &spec);
        }
        if old.text("status.phase") == "Bound" {
            allowed.copy(ATTRIBUTES, &spec);
            if spec.has("resources.requests") {
                allowed.copy(SIZE, &spec);
            }
        }
        if !same(&spec, &allowed) {
            spec.forbidden(
                "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
            );
        }
        // A request may fall again after an expansion that failed.
        let [size, asked, held] = [spec.dig(SIZE), old_spec.dig(SIZE), old.dig("status.capacity.storage")]
            .map(|amount| quantity(amount).map_or(0, |amount| amount.value()));
        if size < asked && size <= held {
            spec.at(SIZE).forbidden("field can not be less than status.capacity");
        }
        super::keeps_volume_mode(new, old);
        let attributes = spec.at(ATTRIBUTES);
        if attributes.is_empty()
            && attributes.value != old_spec.dig(ATTRIBUTES)
            && old.has("status.currentVolumeAttributesClassName")
        {
            let to = if attributes.is_null() { "nil" } else { "empty string" };
            attributes.forbidden(&format!(
                "update to {to} is forbidden when status.currentVolumeAttributesClassName is not nil"
            ));
        }
    }

    fn validate_status(&self, new: &Field, _: &Value) {
        let status = new.at("status");
        for (_, amount) in status.at("capacity").entries() {
            super::not_negative(&amount);
        }
        let allocated = status.at("allocatedResources");
        for (name, amount) in allocated.entries() {
            _ = resource_name(name, &allocated) && super::not_negative(&amount);
        }
        let states = status.at("allocatedResourceStatuses");
        for (name, state) in states.entries() {
            resource_name(name, &states);
            if !RESIZE_STATES.contains(&state.str()) {
                states.with(&name.into()).unsupported(RESIZE_STATES);
            }
        }
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        notes(object, &|object| {
            super::warn_of_class_annotation(object);
            warn_of_fractions(&object.at("spec"));
        })
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::NAME,
                super::STATUS,
                Column::text("Volume", "The volume that it is bound to."),
                super::CAPACITY,
                super::MODES,
                super::CLASS,
                super::ATTRIBUTES,
                Column::AGE,
                super::VOLUME_MODE,
            ]
        }
    }

    fn cells(&self, claim: &Value, now: Timestamp) -> Vec<Value> {
        let [size, modes] = match claim.has("spec.volumeName") {
            true => [
                super::size_cell(claim, "status.capacity.storage"),
                super::modes_cell(claim.list("status.accessModes")),
            ],
            false => ["".into(), "".into()],
        };
        vec![
            name_cell(claim),
            super::status_cell(claim),
            claim.text("spec.volumeName").into(),
            size,
            modes,
            super::class_cell(claim),
            super::or_unset(claim, "spec.volumeAttributesClassName"),
            age_cell(claim, now),
            super::or_unset(claim, "spec.volumeMode"),
        ]
    }
}

/// Whether the update gives `storageClassName` a first value that agrees with the annotation, if there was one. Only
/// then may the annotation go; any other change of it is reported here.
fn sets_class_for_the_first_time(new: &Field, old: &Value) -> bool {
    let (annotated, was_annotated) = (annotated_class(new), annotated_class(old));
    let class = new.dig("spec.storageClassName").as_str().filter(|_| !old.has("spec.storageClassName"));
    let first = class.is_some() && (was_annotated.is_none() || was_annotated == class);
    let moved = first && was_annotated.is_some() && annotated.is_none();
    if !moved && annotated.unwrap_or("") != was_annotated.unwrap_or("") {
        let annotations = new.at("metadata.annotations");
        annotations.at(CLASS_ANNOTATION).invalid_as(annotated.unwrap_or(""), "field is immutable");
    }
    first
}

fn resource_name(name: &str, field: &Field) -> bool {
    if !field.check_text(name, names::qualified_name) {
        return false;
    }
    let is_native = !name.contains('/') || name.contains("kubernetes.io/");
    !is_native || field.with(&name.into()).one_of(&["storage"])
}
