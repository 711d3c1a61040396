//! The keys by which a strategic patch gives orders, and how it tells a list's elements apart.

use serde_json::Value;

/// `replace` or `delete`, for the object that holds it. As an element of its own, `replace` is for the list.
pub(super) const PATCH: &str = "$patch";
/// The only keys that the object may keep.
pub(super) const RETAIN_KEYS: &str = "$retainKeys";
/// Before the name of a list: the order of its elements.
pub(super) const SET_ORDER: &str = "$setElementOrder/";
/// Before the name of a list of scalars: those to remove.
pub(super) const DELETE_FROM: &str = "$deleteFromPrimitiveList/";

pub(super) fn is_directive(key: &str) -> bool {
    key == PATCH || key == RETAIN_KEYS || key.starts_with(SET_ORDER) || key.starts_with(DELETE_FROM)
}

/// What identifies an element: its merge key, or in a list that has none, the scalar itself.
pub(super) fn identity(element: &Value, merge_key: Option<&str>) -> Option<String> {
    let identity = merge_key.map_or(Some(element), |key| element.get(key))?;
    (!identity.is_object() && !identity.is_array()).then(|| identity.to_string())
}
