//! CustomResourceDefinitions get their names, and their objects are kept out while they terminate.

use coracle_client::ObjectKey;
use coracle_model::{
    Kind,
    custom::{self, Outline},
    kinds::CUSTOM_RESOURCE_DEFINITION,
};
use coracle_store::Guard;
use serde::Deserialize;
use serde_json::{Value, json};

use super::refuse;
use crate::{Api, Failure, objects, verbs::text};

/// Sets the status, which no client writes by this door. It runs for one definition at a time.
pub(super) async fn admit(api: &Api, definition: &mut Value, old: Option<&Value>) -> Result<(), Failure> {
    definition["status"] = old.map_or_else(|| json!({}), |old| old["status"].clone());
    let (name, outlines) = (text(&definition["metadata"]["name"]).to_owned(), api.catalog.outlines(api).await?);
    let others: Vec<_> = outlines.iter().filter(|(other, _)| *other != name).map(|(_, outline)| &**outline).collect();
    custom::settle_names(definition, &others, api.clock.now());
    if old.is_none_or(|old| old["spec"] != definition["spec"]) {
        let outline = Outline::deserialize(&*definition).map_err(Failure::bad_request)?;
        custom::require_room(&outline).map_err(|why| refuse(&CUSTOM_RESOURCE_DEFINITION, definition, why))?;
    }
    Ok(())
}

pub(super) async fn admit_instance(api: &Api, kind: &Kind, object: &Value) -> Result<Guard, Failure> {
    let (outline, revision) = api.catalog.outline(api, kind).await?;
    if outline.is_terminating() {
        return Err(refuse(kind, object, "create not allowed while custom resource definition is terminating"));
    }
    Ok(objects::guard(&CUSTOM_RESOURCE_DEFINITION, &ObjectKey::cluster(kind.resource()), revision))
}
