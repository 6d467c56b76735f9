//! The tree that a config file or a tag is parsed into, before its keys give it a meaning.

use super::error::{KeyError, Result, quote, same_word};

/// A value, with the line on which it stands.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: usize,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub(super) enum Data {
    Null,
    /// Any scalar, as it was written.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

/// One `key: value` pair of a map, with the line of its key.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Node,
}

impl Node {
    /// A map with one entry.
    pub fn nested(key: &str, value: Self) -> Self {
        let line = value.line;
        let key = key.to_owned();
        let data = Data::Map(vec![Entry { key, line, value }]);
        Self { line, data }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.data, Data::Null)
    }

    /// Whether this is the word `none`, with which the docs' tables spell an absent value.
    pub fn is_none_word(&self) -> bool {
        matches!(&self.data, Data::Text(text) if text.trim().eq_ignore_ascii_case("none"))
    }

    pub fn error(&self, message: impl Into<String>) -> KeyError {
        KeyError::new(self.line, message)
    }

    /// The error for a value that is not `what`.
    pub fn expected(&self, what: &str) -> KeyError {
        let found = match &self.data {
            Data::Null => "no value".into(),
            Data::Text(text) => quote(text),
            Data::List(_) => "a list".into(),
            Data::Map(_) => "a map".into(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    /// The scalar's text, trimmed. `what` names the expected value in the error for any other node.
    pub fn text(&self, what: &str) -> Result<&str> {
        match &self.data {
            Data::Text(text) => Ok(text.trim()),
            _ => Err(self.expected(what)),
        }
    }

    /// The map's entries. A section whose keys are all commented out is null, and has none.
    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.data {
            Data::Map(entries) => Ok(entries),
            Data::Null => Ok(&[]),
            _ => Err(self.expected("`key: value` pairs")),
        }
    }
}

/// Removes the entry for `key`, in any spelling, and returns it.
pub(super) fn take<'a>(entries: &mut Vec<&'a Entry>, key: &str) -> Option<&'a Entry> {
    let index = entries
        .iter()
        .position(|entry| same_word(&entry.key, key))?;
    Some(entries.remove(index))
}
