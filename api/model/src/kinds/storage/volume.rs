//! PersistentVolume.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::volume_sources::{self, SOURCES};
use crate::{
    kinds::{
        pod,
        rules::{Policy, Rules},
    },
    names,
    table::{Column, age_cell, name_cell},
    tree::Tree,
    validation::{Field, metadata, notes, resources::round_up},
};

pub(super) struct Volume;

const PHASE_TIME: &str = "status.lastPhaseTransitionTime";
const RECLAIM: &str = "persistentVolumeReclaimPolicy";
const MOUNT_OPTIONS: &str = "volume.beta.kubernetes.io/mount-options";
const WITHOUT_MOUNT_OPTIONS: [&str; 9] =
    ["hostPath", "flocker", "fc", "flexVolume", "portworxVolume", "scaleIO", "local", "storageos", "csi"];

/// Completes an update of a volume's status: unless the client says otherwise, a new phase began `now`.
pub fn date_phase(new: &mut Value, old: &Value, now: Timestamp) {
    if !new.has(PHASE_TIME) {
        new.copy(PHASE_TIME, old);
    }
    if new.dig("status.phase") != old.dig("status.phase") && new.dig(PHASE_TIME) == old.dig(PHASE_TIME) {
        new.put(PHASE_TIME, format!("{now:.0}"));
    }
}

impl Rules for Volume {
    fn policy(&self) -> Policy {
        super::POLICY
    }

    fn set_defaults(&self, object: &mut Value) {
        object.put_default("status.phase", "Pending");
        let spec = object.slot("spec");
        spec.put_default(RECLAIM, "Retain");
        spec.put_default("volumeMode", "Filesystem");
        round_up(spec, "capacity");
        pod::default_volume(spec);
    }

    fn prepare_create(&self, object: &mut Value, now: Timestamp) {
        object.put("status", json!({"phase": "Pending"}));
        date_phase(object, &Value::Null, now);
    }

    fn validate(&self, volume: &Field) {
        let spec = volume.at("spec");
        spec.at("accessModes").need();
        super::access_modes(&spec.at("accessModes"));
        capacity(&spec.at("capacity"));
        spec.at(RECLAIM).one_of(&["Delete", "Recycle", "Retain"]);
        if let Some(affinity) = spec.opt("nodeAffinity") {
            node_affinity(&affinity.at("required"));
        }
        volume_sources::validate(&spec, volume.text("metadata.name"));
        if spec.text(RECLAIM) == "Recycle" && is_root(spec.text("hostPath.path")) {
            spec.at(RECLAIM).forbidden("may not be 'recycle' for a hostPath mount of '/'");
        }
        spec.at("storageClassName").check_if_set(names::dns_subdomain);
        spec.at("volumeMode").one_of(&["Block", "Filesystem"]);
        if let Some(class) = spec.opt("volumeAttributesClassName") {
            _ = class.need_because("an empty string is disallowed") && class.check(names::dns_subdomain);
            if !spec.has("csi") {
                spec.at("csi").required("has to be specified when using volumeAttributesClassName");
            }
        }
        let annotations = volume.at("metadata.annotations");
        if annotations.get(MOUNT_OPTIONS).is_some()
            && SOURCES.iter().all(|(name, _)| !spec.has(name) || WITHOUT_MOUNT_OPTIONS.contains(name))
        {
            annotations.at(MOUNT_OPTIONS).forbidden("may not specify mount options for this volume type");
        }
    }

    fn validate_update(&self, new: &Field, old: &Value) {
        const EXPAND_SECRET: &str = "csi.controllerExpandSecretRef";
        metadata::name_prefix(&new.at("metadata"), self.name_format());
        let (spec, mut allowed) = (new.at("spec"), old.dig("spec").clone());
        if allowed.has("csi") && !allowed.has(EXPAND_SECRET) {
            allowed.copy(EXPAND_SECRET, &spec);
        }
        if SOURCES.iter().any(|(name, _)| spec.dig(name) != allowed.dig(name)) {
            spec.at("persistentvolumesource").forbidden("spec.persistentvolumesource is immutable after creation");
        }
        super::keeps_volume_mode(new, old);
        if allowed.has("nodeAffinity") {
            renew_labels(&mut allowed, &spec);
            new.with(&spec).keeps(&allowed, &["nodeAffinity"]);
        }
        if allowed.has("volumeAttributesClassName") && !spec.has("volumeAttributesClassName") {
            spec.at("volumeAttributesClassName").forbidden("update from non-nil value to nil is forbidden");
        }
    }

    fn warnings(&self, object: &Value) -> Vec<String> {
        notes(object, &|volume| {
            super::warn_of_class_annotation(volume);
            let annotations = volume.at("metadata.annotations");
            if annotations.get(MOUNT_OPTIONS).is_some() {
                annotations.key(MOUNT_OPTIONS).note("deprecated since v1.31; use \"mountOptions\" attribute instead");
            }
            let spec = volume.at("spec");
            if spec.text(RECLAIM) == "Recycle" {
                spec.at(RECLAIM).note(
                    "The Recycle reclaim policy is deprecated. Instead, the recommended approach is to use dynamic provisioning.",
                );
            }
            for term in spec.at(TERMS).items() {
                term.at("matchExpressions").items().for_each(|expression| pod::old_label_key(&expression.at("key")));
            }
            // Of these two, Kubernetes warns only in a pod.
            pod::old_volume_sources(&spec, &["flocker", "quobyte"]);
        })
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::NAME,
                super::CAPACITY,
                super::MODES,
                Column::text("Reclaim Policy", "What becomes of it when its claim is deleted."),
                super::STATUS,
                Column::text("Claim", "The claim that it is bound to or kept for."),
                super::CLASS,
                super::ATTRIBUTES,
                Column::text("Reason", "Why it failed."),
                Column::AGE,
                super::VOLUME_MODE,
            ]
        }
    }

    fn cells(&self, volume: &Value, now: Timestamp) -> Vec<Value> {
        let claim = volume.dig("spec").get("claimRef");
        let claim = claim.map(|claim| format!("{}/{}", claim.text("namespace"), claim.text("name")));
        vec![
            name_cell(volume),
            super::size_cell(volume, "spec.capacity.storage"),
            super::modes_cell(volume.list("spec.accessModes")),
            volume.dig("spec").text(RECLAIM).into(),
            super::status_cell(volume),
            claim.unwrap_or_default().into(),
            super::class_cell(volume),
            super::or_unset(volume, "spec.volumeAttributesClassName"),
            volume.text("status.reason").into(),
            age_cell(volume, now),
            super::or_unset(volume, "spec.volumeMode"),
        ]
    }
}

const TERMS: &str = "nodeAffinity.required.nodeSelectorTerms";

fn capacity(capacity: &Field) {
    capacity.need();
    if !capacity.has("storage") || capacity.len() > 1 {
        capacity.unsupported(&["storage"]);
    }
    for (_, amount) in capacity.entries() {
        super::not_negative(&amount);
        super::positive(&amount);
    }
}

fn node_affinity(required: &Field) {
    if required.is_null() {
        return required.required("must specify required node constraints");
    }
    pod::required_nodes(required);
}

fn is_root(path: &str) -> bool {
    path.starts_with('/') && path.split('/').all(|segment| matches!(segment, "" | "."))
}

/// An affinity may change in one way: a deprecated label may give way to its successor. Makes such changes in `old`.
fn renew_labels(old: &mut Value, new: &Value) {
    for (old, new) in old.list_mut(TERMS).iter_mut().zip(new.list(TERMS)) {
        for (old, new) in old.list_mut("matchExpressions").iter_mut().zip(new.list("matchExpressions")) {
            let successor = format!("use {} instead", new.dig("key"));
            if pod::old_node_label(old.text("key")).is_some_and(|advice| advice.ends_with(&successor)) {
                old.copy("key", new);
            }
        }
    }
}
