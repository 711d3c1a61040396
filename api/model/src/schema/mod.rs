//! What each field of each Kubernetes type is: the facts behind decoding, patching and OpenAPI.

mod normalize;
mod table;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod time;

pub use table::Type;
pub(crate) use table::{Alternative, Field, Shape};

/// The type of the objects that carry this `apiVersion` and `kind`.
pub fn of(api_version: &str, kind: &str) -> Option<Type> {
    // Every group has these, and they are the same in all.
    let api_version = if matches!(kind, "DeleteOptions" | "Status") { "v1" } else { api_version };
    Type::all().find(|ty| ty.is_named(kind) && ty.api_version() == Some(api_version))
}

pub(crate) fn object_meta() -> Option<Type> {
    Type::with_id("meta.ObjectMeta")
}
