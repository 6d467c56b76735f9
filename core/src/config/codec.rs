//! How a type is written in a config. Its parser, its printed form and its JSON Schema all come
//! from one `Codec`, so they cannot drift apart.

use std::marker::PhantomData;

use serde_json::{Map, Value, json};

use super::error::{KeyError, Result, find_key};
use super::node::{Data, Entry, Node};

/// One way to write a `Value` in a config. A type can have several, such as texts with other rules.
pub(super) trait Codec {
    type Value;

    fn read(node: &Node) -> Result<Self::Value>;

    /// Prints `value` in a form that `read` accepts.
    fn show(value: &Self::Value) -> Value;

    fn schema() -> Value;

    /// Lays `node` over what an earlier layer set.
    fn apply(value: &mut Self::Value, node: &Node) -> Result<()> {
        *value = Self::read(node)?;
        Ok(())
    }
}

/// One key of the record `T`, with the functions of its codec. `field!` builds one.
pub(super) struct Field<T> {
    pub name: &'static str,
    pub help: &'static str,
    pub set: fn(&mut T, &Node) -> Result<()>,
    pub get: fn(&T) -> Value,
    pub schema: fn() -> Value,
}

macro_rules! field {
    ($name:expr, $($member:ident).+: $codec:ty, $help:expr) => {
        $crate::config::codec::Field {
            name: $name,
            help: $help,
            set: |owner, node| <$codec as $crate::config::codec::Codec>::apply(&mut owner.$($member).+, node),
            get: |owner| <$codec as $crate::config::codec::Codec>::show(&owner.$($member).+),
            schema: <$codec as $crate::config::codec::Codec>::schema,
        }
    };
}
pub(super) use field;

impl<T> Field<T> {
    pub fn described_schema(&self) -> Value {
        let mut schema = (self.schema)();
        schema["description"] = self.help.into();
        schema
    }
}

/// Sets the fields of `record` that `node` names.
pub(super) fn fill<T>(mut record: T, fields: &[Field<T>], node: &Node) -> Result<T> {
    let names: Vec<_> = fields.iter().map(|field| field.name).collect();
    let mut seen = Vec::new();
    for Entry { key, line, value } in node.entries()? {
        let field = &fields[find_key(key, *line, &names)?];
        if seen.contains(&field.name) {
            return Err(KeyError::new(*line, "is set twice").within(field.name));
        }
        seen.push(field.name);
        (field.set)(&mut record, value).map_err(|error| error.within(field.name))?;
    }
    Ok(record)
}

/// Prints the fields of `record` that are neither null nor empty.
pub(super) fn show_record<T>(record: &T, fields: &[Field<T>]) -> Value {
    let shown = fields.iter().map(|f| (f.name.to_owned(), (f.get)(record)));
    let kept = shown.filter(|(_, value)| !value.is_null() && *value != json!([]));
    Value::Object(kept.collect())
}

pub(super) fn record_schema<T>(fields: &[Field<T>]) -> Value {
    let properties = fields.iter().map(|f| (f.name.into(), f.described_schema()));
    object_schema(properties.collect())
}

pub(super) fn object_schema(properties: Map<String, Value>) -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

/// A value that null, an empty text or the word `none` unsets.
pub(super) struct Optional<F>(PhantomData<F>);

impl<F: Codec> Codec for Optional<F> {
    type Value = Option<F::Value>;

    fn read(node: &Node) -> Result<Self::Value> {
        match &node.data {
            Data::Null => Ok(None),
            _ if node.is_none_word() => Ok(None),
            Data::Text(text) if text.trim().is_empty() => Ok(None),
            _ => F::read(node).map(Some),
        }
    }

    fn show(value: &Self::Value) -> Value {
        value.as_ref().map_or(Value::Null, F::show)
    }

    fn schema() -> Value {
        json!({"anyOf": [F::schema(), {"type": "null"}]})
    }
}

/// A list of at most `MAX` items. A single item may stand for a list of one.
pub(super) struct List<F, const MAX: usize>(PhantomData<F>);

impl<F: Codec, const MAX: usize> Codec for List<F, MAX> {
    type Value = Vec<F::Value>;

    fn read(node: &Node) -> Result<Self::Value> {
        read_items(node, MAX, F::read)
    }

    fn show(items: &Self::Value) -> Value {
        items.iter().map(F::show).collect()
    }

    fn schema() -> Value {
        json!({"type": "array", "maxItems": MAX, "items": F::schema()})
    }
}

/// The items of a list. Null has none, and any other node is a list of one.
pub(super) fn items(node: &Node) -> &[Node] {
    match &node.data {
        Data::Null => &[],
        Data::List(items) => items,
        _ => std::slice::from_ref(node),
    }
}

/// Reads each item with `read`, and puts the index into any error.
pub(super) fn read_items<T>(
    node: &Node,
    max: usize,
    mut read: impl FnMut(&Node) -> Result<T>,
) -> Result<Vec<T>> {
    let items = items(node);
    if items.len() > max {
        let count = items.len();
        return Err(node.error(format!("has {count} items, and the limit is {max}")));
    }
    let read = |(index, item)| read(item).map_err(|error| error.within(&format!("[{index}]")));
    items.iter().enumerate().map(read).collect()
}
