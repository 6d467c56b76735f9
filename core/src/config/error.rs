//! What is wrong with a config, and where.

use std::fmt;

use crate::text::{clip, printable};

/// A refused config file. It is shown as `file:line: key: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub(super) file: String,
    pub(super) error: KeyError,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.error.line {
            0 => write!(f, "{}: {}", printable(&self.file), self.error),
            line => write!(f, "{}:{line}: {}", printable(&self.file), self.error),
        }
    }
}

impl std::error::Error for ConfigError {}

/// What is wrong with one key of a file or a tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct KeyError {
    /// The line, counted from 1, or 0 for the whole file.
    line: usize,
    key: String,
    message: String,
}

pub(super) type Result<T, E = KeyError> = std::result::Result<T, E>;

impl KeyError {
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

    pub fn with_hint(mut self, hint: &str) -> Self {
        self.message += &format!(" ({hint})");
        self
    }
}

impl fmt::Display for KeyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", printable(&self.key))?;
        }
        f.write_str(&printable(&self.message))
    }
}

/// As much of the user's text as is safe to show in a message.
///
/// A misplaced value can be a webhook's URL, a command line or a token. So the text is cut at the
/// first sign of a URL, an assignment or a flag, and only the start of a long word is shown.
pub(super) fn quote(text: &str) -> String {
    const LONGEST_SHOWN: usize = 30;
    let signs = [text.find(['/', ':', '=', '@']), text.find(" -")];
    let end = signs.into_iter().flatten().min();
    let head = &text[..end.map_or(text.len(), |end| end + 1)];
    let shown = if head.len() > LONGEST_SHOWN {
        clip(head, 10)
    } else if head.len() < text.len() {
        format!("{head}…")
    } else {
        text.to_owned()
    };
    format!("{shown:?}")
}

/// Whether two keys or words differ only in letter case, `-` and `_`.
pub(super) fn same_word(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    let kept = word.trim().chars().filter(|c| !matches!(c, '-' | '_'));
    kept.map(|c| c.to_ascii_lowercase())
}

/// The position of `name` in `valid`, or an error that suggests the nearest key.
pub(super) fn find_key(name: &str, line: usize, valid: &[&str]) -> Result<usize> {
    if let Some(index) = valid.iter().position(|key| same_word(key, name)) {
        return Ok(index);
    }
    let typed: String = letters(name).take(80).collect();
    let likeness = |key: &str| strsim::jaro_winkler(&typed, &letters(key).collect::<String>());
    let scored = valid.iter().map(|key| (likeness(key), key));
    let nearest = scored.max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = match nearest {
        _ if name.contains([':', '=']) => "write it as `key: value`, with the space".into(),
        Some((0.8.., key)) => format!("did you mean `{key}`?"),
        Some((_, key)) => format!("the nearest is `{key}`, of {}", valid.join(", ")),
        None => "none is valid here".into(),
    };
    let message = format!("unknown key {}; {advice}", quote(name));
    Err(KeyError::new(line, message))
}
