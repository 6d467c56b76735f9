//! Reads lastcall's marks off a Node, by their published names.

use serde_json::Value;

pub const DRAINING: &str = "cloudprovider.azure.microsoft.com/draining";

/// The `lastcall/notice` annotation, or null.
pub fn notice(node: &Value) -> Value {
    annotation(node, "lastcall/notice")
}

/// The `lastcall/ack` annotation, or null.
pub fn ack(node: &Value) -> Value {
    annotation(node, "lastcall/ack")
}

/// The `lastcall/holds` annotation, or null.
pub fn holds(node: &Value) -> Value {
    annotation(node, "lastcall/holds")
}

/// The list in the `lastcall/events` annotation, or null.
pub fn coming_events(node: &Value) -> Value {
    annotation(node, "lastcall/events")["events"].clone()
}

/// The `lastcall/turn` annotation, or null.
pub fn turn(node: &Value) -> Value {
    annotation(node, "lastcall/turn")
}

fn annotation(node: &Value, key: &str) -> Value {
    let text = node["metadata"]["annotations"][key].as_str();
    text.map_or(Value::Null, |text| {
        serde_json::from_str(text).expect("JSON in the annotation")
    })
}

/// The value of the draining label.
pub fn label(node: &Value) -> Option<&str> {
    node["metadata"]["labels"][DRAINING].as_str()
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// Whether the ack answers the notice that is on the Node.
pub fn is_acked(node: &Value) -> bool {
    let id = &ack(node)["id"];
    id.is_string() && *id == notice(node)["id"]
}

/// No label, cordon, notice or ack.
pub fn is_unmarked(node: &Value) -> bool {
    label(node).is_none() && !is_cordoned(node) && notice(node).is_null() && ack(node).is_null()
}
