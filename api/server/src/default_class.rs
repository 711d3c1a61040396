//! Which StorageClass or IngressClass is the default, when any number of them may claim to be.

use std::cmp::Reverse;

use coracle_client::ObjectKey;
use coracle_model::Kind;
use serde_json::Value;

use crate::{
    Api, Failure,
    objects::{Pages, range},
    verbs::text,
};

/// The name of the newest class that `is_default`, and of equally new ones the first by name.
pub(crate) async fn find(
    api: &Api,
    kind: &'static Kind,
    is_default: fn(&Value) -> bool,
) -> Result<Option<String>, Failure> {
    let mut newest = None;
    let mut pages = api.objects.pages(kind, range(kind, &ObjectKey::default()), None, None);
    while let Some(page) = pages.next(Pages::SIZE).await? {
        for (name, stored) in page {
            let class = stored.value()?;
            if is_default(&class) {
                // Stored times are whole seconds in UTC, so they sort as text.
                newest = newest.max(Some((text(&class["metadata"]["creationTimestamp"]).to_owned(), Reverse(name))));
            }
        }
    }
    Ok(newest.map(|(_, Reverse(name))| name))
}
