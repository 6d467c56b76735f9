//! Feeds JSON or YAML to the builder.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::builder::{Builder, Sink};

/// All that anchors and aliases may copy in one file. kubectl writes none.
const MAX_COPIED_BYTES: usize = 64 * 1024 * 1024;

pub fn parse(text: &str, sink: Sink) -> Result<(), String> {
    let mut builder = Builder::new(sink);
    let mut marks = text.chars().filter(|c| !c.is_whitespace() && *c != '[');
    if (marks.next(), marks.next()) == (Some('{'), Some('"')) && !text.contains("\n---") {
        json(text, &mut builder)?;
    } else if text.starts_with("NAME ") || text.starts_with("NAMESPACE ") {
        return Err("this is kubectl's table, not a Kubernetes list".into());
    } else {
        yaml(text, &mut builder)?;
    }
    builder.finish()
}

fn json(text: &str, builder: &mut Builder) -> Result<(), String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    // Several exports may follow each other.
    while parser.end().is_err() {
        Feed(builder)
            .deserialize(&mut parser)
            .map_err(|error| match error {
                _ if error.is_data() => error.to_string(),
                _ if error.is_eof() => format!("the JSON is cut off at line {}", error.line()),
                _ => format!("not valid JSON: {error}"),
            })?;
    }
    Ok(())
}

struct Feed<'a, 'b>(&'a mut Builder<'b>);

impl Feed<'_, '_> {
    fn add<E: de::Error>(self, value: impl Into<Value>) -> Result<(), E> {
        self.0.add(value.into()).map_err(E::custom)
    }

    fn close<E: de::Error>(self) -> Result<(), E> {
        let value = self.0.close();
        self.add(value)
    }
}

impl<'de> DeserializeSeed<'de> for Feed<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),+) => {
        $(fn $method<E: de::Error>(self, value: $type) -> Result<(), E> {
            self.add(value)
        })+
    };
}

impl<'de> Visitor<'de> for Feed<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! { visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str) }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.add(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.start_list().map_err(de::Error::custom)?;
        while items.next_element_seed(Feed(self.0))?.is_some() {}
        self.close()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.0.start_map().map_err(de::Error::custom)?;
        while entries.next_key_seed(Feed(self.0))?.is_some() {
            entries.next_value_seed(Feed(self.0))?;
        }
        self.close()
    }
}

fn yaml(text: &str, builder: &mut Builder) -> Result<(), String> {
    let mut anchors = Anchors::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let (cause, line) = (error.info(), error.marker().line());
            format!("not valid JSON or YAML: {cause} at line {line}")
        })?;
        (anchors.feed(event, builder))
            .map_err(|cause| format!("{cause} at line {}", span.start.line()))?;
    }
    Ok(())
}

#[derive(Default)]
struct Anchors {
    /// For each open list or map.
    open: Vec<Option<usize>>,
    values: HashMap<usize, Value>,
    copied: usize,
}

impl Anchors {
    fn feed(&mut self, event: Event, builder: &mut Builder) -> Result<(), String> {
        let mut anchor = event.anchor_id();
        let value = match event {
            Event::SequenceStart(..) => {
                self.open.push(anchor);
                return builder.start_list();
            }
            Event::MappingStart(..) => {
                self.open.push(anchor);
                return builder.start_map();
            }
            Event::SequenceEnd | Event::MappingEnd => {
                anchor = self.open.pop().flatten();
                builder.close()
            }
            Event::Scalar(text, ScalarStyle::Plain, _, None) => plain(&text),
            Event::Scalar(text, ..) => text.into(),
            alias if alias.is_alias() => {
                let target = alias.alias_id().and_then(|id| self.values.get(&id));
                let value = target.ok_or("an alias has no anchor")?.clone();
                builder.spend(0, self.count_copy(&value)?)?;
                value
            }
            _ => return Ok(()),
        };
        if let Some(id) = anchor {
            self.count_copy(&value)?;
            self.values.insert(id, value.clone());
        }
        builder.add(value)
    }

    /// Gives the value's depth.
    fn count_copy(&mut self, value: &Value) -> Result<usize, String> {
        self.copied += size_of::<Value>() + value.as_str().map_or(0, str::len);
        let mut depth = 0;
        for item in value.as_array().into_iter().flatten() {
            depth = depth.max(1 + self.count_copy(item)?);
        }
        for (key, item) in value.as_object().into_iter().flatten() {
            self.copied += size_of::<String>() + key.len();
            depth = depth.max(1 + self.count_copy(item)?);
        }
        match self.copied {
            ..=MAX_COPIED_BYTES => Ok(depth),
            _ => Err(format!(
                "aliases expand to more than {} MiB",
                MAX_COPIED_BYTES >> 20
            )),
        }
    }
}

/// Typed only where the text can be had back, so that a zone `01` stays `01`.
fn plain(text: &str) -> Value {
    match (text, text.parse::<i64>()) {
        ("" | "~" | "null" | "Null" | "NULL", _) => Value::Null,
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        (_, Ok(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}
