//! Builds an export's values from JSON, with a serde visitor so that no List is held whole.

use std::fmt;

use serde::de::{self, DeserializeSeed, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::items::{Place, Reader};

/// Hands each document in `text` to `reader`. The caller has counted them, since the parser takes as
/// long to say that another follows as to find its line number.
pub fn read(text: &str, documents: usize, reader: &mut Reader) -> Result<(), String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    for _ in 0..documents {
        let seed = Seed::new(reader, Place::Document);
        let document = seed.deserialize(&mut parser).map_err(|error| {
            // The visitor takes any value, so a data error is always one of the reader's refusals.
            if error.is_data() {
                error.to_string()
            } else {
                format!("not valid JSON: {error}")
            }
        })?;
        reader.end_document(&document)?;
    }
    Ok(())
}

/// Builds the value at one place.
struct Seed<'r, 's> {
    reader: &'r mut Reader<'s>,
    place: Place,
}

impl<'r, 's> Seed<'r, 's> {
    fn new(reader: &'r mut Reader<'s>, place: Place) -> Self {
        Self { reader, place }
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.reader.count_value().map_err(D::Error::custom)?;
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })+
    };
}

impl<'de> Visitor<'de> for Seed<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! { visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str) }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let Self { reader, place } = self;
        let mut list = reader.start_list();
        while let Some(item) = access.next_element_seed(Seed::new(reader, Place::InsideObject))? {
            reader
                .add_item(&mut list, &place, item)
                .map_err(A::Error::custom)?;
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let Self { reader, place } = self;
        let mut map = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = access.next_value_seed(Seed::new(reader, place.of_value(&map, &key)))?;
            place
                .add_entry(&mut map, key, value)
                .map_err(A::Error::custom)?;
        }
        Ok(map.into())
    }
}
