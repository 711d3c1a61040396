//! The `components.schemas` of a document, under the names that Kubernetes uses.

use serde_json::{Map, Value, json};

use super::group_version_kind;
use crate::schema::{Field, Shape, Type};

/// Holds every schema that a reference has been made to.
#[derive(Default)]
pub(super) struct Schemas(Map<String, Value>);

impl Schemas {
    pub fn into_value(self) -> Value {
        Value::Object(self.0)
    }

    pub fn refer_to(&mut self, ty: Type) -> Value {
        let name = ty.openapi_name();
        if !self.0.contains_key(name) {
            // The name is taken first, because a type may contain itself.
            self.0.insert(name.to_owned(), Value::Null);
            self.0[name] = self.of_struct(ty);
        }
        reference(name)
    }

    pub fn refer_to_patch(&mut self) -> Value {
        self.refer_to_builtin("apis.meta.v1.Patch", json!({ "type": "object" }))
    }

    fn refer_to_builtin(&mut self, name: &str, schema: Value) -> Value {
        let name = format!("io.k8s.apimachinery.pkg.{name}");
        let reference = reference(&name);
        self.0.insert(name, schema);
        reference
    }

    fn of_struct(&mut self, ty: Type) -> Value {
        let mut schema = json!({ "type": "object" });
        for field in ty.fields() {
            schema["properties"][field.name] = self.of_field(field);
        }
        let required: Vec<_> = ty.fields().iter().filter(|field| field.required).map(|field| field.name).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        if let Some(api_version) = ty.api_version() {
            schema["x-kubernetes-group-version-kind"] = json!([group_version_kind(api_version, ty.name())]);
        }
        if let Some(map_type) = ty.fact("map") {
            schema["x-kubernetes-map-type"] = map_type.into();
        }
        schema
    }

    fn of_field(&mut self, field: &Field) -> Value {
        let mut schema = match field.name {
            "fieldsV1" => self.refer_to_builtin("apis.meta.v1.FieldsV1", json!({ "type": "object" })),
            _ => self.of_shape(&field.shape),
        };
        // OpenAPI 3.0 ignores whatever stands beside a reference.
        if schema.get("$ref").is_some() {
            schema = json!({ "allOf": [schema] });
        }
        for (fact, key) in [
            ("patch", "x-kubernetes-patch-strategy"),
            ("mergekey", "x-kubernetes-patch-merge-key"),
            ("list", "x-kubernetes-list-type"),
            ("map", "x-kubernetes-map-type"),
        ] {
            if let Some(value) = field.fact(fact) {
                schema[key] = value.into();
            }
        }
        if let Some(keys) = field.fact("keys") {
            schema["x-kubernetes-list-map-keys"] = keys.split(',').collect();
        }
        let json_fact = |key| serde_json::from_slice::<Value>(field.fact(key)?.as_bytes()).ok();
        if let Some(default) = json_fact("default") {
            schema["default"] = default;
        }
        if let Some(choices) = json_fact("enum") {
            let chosen = if matches!(field.shape, Shape::List(_)) { &mut schema["items"] } else { &mut schema };
            chosen["enum"] = choices;
        }
        schema
    }

    fn of_shape(&mut self, shape: &Shape) -> Value {
        let plain = |name: &str| json!({ "type": name });
        let formatted = |name: &str, format: &str| json!({ "type": name, "format": format });
        match shape {
            Shape::Bool => plain("boolean"),
            Shape::Int32 => formatted("integer", "int32"),
            Shape::Int64 => formatted("integer", "int64"),
            Shape::Float64 => formatted("number", "double"),
            Shape::String => plain("string"),
            Shape::Bytes => formatted("string", "byte"),
            Shape::Time => self.refer_to_builtin("apis.meta.v1.Time", formatted("string", "date-time")),
            Shape::MicroTime => self.refer_to_builtin("apis.meta.v1.MicroTime", formatted("string", "date-time")),
            Shape::Quantity => {
                self.refer_to_builtin("api.resource.Quantity", json!({ "oneOf": [plain("string"), plain("number")] }))
            }
            Shape::IntOrString => {
                let schema = json!({ "format": "int-or-string", "oneOf": [plain("integer"), plain("string")] });
                self.refer_to_builtin("util.intstr.IntOrString", schema)
            }
            Shape::Raw => self.refer_to_builtin("runtime.RawExtension", plain("object")),
            Shape::Union => json!({}),
            Shape::Struct(ty) => self.refer_to(*ty),
            Shape::List(element) => {
                let items = self.of_shape(element);
                let items = if items.get("$ref").is_some() { json!({ "allOf": [items] }) } else { items };
                json!({ "type": "array", "items": items })
            }
            Shape::Map(element) => json!({ "type": "object", "additionalProperties": self.of_shape(element) }),
        }
    }
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}
