//! What the tables of `kubectl get` are made of. Each kind's rules choose its columns and fill its cells.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::tree::{Tree, string};

/// A Table's column definition.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Column {
    pub name: &'static str,
    #[serde(rename = "type")]
    pub ty: &'static str,
    pub format: &'static str,
    pub description: &'static str,
    /// Above zero for columns that only `-o wide` shows.
    pub priority: u8,
}

impl Column {
    pub(crate) const NAME: Self = Self { format: "name", ..Self::text("Name", "The object's name.") };
    pub(crate) const AGE: Self = Self::text("Age", "Time since the object was created.");

    pub(crate) const fn text(name: &'static str, description: &'static str) -> Self {
        Self { name, ty: "string", format: "", description, priority: 0 }
    }

    pub(crate) const fn integer(name: &'static str, description: &'static str) -> Self {
        Self { ty: "integer", ..Self::text(name, description) }
    }

    pub(crate) const fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }
}

/// A duration as `kubectl get` shows it: the longer, the coarser.
pub fn age(duration: Duration) -> String {
    type Unit = (u64, char);
    const SECOND: Unit = (1, 's');
    const MINUTE: Unit = (60, 'm');
    const HOUR: Unit = (3600, 'h');
    const DAY: Unit = (24 * HOUR.0, 'd');
    const YEAR: Unit = (365 * DAY.0, 'y');
    /// Below each bound, the unit to count in and the unit of the remainder.
    const SCALES: [(u64, Unit, Unit); 8] = [
        (2 * MINUTE.0, SECOND, SECOND),
        (10 * MINUTE.0, MINUTE, SECOND),
        (3 * HOUR.0, MINUTE, MINUTE),
        (8 * HOUR.0, HOUR, MINUTE),
        (2 * DAY.0, HOUR, HOUR),
        (8 * DAY.0, DAY, HOUR),
        (2 * YEAR.0, DAY, DAY),
        (8 * YEAR.0, YEAR, DAY),
    ];
    let seconds = duration.as_secs();
    let (_, major, minor) = SCALES.into_iter().find(|scale| seconds < scale.0).unwrap_or((0, YEAR, YEAR));
    match seconds % major.0 / minor.0 {
        0 => format!("{}{}", seconds / major.0, major.1),
        rest => format!("{}{}{rest}{}", seconds / major.0, major.1, minor.1),
    }
}

/// The time from `then` to `now`. Up to two seconds of skew between clocks count as none.
pub(crate) fn since(then: Option<Timestamp>, now: Timestamp) -> String {
    match then.map(|then| now.duration_since(then).as_secs()) {
        None => "<unknown>".to_owned(),
        Some(..-1) => "<invalid>".to_owned(),
        Some(seconds) => age(Duration::from_secs(seconds.try_into().unwrap_or(0))),
    }
}

pub(crate) fn name_cell(object: &Value) -> Value {
    object.text("metadata.name").into()
}

pub(crate) fn age_cell(object: &Value, now: Timestamp) -> Value {
    since(object.time("metadata.creationTimestamp"), now).into()
}

pub(crate) fn or_else(text: &str, placeholder: &str) -> Value {
    if text.is_empty() { placeholder } else { text }.into()
}

pub(crate) fn or_none(text: &str) -> Value {
    or_else(text, "<none>")
}

/// Such as `a=b,c=d`.
pub(crate) fn labels_cell(object: &Value, path: &str) -> Value {
    or_none(&object.pairs(path).map(|(key, value)| format!("{key}={}", string(value))).collect::<Vec<_>>().join(","))
}
