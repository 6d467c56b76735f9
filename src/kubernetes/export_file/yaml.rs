//! Builds an export's values from the YAML parser's events.
//!
//! Only the events hold a scalar as it was written. serde-saphyr's deserializer makes the unquoted
//! label `1.10` the number 1.1, and no option stops that. Events come with aliases unexpanded, so
//! those are copied here.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::items::{Place, Reader};

const MAX_DEPTH: usize = 100;
/// All that anchors and aliases may copy in one file. kubectl writes none.
const MAX_COPIED_BYTES: usize = 64 * 1024 * 1024;
const CUT_OFF: &str =
    "the YAML is cut off: it has `items`, but not the `kind: List` that kubectl writes last";

/// Hands each document in `text` to `reader`.
pub fn read(text: &str, reader: &mut Reader) -> Result<(), String> {
    let mut yaml = Yaml {
        parser: Parser::new_from_str(text),
        reader,
        anchors: HashMap::new(),
        copied_bytes: 0,
        line: 1,
        document_line: 1,
    };
    yaml.documents().map_err(|cause| {
        // A cut in the middle of a line shows up first as bad syntax or as half an object.
        let has = |key| {
            let mut lines = text.lines().skip(yaml.document_line.saturating_sub(1));
            lines.any(|line| line.starts_with(key))
        };
        if has("apiVersion:") && has("items:") && !has("kind:") {
            CUT_OFF.into()
        } else {
            cause
        }
    })
}

/// Whether this is the start of what kubectl writes: `apiVersion`, `items` and then `kind: List`.
/// YAML that ends early is still valid YAML, so only the missing end shows the cut.
fn is_cut_off(document: &Value) -> bool {
    let kind = document["kind"].as_str().unwrap_or_default();
    document.get("apiVersion").is_some()
        && document.get("items").is_some()
        && "List".starts_with(kind)
        && kind != "List"
}

struct Yaml<'t, 'r, 's> {
    parser: Parser<'t, StrInput<'t>>,
    reader: &'r mut Reader<'s>,
    anchors: HashMap<usize, Value>,
    copied_bytes: usize,
    /// The line of the latest event.
    line: usize,
    /// The line on which the current document starts.
    document_line: usize,
}

impl Yaml<'_, '_, '_> {
    fn documents(&mut self) -> Result<(), String> {
        while let Some(document) = self.next_value(&Place::Document, 0)? {
            if is_cut_off(&document) {
                return Err(CUT_OFF.into());
            }
            self.reader.end_document(&document)?;
        }
        Ok(())
    }

    /// The next value, or `None` at the end of the list, the map or the file.
    fn next_value(&mut self, place: &Place, depth: usize) -> Result<Option<Value>, String> {
        while let Some(parsed) = self.parser.next() {
            let (event, span) = parsed.map_err(|error| {
                let line = error.marker().line();
                format!("not valid JSON or YAML: {} at line {line}", error.info())
            })?;
            self.line = span.start.line();
            match event {
                Event::DocumentStart(..) => self.document_line = self.line,
                Event::SequenceEnd | Event::MappingEnd => break,
                _ if event.is_node() => return self.value(event, place, depth).map(Some),
                _ => {}
            }
        }
        Ok(None)
    }

    fn value(&mut self, event: Event, place: &Place, depth: usize) -> Result<Value, String> {
        self.check_limits(depth)?;
        self.reader.count_value()?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None) => plain_scalar(&text),
            Event::Scalar(text, ..) => text.into(),
            Event::SequenceStart(..) => self.list(place, depth + 1)?,
            Event::MappingStart(..) => self.map(place, depth + 1)?,
            alias => {
                let target = alias.alias_id().and_then(|id| self.anchors.get(&id));
                let missing = || format!("an alias has no anchor at line {}", self.line);
                let copy = target.ok_or_else(missing)?.clone();
                self.count_copy(&copy, depth)?;
                copy
            }
        };
        if let Some(id) = anchor {
            self.count_copy(&value, depth)?;
            self.anchors.insert(id, value.clone());
        }
        Ok(value)
    }

    fn list(&mut self, place: &Place, depth: usize) -> Result<Value, String> {
        let mut list = self.reader.start_list();
        while let Some(item) = self.next_value(&Place::InsideObject, depth)? {
            self.reader.add_item(&mut list, place, item)?;
        }
        Ok(list.into())
    }

    fn map(&mut self, place: &Place, depth: usize) -> Result<Value, String> {
        let mut map = Map::new();
        while let Some(key) = self.next_value(&Place::InsideObject, depth)? {
            let key = match key {
                Value::String(text) => text,
                other => other.to_string(),
            };
            let value = self.next_value(&place.of_value(&map, &key), depth)?;
            place.add_entry(&mut map, key, value.unwrap_or_default())?;
        }
        Ok(map.into())
    }

    /// Counts what an anchor or an alias has copied against the limits.
    fn count_copy(&mut self, copy: &Value, depth: usize) -> Result<(), String> {
        self.copied_bytes += size_of::<Value>() + copy.as_str().map_or(0, str::len);
        for item in copy.as_array().into_iter().flatten() {
            self.count_copy(item, depth + 1)?;
        }
        for (key, value) in copy.as_object().into_iter().flatten() {
            self.copied_bytes += size_of::<String>() + key.len();
            self.count_copy(value, depth + 1)?;
        }
        self.check_limits(depth)
    }

    fn check_limits(&self, depth: usize) -> Result<(), String> {
        let excess = if depth > MAX_DEPTH {
            format!("nested more than {MAX_DEPTH} levels deep")
        } else if self.copied_bytes > MAX_COPIED_BYTES {
            format!("aliases expand to more than {} MiB", MAX_COPIED_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(format!("{excess} at line {}", self.line))
    }
}

/// An unquoted scalar. It gets a type only if that type is written back as the same text, so the
/// labels `01`, `1.10` and `no` stay as they are where an editor dropped their quotes.
fn plain_scalar(text: &str) -> Value {
    match (text, text.parse::<i64>()) {
        ("" | "~" | "null" | "Null" | "NULL", _) => Value::Null,
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        (_, Ok(number)) if number.to_string() == text => number.into(),
        _ => text.into(),
    }
}
