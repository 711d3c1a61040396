//! What a kind's schema decides, whether that is built in or comes from a CustomResourceDefinition.

use std::sync::Arc;

use serde_json::Value;

use super::Kind;
use crate::{
    custom::conform,
    patch::{self, PatchError, PatchType},
    schema::{self, Type},
    tree::Tree,
    wire::{self, DecodeError, Decoded, Media},
};

/// Where an object keeps what its `scale` subresource shows, as keys joined by dots.
#[derive(Clone)]
pub struct ScalePaths {
    pub wanted: String,
    pub present: String,
    /// Of a LabelSelector, or of its text.
    pub selector: Option<String>,
}

impl Kind {
    /// Reads a body as a normalized object.
    pub fn decode(&self, media: Media, body: &[u8]) -> Result<Decoded, DecodeError> {
        if !self.is_custom() {
            return wire::decode(self.built_in_type(), media, body);
        }
        let Self { name, version, .. } = self;
        let unreadable =
            |why| DecodeError::new(format!("{name} in version {version:?} cannot be handled as a {name}: {why}"));
        wire::parse(media, body).and_then(|parsed| self.pruned(parsed)).map_err(unreadable)
    }

    /// Patches `current`, and normalizes the result.
    pub fn patch(&self, how: PatchType, current: &Value, body: &[u8]) -> Result<Decoded, PatchError> {
        if !self.is_custom() {
            return patch::apply(self.built_in_type(), how, current, body);
        }
        self.pruned(patch::patched(None, how, current, body)?).map_err(PatchError::BadResult)
    }

    /// Returns the paths of the unknown fields that it dropped.
    pub fn normalize(&self, object: &mut Value) -> Result<Vec<String>, DecodeError> {
        if !self.is_custom() {
            return self.built_in_type().normalize(object);
        }
        let Some(fields) = object.as_object_mut() else {
            return Err(DecodeError::new(format!("it is a JSON {}, not an object", wire::json_type(object))));
        };
        fields.entry("metadata").or_insert(Value::Null);
        let model = self.model().ok_or_else(|| DecodeError::new("its CustomResourceDefinition no longer serves it"))?;
        conform::prune(&model.schema, object, true)
    }

    /// Unlike a built-in object, a custom one must say what it is.
    fn pruned(&self, mut parsed: Decoded) -> Result<Decoded, DecodeError> {
        let unknown = self.normalize(&mut parsed.object)?;
        for (field, name) in [("kind", "Kind"), ("apiVersion", "apiVersion")] {
            if parsed.object.text(field).is_empty() {
                return Err(DecodeError::new(format!("Object '{name}' is missing")));
            }
        }
        parsed.complaints.extend(unknown.iter().map(|path| format!("unknown field {path:?}")));
        Ok(parsed)
    }

    /// The `openAPIV3Schema` of a custom kind in use, without descriptions and checks of values. It is built on each
    /// call, since a tree of JSON is too large to keep.
    pub(crate) fn custom_schema(&self) -> Option<Arc<Value>> {
        Some(Arc::new(self.model()?.schema.skeleton()))
    }

    pub fn singular(&self) -> String {
        self.custom().map_or_else(|| self.name.to_lowercase(), |custom| custom.singular.to_owned())
    }

    pub fn list_name(&self) -> String {
        self.custom().map_or_else(|| format!("{}List", self.name), |custom| custom.list_name.to_owned())
    }

    /// For a kind that has the `scale` subresource.
    pub fn scale_paths(&self) -> ScalePaths {
        self.model().and_then(|model| model.scale.clone()).unwrap_or_else(|| ScalePaths {
            wanted: "spec.replicas".into(),
            present: "status.replicas".into(),
            selector: Some("spec.selector".into()),
        })
    }

    fn built_in_type(&self) -> Type {
        schema::of(&self.api_version(), self.name).expect("the schema table has every built-in kind")
    }
}
