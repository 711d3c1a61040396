//! A cursor over an object under validation. It borrows its parent, so a path becomes text only when there is an error.

use std::{cell::RefCell, collections::BTreeSet, fmt::Write, ops::Deref};

use serde_json::Value;

use super::{
    FieldError,
    FieldErrorKind::{self, Duplicate, Forbidden, Invalid, NotFound, NotSupported, Required, TooLong, TooMany},
    error::supported_values,
};
use crate::tree::{NULL, Tree, same, string};

/// Bounds the answer to an object that is wrong in a million places.
const MAX_ERRORS: usize = 256;

/// The complaints about a string; none if it is valid.
pub(crate) type Format = fn(&str) -> Vec<String>;

/// Runs `rules` on the root of `object`, and returns each distinct error in the order found.
pub(crate) fn collect(object: &Value, rules: &dyn Fn(&Field)) -> Vec<FieldError> {
    let errors = RefCell::default();
    rules(&Field { value: object, parent: None, step: Step::Root, errors: &errors });
    errors.into_inner()
}

/// Runs `rules` on the root of `object`, and returns what they note as `path: text`.
pub(crate) fn notes(object: &Value, rules: &dyn Fn(&Field)) -> Vec<String> {
    collect(object, rules).into_iter().map(|note| format!("{}: {}", note.path, note.detail)).collect()
}

#[derive(Clone, Copy)]
enum Step<'p> {
    Root,
    Name(&'p str),
    Key(&'p str),
    Index(usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Field<'v, 'p> {
    /// Null if the field is absent.
    pub value: &'v Value,
    parent: Option<&'p Field<'p, 'p>>,
    step: Step<'p>,
    errors: &'p RefCell<Vec<FieldError>>,
}

impl Deref for Field<'_, '_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

/// Moving about.
impl<'v, 'p> Field<'v, 'p> {
    fn child<'c>(&'c self, step: Step<'c>, value: &'v Value) -> Field<'v, 'c> {
        Field { value, parent: Some(self), step, errors: self.errors }
    }

    /// The field at a dotted path below this one.
    pub fn at<'c>(&'c self, path: &'c str) -> Field<'v, 'c> {
        self.child(Step::Name(path), self.value.dig(path))
    }

    /// Like `at`, if the field is present.
    pub fn opt<'c>(&'c self, path: &'c str) -> Option<Field<'v, 'c>> {
        Some(self.at(path)).filter(|field| !field.is_null())
    }

    pub fn key<'c>(&'c self, key: &'c str) -> Field<'v, 'c> {
        self.child(Step::Key(key), self.value.get(key).unwrap_or(&NULL))
    }

    pub fn index(&self, index: usize) -> Field<'v, '_> {
        self.child(Step::Index(index), self.value.get(index).unwrap_or(&NULL))
    }

    pub fn items(&self) -> impl Iterator<Item = Field<'v, '_>> {
        (0..self.value.as_array().map_or(0, Vec::len)).map(|index| self.index(index))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'v str, Field<'v, '_>)> {
        let entries = self.value.as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.as_str(), self.child(Step::Key(key), value)))
    }

    /// This path with another value, for errors that Kubernetes reports away from their field.
    pub fn with<'w>(&self, value: &'w Value) -> Field<'w, 'p> {
        Field { value, parent: self.parent, step: self.step, errors: self.errors }
    }

    /// The items of this list, each under the list's own path.
    pub fn unindexed(&self) -> impl Iterator<Item = Field<'v, 'p>> {
        self.value.as_array().into_iter().flatten().map(|item| self.with(item))
    }

    pub fn path(&self) -> String {
        let mut path = self.parent.map(Field::path).unwrap_or_default();
        // Writing to a String cannot fail.
        let _ = match self.step {
            Step::Root => Ok(()),
            Step::Name(name) if path.is_empty() => write!(path, "{name}"),
            Step::Name(name) => write!(path, ".{name}"),
            Step::Key(key) => write!(path, "[{key}]"),
            Step::Index(index) => write!(path, "[{index}]"),
        };
        path
    }

    pub fn str(&self) -> &'v str {
        string(self.value)
    }

    pub fn num(&self) -> i64 {
        self.as_i64().unwrap_or(0)
    }

    /// The length of a string, list or map.
    pub fn len(&self) -> usize {
        match self.value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.len(),
            Value::Object(map) => map.len(),
            _ => 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Reporting.
impl Field<'_, '_> {
    #[cold]
    pub fn report(&self, kind: FieldErrorKind, value: Option<&Value>, detail: &str) {
        let mut errors = self.errors.borrow_mut();
        if errors.len() < MAX_ERRORS {
            let error = FieldError::new(kind, self.path(), value, detail.to_owned());
            if !errors.contains(&error) {
                errors.push(error);
            }
        }
    }

    /// Reports this field's own value; an absent one shows as the empty string.
    fn report_own(&self, kind: FieldErrorKind, detail: &str) {
        static EMPTY: Value = Value::String(String::new());
        self.report(kind, Some(if self.is_null() { &EMPTY } else { self.value }), detail);
    }

    /// How many errors were reported so far, about any field.
    pub fn error_count(&self) -> usize {
        self.errors.borrow().len()
    }

    /// A remark for `notes` to collect.
    pub fn note(&self, text: &str) {
        self.report(Invalid, None, text);
    }

    pub fn invalid(&self, detail: &str) {
        self.report_own(Invalid, detail);
    }

    pub fn invalid_as(&self, value: impl Into<Value>, detail: &str) {
        self.report(Invalid, Some(&value.into()), detail);
    }

    /// For a combination of fields, where no single value is at fault.
    pub fn inconsistent(&self, detail: &str) {
        self.report(Invalid, None, detail);
    }

    pub fn required(&self, detail: &str) {
        self.report(Required, None, detail);
    }

    pub fn forbidden(&self, detail: &str) {
        self.report(Forbidden, None, detail);
    }

    pub fn unsupported(&self, allowed: &[&str]) {
        self.report_own(NotSupported, &supported_values(allowed));
    }

    pub fn duplicate(&self) {
        self.report_own(Duplicate, "");
    }

    pub fn not_found(&self) {
        self.report_own(NotFound, "");
    }

    pub fn too_long(&self, max: usize) {
        self.report(TooLong, None, &format!("may not be more than {max} bytes"));
    }
}

/// Checks. Those that return a bool tell whether the field passed.
impl<'v> Field<'v, '_> {
    /// A string, list or map must not be empty.
    pub fn need(&self) -> bool {
        self.need_because("")
    }

    pub fn need_because(&self, detail: &str) -> bool {
        if self.is_empty() {
            self.required(detail);
        }
        !self.is_empty()
    }

    pub fn need_all(&self, names: &[&str]) {
        for name in names {
            self.at(name).need();
        }
    }

    pub fn forbid_if_set(&self, detail: &str) {
        if !self.is_null() {
            self.forbidden(detail);
        }
    }

    pub fn check(&self, format: Format) -> bool {
        self.check_text(self.str(), format)
    }

    /// Checks a string, such as a map's key, that is reported at this path.
    pub fn check_text(&self, text: &str, format: Format) -> bool {
        let complaints = format(text);
        for complaint in &complaints {
            self.invalid_as(text, complaint);
        }
        complaints.is_empty()
    }

    pub fn check_if_set(&self, format: Format) -> bool {
        self.is_null() || self.check(format)
    }

    pub fn need_valid(&self, format: Format) -> bool {
        self.need() && self.check(format)
    }

    pub fn one_of(&self, allowed: &[&str]) -> bool {
        let known = allowed.contains(&self.str());
        if !known {
            self.unsupported(allowed);
        }
        known
    }

    pub fn one_of_if_set(&self, allowed: &[&str]) -> bool {
        self.is_null() || self.one_of(allowed)
    }

    pub fn need_one_of(&self, allowed: &[&str]) -> bool {
        self.need() && self.one_of(allowed)
    }

    /// An absent number passes.
    pub fn at_least(&self, min: i64, detail: &str) -> bool {
        let low = self.as_i64().is_some_and(|number| number < min);
        if low {
            self.invalid(detail);
        }
        !low
    }

    pub fn non_negative(&self) -> bool {
        self.at_least(0, "must be greater than or equal to 0")
    }

    pub fn all_non_negative(&self, names: &[&str]) {
        for name in names {
            self.at(name).non_negative();
        }
    }

    /// An absent number counts as zero.
    pub fn between(&self, min: i64, max: i64) {
        if !(min..=max).contains(&self.num()) {
            self.invalid_as(self.num(), &format!("must be between {min} and {max}, inclusive"));
        }
    }

    pub fn max_bytes(&self, max: usize) {
        if self.len() > max {
            self.too_long(max);
        }
    }

    pub fn max_items(&self, max: usize) {
        if self.len() > max {
            self.report(TooMany, Some(&self.len().into()), &format!("must have at most {max} items"));
        }
    }

    pub fn unique(&self, seen: &mut BTreeSet<&'v str>) -> bool {
        let first = seen.insert(self.str());
        if !first {
            self.duplicate();
        }
        first
    }

    pub fn immutable(&self, old: &Value) {
        if !same(self.value, old) {
            self.report(Invalid, Some(self.value), "field is immutable");
        }
    }

    /// The named fields are as they were in `old`, the earlier value of this field.
    pub fn keeps(&self, old: &Value, names: &[&str]) {
        for name in names {
            self.at(name).immutable(old.dig(name));
        }
    }
}
