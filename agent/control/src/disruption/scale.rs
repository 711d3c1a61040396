//! How many pods there should be, by the word of their controllers.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::{
    Object, ObjectKey,
    cache::{Change, View},
};
use coracle_model::{Kind, kinds, kinds::Subresource};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet, StatefulSet},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};

/// The sum of the scales of the pods' controllers, each counted once, or why one of them has none.
pub(super) fn total(pods: &[Arc<Pod>], view: &View) -> Result<i32, String> {
    let mut scales = BTreeMap::new();
    for pod in pods {
        let Some(owner) = pod.controller() else { continue };
        let (uid, replicas) = scale(owner, pod.namespace(), view).ok_or_else(|| unscalable(pod, owner))?;
        scales.insert(uid, replicas);
    }
    Ok(scales.into_values().fold(0, i32::saturating_add))
}

/// The UID and scale of the object that decides for `owner`. A Deployment does so for all its ReplicaSets.
fn scale(owner: &OwnerReference, namespace: &str, view: &View) -> Option<(String, i32)> {
    let (kind, key) = (Kind::named(&owner.api_version, &owner.kind)?, ObjectKey::new(namespace, &owner.name));
    let object = view.object(kind, &key).filter(|object| object.uid() == owner.uid)?;
    let replicas = if kind == &kinds::REPLICA_SET {
        let above = object.controller().filter(|above| above.kind == kinds::DEPLOYMENT.name);
        if let Some(found) = above.and_then(|above| scale(above, namespace, view)) {
            return Some(found);
        }
        view.get::<ReplicaSet>(&key)?.spec.as_ref()?.replicas
    } else if kind == &kinds::DEPLOYMENT {
        view.get::<Deployment>(&key)?.spec.as_ref()?.replicas
    } else if kind == &kinds::STATEFUL_SET {
        view.get::<StatefulSet>(&key)?.spec.as_ref()?.replicas
    } else {
        return None;
    };
    Some((owner.uid.clone(), replicas.unwrap_or(1)))
}

fn has_scale(kind: &Kind) -> bool {
    [&kinds::DEPLOYMENT, &kinds::REPLICA_SET, &kinds::STATEFUL_SET].contains(&kind)
}

/// Whether a change may alter a [`total`] in its namespace, though no pod has changed.
pub(super) fn is_moved_by(change: &Change) -> bool {
    has_scale(change.kind)
        && change.old.as_ref().zip(change.new.as_ref()).is_none_or(|(old, new)| {
            (old.uid(), old.meta().generation, old.controller()) != (new.uid(), new.meta().generation, new.controller())
        })
}

fn unscalable(pod: &Pod, owner: &OwnerReference) -> String {
    match Kind::named(&owner.api_version, &owner.kind) {
        Some(kind) if has_scale(kind) => format!("found no controllers for pod {:?}", pod.name()),
        Some(kind) if kind.subresources.contains(&Subresource::Scale) => {
            format!("coracle does not run {}, so it does not count by their scale", kind.resource())
        }
        Some(kind) => format!("{} does not implement the scale subresource", kind.resource()),
        None => format!("no matches for kind {:?} in version {:?}", owner.kind, owner.api_version),
    }
}
