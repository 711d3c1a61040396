//! The protection finalizers of volumes and claims, a claim's default class, and which claims may grow.

use coracle_client::ObjectKey;
use coracle_model::{
    Kind, Part,
    kinds::{
        CLAIM_PROTECTION, PERSISTENT_VOLUME_CLAIM, STORAGE_CLASS, VOLUME_PROTECTION, class_of_claim, is_default_class,
    },
    quantity::Quantity,
};
use serde_json::Value;

use super::{push, refuse};
use crate::{
    Api, Failure, default_class,
    verbs::{items, text},
};

pub(super) async fn create(api: &Api, kind: &Kind, object: &mut Value) -> Result<(), Failure> {
    let is_claim = *kind == PERSISTENT_VOLUME_CLAIM;
    let finalizer = if is_claim { CLAIM_PROTECTION } else { VOLUME_PROTECTION };
    if !items(&object["metadata"]["finalizers"]).iter().any(|held| held == finalizer) {
        push(&mut object["metadata"]["finalizers"], finalizer.into());
    }
    if is_claim
        && class_of_claim(object).is_none()
        && let Some(class) = default_class::find(api, &STORAGE_CLASS, is_default_class).await?
    {
        object["spec"]["storageClassName"] = class.into();
    }
    Ok(())
}

pub(super) async fn update(api: &Api, new: &mut Value, old: &Value) -> Result<(), Failure> {
    let size = |claim: &Value| Quantity::parse(text(&claim["spec"]["resources"]["requests"]["storage"])).ok();
    if size(new) <= size(old) || may_grow(api, new, old).await? {
        return Ok(());
    }
    // Kubernetes applies this rule after validation, whose refusal therefore comes first. That covers unbound claims.
    let mut prepared = new.clone();
    PERSISTENT_VOLUME_CLAIM.prepare_update(&mut prepared, old, Part::Main);
    if !PERSISTENT_VOLUME_CLAIM.validate_update(&prepared, old, Part::Main).is_empty() {
        return Ok(());
    }
    Err(refuse(
        &PERSISTENT_VOLUME_CLAIM,
        new,
        "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize",
    ))
}

async fn may_grow(api: &Api, new: &Value, old: &Value) -> Result<bool, Failure> {
    let Some(name) = class_of_claim(new).filter(|name| !name.is_empty() && Some(*name) == class_of_claim(old)) else {
        return Ok(false);
    };
    let class = api.objects.find_value(&STORAGE_CLASS, &ObjectKey::cluster(name)).await?;
    Ok(class.is_some_and(|class| class["allowVolumeExpansion"] == true))
}
