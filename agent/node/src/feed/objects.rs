//! ConfigMaps and Secrets, each followed by name with one watch for all the pods that use it.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
};

use coracle_client::{
    ObjectKey, Query,
    cache::{Cache, Source, View},
};
use coracle_clock::Watched;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Feed;
use crate::{claims::Users, node::Context};

/// Names an object in its pod's namespace.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    ConfigMap(String),
    Secret(String),
}

/// An object's data. It may be secret, so it has no `Debug`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Content {
    /// A ConfigMap's `data`.
    pub text: BTreeMap<String, String>,
    /// A ConfigMap's `binaryData`, or a Secret's `data`.
    pub bytes: BTreeMap<String, ByteString>,
}

/// What the server said of an object. None if it does not exist.
pub type Held = Option<Arc<Content>>;

/// The last that a pod has heard of each of its objects. One that it has never heard of has no entry.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Copies {
    config_maps: BTreeMap<String, Held>,
    secrets: BTreeMap<String, Held>,
}

/// What the node's pods share.
#[derive(Default)]
pub struct Shelf {
    /// The objects that are being followed, by namespace. A feed is None until the server has answered.
    feeds: Mutex<BTreeMap<(String, Reference), WeakFeed>>,
    pub users: Users,
}

type WeakFeed = Weak<Feed<Option<Held>>>;

impl Reference {
    pub fn name(&self) -> &str {
        let (Self::ConfigMap(name) | Self::Secret(name)) = self;
        name
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", if matches!(self, Self::Secret(_)) { "secret" } else { "configmap" }, self.name())
    }
}

impl Content {
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.text.get(key).map(String::as_bytes).or_else(|| Some(&self.bytes.get(key)?.0))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.text.keys().chain(self.bytes.keys())
    }
}

impl Copies {
    pub fn get(&self, reference: &Reference) -> Option<&Held> {
        let copies = if matches!(reference, Reference::Secret(_)) { &self.secrets } else { &self.config_maps };
        copies.get(reference.name())
    }

    /// Returns whether that changed the data. Equal data is replaced too, so that pods share one copy in memory.
    pub fn put(&mut self, reference: &Reference, held: Held) -> bool {
        let is_shared = |old: &Held| old.as_ref().map(Arc::as_ptr) == held.as_ref().map(Arc::as_ptr);
        let is_same = self.get(reference).is_some_and(|old| is_shared(old) || *old == held);
        let copies = if matches!(reference, Reference::Secret(_)) { &mut self.secrets } else { &mut self.config_maps };
        copies.insert(reference.name().to_owned(), held);
        !is_same
    }
}

impl Shelf {
    pub fn follow(context: &Arc<Context>, namespace: &str, reference: &Reference) -> Arc<Feed<Option<Held>>> {
        let (mut feeds, place) = (context.shelf.feeds.lock(), (namespace.to_owned(), reference.clone()));
        feeds.retain(|_, feed| feed.strong_count() > 0);
        let earlier = match feeds.get(&place).and_then(Weak::upgrade) {
            Some(feed) if !feed.task.is_finished() => return feed,
            // An immutable object is not watched, and may have been replaced since. So each new pod reads it afresh.
            feed => feed.and_then(|feed| feed.latest().clone().flatten()),
        };
        let (context, (namespace, reference)) = (context.clone(), place.clone());
        let feed = Arc::new(Feed::start(|latest| Box::pin(watch(context, namespace, reference, earlier, latest))));
        feeds.insert(place, Arc::downgrade(&feed));
        feed
    }
}

/// Ends when the object turns out to be immutable. While its data equals `earlier`, that is what it hands out.
async fn watch(
    context: Arc<Context>,
    namespace: String,
    reference: Reference,
    mut earlier: Held,
    latest: Arc<Watched<Option<Held>>>,
) {
    let escaped = reference.name().replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    let query = Query { fields: format!("metadata.name={escaped}"), ..Query::in_namespace(&namespace) };
    let (key, is_secret) = (ObjectKey::new(namespace, reference.name()), matches!(reference, Reference::Secret(_)));
    let source = if is_secret { Source::matching::<Secret>(query) } else { Source::matching::<ConfigMap>(query) };
    let (cache, wanted) = (Cache::new(vec![source]), key.clone());
    cache.subscribe(move |_, view| {
        let content = content(view, is_secret, &wanted);
        if content.as_ref() != earlier.as_deref() {
            earlier = content.map(Arc::new);
        }
        latest.send_modify(|latest| *latest = Some(earlier.clone()));
    });
    let is_immutable = |view: &View| match is_secret {
        true => view.get::<Secret>(&key).is_some_and(|secret| secret.immutable == Some(true)),
        false => view.get::<ConfigMap>(&key).is_some_and(|map| map.immutable == Some(true)),
    };
    tokio::select! {
        biased;
        () = cache.until(is_immutable) => {}
        never = context.follow(&cache) => match never {},
    }
}

fn content(view: &View, is_secret: bool, key: &ObjectKey) -> Option<Content> {
    if is_secret {
        return Some(Content {
            text: BTreeMap::new(),
            bytes: view.get::<Secret>(key)?.data.clone().unwrap_or_default(),
        });
    }
    let map = view.get::<ConfigMap>(key)?;
    Some(Content { text: map.data.clone().unwrap_or_default(), bytes: map.binary_data.clone().unwrap_or_default() })
}
