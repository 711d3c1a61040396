//! What the kinds that make pods from a template share.

use serde_json::Value;

use super::Kind;
use crate::{
    annotations,
    selector::LabelSelector,
    table::{Column, or_none},
    tree::Tree,
    validation::Field,
};

pub(super) const CONTAINERS: Column = Column::text("Containers", "The containers of its pods.").wide();
pub(super) const IMAGES: Column = Column::text("Images", "The images of those containers.").wide();
pub(super) const SELECTOR: Column = Column::text("Selector", "The labels that mark its pods.").wide();

/// The cells of `CONTAINERS`, `IMAGES` and `SELECTOR`.
pub(super) fn wide_cells(object: &Value) -> [Value; 3] {
    let containers = object.list("spec.template.spec.containers");
    let joined = |field| containers.iter().map(|container| container.text(field)).collect::<Vec<_>>().join(",").into();
    let selector = match object.dig("spec.selector") {
        Value::Null => String::new(),
        selector => LabelSelector::from_value(selector).map_or("<error>".to_owned(), |parsed| parsed.to_string()),
    };
    [joined("name"), joined("image"), or_none(&selector)]
}

/// An absent selector matches nothing. One that does not parse passes, because it has errors of its own.
pub(super) fn selects(selector: &Value, labels: &Value) -> bool {
    !selector.is_null()
        && LabelSelector::from_value(selector)
            .map_or(true, |parsed| parsed.matches_with(|key| labels.get(key)?.as_str()))
}

pub(super) fn selects_its_template(spec: &Field) {
    let labels = spec.at("template.metadata.labels");
    if !selects(spec.dig("selector"), &labels) {
        labels.invalid_as(labels.value.clone(), "`selector` does not match template `labels`");
    }
}

/// A mistyped `coracle/` annotation would otherwise be ignored in silence.
pub(super) fn own_annotations(kind: &Kind, object: &Field) {
    for (key, value) in
        object.at("metadata.annotations").entries().filter(|(key, _)| key.starts_with(annotations::PREFIX))
    {
        if let Err(complaint) = annotations::check(kind, key, value.str()) {
            value.invalid(&complaint);
        }
    }
    let misplaced = object.at("spec.template.metadata.annotations");
    for (_, value) in misplaced.entries().filter(|(key, _)| key.starts_with(annotations::PREFIX)) {
        value.invalid(&format!("means nothing on a pod; put it in the metadata of the {} itself", kind.name));
    }
}
