//! Describes an error of the YAML library without quoting the file.
//!
//! The library's own message shows the lines around the error and the offending value. In a
//! kubeconfig or a Secret, those are credentials.

use serde_saphyr::Error;

/// The error itself, without the wrappers that add the file's lines or an alias's position.
pub fn root_cause(error: &Error) -> &Error {
    match error {
        Error::WithSnippet { error, .. } | Error::AliasError { error, .. } => root_cause(error),
        other => other,
    }
}

/// The line of the error, counted from 1, or 0 if it is not known.
pub fn line(error: &Error) -> usize {
    error.location().map_or(0, |at| at.line() as usize)
}

/// What is wrong, in words that hold no text from the file.
pub fn cause(error: &Error) -> String {
    match root_cause(error) {
        // The scanner's messages name a rule of the syntax.
        Error::ExternalMessage { msg, .. } => msg.clone(),
        Error::Eof { .. } => "the text ends too soon".into(),
        Error::DuplicateMappingKey { .. } => "a key is there twice".into(),
        Error::UnknownAnchor { .. } => "an alias has no anchor".into(),
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` takes a map or a list of maps".into(),
        Error::SerdeMissingField { field, .. } => format!("`{field}` is missing"),
        Error::Unexpected { expected, .. } => format!("expected {expected}"),
        _ => "a value has the wrong type or is in the wrong place".into(),
    }
}
