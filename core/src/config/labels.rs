//! The codecs of selectors and label maps.

use serde_json::{Value, json};

use super::codec::{Codec, Field, List, field, fill, record_schema, show_record};
use super::error::{KeyError, Result, quote, same_word};
use super::node::{Data, Entry, Node};
use super::scalars::{LabelKey, LabelValue};
use crate::protocol::DRAINING;
use crate::selector::{Labels, Operator, Requirement, Selector, SelectorError, is_label_key};

const MAX_LABELS: usize = 32;

/// A selector is written as kubectl's text, as the API's object, or as a plain map of labels.
impl Codec for Selector {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        let is_object = |e: &Entry| {
            matches!(e.value.data, Data::List(_) | Data::Map(_))
                || OBJECT.iter().any(|field| same_word(field.name, &e.key))
        };
        match &node.data {
            Data::Text(text) => text.parse().map_err(|error| match &error {
                SelectorError::Malformed { term } => {
                    node.error(format!("{} is {error}", quote(term)))
                }
                SelectorError::TooLarge => node.error(error.to_string()),
            }),
            Data::Map(entries) if entries.iter().any(is_object) => {
                let object = fill(Object::default(), OBJECT, node)?;
                let mut selector = Self::from(object.labels);
                selector.0.extend(object.expressions);
                Ok(selector)
            }
            Data::Map(_) => LabelMap::read(node).map(Self::from),
            _ => Err(node.expected("a label selector such as `app=web` or {app: web}")),
        }
    }

    fn show(selector: &Self) -> Value {
        selector.to_string().into()
    }

    fn schema() -> Value {
        json!({"$ref": "#/definitions/selector"})
    }
}

pub(super) fn selector_definition() -> Value {
    json!({"anyOf": [{"type": "string"}, record_schema(OBJECT), LabelMap::schema()]})
}

/// An optional selector of pods. An empty one counts as absent, because a template's `skip: {}`
/// would otherwise skip every pod.
pub(super) struct PodSelector;

impl Codec for PodSelector {
    type Value = Option<Selector>;

    fn read(node: &Node) -> Result<Self::Value> {
        if node.is_null() || node.is_none_word() {
            return Ok(None);
        }
        Ok(Some(Selector::read(node)?).filter(|selector| !selector.0.is_empty()))
    }

    fn show(selector: &Self::Value) -> Value {
        selector.as_ref().map_or(Value::Null, Selector::show)
    }

    fn schema() -> Value {
        json!({"anyOf": [Selector::schema(), {"type": "null"}]})
    }
}

#[derive(Default)]
struct Object {
    labels: Labels,
    expressions: Vec<Requirement>,
}

const OBJECT: &[Field<Object>] = &[
    field!("matchLabels", labels: LabelMap, "Labels that must all be there."),
    field!("matchExpressions", expressions: List<Requirement, MAX_LABELS>, "Requirements that must all hold."),
];

const REQUIREMENT: &[Field<Requirement>] = &[
    field!("key", key: LabelKey, "The label."),
    field!("operator", operator: Operator, "How its value is compared."),
    field!("values", values: List<LabelValue, 64>, "The values that In and NotIn compare with."),
];

impl Codec for Requirement {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        let blank = Self {
            key: String::new(),
            operator: Operator::In,
            values: Vec::new(),
        };
        let read = fill(blank, REQUIREMENT, node)?;
        let compares = matches!(read.operator, Operator::In | Operator::NotIn);
        if read.key.is_empty() {
            return Err(node.error("needs a `key`"));
        }
        if compares && read.values.is_empty() {
            return Err(node.error("In and NotIn need `values`"));
        }
        if !compares && !read.values.is_empty() {
            return Err(node.error("Exists and DoesNotExist take no `values`"));
        }
        Ok(read)
    }

    fn show(requirement: &Self) -> Value {
        show_record(requirement, REQUIREMENT)
    }

    fn schema() -> Value {
        record_schema(REQUIREMENT)
    }
}

/// A map of labels. A later layer adds to the map, and removes a label by setting it to null.
pub(super) struct LabelMap;

impl Codec for LabelMap {
    type Value = Labels;

    fn read(node: &Node) -> Result<Labels> {
        let mut labels = Labels::new();
        Self::apply(&mut labels, node).map(|()| labels)
    }

    fn apply(labels: &mut Labels, node: &Node) -> Result<()> {
        for Entry { key, line, value } in node.entries()? {
            if !is_label_key(key) {
                let message = format!("{} is not a label key like example.com/name", quote(key));
                return Err(KeyError::new(*line, message));
            }
            if !value.is_null() {
                let value = LabelValue::read(value).map_err(|error| error.within(key))?;
                labels.insert(key.clone(), value);
            } else if labels.contains_key(key) {
                labels.remove(key);
            } else {
                let message = "has no value; write \"\" for an empty one";
                return Err(value.error(message).within(key));
            }
        }
        match labels.len() {
            ..=MAX_LABELS => Ok(()),
            count => Err(node.error(format!("has {count} labels, and the limit is {MAX_LABELS}"))),
        }
    }

    fn show(labels: &Labels) -> Value {
        json!(labels)
    }

    fn schema() -> Value {
        json!({
            "type": "object",
            "maxProperties": MAX_LABELS,
            "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
        })
    }
}

pub(super) fn check_extra_labels(labels: &Labels, node: &Node) -> Result<()> {
    if labels.contains_key(DRAINING) {
        return Err(node.error(format!("lastcall sets {DRAINING} itself; remove it here")));
    }
    Ok(())
}
