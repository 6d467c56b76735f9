//! Reads IMDS replies, field by field, so that one oddity costs as little as it can.

use std::time::Duration;

use lastcall_core::text::clip;
use serde_json::Value;

use crate::cloud::azure::events::{Event, EventStatus, Events};
use crate::cloud::json::{MAX_ID_BYTES, field, json, list, text, time};
use crate::cloud::metadata::Instance;

/// Reads a Scheduled Events reply. `date` is its `Date` header.
pub fn parse_events(body: &[u8], date: Option<&str>) -> Result<Events, String> {
    let document = json(body)?;
    let entries = field(&document, "Events").as_array();
    let entries = entries.ok_or("it has no `Events` list")?;
    let events: Vec<_> = entries.iter().filter_map(event).collect();
    Ok(Events {
        incomplete: events.len() < entries.len(),
        events,
        date: date.and_then(time),
    })
}

/// Gives `None` for an entry that cannot be judged. Such an entry must not end a drain, as one
/// that had changed to an ignored type would.
fn event(entry: &Value) -> Option<Event> {
    let id = text(entry, "EventId");
    let kind = text(entry, "EventType");
    let status = text(entry, "EventStatus");
    if id.is_empty() || id.len() > MAX_ID_BYTES || kind.is_empty() || status.is_empty() {
        return None;
    }
    let resources = match field(entry, "Resources") {
        Value::Array(names) => names.as_slice(),
        one => std::slice::from_ref(one),
    };
    let seconds = field(entry, "DurationInSeconds");
    let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
    Some(Event {
        id: id.to_owned(),
        kind: clip(kind, 64),
        status: match status.to_ascii_lowercase().as_str() {
            "scheduled" => EventStatus::Scheduled,
            "started" => EventStatus::Started,
            _ => EventStatus::Other(clip(status, 64)),
        },
        // An entry that is not a name still counts as another VM, which rules out an approval.
        resources: resources
            .iter()
            .map(|name| name.as_str().unwrap_or_default().trim().to_owned())
            .collect(),
        not_before: time(text(entry, "NotBefore")),
        by_user: text(entry, "EventSource").eq_ignore_ascii_case("user"),
        duration: seconds.map(Duration::from_secs),
        description: clip(text(entry, "Description"), 300),
    })
}

/// Reads an instance metadata reply.
pub fn parse_instance(body: &[u8]) -> Result<Instance, String> {
    let document = json(body)?;
    let compute = field(&document, "compute");
    let name = text(compute, "name");
    if name.is_empty() {
        return Err("it has no `compute.name`".into());
    }
    let tag = |tag| (text(tag, "name").to_owned(), text(tag, "value").to_owned());
    let host_id = text(field(compute, "host"), "id");
    let addresses = list(field(&document, "network"), "interface")
        .flat_map(|nic| [field(nic, "ipv4"), field(nic, "ipv6")])
        .flat_map(|family| list(family, "ipAddress"))
        .filter_map(|address| text(address, "privateIpAddress").parse().ok());
    Ok(Instance {
        name: name.to_owned(),
        provider_id: Some(format!("azure://{}", text(compute, "resourceId"))),
        environment: text(compute, "azEnvironment").to_owned(),
        tags: list(compute, "tagsList").map(tag).collect(),
        host_id: (!host_id.is_empty()).then(|| host_id.to_owned()),
        addresses: addresses.collect(),
    })
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;
    use crate::cloud::json::MAX_REPLY_BYTES;

    const FREEZE: &str = r#"{"EventId": "11111111-AAAA-4BBB-8CCC-222222222222",
        "EventStatus": "Scheduled", "EventType": "Freeze", "ResourceType": "VirtualMachine",
        "Resources": ["pool-vmss_0", "pool-vmss_10"], "NotBefore": "Mon, 11 Apr 2022 22:26:58 GMT",
        "Description": "Host server is undergoing maintenance.", "EventSource": "Platform",
        "DurationInSeconds": 5}"#;

    fn document(events: &str) -> Result<Events, String> {
        let body = format!(r#"{{"DocumentIncarnation": 2, "Events": [{events}]}}"#);
        parse_events(body.as_bytes(), Some("Mon, 11 Apr 2022 22:11:58 GMT"))
    }

    #[test]
    fn reads_a_whole_event() {
        let reply = document(FREEZE).unwrap();
        let event = &reply.events[0];
        assert_eq!(event.not_before, "2022-04-11T22:26:58Z".parse().ok());
        assert_eq!(reply.date, "2022-04-11T22:11:58Z".parse().ok());
        assert_eq!(event.duration, Some(Duration::from_secs(5)));
        assert_eq!(event.resources, ["pool-vmss_0", "pool-vmss_10"]);
        assert!(!event.by_user && !reply.incomplete);
    }

    #[test]
    fn reads_the_other_dates() {
        let with = |date| document(&FREEZE.replace("Mon, 11 Apr 2022 22:26:58 GMT", date));
        let iso = "2026-01-02T03:04:05Z";
        assert_eq!(with(iso).unwrap().events[0].not_before, iso.parse().ok());
        assert_eq!(with("").unwrap().events[0].not_before, None);
    }

    #[test]
    fn an_odd_entry_hides_no_other_and_proves_nothing() {
        let reply = document(&format!(r#"7, {{"EventId": []}}, {FREEZE}"#)).unwrap();
        assert_eq!((reply.events.len(), reply.incomplete), (1, true));
    }

    #[test]
    fn an_entry_with_no_readable_type_status_or_resources_proves_nothing() {
        for key in ["EventType", "EventStatus", "Resources"] {
            for value in [
                None,
                Some("null"),
                Some("7"),
                Some(r#""""#),
                Some("[7]"),
                Some("{}"),
            ] {
                let mut entry: Value = serde_json::from_str(FREEZE).unwrap();
                entry.as_object_mut().unwrap().remove(key);
                if let Some(value) = value {
                    entry[key] = serde_json::from_str(value).unwrap();
                }
                let reply = document(&entry.to_string()).unwrap();
                let warnings = reply.into_warnings(Some("pool-vmss_0")).unwrap();
                assert!(warnings.incomplete && warnings.list.is_empty(), "{entry}");
            }
        }
    }

    #[test]
    fn a_reply_without_a_list_is_not_an_empty_list() {
        let deep = "[".repeat(10_000);
        let long = format!(
            r#"{{"Events": [], "x": "{}"}}"#,
            "x".repeat(MAX_REPLY_BYTES)
        );
        for body in [
            "",
            "{}",
            "null",
            r#"{"Events": null}"#,
            "<html>",
            &deep,
            &long,
        ] {
            assert!(parse_events(body.as_bytes(), None).is_err());
        }
    }

    #[test]
    fn reads_an_instance() {
        let body = br#"{"compute": {"name": "vm", "host": {"id": ""},
            "tagsList": [{"name": "lastcall.margin", "value": "3s"}]},
            "network": {"interface": [{"ipv4": {"ipAddress": [{"privateIpAddress": "10.0.0.4"}]}}]}}"#;
        let instance = parse_instance(body).unwrap();
        assert_eq!(instance.tags, [("lastcall.margin".into(), "3s".into())]);
        assert_eq!(instance.addresses, [IpAddr::from([10, 0, 0, 4])]);
        assert_eq!(instance.host_id, None);
    }
}
