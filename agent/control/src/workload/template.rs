//! Pods from templates, and their names.

use std::collections::BTreeMap;

use coracle_model::names;
use k8s_openapi::{
    api::core::v1::{Pod, PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};

/// Tells whether a name is in use in the owner's namespace, whoever owns the object that has it.
pub(crate) type Taken<'a> = &'a dyn Fn(&str) -> bool;

/// The first free name in the sequence that `seed` stands for.
///
/// A seed should stay the same until its pod exists, so that a create which is sent twice meets `AlreadyExists`, and
/// should differ for that pod's successor. Where one does come round again, the pods still differ in their UIDs.
pub(crate) fn free_name(prefix: &str, seed: &str, taken: Taken) -> String {
    let mut entropy = names::stable_hash(&[seed.as_bytes()]);
    loop {
        let name = names::generated(prefix, entropy);
        if !taken(&name) {
            return name;
        }
        entropy = entropy.wrapping_add(1);
    }
}

/// Ten characters that stand for a template, given as JSON. They change with the owner's count of collisions.
pub(crate) fn hash(template: &serde_json::Value, collisions: i32) -> String {
    let entropy = names::stable_hash(&[template.to_string().as_bytes(), &collisions.to_le_bytes()]);
    names::generated(&names::generated("", entropy), entropy >> 32)
}

/// A pod as the template describes it, named as if the server had generated its name from `prefix`.
pub(crate) fn pod(
    template: &PodTemplateSpec,
    namespace: &str,
    owner: OwnerReference,
    prefix: String,
    name: String,
) -> Pod {
    let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.clone().unwrap_or_default();
    let metadata = ObjectMeta {
        name: Some(name),
        generate_name: Some(prefix),
        namespace: Some(namespace.to_owned()),
        owner_references: Some(vec![owner]),
        labels,
        annotations,
        finalizers,
        ..ObjectMeta::default()
    };
    Pod { metadata, spec: template.spec.clone(), status: None }
}

/// Sets a label or an annotation.
pub(crate) fn set(map: &mut Option<BTreeMap<String, String>>, key: &str, value: impl Into<String>) {
    map.get_or_insert_default().insert(key.to_owned(), value.into());
}
