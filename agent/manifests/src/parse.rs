//! The objects that a file's text holds.

use std::fmt;

use coracle_client::{Collection, ObjectKey};
use coracle_model::{Kind, kinds, wire};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An object as a file names it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Id {
    pub api_version: String,
    pub kind: String,
    /// It counts only if the kind has namespaces.
    pub namespace: String,
    pub name: String,
}

#[derive(Default)]
pub struct Parsed {
    pub objects: Vec<(Id, Value)>,
    /// About the documents that name no object.
    pub problems: Vec<String>,
}

impl Id {
    pub fn key(&self, collection: &Collection) -> ObjectKey {
        ObjectKey::new(if collection.namespaced { &self.namespace } else { "" }, &self.name)
    }

    pub fn built_in(&self) -> Option<&'static Kind> {
        Kind::named(&self.api_version, &self.kind)
    }

    /// Whether both name one object, in whatever version.
    pub fn is_same(&self, other: &Self, collection: &Collection) -> bool {
        (self.group(), &self.kind, self.key(collection)) == (other.group(), &other.kind, other.key(collection))
    }

    /// What others refer to comes first: namespaces, definitions and classes, then service accounts.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.built_in().is_none_or(|kind| kind.namespaced), self.built_in() != Some(&kinds::SERVICE_ACCOUNT))
    }

    fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

pub fn parse(text: &[u8]) -> Result<Parsed, String> {
    let documents = wire::yaml_documents(text).map_err(|error| error.to_string())?;
    if documents.is_empty() {
        return Err("line 1: the file is empty; to remove its objects, delete it".into());
    }
    let mut parsed = Parsed::default();
    for (object, number) in documents.into_iter().flat_map(unwrap_list).zip(1..) {
        match identify(&object) {
            Ok(id) => parsed.objects.push((id, object)),
            Err(field) => parsed.problems.push(format!("object {number} needs a string as its {field}")),
        }
    }
    Ok(parsed)
}

/// Whether a text that does not parse may be meant to hold the object.
pub fn mentions(text: &[u8], id: &Id) -> bool {
    let is_inside = |character: char| character.is_alphanumeric() || "-.".contains(character);
    let text = String::from_utf8_lossy(text);
    let has_word = |word: &&String| {
        let stands_alone = |at| !text[..at].ends_with(is_inside) && !text[at + word.len()..].starts_with(is_inside);
        text.match_indices(word.as_str()).any(|(at, _)| stands_alone(at))
    };
    [&id.kind, &id.name].iter().all(has_word)
}

/// The items of a `List`, or of a list such as `ConfigMapList`, whose items may leave out their kind.
fn unwrap_list(mut document: Value) -> Vec<Value> {
    let kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let (Some(kind), Some(Value::Array(items))) = (kind, document.get_mut("items")) else { return vec![document] };
    let mut items = std::mem::take(items);
    for item in items.iter_mut().filter_map(Value::as_object_mut).filter(|_| !kind.is_empty()) {
        item.entry("kind").or_insert_with(|| kind.clone().into());
        item.entry("apiVersion").or_insert_with(|| document["apiVersion"].clone());
    }
    items
}

/// Fails with the field that is missing.
fn identify(object: &Value) -> Result<Id, String> {
    let text = |path: &str| {
        let found = object.pointer(path).and_then(Value::as_str).filter(|text| !text.is_empty());
        found.map(str::to_owned).ok_or_else(|| path[1..].replace('/', "."))
    };
    Ok(Id {
        api_version: text("/apiVersion")?,
        kind: text("/kind")?,
        namespace: text("/metadata/namespace").unwrap_or_else(|_| "default".into()),
        name: text("/metadata/name")?,
    })
}
