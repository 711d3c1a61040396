//! Making an object match a manifest, as `kubectl apply` does, and in a way that it can take over from.

use coracle_model::{Kind, patch, schema};
use http::header::WARNING;
use serde_json::Value;

use crate::{Client, Error, Metadata, Object, ObjectKey, Reply, Write, client::collect};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Applied {
    /// `created`, `configured` or `unchanged`.
    pub outcome: &'static str,
    pub warnings: Vec<String>,
}

impl Client {
    /// Creates or patches an object. A field that the last manifest had and this one lacks is removed, and an unknown
    /// field is an error. `manifest` must have a map as its metadata.
    pub async fn apply(&self, kind: &'static Kind, key: ObjectKey, mut manifest: Value) -> Result<Applied, Error> {
        let text = manifest.to_string();
        // Annotations of any other type are left for the server to refuse.
        if let Some(annotations @ (Value::Null | Value::Object(_))) = manifest
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
            .map(|it| it.entry("annotations").or_insert(Value::Null))
        {
            annotations[LAST_APPLIED] = text.into();
        }
        let current: Option<Metadata> = self.get_metadata(kind, &key).await?;
        let write = match (&current, schema::of(&kind.api_version(), kind.name)) {
            (Some(current), Some(schema)) => {
                let last = current.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str(text).ok());
                Write::strategic(kind, key, &patch::three_way(schema, last.as_ref(), &manifest))
            }
            _ => Write::create_value(kind, key, &manifest),
        };
        let (head, body) = self.open(write.request("?fieldValidation=Strict")).await?.into_parts();
        let outcome = match (current, Reply(collect(body).await?).revision()) {
            (None, _) => "created",
            (Some(current), now) if Some(current.revision()) == now => "unchanged",
            _ => "configured",
        };
        let unquote =
            |header: &http::HeaderValue| serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok();
        Ok(Applied { outcome, warnings: head.headers.get_all(WARNING).iter().filter_map(unquote).collect() })
    }
}
