//! JSON, read within a budget and with an eye for repeated keys, of which the last counts.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Budget, DecodeError, Decoded, MAX_COMPLAINTS, Path};

/// Reads one value, which is to be placed at `depth`.
pub(crate) fn parse(text: &[u8], depth: usize, budget: &mut Budget) -> Result<Decoded, DecodeError> {
    let mut input = serde_json::Deserializer::from_slice(text);
    let mut complaints = Vec::new();
    let reader = Reader { path: &Path::Root, depth, budget, duplicates: Some(&mut complaints) };
    let object = reader.deserialize(&mut input).map_err(syntax)?;
    input.end().map_err(syntax)?;
    Ok(Decoded { object, complaints })
}

/// Reads values that follow one another. A repeated key is an error.
pub(super) fn documents(text: &[u8]) -> Result<Vec<Value>, DecodeError> {
    let mut input = serde_json::Deserializer::from_slice(text);
    let mut budget = Budget::default();
    let mut documents = Vec::new();
    while input.end().is_err() {
        let reader = Reader { path: &Path::Root, depth: 0, budget: &mut budget, duplicates: None };
        documents.push(reader.deserialize(&mut input).map_err(syntax)?);
    }
    Ok(documents)
}

fn syntax(error: serde_json::Error) -> DecodeError {
    DecodeError::new(format!("json parse error: {error}"))
}

struct Reader<'a> {
    path: &'a Path<'a>,
    depth: usize,
    budget: &'a mut Budget,
    /// Where repeated keys are noted, if they are allowed.
    duplicates: Option<&'a mut Vec<String>>,
}

impl Reader<'_> {
    fn child<'b>(&'b mut self, path: &'b Path<'b>) -> Reader<'b> {
        Reader { path, depth: self.depth + 1, budget: self.budget, duplicates: self.duplicates.as_deref_mut() }
    }

    fn scalar<E: Error>(self, value: Value) -> Result<Value, E> {
        self.budget.copy(self.depth, &value).map_err(E::custom)?;
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        self.scalar(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.scalar(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<Value, A::Error> {
        self.budget.value(self.depth, 0).map_err(Error::custom)?;
        let parent = self.path;
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(self.child(&Path::Index(parent, items.len())))? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Value, A::Error> {
        self.budget.object(self.depth).map_err(Error::custom)?;
        let mut entries = Map::new();
        while let Some(key) = input.next_key::<String>()? {
            let path = Path::Key(self.path, &key);
            if entries.contains_key(&key) {
                let duplicates = self.duplicates.as_deref_mut().ok_or_else(|| Error::custom(path.duplicate()))?;
                if duplicates.len() < MAX_COMPLAINTS {
                    duplicates.push(path.duplicate());
                }
            }
            let value = input.next_value_seed(self.child(&path))?;
            entries.insert(key, value);
        }
        Ok(Value::Object(entries))
    }
}
