//! OpenAPI documents for the kinds that are served, rendered on request and never kept.
//!
//! kubectl and Helm read them to learn that the server validates fields, and how lists are merged.

mod paths;
mod schemas;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

use crate::KINDS;
use schemas::Schemas;

/// An OpenAPI v2 document in gnostic's protobuf that holds only its version. kubectl asks for v2 before it
/// applies a `kind: List`, and with this one leaves validation to the server.
pub const V2_PROTOBUF: &[u8] = b"\x0a\x032.0";

/// The body of `/openapi/v3`. Its URLs carry no hash, so clients do not keep a document across an upgrade.
pub fn v3_index() -> Vec<u8> {
    let entry =
        |prefix: String| (prefix[1..].to_owned(), json!({ "serverRelativeURL": format!("/openapi/v3{prefix}") }));
    let paths: Map<String, Value> = KINDS.iter().map(|kind| entry(kind.path_prefix())).collect();
    json!({ "paths": paths }).to_string().into_bytes()
}

/// The body of `/openapi/v3/{path}`, for a path such as `apis/batch/v1`.
pub fn v3_document(path: &str) -> Option<Vec<u8>> {
    let mut schemas = Schemas::default();
    let mut paths = Map::new();
    for kind in KINDS.iter().filter(|kind| kind.path_prefix()[1..] == *path) {
        paths::describe(kind, &mut paths, &mut schemas)?;
    }
    if paths.is_empty() {
        return None;
    }
    let mut document = json!({ "openapi": "3.0.0", "info": { "title": "Kubernetes", "version": "unversioned" } });
    document["paths"] = Value::Object(paths);
    document["components"]["schemas"] = schemas.into_value();
    Some(document.to_string().into_bytes())
}

fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({ "group": group, "version": version, "kind": kind })
}
