//! The rule for Services with a `trafficDistribution`, which has no guard against overload.

use std::collections::BTreeMap;

use super::cluster::Node;
use super::finding::Status::{Fail, Warn};
use super::finding::{Finding, Load, Rule};
use super::scenario::{Endpoints, Placed, Scenario, tally};
use super::wording::some_of;

/// Checks the `trafficDistribution` Services of one scenario.
pub(super) struct SameZone<'a> {
    before: Traffic<'a>,
    after: Traffic<'a>,
}

/// Each zone's share of the requests, which is assumed to follow its workers' CPU.
struct Traffic<'a>(BTreeMap<&'a str, f64>);

/// A zone's endpoints, and the share of all requests that each of them takes.
struct ZoneLoad {
    endpoints: usize,
    share: f64,
}

impl<'a> Traffic<'a> {
    fn of(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut zones = BTreeMap::<_, f64>::new();
        for node in nodes.filter(|node| node.ready && node.is_worker()) {
            if let Some(zone) = node.zone.as_deref() {
                *zones.entry(zone).or_default() += node.cpu_millis.max(1) as f64;
            }
        }
        let total: f64 = zones.values().sum();
        zones.values_mut().for_each(|cpu| *cpu /= total);
        Self(zones)
    }

    /// The load in each zone that has an endpoint.
    fn load<'e>(&self, endpoints: &[Placed<'e>]) -> BTreeMap<&'e str, ZoneLoad> {
        let local = tally(endpoints.iter().filter_map(|endpoint| endpoint.zone));
        // kube-proxy ignores all hints if one endpoint has none.
        let hinted = endpoints.iter().all(|endpoint| endpoint.zone.is_some());
        let kept = |zone: &str| self.0.get(zone).filter(|_| hinted).copied().unwrap_or(0.0);
        // A zone without an endpoint spreads its requests over all of them.
        let spread = (1.0 - local.keys().map(|zone| kept(zone)).sum::<f64>()).max(0.0);
        let each = |(zone, has): (&'e str, usize)| {
            let share = kept(zone) / has as f64 + spread / endpoints.len() as f64;
            (
                zone,
                ZoneLoad {
                    endpoints: has,
                    share,
                },
            )
        };
        local.into_iter().map(each).collect()
    }
}

impl<'a> SameZone<'a> {
    pub fn new(scenario: &Scenario<'a>) -> Self {
        Self {
            before: Traffic::of(scenario.nodes.iter()),
            after: Traffic::of(scenario.live()),
        }
    }

    /// Returns the finding for one address type of a Service, unless it passes.
    pub fn check(&self, endpoints: &Endpoints) -> Option<Finding> {
        if endpoints.after.is_empty() {
            return None;
        }
        let before = self.before.load(&endpoints.before);
        let after = self.after.load(&endpoints.after);
        let load = after.iter().map(|(zone, load)| Load {
            zone: zone.to_string(),
            endpoints: load.endpoints,
            share: load.share,
            share_before: before.get(zone).map_or(0.0, |load| load.share),
        });
        let load: Vec<_> = load.collect();
        let lacks = |zone: &&str| !after.contains_key(zone);
        let emptied: Vec<_> = before.keys().copied().filter(lacks).collect();
        let empty = || self.after.0.keys().copied().find(lacks);
        let (status, message) = if !emptied.is_empty() {
            let zones = some_of(&emptied);
            let load = describe(&load);
            (
                Fail,
                format!("zone {zones} would lose its last endpoint{load}"),
            )
        } else if let Some(zone) = empty() {
            (
                Warn,
                format!("zone {zone} has no endpoint{}", describe(&load)),
            )
        } else {
            let (zone, node) = on_one_node(&endpoints.after)?;
            (
                Warn,
                format!("zone {zone} would lose its last endpoint with node {node}"),
            )
        };
        Some(Finding {
            zones: emptied.into_iter().map(String::from).collect(),
            load,
            ..Finding::new(Rule::ZoneEndpoints, status, message)
        })
    }
}

fn describe(load: &[Load]) -> String {
    let percent = |share: f64| match share * 100.0 {
        small @ ..10.0 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    };
    let each = |load: &Load| match (percent(load.share), percent(load.share_before)) {
        (share, before) if share == before => format!("{share} in {}", load.zone),
        (share, before) => format!("{share} in {} (from {before})", load.zone),
    };
    match some_of(&load.iter().map(each).collect::<Vec<_>>()) {
        none if none.is_empty() => none,
        shares => format!("; each other endpoint's part of the traffic: {shares}"),
    }
}

/// Finds a zone whose endpoints are all on one node. Returns the zone and the node.
fn on_one_node<'a>(endpoints: &[Placed<'a>]) -> Option<(&'a str, &'a str)> {
    let mut only = BTreeMap::new();
    for endpoint in endpoints {
        if let Some(zone) = endpoint.zone {
            let node = only.entry(zone).or_insert(endpoint.node_name);
            *node = node.filter(|_| *node == endpoint.node_name);
        }
    }
    only.into_iter()
        .find_map(|(zone, node)| Some((zone, node?)))
}
