//! Reads YAML into a tree that remembers lines. Scalars stay text: the key decides what they mean.
//!
//! The tree is built from the parser's events, because only they hold a scalar as it was written.
//! serde-saphyr's deserializer gives each scalar a type first, and no option stops that. It refuses
//! `!!int x`, drops the text of `!!null x` and merges the keys `0x1` and `1`, all of which release
//! 0.1 read as text. Events come with aliases and `<<` unexpanded, so those are expanded here.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::error::{KeyError, Result, quote};
use super::node::{Data, Entry, Node};

pub const MAX_DEPTH: usize = 16;
/// Values and text are counted with aliases expanded, so that a small file cannot grow into a
/// large tree.
pub const MAX_VALUES: usize = 20_000;
pub const MAX_TEXT_MIB: usize = 2;

/// The one document in `text`, or a null node if there is none.
pub(super) fn parse(text: &str) -> Result<Node> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        values: 0,
        copied_bytes: 0,
    };
    let mut root = Node {
        line: 1,
        data: Data::Null,
    };
    while let Some(document) = reader.next_node(0)? {
        if document.is_null() {
            continue;
        }
        if !root.is_null() {
            return Err(document.error("a second document; remove the `---` before it"));
        }
        root = document;
    }
    Ok(root)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    values: usize,
    /// The text that aliases have copied. The file's own size bounds the rest.
    copied_bytes: usize,
}

impl Reader<'_> {
    /// The next value, or `None` at the end of the list, the map or the file.
    fn next_node(&mut self, depth: usize) -> Result<Option<Node>> {
        while let Some(parsed) = self.parser.next() {
            let (event, span) = parsed.map_err(|error| {
                let message = format!("not valid YAML: {}", error.info());
                KeyError::new(error.marker().line(), message)
            })?;
            if event.is_node() {
                return self.node(event, span.start.line(), depth).map(Some);
            }
            if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
                break;
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<Node> {
        self.count_value(line, depth)?;
        // The selector `!gpu` would otherwise be a YAML tag on an empty value.
        if event.tag().is_some_and(|tag| tag.is_custom()) {
            let message = "a value that starts with `!` needs quotes";
            return Err(KeyError::new(line, message));
        }
        let anchor = event.anchor_id();
        let data = match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                Data::Null
            }
            Event::Scalar(text, ..) => Data::Text(text.into_owned()),
            Event::SequenceStart(..) => Data::List(self.items(depth + 1)?),
            Event::MappingStart(..) => Data::Map(self.entries(depth + 1)?),
            alias => {
                let target = alias.alias_id().and_then(|id| self.anchors.get(&id));
                let missing = || KeyError::new(line, "not valid YAML: an alias has no anchor");
                let copy = target.ok_or_else(missing)?.data.clone();
                self.count_copy(&copy, line, depth)?;
                copy
            }
        };
        let node = Node { line, data };
        if let Some(id) = anchor {
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        while let Some(item) = self.next_node(depth)? {
            items.push(item);
        }
        Ok(items)
    }

    /// A map's own entries, and then those of its `<<` merges that it does not set itself.
    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut keys = HashSet::new();
        while let Some(key) = self.next_node(depth)?
            && let Some(mut value) = self.next_node(depth)?
        {
            let line = key.line;
            let key = key.text("a key")?.to_owned();
            // The parser places a missing value at whatever follows it.
            if value.is_null() {
                value.line = line;
            }
            if key == "<<" {
                for map in super::codec::items(&value) {
                    merged.extend_from_slice(map.entries()?);
                }
            } else if keys.insert(key.clone()) {
                entries.push(Entry { key, line, value });
            } else {
                return Err(KeyError::new(line, format!("{} is set twice", quote(&key))));
            }
        }
        merged.retain(|entry| keys.insert(entry.key.clone()));
        entries.append(&mut merged);
        Ok(entries)
    }

    /// Counts what an alias has copied against the limits.
    fn count_copy(&mut self, copy: &Data, line: usize, depth: usize) -> Result<()> {
        match copy {
            Data::Null => {}
            Data::Text(text) => self.copied_bytes += text.len(),
            Data::List(items) => {
                for item in items {
                    self.count_copy(&item.data, line, depth + 1)?;
                }
            }
            Data::Map(entries) => {
                for entry in entries {
                    self.copied_bytes += entry.key.len();
                    self.count_copy(&entry.value.data, line, depth + 1)?;
                }
            }
        }
        self.count_value(line, depth)
    }

    fn count_value(&mut self, line: usize, depth: usize) -> Result<()> {
        self.values += 1;
        let excess = if depth > MAX_DEPTH {
            format!("nested more than {MAX_DEPTH} levels deep")
        } else if self.values > MAX_VALUES || self.copied_bytes > MAX_TEXT_MIB << 20 {
            format!("more than {MAX_VALUES} values or {MAX_TEXT_MIB} MiB with its aliases expanded")
        } else {
            return Ok(());
        };
        Err(KeyError::new(line, format!("the config is {excess}")))
    }
}
