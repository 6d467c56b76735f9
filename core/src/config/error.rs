//! What is wrong with a config, and where.

use std::fmt;

use crate::text::{clip, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub(super) file: String,
    pub(super) fault: Fault,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault.line {
            0 => write!(f, "{}: {}", printable(&self.file), self.fault),
            line => write!(f, "{}:{line}: {}", printable(&self.file), self.fault),
        }
    }
}

impl std::error::Error for ConfigError {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    /// From 1, or 0 for the whole file.
    line: usize,
    key: String,
    message: String,
}

pub(super) type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self {
            line,
            key: String::new(),
            message: message.into(),
        }
    }

    /// Puts `parent`, a key or an `[index]`, before the key so far.
    pub fn within(mut self, parent: &str) -> Self {
        let bare = parent.is_empty() || self.key.is_empty() || self.key.starts_with('[');
        self.key = format!("{parent}{}{}", if bare { "" } else { "." }, self.key);
        self
    }

    pub fn with_hint(mut self, hint: Option<String>) -> Self {
        self.message.extend(hint.map(|hint| format!(" ({hint})")));
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", printable(&self.key))?;
        }
        f.write_str(&printable(&self.message))
    }
}

/// The user's text, for a message. A URL may be a misplaced webhook, so it is cut off.
pub(super) fn quote(text: &str) -> String {
    match text.split_once("://") {
        Some((before, _)) => format!("{:?}", format!("{}://…", clip(before, 80))),
        None => format!("{:?}", clip(text, 80)),
    }
}

/// Whether two keys or words differ only in letter case, `-` and `_`.
pub(super) fn same_word(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    let kept = word.trim().chars().filter(|c| !matches!(c, '-' | '_'));
    kept.map(|c| c.to_ascii_lowercase())
}

/// The position of `name` in `valid`, or a fault that gives the nearest.
pub(super) fn find_key(name: &str, line: usize, valid: &[&str]) -> Result<usize> {
    if let Some(index) = valid.iter().position(|key| same_word(key, name)) {
        return Ok(index);
    }
    let typed: String = letters(name).take(80).collect();
    let likeness = |key: &str| strsim::jaro_winkler(&typed, &letters(key).collect::<String>());
    let nearest = (valid.iter().map(|key| (likeness(key), key))).max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = match nearest {
        _ if name.contains([':', '=']) => "write it as `key: value`, with the space".into(),
        Some((0.8.., key)) => format!("did you mean `{key}`?"),
        Some((_, key)) => format!("the nearest is `{key}`, of {}", valid.join(", ")),
        None => "none is valid here".into(),
    };
    let message = format!("unknown key {}; {advice}", quote(name));
    Err(Fault::new(line, message))
}
