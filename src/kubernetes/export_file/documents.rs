//! Runs the JSON or the YAML library over each document of an export.

use lastcall_core::yaml_error;
use serde::de::{DeserializeSeed, IgnoredAny};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Options};

use super::items::{Reader, Sink};

pub const MAX_DEPTH: usize = 100;
/// All the text that aliases may copy in one document. kubectl writes no aliases.
const MAX_COPIED_BYTES: usize = 64 * 1024 * 1024;
const CUT_OFF: &str =
    "the YAML is cut off: it has `items`, but not the `kind: List` that kubectl writes last";

/// Hands each object in `text` to `sink`.
pub fn read(text: &str, sink: Sink) -> Result<(), String> {
    let mut reader = Reader::new(sink);
    // JSON is YAML too, but serde_json is much faster, and takes exports that follow each other.
    let stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match stream.filter_map(Result::err).next() {
        None => read_json(text, &mut reader)?,
        Some(error) if error.is_eof() => {
            return Err(format!("the JSON is cut off at line {}", error.line()));
        }
        Some(_) => read_yaml(text, &mut reader)?,
    }
    reader.finish()
}

fn read_json(text: &str, reader: &mut Reader) -> Result<(), String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    while parser.end().is_err() {
        let document = reader
            .document()
            .deserialize(&mut parser)
            .map_err(|error| {
                reader
                    .take_refusal()
                    .unwrap_or_else(|| format!("not valid JSON: {error}"))
            })?;
        reader.end_document(&document)?;
    }
    Ok(())
}

fn read_yaml(text: &str, reader: &mut Reader) -> Result<(), String> {
    let mut lines_before = 0;
    for document in split_documents(text) {
        read_yaml_document(document, lines_before, reader).map_err(|cause| {
            // A cut in the middle of a line shows up first as bad syntax or as half an object.
            let has = |key| document.lines().any(|line| line.starts_with(key));
            if has("items:") && !has("kind:") {
                CUT_OFF.into()
            } else {
                cause
            }
        })?;
        lines_before += document.matches('\n').count();
    }
    Ok(())
}

fn read_yaml_document(text: &str, lines_before: usize, reader: &mut Reader) -> Result<(), String> {
    let parsed =
        serde_saphyr::with_deserializer_from_str_with_options(text, options(text), |parser| {
            reader.document().deserialize(parser)
        });
    let document = parsed.map_err(|error| {
        let line = lines_before + yaml_error::line(&error);
        reader
            .take_refusal()
            .unwrap_or_else(|| format!("{} at line {line}", explain(&error)))
    })?;
    // YAML that ends early is still valid YAML, so only the missing end shows the cut.
    let is_list = document["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    if document.get("items").is_some() && !is_list {
        return Err(CUT_OFF.into());
    }
    reader.end_document(&document)
}

/// Splits at `---` lines, as kubectl does. The library's own reader for several documents takes no
/// visitor with state, so it would hold each List whole.
fn split_documents(text: &str) -> Vec<&str> {
    let mut documents = Vec::new();
    let mut start = 0;
    for (at, _) in text.match_indices("---") {
        let is_marker = text[..at].ends_with(['\n', '\r'])
            && text[at + 3..]
                .chars()
                .next()
                .is_none_or(char::is_whitespace);
        // A directive such as `%YAML 1.2` belongs to the document after it.
        let follows_directive = start == 0 && text.starts_with('%') && !text[..at].contains("---");
        if is_marker && !follows_directive {
            documents.push(&text[start..at]);
            start = at;
        }
    }
    documents.push(&text[start..]);
    documents
}

fn options(text: &str) -> Options {
    serde_saphyr::options! {
        // The size of the file bounds the events, and `items::MAX_VALUES` bounds what is held.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: text.len() + MAX_COPIED_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        // A label such as `no`, `01` or `1_0` stays text, even where an editor dropped its quotes.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        ignore_binary_tag_for_string: true,
        emit_comments: false,
        with_snippet: false,
    }
}

fn explain(error: &Error) -> String {
    match yaml_error::root_cause(error) {
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => {
            format!("nested more than {MAX_DEPTH} levels deep")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            "aliases expand to too much".into()
        }
        // Files that were joined without `---` look like this, and one of them would be lost.
        Error::DuplicateMappingKey { .. } | Error::MultipleDocuments { .. } => {
            "put `---` between documents, or remove the key that is repeated".into()
        }
        other => format!("not valid JSON or YAML: {}", yaml_error::cause(other)),
    }
}
