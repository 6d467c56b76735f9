//! The JSON Schema, for editors. It describes the usual spelling; the parser takes more.

use serde_json::{Map, Value, json};

use super::codec::{Codec, object_schema, record_schema};
use super::groups::MAX_GROUPS;
use super::keys::{KEYS, KUBELET_KEY};
use super::labels::selector_definition;
use super::phases::{PHASE, kubelet_schema};
use super::scalars::Name;
use super::settings::Settings;
use crate::selector::Selector;

/// The JSON Schema of a config file.
pub fn schema() -> Value {
    let defaults = Settings::default();
    let mut root = object_schema(Map::new());
    for key in KEYS.iter() {
        let mut place = &mut root;
        for part in key.name.split('.') {
            place = &mut place["properties"][part];
            if place.is_null() {
                *place = object_schema(Map::new());
            }
        }
        *place = key.described_schema();
        place["default"] = (key.get)(&defaults);
    }
    root["properties"][KUBELET_KEY] = kubelet_schema();
    root["properties"][KUBELET_KEY]["description"] =
        "The kubelet's list, in place of `phases`.".into();

    let shared = root["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys);
    let mut group: Map<_, _> = shared
        .filter(|key| {
            !matches!(
                key.as_str(),
                "loadBalancer" | "recovery" | "history" | "turns"
            )
        })
        .map(|key| (key.clone(), json!({"$ref": format!("#/properties/{key}")})))
        .collect();
    group.insert("name".into(), Name::schema());
    group.insert("matchLabels".into(), Selector::schema());
    let mut group = object_schema(group);
    group["required"] = json!(["matchLabels"]);

    root["properties"]["nodeGroups"] = json!({
        "description": "Other settings for some nodes. The first group that matches applies.",
        "type": "array",
        "maxItems": MAX_GROUPS,
        "items": group,
    });
    root["properties"]["$schema"] = json!({"type": "string"});
    root["definitions"] = json!({"phase": record_schema(PHASE), "selector": selector_definition()});
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "lastcall config".into();
    root
}
