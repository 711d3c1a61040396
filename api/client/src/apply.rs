//! Making an object match a manifest, by server-side apply.

use bytes::Bytes;
use coracle_model::Kind;
use http::{
    HeaderValue, Method, StatusCode,
    header::{CONTENT_TYPE, WARNING},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Client, Error, Metadata, Object, ObjectKey, Propagation, Reply,
    client::{collect, request},
    object::escaped,
};

/// Where the objects of one kind are served.
pub struct Collection {
    /// Such as `/apis/apps/v1`.
    prefix: String,
    plural: String,
    pub namespaced: bool,
}

pub struct Applied {
    /// `created`, `configured` or `unchanged`.
    pub outcome: &'static str,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Discovered {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Collection {
    fn path(&self, key: &ObjectKey) -> String {
        key.path_under(self.prefix.clone(), &self.plural, self.namespaced)
    }
}

impl Client {
    /// Finds the kind that a manifest names, if the server has it.
    pub async fn discover(&self, api_version: &str, kind: &str) -> Result<Option<Collection>, Error> {
        if let Some(kind) = Kind::named(api_version, kind) {
            let (prefix, plural) = (kind.path_prefix(), kind.plural.to_owned());
            return Ok(Some(Collection { prefix, plural, namespaced: kind.namespaced }));
        }
        let Some((group, version)) = api_version.split_once('/') else { return Ok(None) };
        let prefix = format!("/apis/{}/{}", escaped(group), escaped(version));
        let Some(Discovered { resources }) = self.read(&prefix).await? else { return Ok(None) };
        let found = resources.into_iter().find(|resource| resource.kind == kind && !resource.name.contains('/'));
        Ok(found.map(|found| Collection { prefix, plural: found.name, namespaced: found.namespaced }))
    }

    pub async fn get_in(&self, collection: &Collection, key: &ObjectKey) -> Result<Option<Metadata>, Error> {
        self.read(&collection.path(key)).await
    }

    /// Deletes this very object if it is still there, and its dependents in the background.
    pub async fn delete_in(&self, collection: &Collection, object: &Metadata) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": object.uid()}, "propagationPolicy": Propagation::Background});
        let mut request = request(Method::DELETE, &collection.path(&object.key()), options.to_string().into());
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match self.fetch(request).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Takes over every field that the manifest sets, and removes those that only `manager` set before. An unknown
    /// field is an error.
    pub async fn apply(
        &self,
        collection: &Collection,
        key: &ObjectKey,
        manager: &str,
        manifest: &Value,
    ) -> Result<Applied, Error> {
        let path = collection.path(key);
        let before = self.read::<Metadata>(&path).await?.map(|object| object.revision());
        let target = format!("{path}?fieldManager={}&force=true&fieldValidation=Strict", escaped(manager));
        let mut request = request(Method::PATCH, &target, Bytes::from(manifest.to_string()));
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/apply-patch+yaml"));
        let (head, body) = self.open(request).await?.into_parts();
        let outcome = match Reply(collect(body).await?).revision() {
            _ if head.status == StatusCode::CREATED => "created",
            after if after == before => "unchanged",
            _ => "configured",
        };
        let unquote = |header: &HeaderValue| serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok();
        Ok(Applied { outcome, warnings: head.headers.get_all(WARNING).iter().filter_map(unquote).collect() })
    }
}
