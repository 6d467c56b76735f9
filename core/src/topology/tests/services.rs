//! Tests of the rules about Services.

use std::sync::Arc;

use super::*;
use crate::topology::Routing::{Anywhere, Auto, SameZone};
use crate::topology::Rule::*;
use crate::topology::Status::*;

const SIX: &str = "a1 a -, a2 a - spot, b1 b -, b2 b - spot, c1 c -, c2 c -";

/// A cluster with one Service, which has an endpoint on each node named in `on`.
fn serving(nodes: &str, routing: Routing, on: &str) -> Cluster {
    let mut cluster = cluster(nodes);
    let endpoint = |name: &str| {
        let node = cluster.nodes.iter().find(|node| node.name == name);
        let zone = node.and_then(|node| node.zone.as_ref().map(Into::into));
        Endpoint {
            node: node.map(|node| node.name.as_str().into()),
            hint: zone.clone(),
            zone,
            leaving: false,
        }
    };
    let family = Family {
        endpoints: on.split_whitespace().map(endpoint).map(Arc::new).collect(),
        ..Family::default()
    };
    cluster.services = Ok(vec![Service {
        routing,
        families: vec![family],
        ..Service::default()
    }]);
    cluster
}

fn service(cluster: &mut Cluster) -> &mut Service {
    &mut cluster.services.as_mut().unwrap()[0]
}

fn found(cluster: &Cluster, question: &str) -> Vec<Finding> {
    let findings = check(cluster, &without(question)).findings;
    findings
        .into_iter()
        .filter(|f| f.service.is_some())
        .collect()
}

#[track_caller]
fn expect(cluster: &Cluster, question: &str, rule: Rule, status: Status, says: &str) {
    let found = found(cluster, question);
    let matches = |f: &Finding| (f.rule, f.status) == (rule, status) && f.message.contains(says);
    assert!(found.iter().any(matches), "{says}: {found:#?}");
}

fn first_endpoint(cluster: &mut Cluster) -> &mut Endpoint {
    Arc::make_mut(&mut Arc::make_mut(&mut service(cluster).families[0].endpoints)[0])
}

#[test]
fn endpoints_that_share_a_fate_are_reported() {
    for (on, question, expected) in [
        ("a1 b1", "", vec![]),
        ("", "", vec![]),
        ("a1 a1", "", vec![(OneNode, Fail), (OneZone, Fail)]),
        ("a1 a2", "", vec![(OneZone, Fail)]),
        ("a2 b2", "", vec![(AllSpot, Fail)]),
        ("a2 b2", "spot", vec![(NoEndpoints, Fail)]),
        ("a1 a2 b1", "zone=b", vec![(OneZone, Fail)]),
        ("a1 outside", "", vec![(EndpointZones, Unknown)]),
        ("a1 bare", "", vec![(EndpointZones, Fail)]),
    ] {
        let found = found(
            &serving(&format!("{SIX}, bare - -"), Anywhere, on),
            question,
        );
        let found: Vec<_> = found.iter().map(|f| (f.rule, f.status)).collect();
        assert_eq!(found, expected, "{on} without {question}");
    }
}

#[test]
fn a_service_without_hints_is_told_why() {
    for (nodes, on, why) in [
        (SIX, "a1 b1", "2 ready endpoints for 3 zones"),
        (SIX, "a1 a2 b1 c1", "need 6 (2 for a, 2 for b, 2 for c)"),
        (SIX, "a1 b1 outside", "an endpoint has no zone"),
        (
            "a1 a -, b1 b - cp, c1 c - down",
            "a1 a1",
            "fewer than two zones",
        ),
        ("a1 a -, b1 b -, x - -", "a1 b1", "node x has no zone label"),
        (
            "a1 a -, b1 b -, x b - 0",
            "a1 b1",
            "node x has no allocatable CPU",
        ),
    ] {
        expect(&serving(nodes, Auto, on), "", HintsOff, Fail, why);
    }
    let mut cluster = serving(SIX, Auto, "a1 b1 c1");
    first_endpoint(&mut cluster).hint = None;
    expect(&cluster, "", HintsOff, Warn, "no hints yet");
    service(&mut cluster).families[0].foreign = true;
    expect(&cluster, "", HintsOff, Fail, "does not write");
}

#[test]
fn hints_can_go_with_an_endpoint_or_with_cpu_alone() {
    let cluster = serving("a1 a -, a2 a -, b1 b -, b2 b -", Auto, "a1 b1");
    expect(&cluster, "", HintsLost, Warn, "any one of 4 nodes");
    expect(
        &cluster,
        "node=a1",
        HintsLost,
        Fail,
        "1 ready endpoint for 2 zones",
    );
    expect(
        &cluster,
        "node=a2",
        HintsLost,
        Fail,
        "need 3 (1 for a, 2 for b)",
    );
    let ample = serving(SIX, Auto, &"a1 a2 b1 b2 c1 c2 ".repeat(3));
    assert_eq!(found(&ample, ""), []);
}

#[test]
fn the_single_node_warning_agrees_with_asking_about_each_node() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut warned = 0;
    for _ in 0..500 {
        let size = random.usize(2..9);
        let nodes = (0..size).map(|n| format!("n{n} z{} - {}", random.u8(..3), random.u8(1..5)));
        let nodes = nodes.collect::<Vec<_>>().join(",");
        let on: String = (0..random.u8(2..14))
            .map(|_| format!("n{} ", random.usize(..size)))
            .collect();
        let cluster = serving(&nodes, Auto, &on);
        let costs_hints = |n: &usize| {
            losing(&cluster, &format!("n{n}"))
                .iter()
                .any(|f| f.rule == HintsLost)
        };
        match (0..size).filter(costs_hints).collect::<Vec<_>>()[..] {
            [] => assert_eq!(check(&cluster, &[]).status(HintsLost), Pass),
            [n] => expect(&cluster, "", HintsLost, Warn, &format!("with node n{n}")),
            ref many => {
                expect(
                    &cluster,
                    "",
                    HintsLost,
                    Warn,
                    &format!("of {} nodes", many.len()),
                );
                warned += 1;
            }
        }
    }
    assert!(warned > 50, "{warned}");
}

#[test]
fn imbalance_is_too_few_local_endpoints_or_outdated_hints() {
    expect(
        &serving(SIX, Auto, "a1 a2 b1"),
        "",
        HintsImbalanced,
        Fail,
        "c has 0 of 1",
    );
    let mut cluster = serving(SIX, Auto, "a1 a2 b1 b2 c1 c2");
    first_endpoint(&mut cluster).hint = Some("b".into());
    expect(&cluster, "", HintsImbalanced, Fail, "a is 100% over");
}

#[test]
fn a_zone_that_loses_its_last_endpoint_spreads_its_traffic_over_the_rest() {
    let cluster = serving(SIX, SameZone, "a1 b1 c1 c2");
    expect(
        &cluster,
        "",
        ZoneEndpoints,
        Warn,
        "zone a would lose its last endpoint with node a1",
    );
    let finding = losing(&cluster, "a1").pop().unwrap();
    assert_eq!(finding.zones, ["a"]);
    // Of five nodes, b and c keep two each, and a's one is split three ways.
    let b = 0.4 + 0.2 / 3.0;
    let c = 0.2 + 0.2 / 3.0;
    for (load, expected) in finding.load.iter().zip([b, c]) {
        assert!((load.share - expected).abs() < 1e-9, "{load:?}");
    }
    assert!(
        finding
            .message
            .ends_with("47% in b (from 33%), 27% in c (from 17%)"),
        "{finding}"
    );
    expect(
        &serving(SIX, SameZone, "a1 b1"),
        "",
        ZoneEndpoints,
        Warn,
        "zone c has no endpoint",
    );
    assert_eq!(found(&serving(SIX, SameZone, "a1 a2 b1 b2 c1 c2"), ""), []);
}

#[test]
fn a_drain_under_way_is_blamed_for_what_it_has_begun_to_stop() {
    let mut cluster = serving(SIX, SameZone, "a1 b1 c1");
    let expected = losing(&cluster, "a1");
    assert_eq!(expected.len(), 1);
    cluster.nodes[0].draining = true;
    first_endpoint(&mut cluster).leaving = true;
    assert_eq!(losing(&cluster, "a1"), expected);
    assert_eq!(losing(&cluster, "b2"), []);
}

#[test]
fn a_dual_stack_service_is_reported_once() {
    let mut cluster = serving(SIX, Anywhere, "a1 a2");
    let families = &mut service(&mut cluster).families;
    families.push(families[0].clone());
    assert_eq!(found(&cluster, "").len(), 1);
}

#[test]
fn services_that_could_not_be_read_never_pass() {
    let mut cluster = cluster(SIX);
    cluster.services = Err("forbidden".into());
    let report = check(&cluster, &[]);
    assert_eq!(Rule::SERVICES.map(|rule| report.status(rule)), [Unknown; 9]);
}
