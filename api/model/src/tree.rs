//! Reading and editing JSON objects by dotted path. What is absent or of another type reads as Go's zero value, and no
//! edit can panic, whatever the object's shape.

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::quantity::Quantity;

pub(crate) static NULL: Value = Value::Null;

pub(crate) trait Tree {
    /// Null if absent.
    fn dig(&self, path: &str) -> &Value;
    fn dig_mut(&mut self, path: &str) -> Option<&mut Value>;
    /// The value at `path`, made (as null) together with its parents if absent.
    fn slot(&mut self, path: &str) -> &mut Value;
    /// Removes the value and returns it.
    fn cut(&mut self, path: &str) -> Value;

    fn has(&self, path: &str) -> bool {
        !self.dig(path).is_null()
    }

    fn text(&self, path: &str) -> &str {
        self.dig(path).as_str().unwrap_or("")
    }

    fn int(&self, path: &str) -> Option<i64> {
        self.dig(path).as_i64()
    }

    fn count(&self, path: &str) -> i64 {
        self.int(path).unwrap_or(0)
    }

    fn flag(&self, path: &str) -> bool {
        self.dig(path).as_bool().unwrap_or(false)
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.dig(path).as_str()?.parse().ok()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.dig(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn list_mut(&mut self, path: &str) -> &mut [Value] {
        self.dig_mut(path).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn pairs(&self, path: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.dig(path).as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    /// The item of a list whose `key` has this value.
    fn find(&self, path: &str, key: &str, value: &str) -> Option<&Value> {
        self.list(path).iter().find(|item| item.text(key) == value)
    }

    fn put(&mut self, path: &str, value: impl Into<Value>) {
        *self.slot(path) = value.into();
    }

    fn put_default(&mut self, path: &str, value: impl Into<Value>) {
        if !self.has(path) {
            self.put(path, value);
        }
    }

    /// Sets one entry of a map, whose key may hold dots.
    fn put_entry(&mut self, path: &str, key: &str, value: impl Into<Value>) {
        *entry(self.slot(path), key) = value.into();
    }

    fn append(&mut self, path: &str, item: Value) {
        match self.slot(path) {
            Value::Array(items) => items.push(item),
            other => *other = Value::Array(vec![item]),
        }
    }

    /// Keeps some items of a list, and removes the list if none is left.
    fn retain(&mut self, path: &str, keep: &mut dyn FnMut(&Value) -> bool) {
        if let Some(items) = self.dig_mut(path).and_then(Value::as_array_mut) {
            items.retain(keep);
            if items.is_empty() {
                self.cut(path);
            }
        }
    }

    /// Makes `path` what it is in `source`, present or not.
    fn copy(&mut self, path: &str, source: &Value) {
        match source.dig(path) {
            Value::Null => drop(self.cut(path)),
            value => self.put(path, value.clone()),
        }
    }
}

impl Tree for Value {
    fn dig(&self, path: &str) -> &Value {
        keys(path).try_fold(self, |value, key| value.get(key)).unwrap_or(&NULL)
    }

    fn dig_mut(&mut self, path: &str) -> Option<&mut Value> {
        keys(path).try_fold(self, |value, key| value.get_mut(key))
    }

    fn slot(&mut self, path: &str) -> &mut Value {
        keys(path).fold(self, entry)
    }

    fn cut(&mut self, path: &str) -> Value {
        let (parent, key) = match path.rsplit_once('.') {
            Some((parent, key)) => (self.dig_mut(parent), key),
            None => (Some(self), path),
        };
        parent.and_then(Value::as_object_mut).and_then(|map| map.remove(key)).unwrap_or_default()
    }
}

/// For texts this short, a plain loop is several times quicker than the search of `str::split`.
fn keys(path: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(path);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = text.bytes().position(|byte| byte == b'.').unwrap_or(text.len());
        rest = text.get(end + 1..);
        text.get(..end)
    })
}

fn entry<'v>(value: &'v mut Value, key: &str) -> &'v mut Value {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    &mut value[key]
}

pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

pub(crate) fn quantity(value: &Value) -> Option<Quantity> {
    Quantity::parse(value.as_str()?).ok()
}

/// Equality by meaning: `1Gi` is the same as `1073741824`.
pub(crate) fn same(a: &Value, b: &Value) -> bool {
    a == b || same_amounts(a, b, false)
}

fn same_amounts(a: &Value, b: &Value, amounts: bool) -> bool {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            let holds_amounts = |key: &str| matches!(key, "limits" | "requests" | "overhead" | "sizeLimit" | "divisor");
            a.keys().eq(b.keys())
                && a.iter().zip(b.values()).all(|((key, a), b)| same_amounts(a, b, amounts || holds_amounts(key)))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_amounts(a, b, false))
        }
        _ => a == b || (amounts && quantity(a).is_some_and(|a| Some(a) == quantity(b))),
    }
}
