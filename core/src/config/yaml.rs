//! Reads YAML into a tree that remembers lines. Scalars stay text: the key decides what they mean.
//!
//! serde-saphyr expands anchors and merge keys, and enforces the limits.

use std::fmt;

use serde::de::{self, Deserialize, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Options, Spanned, Tagged};

use super::error::{KeyError, Result, quote};
use super::node::{Data, Entry, Node};
use crate::yaml_error;

pub const MAX_DEPTH: usize = 16;
/// Values and text are counted with aliases expanded, so that a small file cannot grow into a
/// large tree.
pub const MAX_VALUES: usize = 20_000;
pub const MAX_TEXT_MIB: usize = 2;

/// The one document in `text`, or a null node if there is none.
pub(super) fn parse(text: &str) -> Result<Node> {
    // The library's byte offsets do not count a byte order mark.
    let text = text.trim_start_matches('\u{feff}');
    let documents: Vec<Parsed> =
        serde_saphyr::from_str_multiple_with_options(text, options()).map_err(explain)?;
    let mut root = Node {
        line: 1,
        data: Data::Null,
    };
    for document in documents {
        let node = into_node(document, text)?;
        if !root.is_null() {
            return Err(node.error("a second document; remove the `---` before it"));
        }
        root = node;
    }
    Ok(root)
}

fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            max_documents: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        ignore_binary_tag_for_string: true,
        emit_comments: false,
        with_snippet: false,
    }
}

fn explain(error: Error) -> KeyError {
    let message = match yaml_error::root_cause(&error) {
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => format!("the config is nested more than {MAX_DEPTH} levels deep"),
        Error::Budget { .. } => format!(
            "the config is more than {MAX_VALUES} values or {MAX_TEXT_MIB} MiB with its aliases expanded"
        ),
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("{} is set twice", quote(key)),
        other => format!("not valid YAML: {}", yaml_error::cause(other)),
    };
    KeyError::new(yaml_error::line(&error), message)
}

/// A value as the library hands it over, with its position and its YAML tag.
type Parsed = Spanned<Tagged<Shape>>;

enum Shape {
    Null,
    Text(String),
    /// A number or a boolean. The library gives only its value, so its text is taken from the
    /// source: the argument `010` must not become `10`, nor the label `yes` become `true`.
    Typed,
    List(Vec<Parsed>),
    Map(Vec<(Parsed, Parsed)>),
}

fn into_node(parsed: Parsed, source: &str) -> Result<Node> {
    let line = parsed.defined.line() as usize;
    let Tagged(shape, tag) = parsed.value;
    // The selector `!gpu` would otherwise be a YAML tag on an empty value.
    if tag.is_some_and(|tag| !tag.starts_with("!!") && !tag.starts_with("tag:yaml.org")) {
        return Err(KeyError::new(
            line,
            "a value that starts with `!` needs quotes",
        ));
    }
    let span = parsed.defined.span();
    let start = span.byte_offset().unwrap_or(0) as usize;
    let end = start + span.byte_len().unwrap_or(0) as usize;
    let written = source.get(start..end).unwrap_or_default();
    let data = match shape {
        // The library takes `null` in any letter case, but YAML has only three spellings of it.
        Shape::Null
            if written.eq_ignore_ascii_case("null")
                && !["null", "Null", "NULL"].contains(&written) =>
        {
            Data::Text(written.into())
        }
        Shape::Null => Data::Null,
        Shape::Text(text) => Data::Text(text),
        // A tag such as `!!int` makes a quoted scalar a number too.
        Shape::Typed => Data::Text(written.trim_matches(['"', '\'']).into()),
        Shape::List(items) => {
            let items = items.into_iter().map(|item| into_node(item, source));
            Data::List(items.collect::<Result<_>>()?)
        }
        Shape::Map(pairs) => {
            let entries = pairs
                .into_iter()
                .map(|(key, value)| into_entry(key, value, source));
            Data::Map(merge_quoted(entries.collect::<Result<_>>()?)?)
        }
    };
    Ok(Node { line, data })
}

/// Merges a quoted `"<<"`, which a converter leaves in JSON. The library follows YAML and merges
/// only a plain `<<`, but release 0.1 merged both.
fn merge_quoted(mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    if let Some(index) = entries.iter().position(|entry| entry.key == "<<") {
        let merged = entries.remove(index).value;
        for map in super::codec::items(&merged) {
            for entry in map.entries()? {
                if entries.iter().all(|own| own.key != entry.key) {
                    entries.push(entry.clone());
                }
            }
        }
    }
    Ok(entries)
}

fn into_entry(key: Parsed, value: Parsed, source: &str) -> Result<Entry> {
    let key = into_node(key, source)?;
    let mut value = into_node(value, source)?;
    // The parser places a missing value at whatever follows it.
    if value.is_null() {
        value.line = key.line;
    }
    Ok(Entry {
        key: key.text("a key")?.to_owned(),
        line: key.line,
        value,
    })
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML value")
    }

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Shape, E> {
        Ok(Shape::Text(text.into()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Shape, E> {
        Ok(Shape::Typed)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Shape, E> {
        Ok(Shape::Typed)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Shape, E> {
        Ok(Shape::Typed)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Shape, E> {
        Ok(Shape::Typed)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Shape, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(item);
        }
        Ok(Shape::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Shape, A::Error> {
        let mut pairs = Vec::new();
        while let Some(pair) = access.next_entry()? {
            pairs.push(pair);
        }
        Ok(Shape::Map(pairs))
    }
}
