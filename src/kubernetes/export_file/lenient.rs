//! Reads a value as the type that is asked for, where an editor or a converter changed its type.
//!
//! An object's `kind` decides its Rust type and may come last, so each object is parsed into a
//! `Value` first. serde_json converts a `Value` only strictly, and would refuse files that release
//! 0.1 read, such as one with `priority: '30'` or the label `zone: 1`.

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde_json::{Error, Value};

/// A deserializer over a `Value` that converts between texts, numbers and booleans.
pub struct Lenient<'a>(pub &'a Value);

impl<'de> Lenient<'de> {
    /// Reads a whole number that may be written as `30`, `"30"` or `30.0`.
    fn whole<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.0.as_str().map(str::trim).unwrap_or_default();
        let float = text.parse().ok().or(self.0.as_f64());
        let exact = float.filter(|float| (*float as i64) as f64 == *float);
        let integer = self.0.as_i64().or(text.parse().ok());
        match integer.or(exact.map(|float| float as i64)) {
            Some(number) => visitor.visit_i64(number),
            None => de::Deserializer::deserialize_any(self, visitor),
        }
    }
}

macro_rules! whole_numbers {
    ($($method:ident)+) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.whole(visitor)
        })+
    };
}

impl<'de> de::Deserializer<'de> for Lenient<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(Lenient)))
            }
            Value::Object(map) => visitor.visit_map(Entries::new(map, false)),
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Null => visitor.visit_unit(),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Object(map) => visitor.visit_map(Entries::new(map, true)),
            _ => Err(Error::custom("expected an object")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes") => visitor.visit_bool(true),
            Some("false" | "no") => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_str(""),
            Value::String(text) => visitor.visit_str(text.trim()),
            Value::Bool(_) | Value::Number(_) => visitor.visit_string(self.0.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self
            .0
            .as_str()
            .ok_or_else(|| Error::custom("expected a word"))?;
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(text));
        visitor.visit_enum(StrDeserializer::new(word.unwrap_or(&text)))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    whole_numbers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        f32 f64 char bytes byte_buf unit unit_struct seq tuple tuple_struct map identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The entries of a map. An error in a value is prefixed with its key.
struct Entries<'a> {
    rest: serde_json::map::Iter<'a>,
    current: (&'a str, &'a Value),
    /// A null field of a struct is a missing one, but a null label is an empty one.
    skip_nulls: bool,
}

impl<'a> Entries<'a> {
    fn new(map: &'a serde_json::Map<String, Value>, skip_nulls: bool) -> Self {
        Self {
            rest: map.iter(),
            current: ("", &Value::Null),
            skip_nulls,
        }
    }
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        let Some((key, value)) = self.rest.find(|(_, v)| !(self.skip_nulls && v.is_null())) else {
            return Ok(None);
        };
        self.current = (key, value);
        seed.deserialize(StrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (key, value) = self.current;
        seed.deserialize(Lenient(value))
            .map_err(|error| Error::custom(format!("{key}: {error}")))
    }
}
