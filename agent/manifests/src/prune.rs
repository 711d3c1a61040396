//! Removes one object that its file no longer holds.

use coracle_client::{Client, Collection, Error, Object};
use coracle_model::{annotations::MANIFEST, kinds};
use serde_json::json;

use crate::{MANAGER, parse::Id};

/// Deleting one of these would revoke a device, or is refused.
fn must_stay(id: &Id) -> bool {
    let is_built_in = ["default", "kube-system", "kube-public", kinds::NODE_LEASE_NAMESPACE].contains(&&*id.name);
    id.built_in() == Some(&kinds::NODE) || (id.built_in() == Some(&kinds::NAMESPACE) && is_built_in)
}

/// Says what was done, if anything. An object that someone else has made under the same name is left alone.
pub async fn prune(client: &Client, collection: &Collection, id: &Id) -> Result<Option<&'static str>, Error> {
    let key = id.key(collection);
    let found = client.get_in(collection, &key).await?;
    let Some(object) = found.filter(|object| object.annotation(MANIFEST).is_some()) else { return Ok(None) };
    if must_stay(id) {
        let bare = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name}});
        return client.apply(collection, &key, MANAGER, &bare).await.map(|_| Some("released"));
    }
    client.delete_in(collection, &object).await.map(|()| Some("pruned"))
}
