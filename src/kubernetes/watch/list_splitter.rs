//! Cuts the items out of a JSON list as it arrives. Whoever parses the pieces finds any error.

use std::collections::VecDeque;

/// How deep an item's own braces are: in the list's object, and in its array.
const ITEM_DEPTH: usize = 3;

#[derive(Default)]
pub struct ListSplitter {
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
    item: Vec<u8>,
    rest: Vec<u8>,
}

impl ListSplitter {
    /// Adds to `items` those that `chunk` completes.
    pub fn push(&mut self, chunk: &[u8], items: &mut VecDeque<Vec<u8>>) {
        // Where the bytes begin that have yet to be kept.
        let mut from = 0;
        for (at, byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = *byte == b'\\',
                b'{' | b'[' => {
                    self.depth += 1;
                    if self.depth == ITEM_DEPTH - 1 {
                        self.in_array = *byte == b'[';
                    } else if self.depth == ITEM_DEPTH && self.in_array {
                        self.rest.extend_from_slice(&chunk[from..at]);
                        self.rest.push(b'0');
                        from = at;
                    }
                }
                b'}' | b']' => {
                    if self.depth == ITEM_DEPTH && self.in_array {
                        self.item.extend_from_slice(&chunk[from..=at]);
                        items.push_back(std::mem::take(&mut self.item));
                        from = at + 1;
                    }
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
        }
        if self.depth >= ITEM_DEPTH && self.in_array {
            self.item.extend_from_slice(&chunk[from..]);
        } else {
            self.rest.extend_from_slice(&chunk[from..]);
        }
    }

    /// The number of bytes that are buffered.
    pub fn held(&self) -> usize {
        self.item.len() + self.rest.len()
    }

    /// The list, with `0` in place of each item.
    pub fn into_rest(self) -> Vec<u8> {
        self.rest
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn split(text: &[u8], size: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
        let (mut splitter, mut items) = (ListSplitter::default(), VecDeque::new());
        for chunk in text.chunks(size) {
            splitter.push(chunk, &mut items);
        }
        (items.into(), splitter.into_rest())
    }

    proptest! {
        #[test]
        fn gives_back_the_items_however_the_list_is_cut(
            texts in prop::collection::vec(r#"[\]\[{}"\\é,a]{0,8}"#, 0..5),
            size in 1..40_usize,
        ) {
            let item = |text: &String| json!({text: [text, {"a": [[]]}]});
            let items: Vec<_> = texts.iter().map(item).collect();
            let metadata = json!({"deep": {"er": texts}});
            let list = json!({"items": items, "metadata": metadata});
            let parse = |json: &Vec<u8>| serde_json::from_slice::<Value>(json).unwrap();
            for text in [format!("{list}"), format!("{list:#}")] {
                let (found, rest) = split(text.as_bytes(), size);
                prop_assert_eq!(&found.iter().map(parse).collect::<Vec<_>>(), &items);
                prop_assert_eq!(&parse(&rest)["metadata"], &metadata);
                // A reply that was cut short must not pass for a shorter list.
                let (_, rest) = split(&text.as_bytes()[..text.len() * size / 40], size);
                prop_assert!(serde_json::from_slice::<Value>(&rest).is_err());
            }
        }

        #[test]
        fn survives_anything(text in r#"[\]\[{}"\\a]{0,40}"#, size in 1..9_usize) {
            split(text.as_bytes(), size);
        }
    }
}
