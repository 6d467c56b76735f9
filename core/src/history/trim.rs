//! Cuts a record down to the size that the history allows it.

use serde_json::Value;

use super::layout::RECORD_BYTES;
use crate::text::clip;

const TEXT_BYTES: usize = 400;

/// Chooses the elements of a list that one step may drop.
type IsDropped = fn(&Value) -> bool;

/// Drops what tells least until the record fits. There is no text if it cannot be made to.
pub(super) fn trim(mut record: Value) -> Option<String> {
    clip_texts(&mut record);
    // The margin is for the digits of `omitted`, and for lists whose last element has no comma.
    let mut excess = (record.to_string().len() + 16).saturating_sub(RECORD_BYTES);
    let steps: [(&str, IsDropped); 9] = [
        ("/impact/services", |service| service["darkMs"] == 0),
        ("/fence/pods", |_| true),
        ("/items", |item| item["verdict"] == "clean"),
        ("/impact/workloads", |it| !it["wholeMs"].is_null()),
        ("/problems", |_| true),
        ("/items", |item| item["ending"] != "killed"),
        ("/impact/workloads", |_| true),
        ("/items", |_| true),
        ("/impact/services", |_| true),
    ];
    for (path, may_go) in steps {
        let Some(list) = record.pointer_mut(path).and_then(Value::as_array_mut) else {
            continue;
        };
        let before = list.len();
        // The worst come first in each list, so the end goes first.
        list.reverse();
        list.retain(|element| {
            let goes = excess > 0 && may_go(element);
            if goes {
                excess = excess.saturating_sub(element.to_string().len() + ",".len());
            }
            !goes
        });
        list.reverse();
        let dropped = (before - list.len()) as u64;
        if path == "/items" {
            let omitted = record["omitted"].as_u64().unwrap_or(0);
            record["omitted"] = omitted.saturating_add(dropped).into();
        }
    }
    (excess == 0).then(|| record.to_string())
}

fn clip_texts(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > TEXT_BYTES => *text = clip(text, TEXT_BYTES),
        Value::Array(elements) => elements.iter_mut().for_each(clip_texts),
        Value::Object(fields) => fields.values_mut().for_each(clip_texts),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_record_keeps_who_was_hurt() {
        let item = |n| json!({"name": format!("shop/web-{n}"), "verdict": "clean"});
        let mut items: Vec<_> = (0..2000).map(item).collect();
        items.push(json!({"name": "x".repeat(50_000), "ending": "killed", "verdict": "killed"}));
        let service = |n| json!({"name": format!("shop/s{n}"), "darkMs": u8::from(n == 0)});
        let services: Vec<_> = (0..2000).map(service).collect();
        let text = trim(json!({"items": items, "omitted": 1, "impact": {"services": services}}));
        let text = text.unwrap();
        assert!((RECORD_BYTES - 1000..=RECORD_BYTES).contains(&text.len()));
        let record: Value = serde_json::from_str(&text).unwrap();
        let items = record["items"].as_array().unwrap();
        assert_eq!(items.last().unwrap()["ending"], "killed");
        assert_eq!(record["omitted"], 2002 - items.len());
        assert_eq!(record["impact"]["services"], json!([service(0)]));
    }
}
