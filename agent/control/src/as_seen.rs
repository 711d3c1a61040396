//! Patches that apply only to an object as it was read. Any change since, or a namesake in its place, is a conflict.

use coracle_client::{Typed, Write};
use coracle_model::kinds::Subresource;
use serde_json::{Value, json};

pub(crate) fn merge<K: Typed>(object: &K, patch: Value) -> Write {
    Write::merge(K::kind(), object.key(), &guarded(object, patch))
}

pub(crate) fn merge_status<K: Typed>(object: &K, status: Value) -> Write {
    merge(object, json!({"status": status})).through(Subresource::Status)
}

pub(crate) fn strategic<K: Typed>(object: &K, patch: Value) -> Write {
    Write::strategic(K::kind(), object.key(), &guarded(object, patch))
}

pub(crate) fn strategic_metadata<K: Typed>(object: &K, metadata: Value) -> Write {
    strategic(object, json!({"metadata": metadata}))
}

fn guarded<K: Typed>(object: &K, mut patch: Value) -> Value {
    patch["metadata"]["uid"] = json!(object.uid());
    patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
    patch
}
