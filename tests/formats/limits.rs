//! Each parser takes what is within its stated limits, and refuses what is past them.

use lastcall::cloud::azure::imds;
use lastcall_core::config::Config;
use lastcall_core::protocol::Ack;
use lastcall_core::selector::{Labels, MAX_TERMS, Selector};
use serde_json::json;

use crate::checks::{self, VM};

const KIB: usize = 1024;
const ACK: &str = r#""id": "a", "result": "down""#;

type Check = fn(&[u8]) -> bool;

/// Each JSON parser, with the start of an object that it accepts, and its size limit.
const JSON: [(Check, &str, usize); 6] = [
    (checks::aws, r#""action": "stop""#, 1024 * KIB),
    (checks::gce, r#""maintenanceStatus": "ONGOING""#, 1024 * KIB),
    (checks::imds, r#""Events": []"#, 1024 * KIB),
    (checks::arm, r#""value": []"#, 16 * 1024 * KIB),
    (checks::annotations, ACK, 128 * KIB),
    (checks::state, r#""v": 1"#, 256 * KIB),
];

#[test]
fn a_document_past_its_size_limit_is_refused() {
    let config: (Check, _, _) = (checks::config, r#""taint": true"#, 256 * KIB);
    for (accepts, start, limit) in JSON.into_iter().chain([config]) {
        let mut bytes = format!("{{{start}}}").into_bytes();
        // Reading 16 MiB six times over is slow in a debug build.
        bytes.resize(limit.min(1024 * KIB), b' ');
        assert!(accepts(&bytes), "{start}");
        bytes.resize(limit + 1, b' ');
        assert!(!accepts(&bytes), "{start}");
    }
    let tag = |size: usize| {
        checks::tags(format!("lastcall.taint=true #{}", "x".repeat(size - 6)).as_bytes())
    };
    assert!(tag(256 * KIB) && !tag(256 * KIB + 1));
}

#[test]
fn a_document_that_is_nested_too_deeply_is_refused() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for (accepts, start, _) in JSON {
        let with = |depth| format!(r#"{{{start}, "later": {}}}"#, nested(depth));
        assert!(accepts(with(100).as_bytes()), "{start}");
        assert!(!accepts(with(128).as_bytes()), "{start}");
        assert!(!accepts(with(50_000).as_bytes()), "{start}");
    }
    assert!(!checks::config(
        format!("phases: {}", nested(50_000)).as_bytes()
    ));
    assert!(!checks::tags(
        format!("lastcall.phases={}", nested(50_000)).as_bytes()
    ));
}

#[test]
fn a_config_or_a_tag_has_16_levels() {
    let nested = |depth| "[".repeat(depth) + "x" + &"]".repeat(depth);
    let file = |depth| Config::parse(nested(depth).as_bytes(), "config.yaml").unwrap_err();
    let tag = |depth| {
        let tags = [("lastcall.phases".into(), nested(depth))];
        Config::default()
            .resolve(&Labels::new(), &tags)
            .problems
            .concat()
    };
    for depth in [16, 17] {
        for refusal in [file(depth).to_string(), tag(depth)] {
            assert_eq!(refusal.contains("16 levels"), depth == 17, "{refusal}");
        }
    }
}

#[test]
fn a_huge_selector_from_the_api_server_is_cut_down_and_still_matches_its_pods() {
    let labels: Labels = (0..40_000).map(|n| (format!("k{n}"), "v".into())).collect();
    let set = json!({"key": "k0", "operator": "In", "values": vec!["v"; 120_000]});
    let of_budget = json!({"matchLabels": labels, "matchExpressions": [set]});
    let of_budget: Selector = serde_json::from_value(of_budget).unwrap();
    let of_service = Selector::from(labels.clone());
    for selector in [of_budget, of_service] {
        assert_eq!(selector.0.len(), MAX_TERMS);
        assert!(selector.matches(&labels) && !selector.matches(&Labels::new()));
    }
}

#[test]
fn a_flood_of_events_still_gives_a_notice_that_can_be_read_back() {
    let event = |n| {
        let rest = r#""EventType": "Preempt", "EventStatus": "Started""#;
        format!(r#"{{"EventId": "{n:0>128}", "Resources": ["{VM}"], {rest}}}"#)
    };
    let events: Vec<_> = (0..1100).map(event).collect();
    let body = format!(r#"{{"Events": [{}]}}"#, events.join(","));
    assert!(imds::parse_events(body.as_bytes(), None).is_ok() && checks::imds(body.as_bytes()));
}

#[test]
fn a_refusal_does_not_echo_a_long_value() {
    let text = format!(
        r#"{{"id": "a", "result": "down", "time": "{}"}}"#,
        "x".repeat(100 * KIB)
    );
    assert!(Ack::parse(&text).unwrap_err().len() < 300);
}
