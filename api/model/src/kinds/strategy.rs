//! The steps of a write, as the API server calls them: what all kinds share, around each kind's own rules.
//! Every object given has been normalized by the schema, and stays so.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{Kind, Part, Policy, Subresource, rules::Selectable};
use crate::{
    names,
    table::Column,
    tree::{Tree, same},
    validation::{Field, FieldError, collect, metadata},
};

const IDENTITY: [Selectable; 2] = [Selectable::Text("metadata.name"), Selectable::Text("metadata.namespace")];

impl Kind {
    pub fn policy(&self) -> Policy {
        self.rules.policy()
    }

    pub fn set_defaults(&self, object: &mut Value) {
        self.rules.set_defaults(object);
    }

    /// Sets what a client may not choose. The object already has its name, namespace, uid and creationTimestamp.
    pub fn prepare_create(&self, object: &mut Value, now: Timestamp) {
        for path in ["metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds", "metadata.selfLink"] {
            object.cut(path);
        }
        drop_repeated_owners(object);
        if self.rules.counts_generations() {
            object.put("metadata.generation", 1);
        }
        self.rules.prepare_create(object, now);
    }

    pub fn validate_create(&self, object: &Value) -> Vec<FieldError> {
        collect(object, &|object| {
            let meta = object.at("metadata");
            metadata::validate(&meta, self.namespaced, self.rules.name_format());
            self.validate_finalizers(&meta);
            self.rules.validate(object);
            self.rules.validate_create(object);
        })
    }

    /// Restores what this door may not change, and raises the generation if the spec changed.
    pub fn prepare_update(&self, new: &mut Value, old: &Value, part: Part) {
        drop_repeated_owners(new);
        new.copy("metadata.generation", old);
        for path in ["metadata.uid", "metadata.deletionGracePeriodSeconds"] {
            if !new.has(path) {
                new.copy(path, old);
            }
        }
        for path in ["metadata.creationTimestamp", "metadata.deletionTimestamp"] {
            if old.has(path) {
                new.copy(path, old);
            }
        }
        if self.subresources.contains(&Subresource::Status) {
            new.copy(if part == Part::Status { "spec" } else { "status" }, old);
        }
        self.rules.prepare_update(new, old, part);
        if self.rules.counts_generations() && !same(new.dig("spec"), old.dig("spec")) {
            new.put("metadata.generation", old.count("metadata.generation").saturating_add(1));
        }
    }

    pub fn validate_update(&self, new: &Value, old: &Value, part: Part) -> Vec<FieldError> {
        collect(new, &|new| {
            let meta = new.at("metadata");
            // The name cannot change, so its kind's own format was checked once and for all.
            metadata::validate(&meta, self.namespaced, names::path_segment);
            metadata::validate_update(&meta, old.dig("metadata"));
            self.validate_finalizers(&meta);
            match part {
                Part::Main => {
                    self.rules.validate(new);
                    self.rules.validate_update(new, old);
                }
                Part::Status => self.rules.validate_status(new, old),
                Part::Finalize => self.rules.validate(new),
            }
        })
    }

    fn validate_finalizers(&self, meta: &Field) {
        if self.rules.qualifies_finalizers() {
            for finalizer in meta.at("finalizers").items() {
                finalizer.check(metadata::standard_finalizer);
            }
        }
    }

    /// What Kubernetes warns of in a valid object.
    pub fn warnings(&self, object: &Value) -> Vec<String> {
        self.rules.warnings(object)
    }

    /// The seconds that a deletion leaves the object; None if the kind has no graceful deletion.
    pub fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        self.rules.grace_period(object, requested)
    }

    /// Whether the update only says that a node is alive, and so need not reach the disk.
    pub fn is_heartbeat(&self, new: &Value, old: &Value) -> bool {
        self.rules.is_heartbeat(new, old)
    }

    pub fn selects_on(&self, field: &str) -> bool {
        self.selectable().any(|(Selectable::Text(name) | Selectable::Computed(name, _))| *name == field)
    }

    pub fn selectable_fields(&self, object: &Value) -> Vec<(&'static str, String)> {
        let read = |field: &Selectable| match *field {
            Selectable::Text(path) => (path, object.text(path).to_owned()),
            Selectable::Computed(name, compute) => (name, compute(object)),
        };
        self.selectable().map(read).collect()
    }

    fn selectable(&self) -> impl Iterator<Item = &'static Selectable> {
        const { &IDENTITY }.iter().chain(self.rules.selectable())
    }

    pub fn columns(&self) -> &'static [Column] {
        self.rules.columns()
    }

    /// The object's row, with a cell for each of `columns`.
    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        self.rules.cells(object, now)
    }
}

fn drop_repeated_owners(object: &mut Value) {
    if object.list("metadata.ownerReferences").len() > 1 {
        let mut seen = BTreeSet::new();
        object.retain("metadata.ownerReferences", &mut |owner| seen.insert(owner.to_string()));
    }
}
