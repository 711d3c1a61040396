//! Parsing only the top of an object, where all the fields lie that a built-in kind can be selected by.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The object without its lists, and without the objects that lie below its own fields.
pub(super) fn parse(json: &[u8]) -> serde_json::Result<Value> {
    Levels(2).deserialize(&mut serde_json::Deserializer::from_slice(json))
}

#[derive(Clone, Copy)]
struct Levels(u8);

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Levels {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Value::Null)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let Some(below) = self.0.checked_sub(1) else { return IgnoredAny.visit_map(entries).map(|_| Value::Null) };
        let mut kept = Map::new();
        while let Some(key) = entries.next_key()? {
            let value = entries.next_value_seed(Self(below))?;
            if !value.is_null() {
                kept.insert(key, value);
            }
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use coracle_model::kinds::KINDS;
    use serde_json::json;

    use super::*;

    #[test]
    fn it_keeps_every_field_that_a_built_in_kind_is_selected_by() {
        let object = json!({"type": "a", "spec": {"n": -1, "on": true, "name": "\"", "list": [{}], "deep": {"a": 1}}});
        let kept = json!({"type": "a", "spec": {"n": -1, "on": true, "name": "\""}});
        assert_eq!(parse(object.to_string().as_bytes()).unwrap(), kept);
        let mut fields = KINDS.iter().flat_map(|kind| kind.selectable_fields(&Value::Null));
        assert_eq!(fields.find(|(path, _)| path.split('.').count() > 2), None);
    }
}
