//! Makes text from outside safe to store and to show.

use std::borrow::Cow;
use std::error::Error;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Cuts `text` to at most `limit` bytes, with an ellipsis where it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let kept = text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..kept])
}

/// Escapes control characters, so that `text` can neither forge a line nor drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Percent-encodes `name`, so that it stays one segment of a path or one value of a query.
pub fn segment(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// Writes an error and its causes on one line. HTTP clients keep the useful part in the last cause.
pub fn causes(error: &dyn Error) -> String {
    let mut line = error.to_string();
    let mut next = error.source();
    while let Some(cause) = next {
        let text = cause.to_string();
        if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
        next = cause.source();
    }
    line
}

/// Writes a duration for people: `0.4s`, `28s`, `14m58s`, `6d23h`.
pub fn span(duration: Duration) -> String {
    let tenths = (duration.as_millis() + 50) / 100;
    let seconds = tenths / 10;
    let pair = |big, big_unit, small, small_unit| match small {
        0 => format!("{big}{big_unit}"),
        _ => format!("{big}{big_unit}{small}{small_unit}"),
    };
    match seconds {
        0..120 if tenths.is_multiple_of(10) => format!("{seconds}s"),
        0..120 => format!("{seconds}.{}s", tenths % 10),
        120..3_600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3_600..86_400 => pair(seconds / 3_600, "h", seconds % 3_600 / 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds % 86_400 / 3_600, "h"),
    }
}

/// Lines up `rows` in columns, as kubectl does. Cells are made printable.
pub fn table(rows: &[Vec<String>]) -> String {
    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut out = String::new();
    for row in &rows {
        for (width, cell) in widths.iter().zip(row) {
            out.push_str(cell);
            out.push_str(&" ".repeat(width + 2 - cell.chars().count()));
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clips_between_characters() {
        assert_eq!(clip("ééééé", 8), "éé…");
        assert_eq!(clip("short", 8), "short");
    }

    #[test]
    fn control_characters_become_text() {
        assert_eq!(printable("a\nb\x1b[2J"), "a\\nb\\u{1b}[2J");
    }

    #[test]
    fn spans_read_naturally() {
        let shown = [400, 28_000, 898_000, 900_000, 601_200_000].map(Duration::from_millis);
        assert_eq!(shown.map(span), ["0.4s", "28s", "14m58s", "15m", "6d23h"]);
    }

    #[test]
    fn columns_line_up() {
        let rows = [["POD", "END"], ["é/long", ""]].map(|r| r.map(String::from).to_vec());
        assert_eq!(table(&rows), "POD     END\né/long\n");
    }
}
