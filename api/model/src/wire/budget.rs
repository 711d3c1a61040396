//! Bounds on what one input may unfold into.
//!
//! Two bytes of JSON or protobuf make an object, which takes most of a kilobyte once its fields are filled
//! in, and a YAML alias or a JSON patch's `copy` makes any number of them.

use serde_json::Value;

use super::DecodeError;

/// Below serde_json's 128, with room for the list or watch event that will hold the object.
const MAX_DEPTH: usize = 100;

const MAX_BYTES: usize = 32 << 20;
const OBJECT_BYTES: usize = 640;
const VALUE_BYTES: usize = 64;

/// An estimate of the memory that a value and its encoding take, in bytes.
pub fn weight(value: &Value) -> usize {
    match value {
        Value::Object(entries) => OBJECT_BYTES + entries.iter().map(|(key, it)| key.len() + weight(it)).sum::<usize>(),
        Value::Array(items) => VALUE_BYTES + items.iter().map(weight).sum::<usize>(),
        _ => VALUE_BYTES + 2 * value.as_str().map_or(0, str::len),
    }
}

/// An estimate of the memory that the input has taken so far.
#[derive(Default)]
pub(crate) struct Budget {
    spent: usize,
}

impl Budget {
    /// Pays for an object at `depth`, without its members.
    pub fn object(&mut self, depth: usize) -> Result<(), DecodeError> {
        self.spend(depth, OBJECT_BYTES)
    }

    /// Pays for any other value at `depth`, which holds `text` bytes.
    pub fn value(&mut self, depth: usize, text: usize) -> Result<(), DecodeError> {
        self.spend(depth, VALUE_BYTES + text)
    }

    /// Pays for a copy of all of `value`, placed at `depth`.
    pub fn copy(&mut self, depth: usize, value: &Value) -> Result<(), DecodeError> {
        match value {
            Value::Object(entries) => {
                self.object(depth)?;
                entries.iter().try_for_each(|(key, entry)| {
                    self.spend(depth, key.len())?;
                    self.copy(depth + 1, entry)
                })
            }
            Value::Array(items) => {
                self.value(depth, 0)?;
                items.iter().try_for_each(|item| self.copy(depth + 1, item))
            }
            _ => self.value(depth, value.as_str().map_or(0, str::len)),
        }
    }

    pub fn is_spent(&self) -> bool {
        self.spent > MAX_BYTES
    }

    fn spend(&mut self, depth: usize, bytes: usize) -> Result<(), DecodeError> {
        self.spent = self.spent.saturating_add(bytes);
        if depth > MAX_DEPTH {
            Err(DecodeError::new(format!("exceeded max depth: values may be nested {MAX_DEPTH} deep")))
        } else if self.is_spent() {
            Err(DecodeError::new(format!("too many values: they would take over {} MiB of memory", MAX_BYTES >> 20)))
        } else {
            Ok(())
        }
    }
}
