//! Turns bytes from outside into text.

use std::borrow::Cow;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// The text of a file that a person saved, without its byte order mark. The file may be UTF-8, or
/// UTF-16, which is what `>` writes in Windows PowerShell.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    // A byte order mark overrides this choice. No decoding library recognises UTF-16 that has no
    // mark, but released configs may be saved so. YAML's rule is that the first character is ASCII.
    let unmarked = match bytes {
        [1..=127, 0, ..] => UTF_16LE,
        [0, 1..=127, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, is_damaged) = unmarked.decode(bytes);
    if is_damaged {
        let encoding = encoding.name();
        let (before, after) = text
            .split_once(char::REPLACEMENT_CHARACTER)
            .unwrap_or_default();
        let line = 1 + before.matches('\n').count();
        if after.is_empty() {
            return Err(format!(
                "the file is cut off at line {line}, or is not {encoding} there"
            ));
        }
        return Err(format!(
            "line {line} is not {encoding}; save the file as UTF-8 text, uncompressed"
        ));
    }
    // The YAML parser would take a NUL for the end, and drop the rest unseen.
    if text.contains('\0') {
        return Err("the file holds NUL bytes; save it as UTF-8 text".into());
    }
    // A tool that adds a byte order mark may add a second one, and the library removes only one.
    Ok(match text {
        Cow::Borrowed(text) => text.trim_start_matches('\u{feff}').into(),
        converted => converted,
    })
}

/// UTF-8 text without its byte order mark, for input in which a stray byte must not hide the rest.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode_with_bom_removal(bytes).0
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
    fn a_second_byte_order_mark_is_removed_too() {
        assert_eq!(decode("\u{feff}\u{feff}{}".as_bytes()).unwrap(), "{}");
    }

    #[test]
    fn other_bytes_are_refused_with_the_cause() {
        for (bytes, cause) in [
            (&b"a: 1\nb: \xe9\n"[..], "line 2 is not UTF-8"),
            (b"\x1f\x8b\x08", "uncompressed"),
            (b"\xff\xfea\0b", "cut off at line 1"),
            (b"a: 1\n\0b: 2", "NUL"),
        ] {
            assert!(decode(bytes).unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_lossy_read_keeps_the_text_around_a_stray_byte() {
        assert_eq!(decode_lossy(b"\xef\xbb\xbfa\xe9b"), "a\u{fffd}b");
    }
}
