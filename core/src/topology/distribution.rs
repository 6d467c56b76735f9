//! How nodes spread over hosts and zones, after the Sovereign Cloud Stack's standard scs-0214-v2.

use std::collections::BTreeMap;

use super::cluster::{Host, Node};
use super::finding::Status::{self, Fail, Pass, Unknown};
use super::finding::{Finding, Rule};
use super::scenario::{Scenario, tally};
use super::wording::{count, some_of};

/// A rule's status and message.
type Answer = (Status, String);

/// Returns one finding for each rule about nodes, including those that pass.
pub(super) fn check(scenario: &Scenario) -> Vec<Finding> {
    let live: Vec<_> = scenario.live().collect();
    let live_where = |wanted: &dyn Fn(&Node) -> bool| -> Vec<_> {
        live.iter().copied().filter(|node| wanted(node)).collect()
    };
    let votes = votes(scenario.nodes);
    let members = scenario.nodes.iter().filter(|node| votes(node)).count();
    let control_plane = live_where(&|node| !node.is_worker());
    let voters = live_where(&votes);
    let unless_managed = |answer: Answer| match members {
        0 => (
            Unknown,
            "no Node is in the control plane, so it is managed or hidden".into(),
        ),
        _ => answer,
    };
    let workers = if scenario.nodes.iter().any(Node::is_worker) {
        spread(&Domains::zones(&live_where(&Node::is_worker)), "worker")
    } else {
        (Unknown, "every Node is in the control plane".into())
    };
    // The answers are in the order of `Rule::NODES`.
    let answers = [
        labels(scenario.nodes),
        unless_managed(spread(
            &Domains::hosts(&control_plane),
            "control-plane node",
        )),
        unless_managed(spread(
            &Domains::zones(&control_plane),
            "control-plane node",
        )),
        unless_managed(quorum(members, voters.len())),
        unless_managed(quorum_survives(members, &Domains::hosts(&voters))),
        unless_managed(quorum_survives(members, &Domains::zones(&voters))),
        workers,
    ];
    let finding = |(rule, (status, message))| Finding::new(rule, status, message);
    Rule::NODES.into_iter().zip(answers).map(finding).collect()
}

/// Says of each of these nodes whether it is a member of etcd.
pub(super) fn votes(nodes: &[Node]) -> impl Fn(&Node) -> bool + use<> {
    let has_etcd_role = nodes.iter().any(|node| node.etcd);
    move |node| {
        if has_etcd_role {
            node.etcd
        } else {
            node.control_plane
        }
    }
}

/// Counts some nodes by failure domain: by host or by zone.
struct Domains<'a> {
    noun: &'static str,
    total: usize,
    known: BTreeMap<&'a str, usize>,
    /// The names of the nodes whose domain is not known.
    unknown: Vec<&'a str>,
}

impl<'a> Domains<'a> {
    fn hosts(nodes: &[&'a Node]) -> Self {
        Self::new("host", nodes, |node| node.host.id())
    }

    fn zones(nodes: &[&'a Node]) -> Self {
        Self::new("zone", nodes, |node| node.zone.as_deref())
    }

    fn new(noun: &'static str, nodes: &[&'a Node], of: fn(&Node) -> Option<&str>) -> Self {
        let unknown = nodes.iter().filter(|node| of(node).is_none());
        Self {
            noun,
            total: nodes.len(),
            known: tally(nodes.iter().filter_map(|node| of(node))),
            unknown: unknown.map(|node| &*node.name).collect(),
        }
    }

    fn cannot_tell(&self) -> Answer {
        let noun = self.noun;
        let nodes = some_of(&self.unknown);
        (Unknown, format!("the {noun} of {nodes} is not known"))
    }
}

fn labels(nodes: &[Node]) -> Answer {
    let mut parts = Vec::new();
    let mut status = Pass;
    let mut report = |worse, what: &str, lacks: fn(&Node) -> bool| {
        let names: Vec<_> = nodes.iter().filter(|n| lacks(n)).map(|n| &n.name).collect();
        if !names.is_empty() {
            status = status.max(worse);
            parts.push(format!("{what} on {}", some_of(&names)));
        }
    };
    report(Fail, "no topology.kubernetes.io/region", |n| {
        n.region.is_none()
    });
    report(Fail, "no topology.kubernetes.io/zone", |n| n.zone.is_none());
    // Azure does not tell an ordinary VM its host, so nobody could have set the label.
    report(Unknown, "no topology.scs.community/host-id", |n| {
        n.host == Host::Unlabelled
    });
    report(Unknown, "a host id from before the VM moved", |n| {
        n.host == Host::Stale
    });
    match status {
        Pass => (Pass, "every Node has a region, a zone and a host id".into()),
        _ => (status, parts.join("; ")),
    }
}

/// Checks that the nodes are in at least two domains.
fn spread(domains: &Domains, role: &str) -> Answer {
    let noun = domains.noun;
    let nodes = count(domains.total, role);
    match (
        domains.total,
        domains.known.len(),
        domains.known.keys().next(),
    ) {
        (0, ..) => (Fail, format!("no {role} is left")),
        (1, ..) => (Fail, format!("there is only one working {role}")),
        (_, known @ 2.., _) if domains.unknown.is_empty() => {
            (Pass, format!("{nodes} span {known} {noun}s"))
        }
        (_, known @ 2.., _) => (Pass, format!("{nodes} span at least {known} {noun}s")),
        (_, _, Some(only)) if domains.unknown.is_empty() => {
            (Fail, format!("all {nodes} share {noun} {only}"))
        }
        _ => domains.cannot_tell(),
    }
}

fn majority(members: usize) -> usize {
    members / 2 + 1
}

fn quorum(members: usize, live: usize) -> Answer {
    let needed = majority(members);
    let status = if live >= needed { Pass } else { Fail };
    let members = count(members, "member");
    (
        status,
        format!("{live} of {members} left, and a quorum needs {needed}"),
    )
}

/// Checks that a majority of the members is left after the loss of the fullest domain.
fn quorum_survives(members: usize, live: &Domains) -> Answer {
    let noun = live.noun;
    let needed = majority(members);
    let Some(spare) = live.total.checked_sub(needed) else {
        return (Fail, "the quorum is lost already".into());
    };
    let fullest = live.known.iter().rev().max_by_key(|(_, voters)| **voters);
    let (which, most) = match fullest {
        Some((name, voters)) => (format!("{noun} {name}"), *voters),
        None => (format!("any member's {noun}"), 0),
    };
    // A member whose domain is not known is still in one.
    let certain = most.max(1);
    if certain > spare {
        let left = live.total - certain;
        let members = count(members, "member");
        (
            Fail,
            format!("losing {which} leaves {left} of {members}, and a quorum needs {needed}"),
        )
    } else if most + live.unknown.len() > spare {
        live.cannot_tell()
    } else {
        (Pass, format!("losing any one {noun} leaves a quorum"))
    }
}
