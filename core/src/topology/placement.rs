//! The rules for every Service: whether its endpoints all depend on one node, one zone or Spot.

use super::finding::Status::{Fail, Unknown};
use super::finding::{Finding, Rule};
use super::scenario::{Endpoints, Placed, Scenario};
use super::wording::count;

/// Adds the findings for one address type of a Service to `out`.
pub(super) fn check<'a>(
    scenario: &Scenario<'a>,
    endpoints: &Endpoints<'a>,
    out: &mut Vec<Finding>,
) {
    let mut add = |rule, status, message| out.push(Finding::new(rule, status, message));
    let left = &endpoints.after;
    let all = |endpoints: &[Placed]| match endpoints.len() {
        1 => "its only ready endpoint".into(),
        number => format!("all {number} ready endpoints"),
    };
    if left.is_empty() {
        // A Service that is scaled to zero has nothing to lose.
        if !endpoints.before.is_empty() {
            add(
                Rule::NoEndpoints,
                Fail,
                format!("would lose {}", all(&endpoints.before)),
            );
        }
        return;
    }
    let are = format!(
        "{} {}",
        all(left),
        if left.len() == 1 { "is" } else { "are" }
    );
    let node = |placed: &Placed| placed.node.map(|index| &scenario.nodes[index]);
    let zone = |placed: &Placed<'a>| placed.zone.or_else(|| node(placed)?.zone.as_deref());
    if let Some(name) = common(left.iter().map(|placed| placed.node_name)) {
        add(Rule::OneNode, Fail, format!("{are} on node {name}"));
    }
    if let Some(zone) = common(left.iter().map(zone)) {
        add(Rule::OneZone, Fail, format!("{are} in zone {zone}"));
    }
    if left
        .iter()
        .all(|placed| node(placed).is_some_and(|node| node.spot))
    {
        add(Rule::AllSpot, Fail, format!("{are} on Spot"));
    }
    let zoneless: Vec<_> = left.iter().filter(|placed| placed.zone.is_none()).collect();
    let number = count(zoneless.len(), "ready endpoint");
    match zoneless.iter().find_map(|placed| placed.node_name) {
        Some(name) => add(
            Rule::EndpointZones,
            Fail,
            format!("no zone on {number}, as on node {name}"),
        ),
        None if zoneless.is_empty() => {}
        // An endpoint with no node may be a managed API server, or a database outside the cluster.
        None => add(
            Rule::EndpointZones,
            Unknown,
            format!("no zone and no node on {number}"),
        ),
    }
}

/// Returns the value, if all the values are present and equal.
fn common<'a>(mut values: impl Iterator<Item = Option<&'a str>>) -> Option<&'a str> {
    let first = values.next()??;
    values.all(|value| value == Some(first)).then_some(first)
}
