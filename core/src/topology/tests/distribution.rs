//! Tests of the rules about nodes.

use super::*;
use crate::topology::Rule::*;
use crate::topology::Status::*;

const GOOD: &str = "c1 a h1 cp, c2 b h2 cp, c3 c h3 cp, w1 a h4, w2 b h5 spot";
const MANAGED: &str = "w1 a -, w2 b -";

#[test]
fn each_rule_passes_fails_and_admits_what_it_cannot_know() {
    #[rustfmt::skip]
    let cases = [
        (NodeLabels, Pass, GOOD, "every Node"),
        (NodeLabels, Fail, "w1 - h1, w2 a -", "no topology.kubernetes.io/zone on w1"),
        (NodeLabels, Unknown, MANAGED, "host-id on w1, w2"),
        (NodeLabels, Unknown, "w1 a stale", "before the VM moved on w1"),
        (ControlPlaneHosts, Pass, GOOD, "span 3 hosts"),
        (ControlPlaneHosts, Fail, "c1 a h1 cp, c2 a h1 cp", "share host h1"),
        (ControlPlaneHosts, Fail, "c1 a - cp", "only one"),
        (ControlPlaneHosts, Unknown, "c1 a h1 cp, c2 a stale cp", "host of c2"),
        (ControlPlaneHosts, Unknown, MANAGED, "managed"),
        (ControlPlaneZones, Pass, "c1 a h1 cp, c2 b h2 cp, c3 c h3 cp, w1 d h4", "span 3 zones"),
        (ControlPlaneZones, Fail, "c1 a h1 cp, c2 b h2 cp down, c3 a h3 cp", "share zone a"),
        (ControlPlaneZones, Unknown, "c1 a h1 cp, c2 - h2 cp, w1 b h3", "zone of c2"),
        (ControlPlaneZones, Unknown, MANAGED, "managed"),
        (Quorum, Pass, "c1 a h1 cp, c2 b h2 cp, c3 c h3 cp down", "2 of 3"),
        (Quorum, Fail, "c1 a h1 cp, c2 b h2 cp draining, c3 c h3 cp down", "1 of 3"),
        (Quorum, Fail, "c1 a h1 cp, c2 b h2 cp, e1 a h3 etcd down", "0 of 1"),
        (Quorum, Unknown, MANAGED, "managed"),
        (QuorumHost, Pass, GOOD, "any one host"),
        (QuorumHost, Fail, "c1 a h1 cp, c2 a h2 cp, c3 a h2 cp", "host h2 leaves 1 of 3"),
        (QuorumHost, Fail, "c1 a - cp, c2 b - cp, c3 c - cp draining", "any member's host"),
        (QuorumHost, Unknown, "c1 a h1 cp, c2 b h2 cp, c3 c stale cp", "host of c3"),
        (QuorumZone, Pass, GOOD, "any one zone"),
        (QuorumZone, Fail, "c1 a h1 cp, c2 a h2 cp, c3 b h3 cp, c4 b h4 cp", "2 of 4"),
        (QuorumZone, Unknown, "c1 a h1 cp, c2 b h2 cp, c3 - h3 cp", "zone of c3"),
        (WorkerZones, Pass, GOOD, "span 2 zones"),
        (WorkerZones, Fail, "w1 a h1, w2 a h2, w3 b h3 draining", "share zone a"),
        (WorkerZones, Unknown, "w1 a h1, w2 - h2", "zone of w2"),
    ];
    for (rule, status, nodes, says) in cases {
        let report = check(&cluster(nodes), &[]);
        let finding = report.findings.iter().find(|f| f.rule == rule).unwrap();
        assert_eq!(finding.status, status, "{nodes}: {finding:?}");
        assert!(finding.message.contains(says), "{nodes}: {finding:?}");
    }
    for rule in Rule::NODES {
        for status in [Pass, Fail, Unknown] {
            assert!(cases.iter().any(|case| (case.0, case.1) == (rule, status)));
        }
    }
}

/// Tries every host that each unlabelled member could be on.
#[test]
fn a_quorum_is_unknown_exactly_when_the_missing_labels_decide_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let hosts = [Some(0), Some(1), Some(2), Some(3), None];
        let members: Vec<_> = (0..random.usize(1..=5))
            .map(|_| (random.choice(hosts).unwrap(), random.u8(..6) > 0))
            .collect();
        let open = members.iter().filter(|(host, _)| host.is_none()).count() as u32;
        let choices = 4 + open as usize;
        let survives = |mut world: usize| {
            let mut on_host = vec![0; choices];
            for (host, up) in &members {
                let host = host.unwrap_or_else(|| (world % choices, world /= choices).0);
                on_host[host] += usize::from(*up);
            }
            let left = on_host.iter().sum::<usize>() - on_host.iter().max().unwrap();
            left * 2 > members.len()
        };
        let expected = match (0..choices.pow(open)).filter(|w| survives(*w)).count() {
            0 => Fail,
            all if all == choices.pow(open) => Pass,
            _ => Unknown,
        };
        let spec = members.iter().enumerate().map(|(index, (host, up))| {
            let host = host.map_or("-".into(), |host| format!("h{host}"));
            format!("c{index} a {host} cp {}", if *up { "" } else { "down" })
        });
        let spec = spec.collect::<Vec<_>>().join(",");
        assert_eq!(
            check(&cluster(&spec), &[]).status(QuorumHost),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn what_if_takes_a_node_a_zone_a_host_or_all_spot() {
    for (question, gone) in [
        ("node=C1", "c1"),
        ("zone=a", "c1 w1"),
        ("host=h2", "c2"),
        ("spot node=c3", "c3 w2"),
    ] {
        let report = check(&cluster(GOOD), &without(question));
        let lost: Vec<_> = report.lost.iter().map(|lost| &*lost.node).collect();
        assert_eq!(lost.join(" "), gone);
        assert_eq!([Quorum, QuorumZone].map(|r| report.status(r)), [Pass, Fail]);
    }
}

#[test]
fn the_grid_counts_working_nodes_by_role() {
    let report = check(
        &cluster("w0 - -, c1 a - cp, w1 a - 2, w2 a - spot, w3 a - down"),
        &[],
    );
    let rows = report.zones.iter().map(|r| {
        (
            r.zone.as_deref(),
            r.control_plane,
            r.workers,
            r.spot,
            r.worker_cpu_millis,
            r.lost,
        )
    });
    let expected = [(Some("a"), 1, 2, 1, 6000, 1), (None, 0, 1, 0, 4000, 0)];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn losing_the_second_of_three_members_costs_the_quorum() {
    let cluster = cluster("c1 a h1 cp, c2 b h2 cp, c3 c h3 cp down, w1 a h4, w2 a h5");
    let rules: Vec<_> = losing(&cluster, "c2").iter().map(|f| f.rule).collect();
    assert_eq!(rules, [ControlPlaneHosts, ControlPlaneZones, Quorum]);
    assert_eq!(losing(&cluster, "w1"), []);
}
