//! The schema and the docs say what the code does.

use serde_json::Value;

use super::codec::Field;
use super::groups::MAX_GROUPS;
use super::keys::{KEYS, WEBHOOK};
use super::phases::{COMMAND, MAX_PHASES, MAX_WORK_BYTES, PHASE};
use super::*;
use crate::text::span;

#[test]
fn the_shipped_schema_is_current() {
    let shipped: Value = serde_json::from_str(&read("manifests/config.schema.json")).unwrap();
    let fix = "run: cargo run -- config --schema > manifests/config.schema.json";
    assert!(shipped == schema(), "{fix}");
}

fn takes(schema: &Value) -> String {
    let first = schema["anyOf"].get(0).unwrap_or(schema);
    if let Some(words) = first["enum"].as_array() {
        return words.iter().map(code).collect::<Vec<_>>().join(", ");
    }
    match (first["type"].as_str(), first["maximum"].as_u64()) {
        _ if first.get("$ref").is_some() => "selector".into(),
        _ if first["type"][0] == "integer" => "number or percentage".into(),
        (Some("array"), _) => format!("list of up to {}", first["maxItems"]),
        (Some("object"), _) => format!("map of up to {}", first["maxProperties"]),
        (Some(other), _) => other.into(),
        (None, max) => format!("duration up to {}", span(secs(max.unwrap()))),
    }
}

fn code(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => format!("`{text}`"),
        Value::Array(items) if items.iter().any(Value::is_object) => "see below".into(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(code).collect::<Vec<_>>().join(", ")
        }
        other => format!("`{other}`"),
    }
}

fn row<T>(field: &Field<T>, name: &str, default: Option<&T>) -> String {
    let default = default.map_or(String::new(), |t| format!(" {} |", code(&(field.get)(t))));
    format!(
        "| `{name}` | {} |{default} {} |\n",
        takes(&(field.schema)()),
        field.help
    )
}

fn rows<T>(fields: &[Field<T>]) -> String {
    fields.iter().map(|f| row(f, f.name, None)).collect()
}

#[test]
fn the_docs_have_every_key_and_no_other() {
    let defaults = Settings::default();
    let (events, plain): (Vec<_>, Vec<_>) = KEYS.iter().partition(|k| {
        k.name.starts_with("events.")
            && !k.name.contains("rebalance")
            && !k.name.ends_with(".notice")
    });
    let event_key =
        |key: &&Field<Settings>| Some(row(key, key.name.strip_prefix("events.preempt.")?, None));
    let event_defaults = events.chunks(8).map(|keys| {
        let values: Vec<_> = keys[..4]
            .iter()
            .map(|k| code(&(k.get)(&defaults)))
            .collect();
        let event = keys[0].name.split('.').nth(1).unwrap();
        format!("| `{event}` | {} |\n", values.join(" | "))
    });
    let tables: [String; 6] = [
        plain
            .iter()
            .map(|key| row(key, key.name, Some(&defaults)))
            .collect(),
        events.iter().filter_map(event_key).collect(),
        event_defaults.collect(),
        rows(PHASE),
        rows(COMMAND),
        rows(WEBHOOK),
    ];
    let docs = read("docs/configuration.md");
    let missing: Vec<_> = tables
        .into_iter()
        .filter(|rows| !docs.contains(&format!("--|\n{rows}\n")))
        .collect();
    assert!(
        missing.is_empty(),
        "docs/configuration.md needs these tables:\n\n{}",
        missing.join("\n")
    );
    for limit in [
        format!("{} KiB", MAX_FILE_BYTES / 1024),
        format!("{} KiB", MAX_WORK_BYTES / 1024),
        format!("{} levels", yaml::MAX_DEPTH),
        format!("{},000 values", yaml::MAX_VALUES / 1000),
        format!("{} MiB", yaml::MAX_TEXT_MIB),
        format!("{},000 terms", crate::selector::MAX_TERMS / 1000),
        format!("{},000 values", crate::selector::MAX_VALUES / 1000),
        format!("{MAX_GROUPS} node groups"),
        format!("{MAX_PHASES} phases"),
    ] {
        assert!(docs.contains(&limit), "{limit}");
    }
}

#[test]
fn the_examples_in_the_docs_are_valid() {
    let docs = read("docs/configuration.md");
    let blocks = docs.split("```yaml\n").skip(1);
    let examples: Vec<_> = blocks
        .map(|b| parse(b.split("```").next().unwrap()))
        .collect();
    assert!(examples.len() > 2);
    assert!(examples.iter().all(|config| config.warnings().is_empty()));
    assert!(
        examples.contains(&Config::default()),
        "one shows the default phases"
    );
}
