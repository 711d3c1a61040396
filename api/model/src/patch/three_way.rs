//! Builds the strategic patch of a client-side apply.
//!
//! The patch states everything that is wanted, so it needs no sight of the live object and corrects any drift.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Object,
    directive::{DELETE_FROM, PATCH, RETAIN_KEYS, SET_ORDER, identity},
};
use crate::schema::{Field, Type};

/// The patch that sets what `wanted` has, removes what only `last_applied` had, and leaves the rest alone.
pub fn three_way(ty: Type, last_applied: Option<&Value>, wanted: &Value) -> Value {
    object_patch(Some(ty), last_applied, wanted, false)
}

fn object_patch(ty: Option<Type>, last: Option<&Value>, wanted: &Value, retain_keys: bool) -> Value {
    let Value::Object(wanted) = wanted else { return wanted.clone() };
    let last = last.and_then(Value::as_object);
    let mut patch: Object = last.into_iter().flatten().map(|(name, _)| (name.clone(), Value::Null)).collect();
    for (name, value) in wanted {
        let last = last.and_then(|last| last.get(name));
        let change = match (ty.and_then(|ty| ty.field(name)), value) {
            (Some(field), _) if field.patched_by("replace") => value.clone(),
            (Some(field), Value::Array(items)) if field.patched_by("merge") => {
                list_patch(field, last, items, &mut patch)
            }
            (Some(field), _) => object_patch(field.shape.struct_type(), last, value, field.patched_by("retainKeys")),
            (None, _) => object_patch(None, last, value, false),
        };
        patch.insert(name.clone(), change);
    }
    if retain_keys && !wanted.is_empty() {
        patch.insert(RETAIN_KEYS.to_owned(), wanted.keys().cloned().collect());
    }
    Value::Object(patch)
}

/// Returns the list's own patch, and adds the directives that stand beside it to `parent`.
fn list_patch(field: &Field, last: Option<&Value>, wanted: &[Value], parent: &mut Object) -> Value {
    let merge_key = field.fact("mergekey");
    let by_identity = |items| -> BTreeMap<String, &Value> {
        <[Value]>::iter(items).filter_map(|item| Some((identity(item, merge_key)?, item))).collect()
    };
    let last_items = last.and_then(Value::as_array).map_or(&[][..], |items| items);
    let (last, kept) = (by_identity(last_items), by_identity(wanted));
    let removed = last.iter().filter(|(id, _)| !kept.contains_key(*id)).map(|(_, &item)| item);

    let Some(key) = merge_key else {
        let removed: Vec<Value> = removed.cloned().collect();
        if !removed.is_empty() {
            parent.insert(format!("{DELETE_FROM}{}", field.name), removed.into());
        }
        parent.insert(format!("{SET_ORDER}{}", field.name), wanted.into());
        return wanted.into();
    };
    // Merging would fold elements that share a key, such as one port number for TCP and UDP, into one.
    if kept.len() < wanted.len() || last.len() < last_items.len() {
        return wanted.iter().cloned().chain([json!({ PATCH: "replace" })]).collect();
    }
    parent.insert(format!("{SET_ORDER}{}", field.name), wanted.iter().map(|item| json!({ key: item[key] })).collect());
    let changes = wanted.iter().map(|item| {
        let last = identity(item, merge_key).and_then(|id| last.get(&id).copied());
        object_patch(field.shape.struct_type(), last, item, field.patched_by("retainKeys"))
    });
    changes.chain(removed.map(|item| json!({ key: item[key], PATCH: "delete" }))).collect()
}
