//! IngressClass.

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    kinds::{domain_path, rules::Rules},
    names,
    table::{Column, age_cell, name_cell},
    tree::Tree,
    validation::{Field, metadata},
};

pub(super) struct IngressClass;

impl Rules for IngressClass {
    fn counts_generations(&self) -> bool {
        true
    }

    fn set_defaults(&self, object: &mut Value) {
        if let Some(parameters) = object.dig_mut("spec.parameters") {
            parameters.put_default("scope", "Cluster");
        }
    }

    fn validate(&self, object: &Field) {
        let controller = object.at("spec.controller");
        controller.max_bytes(250);
        domain_path::validate(&controller);
        let Some(parameters) = object.opt("spec.parameters") else { return };
        reference(&parameters);
        let (scope, namespace) = (parameters.at("scope"), parameters.at("namespace"));
        scope.one_of(&["Cluster", "Namespace"]);
        match scope.str() {
            "Namespace" if namespace.is_null() => namespace.required("`parameters.scope` is set to 'Namespace'"),
            "Namespace" => _ = namespace.check(names::dns_label),
            "Cluster" => namespace.forbid_if_set("`parameters.scope` is set to 'Cluster'"),
            _ => {}
        }
    }

    fn validate_update(&self, new: &Field, old: &Value) {
        metadata::name_prefix(&new.at("metadata"), self.name_format());
        new.keeps(old, &["spec.controller"]);
    }

    fn columns(&self) -> &'static [Column] {
        const {
            &[
                Column::NAME,
                Column::text("Controller", "The program that serves Ingresses of this class."),
                Column::text("Parameters", "The object that configures it."),
                Column::AGE,
            ]
        }
    }

    fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let parameters = match object.dig("spec.parameters") {
            Value::Null => "<none>".to_owned(),
            it if it.has("apiGroup") => format!("{}.{}/{}", it.text("kind"), it.text("apiGroup"), it.text("name")),
            it => format!("{}/{}", it.text("kind"), it.text("name")),
        };
        vec![name_cell(object), object.text("spec.controller").into(), parameters.into(), age_cell(object, now)]
    }
}

/// A reference to an object of any kind.
pub(super) fn reference(reference: &Field) {
    reference.at("apiGroup").check_if_set(names::dns_subdomain);
    reference.at("kind").need_valid(names::path_segment);
    reference.at("name").need_valid(names::path_segment);
}
