//! How objects lie in the store. This is a stored format: a change needs a migration.
//!
//! The collection is the kind's resource, such as `jobs.batch`, and the name is `NAMESPACE/NAME` or `NAME`. The value
//! is the object's JSON with `metadata` first, and without `kind`, `apiVersion` and `resourceVersion`. Those are
//! spliced in on the way out, so that gets, lists and watches serve the stored bytes without parsing them.
//!
//! All versions of a custom kind share one collection, in the shape of the storage version. Such an object is parsed
//! on the way out only if it is older than its schema, or is asked for in a version with another schema.

use std::{io::Write as _, sync::Arc};

use bytes::Bytes;
use coracle_client::ObjectKey;
use coracle_clock::Instant;
use coracle_model::{
    Kind,
    custom::Model,
    storable::{self, Unstorable},
};
use coracle_store::{Guard, Hold, Key, Range, Revision, Scan, Store, Version, Write};
use coracle_vitals::{Counter, Durations, Pulses};
use http::StatusCode;
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::Failure;

const OPENING: &[u8] = br#"{"metadata":{"#;
/// What an etcd cluster takes by default, less room for keys and guards, so that every backend holds the same objects.
const MAX_OBJECT: usize = (3 << 19) - 4096;
/// Room beyond that for the marks of a deletion, without which the largest objects could never be deleted.
const DELETION_MARKS: usize = 256;

static WRITES: Counter<1> = Counter::new("coracle_store_writes_total", "Writes to the store.", &["result"]);
static WRITE_TIMES: Durations<0> =
    Durations::new("coracle_store_write_duration_seconds", "Time from a write to its being on disk.", &[]);

/// The store, and the guards that every write through this handle carries.
#[derive(Clone)]
pub(crate) struct Objects(pub Arc<dyn Store>, Pulses, Arc<[Guard]>);

/// One version of one object.
#[derive(Clone)]
pub(crate) struct Stored {
    pub kind: &'static Kind,
    pub bytes: Bytes,
    /// Zero for an object that a dry run made.
    pub revision: Revision,
}

impl Objects {
    pub(crate) fn new(store: Arc<dyn Store>, pulses: Pulses) -> Self {
        Self(store, pulses, Arc::new([]))
    }

    pub(crate) fn fenced(&self, hold: &dyn Hold) -> Self {
        Self(self.0.clone(), self.1.clone(), self.2.iter().cloned().chain(hold.guard()).collect())
    }

    pub(crate) async fn find(&self, kind: &'static Kind, key: &ObjectKey) -> Result<Option<Stored>, Failure> {
        Ok(self.0.get(&store_key(kind, key)).await?.map(|version| Stored::new(kind, version)))
    }

    pub(crate) async fn get(&self, kind: &'static Kind, key: &ObjectKey) -> Result<Stored, Failure> {
        self.find(kind, key).await?.ok_or_else(|| Failure::not_found(kind, &key.name))
    }

    pub(crate) async fn find_value(&self, kind: &'static Kind, key: &ObjectKey) -> Result<Option<Value>, Failure> {
        self.find(kind, key).await?.map(|stored| stored.value()).transpose()
    }

    /// Returns None if someone else changed the object first.
    pub(crate) async fn write(
        &self,
        kind: &'static Kind,
        key: &ObjectKey,
        write: Write,
    ) -> Result<Option<Revision>, Failure> {
        self.write_if(kind, key, write, Vec::new()).await
    }

    /// The same, and also None if the object of a guard has changed.
    pub(crate) async fn write_if(
        &self,
        kind: &'static Kind,
        key: &ObjectKey,
        write: Write,
        mut guards: Vec<Guard>,
    ) -> Result<Option<Revision>, Failure> {
        guards.extend_from_slice(&self.2);
        let (_step, began) = (self.1.begin("store"), Instant::now());
        let is_durable = !matches!(write, Write::Touch { .. });
        let outcome = self.0.write_if(&store_key(kind, key), write, &guards).await;
        WRITES.count([match &outcome {
            Ok(_) if is_durable => "durable",
            Ok(_) => "in_memory",
            Err(coracle_store::Error::Conflict) => "conflict",
            Err(coracle_store::Error::Full(_)) => "disk_full",
            Err(_) => "error",
        }]);
        if is_durable {
            WRITE_TIMES.observe([], began.elapsed());
        }
        match outcome {
            Err(coracle_store::Error::Conflict) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    pub(crate) fn pages(
        &self,
        kind: &'static Kind,
        range: Range,
        after: Option<String>,
        at: Option<Revision>,
    ) -> Pages {
        Pages { store: self.0.clone(), kind, scan: Scan { range, after, at, limit: 0 }, more: true }
    }
}

/// Walks through one snapshot of a range, holding one page at a time.
#[derive(Clone)]
pub(crate) struct Pages {
    store: Arc<dyn Store>,
    kind: &'static Kind,
    scan: Scan,
    more: bool,
}

impl Pages {
    pub(crate) const SIZE: usize = 500;

    /// The next objects, at most `limit`, or None after the last.
    pub(crate) async fn next(&mut self, limit: usize) -> Result<Option<Vec<(String, Stored)>>, Failure> {
        if !self.more {
            return Ok(None);
        }
        self.scan.limit = limit.clamp(1, Self::SIZE);
        let page = self.store.scan(&self.scan).await?;
        (self.scan.at, self.more) = (Some(page.revision), page.more);
        self.scan.after = page.entries.last().map(|(name, _)| name.clone());
        Ok(Some(page.entries.into_iter().map(|(name, version)| (name, Stored::new(self.kind, version))).collect()))
    }

    pub(crate) fn has_more(&self) -> bool {
        self.more
    }

    /// The snapshot's revision, once a page has been read.
    pub(crate) fn revision(&self) -> Revision {
        self.scan.at.unwrap_or_default()
    }

    /// How many objects follow those that were read.
    pub(crate) async fn remaining(&self) -> Result<u64, Failure> {
        Ok(self.store.count(&self.scan).await?)
    }
}

fn is_view(kind: &'static Kind) -> bool {
    !std::ptr::eq(kind.stored_as(), kind)
}

fn store_key(kind: &'static Kind, key: &ObjectKey) -> Key {
    let name = if kind.namespaced { format!("{}/{}", key.namespace, key.name) } else { key.name.clone() };
    Key { collection: kind.stored_as().resource().into(), name }
}

/// That an object is still at this revision.
pub(crate) fn guard(kind: &'static Kind, key: &ObjectKey, revision: Revision) -> Guard {
    Guard { key: store_key(kind, key), revision }
}

/// The narrowest range that holds the objects of a namespace (or of all), with names that start with `key.name`.
pub(crate) fn range(kind: &'static Kind, key: &ObjectKey) -> Range {
    let Key { collection, name } = store_key(kind, key);
    Range { collection, prefix: if kind.namespaced && key.namespace.is_empty() { String::new() } else { name } }
}

/// The key of the object that the store knows by this name.
pub(crate) fn object_key(name: &str) -> ObjectKey {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    ObjectKey::new(namespace, name)
}

impl Stored {
    pub(crate) fn new(kind: &'static Kind, version: Version) -> Self {
        Self { kind, bytes: version.value, revision: version.revision }
    }

    /// Encodes an object that has a name and no resourceVersion.
    pub(crate) fn encode(kind: &'static Kind, object: &Value, revision: Revision) -> Result<Self, Failure> {
        let converted = is_view(kind).then(|| {
            let mut stored = object.clone();
            kind.to_stored(&mut stored);
            stored
        });
        let converted = converted.or_else(|| {
            let (model, mut stored) = (kind.model()?, object.clone());
            model.to_stored(&mut stored);
            Some(stored)
        });
        let object = converted.as_ref().unwrap_or(object);
        let is_deleted = object["metadata"]["deletionTimestamp"].is_string();
        match storable::check(object) {
            Ok(()) => {}
            // The marks of a deletion must always fit.
            Err(Unstorable::TooManyValues(_)) if is_deleted => {}
            Err(why) => {
                let is_deep = matches!(why, Unstorable::TooDeep(_));
                let code = if is_deep { StatusCode::BAD_REQUEST } else { StatusCode::PAYLOAD_TOO_LARGE };
                return Err(Failure::new(code, format_args!("the {} {why}", kind.name)));
            }
        }
        let bytes = serde_json::to_vec(&MetadataFirst(object))
            .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        let room = if is_deleted { DELETION_MARKS } else { 0 };
        if bytes.len() > MAX_OBJECT + room {
            let message = format!("the {} takes {} bytes, and the limit is {MAX_OBJECT}", kind.name, bytes.len());
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(Self { kind, bytes: bytes.into_boxed_slice().into(), revision })
    }

    pub(crate) fn at(self, revision: Revision) -> Self {
        Self { revision, ..self }
    }

    /// The object with its `kind` and `apiVersion`, but no resourceVersion.
    pub(crate) fn value(&self) -> Result<Value, Failure> {
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_slice(&self.bytes).map_err(|error| self.damaged(error))?;
        fields.insert("kind".into(), self.kind.name.into());
        fields.insert("apiVersion".into(), self.kind.api_version().into());
        let mut object = fields.into();
        if is_view(self.kind) {
            self.kind.to_shown(&mut object);
        } else if let Some(model) = self.reshaping_model() {
            model.to_shown(&mut object);
        }
        Ok(object)
    }

    /// The model of a custom object that cannot be served as it is stored.
    fn reshaping_model(&self) -> Option<Arc<Model>> {
        self.kind.model().filter(|model| !model.shows_as_stored(self.revision.0))
    }

    /// Parses the metadata alone.
    pub(crate) fn metadata<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Failure> {
        let from_brace = self.bytes.get(OPENING.len() - 1..).unwrap_or_default();
        T::deserialize(&mut serde_json::Deserializer::from_slice(from_brace)).map_err(|error| self.damaged(error))
    }

    /// Appends the object's JSON. The items of a list are not `typed`: they have no `kind` or `apiVersion`.
    pub(crate) fn write_json(&self, typed: bool, out: &mut Vec<u8>) {
        let Kind { name, group, version, .. } = self.kind;
        let slash = if group.is_empty() { "" } else { "/" };
        out.push(b'{');
        if typed {
            let _ = write!(out, r#""kind":"{name}","apiVersion":"{group}{slash}{version}","#);
        }
        self.write_metadata_opening(out);
        let reshaped = is_view(self.kind) || self.reshaping_model().is_some();
        let shown = reshaped.then(|| serde_json::to_vec(&MetadataFirst(&self.value().ok()?)).ok()).flatten();
        out.extend_from_slice(shown.as_deref().unwrap_or(&self.bytes).get(OPENING.len()..).unwrap_or_default());
    }

    /// Appends the JSON of the object's `PartialObjectMetadata`.
    pub(crate) fn write_metadata_json(&self, out: &mut Vec<u8>) -> Result<(), Failure> {
        let metadata: &serde_json::value::RawValue = self.metadata()?;
        out.extend_from_slice(br#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","#);
        self.write_metadata_opening(out);
        out.extend_from_slice(&metadata.get().as_bytes()[1..]);
        out.push(b'}');
        Ok(())
    }

    fn write_metadata_opening(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&OPENING[1..]);
        if self.revision != Revision(0) {
            let _ = write!(out, r#""resourceVersion":"{}","#, self.revision);
        }
    }

    fn damaged(&self, error: serde_json::Error) -> Failure {
        let (kind, revision, at) = (self.kind.name, self.revision, error.column());
        let message = format!(
            "the stored {kind} of revision {revision} is damaged at byte {at}; restore the database from a copy"
        );
        Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

struct MetadataFirst<'a>(&'a Value);

impl Serialize for MetadataFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("metadata", &self.0["metadata"])?;
        for (key, value) in self.0.as_object().into_iter().flatten() {
            if !matches!(key.as_str(), "metadata" | "kind" | "apiVersion") {
                map.serialize_entry(key, value)?;
            }
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use coracle_model::kinds::{CONFIG_MAP, JOB, NODE};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_form_is_fixed_and_is_served_by_splicing() {
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"metadata": "{"}, "metadata": {"name": "a"}});
        let stored = Stored::encode(&CONFIG_MAP, &object, Revision(7)).unwrap();
        assert_eq!(stored.bytes, r#"{"metadata":{"name":"a"},"data":{"metadata":"{"}}"#);
        assert_eq!(stored.value().unwrap(), object);

        let (mut whole, mut partial) = (Vec::new(), Vec::new());
        stored.write_json(true, &mut whole);
        stored.write_metadata_json(&mut partial).unwrap();
        let [whole, partial] = [whole, partial].map(|json| serde_json::from_slice::<Value>(&json).unwrap());
        assert_eq!((&whole["kind"], &whole["data"]), (&object["kind"], &object["data"]));
        assert_eq!(whole["metadata"], json!({"name": "a", "resourceVersion": "7"}));
        assert_eq!((&partial["metadata"], &partial["data"]), (&whole["metadata"], &Value::Null));
    }

    #[test]
    fn keys_are_fixed() {
        let key = |kind, key| {
            let Key { collection, name } = store_key(kind, &key);
            format!("{collection} {name}")
        };
        assert_eq!(key(&JOB, ObjectKey::new("a", "b")), "jobs.batch a/b");
        assert_eq!(key(&NODE, ObjectKey::cluster("n")), "nodes n");
    }
}
