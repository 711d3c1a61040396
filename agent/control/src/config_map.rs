//! Keeping a ConfigMap of the cluster's own as it should be, whatever users do to it.

use std::collections::BTreeMap;

use coracle_client::{Object, ObjectKey, Write};
use k8s_openapi::api::core::v1::ConfigMap;

/// The next write towards a map with exactly this data. An immutable one is deleted, and the next sync makes it anew.
pub(crate) fn plan(key: &ObjectKey, present: Option<ConfigMap>, data: BTreeMap<String, String>) -> Option<Write> {
    let data = Some(data);
    let Some(present) = present else {
        let mut map = ConfigMap { data, ..ConfigMap::default() };
        (map.meta_mut().namespace, map.meta_mut().name) = (Some(key.namespace.clone()), Some(key.name.clone()));
        return Some(Write::create(&map));
    };
    match (present.data == data, present.immutable) {
        (true, _) => None,
        (false, Some(true)) => Some(Write::delete(&present)),
        (false, _) => Some(Write::update(&ConfigMap { data, ..present })),
    }
}
