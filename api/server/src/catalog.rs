//! The kinds that are served now: the built-in ones, and those that CustomResourceDefinitions add.
//!
//! The catalog is a cursor into the store's history of definitions, which whoever asks moves on. So it has no task, and
//! it follows the writes of other servers as it does its own. It keeps names, and a schema only for a kind in use.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::ObjectKey;
use coracle_model::{
    Kind,
    custom::{self, Binding, Model, Outline},
    kinds::{self, CUSTOM_RESOURCE_DEFINITION},
};
use coracle_store::{Revision, Watch};
use futures_util::{FutureExt, future::BoxFuture};
use http::StatusCode;
use ring::digest::{Context, SHA256};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    Api, Failure,
    objects::{self, Stored},
};

/// Definitions are large, so few are read at a time.
const PAGE: usize = 4;

#[derive(Default)]
pub(crate) struct Catalog {
    state: Mutex<State>,
    /// For each definition, the revision at which its kinds last changed. It is read without waiting.
    changed_at: parking_lot::Mutex<BTreeMap<String, Revision>>,
}

#[derive(Default)]
struct State {
    /// None before the first list, and after the history was lost.
    cursor: Option<Box<dyn Watch>>,
    /// By name, which is the resource of their kinds.
    definitions: BTreeMap<String, Definition>,
    kinds: Arc<[&'static Kind]>,
}

#[derive(Default)]
struct Definition {
    outline: Arc<Outline>,
    /// A hash of the UID and the spec.
    fingerprint: Vec<u8>,
    revision: Revision,
    changed_at: Revision,
    bindings: Vec<Binding>,
}

impl Catalog {
    /// It is asked for every request. The versions of a definition come in order of preference.
    pub(crate) async fn kinds(&self, api: &Api) -> Result<Arc<[&'static Kind]>, Failure> {
        Ok(self.current(api).await?.kinds.clone())
    }

    /// Every definition, by name.
    pub(crate) async fn outlines(&self, api: &Api) -> Result<Vec<(String, Arc<Outline>)>, Failure> {
        Ok(self.current(api).await?.definitions.iter().map(|(name, it)| (name.clone(), it.outline.clone())).collect())
    }

    /// The definition of a custom kind, and its revision.
    pub(crate) async fn outline(&self, api: &Api, kind: &Kind) -> Result<(Arc<Outline>, Revision), Failure> {
        self.current(api).await?.serving(kind).map(|(definition, _)| (definition.outline.clone(), definition.revision))
    }

    /// Readies a kind for a verb: loads its schema on first use, and warns if its version is deprecated.
    pub(crate) async fn prepare(&self, api: &Api, kind: &Kind, warnings: &mut Vec<String>) -> Result<(), Failure> {
        if !kind.is_custom() {
            warnings.extend((*kind == kinds::ENDPOINTS).then(|| kinds::ENDPOINTS_DEPRECATION.to_owned()));
            return Ok(());
        }
        let mut read: Option<(Revision, Option<Model>)> = None;
        loop {
            let state = self.current(api).await?;
            let (definition, binding) = state.serving(kind)?;
            if let Some((_, model)) = read.take().filter(|(revision, _)| *revision == definition.revision) {
                binding.load(model.ok_or_else(|| unreadable(kind))?);
            }
            if binding.is_loaded() {
                warnings.extend(definition.outline.deprecation(kind.version));
                return Ok(());
            }
            // Other requests need not wait for the disk.
            drop(state);
            let Stored { bytes, revision, .. } =
                stored_definition(api, kind).await?.ok_or_else(Failure::no_such_path)?;
            read = Some((revision, Model::new(&bytes, revision.0, kind.version)));
        }
    }

    /// The whole `openAPIV3Schema` of a custom kind. It is read from the store each time.
    pub(crate) async fn schema(&self, api: &Api, kind: &Kind) -> Result<Option<Value>, Failure> {
        let stored = if kind.is_custom() { stored_definition(api, kind).await? } else { None };
        Ok(stored.and_then(|stored| custom::whole_schema(&stored.bytes, kind.version)))
    }

    /// When a kind's names or schema last changed, as of the last call of [`Self::kinds`]. Zero for a built-in one.
    pub(crate) fn revision(&self, kind: &Kind) -> Revision {
        let known = kind.is_custom().then(|| self.changed_at.lock().get(&kind.resource()).copied());
        known.flatten().unwrap_or_default()
    }

    /// Ready once the kind's definition has changed or gone, which ends the kind's watches. Never for a built-in kind.
    pub(crate) fn outdated(&self, api: &Api, kind: &'static Kind) -> BoxFuture<'static, ()> {
        if !kind.is_custom() {
            return std::future::pending().boxed();
        }
        let (api, opened_at) = (api.clone(), self.revision(kind));
        let follow = async move {
            let range = objects::range(&CUSTOM_RESOURCE_DEFINITION, &ObjectKey::cluster(kind.resource()));
            let mut writes = api.objects.0.watch(&range, None).await?;
            while api.catalog.current(&api).await?.serving(kind)?.0.changed_at == opened_at {
                writes.next().await?;
            }
            Ok::<(), Failure>(())
        };
        // A watch polls this only while its client reads, and must not hold the catalog's lock in between.
        let task = AbortOnDrop(tokio::spawn(follow.map(drop)));
        async move { drop((&mut { task }.0).await) }.boxed()
    }

    /// The state, with every write applied that the store has acknowledged.
    async fn current(&self, api: &Api) -> Result<MutexGuard<'_, State>, Failure> {
        let mut state = self.state.lock().await;
        loop {
            match state.cursor.as_mut().map(|cursor| cursor.next().now_or_never()) {
                Some(None) => return Ok(state),
                Some(Some(Ok(events))) => {
                    events.iter().for_each(|event| state.apply(&event.name, event.value.as_deref(), event.revision));
                }
                None | Some(Some(Err(_))) => state.list(api).await?,
            }
            let custom = state.definitions.values().flat_map(|it| &it.bindings).map(Binding::kind);
            state.kinds = kinds::served().chain(custom).collect();
            *self.changed_at.lock() =
                state.definitions.iter().map(|(name, it)| (name.clone(), it.changed_at)).collect();
        }
    }
}

struct AbortOnDrop(tokio::task::JoinHandle<()>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl State {
    /// Safe to cancel: until it has finished there is no cursor, so the next caller starts again.
    async fn list(&mut self, api: &Api) -> Result<(), Failure> {
        self.cursor = None;
        let range = objects::range(&CUSTOM_RESOURCE_DEFINITION, &ObjectKey::cluster(""));
        let mut pages = api.objects.pages(&CUSTOM_RESOURCE_DEFINITION, range.clone(), None, None);
        let mut present = Vec::new();
        while let Some(page) = pages.next(PAGE).await? {
            for (name, stored) in page {
                self.apply(&name, Some(&stored.bytes), stored.revision);
                present.push(name);
            }
        }
        self.definitions.retain(|name, _| present.binary_search(name).is_ok());
        self.cursor = Some(api.objects.0.watch(&range, Some(pages.revision())).await?);
        Ok(())
    }

    fn apply(&mut self, name: &str, stored: Option<&[u8]>, revision: Revision) {
        let Some(stored) = stored else { return drop(self.definitions.remove(name)) };
        let definition = self.definitions.entry(name.to_owned()).or_default();
        if definition.revision != revision
            && let Err(error) = definition.update(name, stored, revision)
        {
            tracing::error!("CustomResourceDefinition {name} is damaged at byte {}; delete it", error.column());
            self.definitions.remove(name);
        }
    }

    fn serving(&self, kind: &Kind) -> Result<(&Definition, &Binding), Failure> {
        let definition = self.definitions.get(&kind.resource()).ok_or_else(Failure::no_such_path)?;
        let binding = definition.bindings.iter().find(|binding| binding.kind() == kind);
        Ok((definition, binding.ok_or_else(Failure::no_such_path)?))
    }
}

impl Definition {
    fn update(&mut self, name: &str, stored: &[u8], revision: Revision) -> Result<(), serde_json::Error> {
        let (fingerprint, outline) = (fingerprint(stored)?, serde_json::from_slice(stored)?);
        let rows = |bindings: &[Binding]| bindings.iter().map(|it| std::ptr::from_ref(it.kind())).collect::<Vec<_>>();
        let former_rows = rows(&self.bindings);
        if let Err(error) = Binding::renew(&mut self.bindings, &outline) {
            tracing::error!("CustomResourceDefinition {name} is not served as it asks: {error}");
        }
        if fingerprint != self.fingerprint || rows(&self.bindings) != former_rows {
            self.changed_at = revision;
            // Replaced rather than dropped, so that a request under way always finds a schema.
            self.bindings.retain(|binding| {
                !binding.is_loaded()
                    || Model::new(stored, revision.0, binding.kind().version).map(|model| binding.load(model)).is_some()
            });
        }
        (self.outline, self.fingerprint, self.revision) = (Arc::new(outline), fingerprint, revision);
        Ok(())
    }
}

fn fingerprint(stored: &[u8]) -> Result<Vec<u8>, serde_json::Error> {
    #[derive(Deserialize)]
    struct Parts<'a> {
        metadata: Identity,
        #[serde(borrow)]
        spec: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Identity {
        uid: String,
    }
    let (parts, mut hash) = (serde_json::from_slice::<Parts>(stored)?, Context::new(&SHA256));
    hash.update(parts.metadata.uid.as_bytes());
    hash.update(parts.spec.get().as_bytes());
    Ok(hash.finish().as_ref().to_vec())
}

async fn stored_definition(api: &Api, kind: &Kind) -> Result<Option<Stored>, Failure> {
    api.objects.find(&CUSTOM_RESOURCE_DEFINITION, &ObjectKey::cluster(kind.resource())).await
}

fn unreadable(kind: &Kind) -> Failure {
    let message = format!("the schema in CustomResourceDefinition {} cannot be read; replace it", kind.resource());
    Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message)
}
