//! YAML as a tree that remembers lines. Scalars stay text: the key decides what they mean.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::error::{KeyError, Result, quote};
use super::node::{Data, Entry, Node};

pub const MAX_DEPTH: usize = 16;
/// With aliases expanded, so that a small file cannot grow into a large tree.
pub const MAX_VALUES: usize = 20_000;
pub const MAX_TEXT_MIB: usize = 2;
const MAX_TEXT: usize = MAX_TEXT_MIB << 20;

impl Node {
    /// Values, bytes of text and levels.
    fn size(&self) -> (usize, usize, usize) {
        let add = |(values, bytes, depth): (usize, usize, usize), (key, child): (usize, &Self)| {
            let (v, b, d) = child.size();
            (values + v, bytes + key + b, depth.max(d + 1))
        };
        match &self.data {
            Data::Null => (1, 0, 0),
            Data::Text(text) => (1, text.len(), 0),
            Data::List(items) => items.iter().map(|item| (0, item)).fold((1, 0, 1), add),
            Data::Map(map) => (map.iter().map(|e| (e.key.len(), &e.value))).fold((1, 0, 1), add),
        }
    }
}

/// The one document in `text`. Null if there is none.
pub(super) fn parse(text: &str) -> Result<Node> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        values: 0,
        bytes: 0,
    };
    let mut root = Node {
        line: 1,
        data: Data::Null,
    };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (event, line) if event.is_node() => match reader.node(event, line, 0)? {
                node if node.is_null() => {}
                node if root.is_null() => root = node,
                node => return Err(node.error("a second document; remove the `---` before it")),
            },
            _ => {}
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    values: usize,
    bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize)> {
        loop {
            return match self.parser.next() {
                Some(Ok((event, span))) => match event {
                    Event::StreamEnd | Event::SequenceEnd | Event::MappingEnd => Ok((event, 0)),
                    _ if event.is_node() => Ok((event, span.start.line())),
                    _ => continue,
                },
                Some(Err(error)) => Err(KeyError::new(
                    error.marker().line(),
                    format!("not valid YAML: {}", error.info()),
                )),
                None => Ok((Event::StreamEnd, 0)),
            };
        }
    }

    fn spend(&mut self, line: usize, (values, bytes, depth): (usize, usize, usize)) -> Result<()> {
        self.values += values;
        self.bytes += bytes;
        let excess = if depth > MAX_DEPTH {
            format!("nested more than {MAX_DEPTH} levels deep")
        } else if self.values > MAX_VALUES || self.bytes > MAX_TEXT {
            let kib = MAX_TEXT / 1024;
            format!("more than {MAX_VALUES} values or {kib} KiB with its aliases expanded")
        } else {
            return Ok(());
        };
        Err(KeyError::new(line, format!("the config is {excess}")))
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node> {
        self.spend(line, (1, 0, depth))?;
        // The selector `!gpu` would otherwise be a tag on an empty value.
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
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = self.child(depth)? {
                    items.push(item);
                }
                Data::List(items)
            }
            Event::MappingStart(..) => Data::Map(self.map(depth)?),
            other => {
                let target = other.alias_id().and_then(|id| self.anchors.get(&id));
                let target = target.ok_or_else(|| KeyError::new(line, "not valid YAML: an alias has no anchor"))?;
                let (data, (values, bytes, levels)) = (target.data.clone(), target.size());
                self.spend(line, (values, bytes, depth + levels))?;
                data
            }
        };
        let node = Node { line, data };
        if let Some(id) = anchor {
            self.anchors.insert(id, node.clone());
        }
        Ok(node)
    }

    fn child(&mut self, depth: usize) -> Result<Option<Node>> {
        match self.next()? {
            (event, line) if event.is_node() => self.node(event, line, depth + 1).map(Some),
            _ => Ok(None),
        }
    }

    fn map(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(key) = self.child(depth)? {
            let (line, key) = (key.line, key.text("a key")?.to_owned());
            let Some(mut value) = self.child(depth)? else {
                break;
            };
            if value.is_null() {
                value.line = line;
            }
            match (key.as_str(), &value.data) {
                ("<<", Data::List(maps)) => {
                    for map in maps {
                        merged.extend_from_slice(map.entries()?);
                    }
                }
                ("<<", _) => merged.extend_from_slice(value.entries()?),
                _ if seen.insert(key.clone()) => entries.push(Entry { key, line, value }),
                _ => return Err(KeyError::new(line, format!("{} is set twice", quote(&key)))),
            }
        }
        merged.retain(|entry| seen.insert(entry.key.clone()));
        entries.append(&mut merged);
        Ok(entries)
    }
}
