//! Tells a JSON export from a YAML one, and reads each of its documents.

use serde::de::IgnoredAny;

use super::items::{Reader, Sink};
use super::{json, yaml};

/// Hands each object in `text` to `sink`.
pub fn read(text: &str, sink: Sink) -> Result<(), String> {
    let mut reader = Reader::new(sink);
    // JSON is YAML too, but serde_json is much faster, and takes exports that follow each other.
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match stream.try_fold(0, |count, document| document.map(|_| count + 1)) {
        Ok(count) => json::read(text, count, &mut reader)?,
        Err(error) if error.is_eof() => {
            return Err(format!("the JSON is cut off at line {}", error.line()));
        }
        Err(_) => yaml::read(text, &mut reader)?,
    }
    reader.finish()
}
