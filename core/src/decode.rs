//! Turns the bytes of a file that a person saved into text.

use std::borrow::Cow;

/// UTF-8 or UTF-16, which is what `>` writes in Windows PowerShell, without the byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let text = match bytes {
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
            return Err("the file is compressed; unpack it first".into());
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?.into(),
        [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes)?.into(),
        [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes)?.into(),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => Cow::from(text.trim_start_matches('\u{feff}')),
            Err(error) => {
                let before = &bytes[..error.valid_up_to()];
                let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
                return Err(format!("line {line} is not UTF-8; save the file as UTF-8"));
            }
        },
    };
    // The YAML parser would take a NUL for the end, and drop the rest unseen.
    match text.contains('\0') {
        true => Err("the file holds NUL bytes; save it as UTF-8 text".into()),
        false => Ok(text),
    }
}

/// The first sign that `text` was pasted from a page or a chat. A parser's own error rarely says so.
pub fn paste_damage(text: &str) -> Option<String> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let start = line.trim_start_matches(' ');
        let fix = if start.starts_with("```") {
            "remove the Markdown fence"
        } else if start.starts_with("// ") || start.starts_with("/*") {
            "remove the comment"
        } else if start.starts_with('\t') && !text.starts_with('{') {
            "indent with spaces"
        } else if start.starts_with('\u{a0}') || start.contains(":\u{a0}") {
            "replace the non-breaking space"
        } else {
            return None;
        };
        Some(format!("{fix} on line {number}"))
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    (text.ok().filter(|_| odd.is_empty()))
        .ok_or_else(|| "the file is damaged UTF-16; save it as UTF-8".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        for text in ["a: é\n", "\u{feff}a: é\n"] {
            let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
            let files: [Vec<u8>; 3] = [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)];
            for bytes in files {
                assert_eq!(decode(&bytes).unwrap(), "a: é\n");
            }
        }
    }

    #[test]
    fn other_bytes_are_refused_with_the_cause() {
        for (bytes, cause) in [
            (&b"a: 1\nb: \xe9\n"[..], "line 2 is not UTF-8"),
            (b"\x1f\x8b\x08", "compressed"),
            (b"\xff\xfea\0b", "damaged UTF-16"),
            (b"a: 1\n\0b: 2", "NUL"),
        ] {
            assert!(decode(bytes).unwrap_err().contains(cause), "{cause}");
        }
    }
}
