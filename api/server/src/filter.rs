//! Which objects a list, a watch or a deletion of a collection concerns.

mod shallow;

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::ObjectKey;
use coracle_model::{
    Kind,
    kinds::POD,
    selector::{FieldSelector, LabelSelector},
};
use coracle_store::{Range, Revision};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{
    Failure,
    objects::{self, Stored},
    parameters::Parameters,
    route::Resource,
    traffic::limits::{MAX_FIELD_TERMS, MAX_LABEL_TERMS},
};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

pub(crate) struct Filter {
    pub range: Range,
    /// The name in the path, for a watch of one object.
    name: Option<String>,
    labels: LabelSelector,
    fields: FieldSelector,
    /// Text that every match holds. Each node selects its own pods, and this spares it parsing all the others.
    telltale: Option<String>,
}

/// The selectable fields of the newest versions, so that an event is parsed once for all its watchers.
#[derive(Default)]
pub(crate) struct RecentFields(Mutex<BTreeMap<(Revision, &'static Kind), Arc<Fields>>>);

type Fields = [(&'static str, String)];

#[derive(Deserialize)]
struct Identity {
    name: String,
    #[serde(default)]
    namespace: String,
    labels: Option<BTreeMap<String, String>>,
}

pub(crate) fn label_selector(text: &str) -> Result<LabelSelector, Failure> {
    LabelSelector::parse(bounded("labelSelector", text, MAX_LABEL_TERMS)?).map_err(Failure::bad_request)
}

pub(crate) fn field_selector(text: &str) -> Result<FieldSelector, Failure> {
    FieldSelector::parse(bounded("fieldSelector", text, MAX_FIELD_TERMS)?).map_err(Failure::bad_request)
}

/// Commas part both terms and values, so they can be counted before any takes memory.
fn bounded<'a>(name: &str, text: &'a str, limit: usize) -> Result<&'a str, Failure> {
    if text.split(',').nth(limit).is_none() {
        return Ok(text);
    }
    Err(Failure::bad_request(format_args!("{name} has more than {limit} terms and values; split the request")))
}

impl Filter {
    pub(crate) fn new(resource: &Resource, parameters: &Parameters) -> Result<Self, Failure> {
        let labels = label_selector(parameters.text("labelSelector").unwrap_or_default())?;
        let fields = field_selector(parameters.text("fieldSelector").unwrap_or_default())?;
        if let Some(field) = fields.fields().find(|field| !resource.kind.selects_on(field)) {
            return Err(Failure::bad_request(format_args!("field label not supported: {field}")));
        }
        let name = Some(resource.key.name.clone()).filter(|name| !name.is_empty());
        let prefix = name.as_deref().or(fields.exact(NAME)).unwrap_or_default();
        let range = objects::range(resource.kind, &ObjectKey::new(&resource.key.namespace, prefix));
        let node = fields.exact("spec.nodeName").filter(|node| !node.is_empty() && *resource.kind == POD);
        let telltale = node.map(|node| format!(r#""nodeName":{}"#, serde_json::Value::from(node)));
        Ok(Self { range, name, labels, fields, telltale })
    }

    /// Whether all of the range matches.
    pub(crate) fn is_open(&self) -> bool {
        self.name.is_none() && self.labels.is_empty() && self.fields.is_empty()
    }

    /// It parses no more of the object than the selectors need.
    pub(crate) fn matches(&self, object: &Stored, recent: &RecentFields) -> Result<bool, Failure> {
        if self.is_open() {
            return Ok(true);
        }
        if self.telltale.as_ref().is_some_and(|text| memchr::memmem::find(&object.bytes, text.as_bytes()).is_none()) {
            return Ok(false);
        }
        let needs_body = self.fields.fields().any(|field| field != NAME && field != NAMESPACE);
        if needs_body {
            let fields = recent.of(object)?;
            if !self
                .fields
                .matches(|wanted| fields.iter().find(|(field, _)| *field == wanted).map_or("", |(_, value)| value))
            {
                return Ok(false);
            }
            if self.name.is_none() && self.labels.is_empty() {
                return Ok(true);
            }
        }
        let Identity { name, namespace, labels } = object.metadata()?;
        Ok(self.name.as_ref().is_none_or(|wanted| *wanted == name)
            && self.labels.matches(labels.as_ref())
            && (needs_body || self.fields.matches(|field| if field == NAME { &name } else { &namespace })))
    }
}

impl RecentFields {
    const KEPT: usize = 256;

    fn of(&self, object: &Stored) -> Result<Arc<Fields>, Failure> {
        // Its definition may select other fields from one moment to the next.
        if object.kind.is_custom() {
            return Ok(object.kind.selectable_fields(&object.value()?).into());
        }
        if let Some(fields) = self.0.lock().get(&(object.revision, object.kind)) {
            return Ok(fields.clone());
        }
        let top = (object.kind == object.kind.stored_as()).then(|| shallow::parse(&object.bytes).ok()).flatten();
        let fields: Arc<Fields> = object.kind.selectable_fields(&top.map_or_else(|| object.value(), Ok)?).into();
        let mut recent = self.0.lock();
        if recent.len() == Self::KEPT {
            recent.pop_first();
        }
        recent.insert((object.revision, object.kind), fields.clone());
        Ok(fields)
    }
}
