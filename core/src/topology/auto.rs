//! The rules for Services with `topology-mode: Auto`.

use std::collections::{BTreeSet, HashMap};

use super::cluster::Family;
use super::finding::Status::{Fail, Warn};
use super::finding::{Finding, Rule};
use super::hints::{Capacity, Need, NoHints, OVERLOAD};
use super::scenario::{Endpoints, Placed, Scenario, tally};
use super::wording::some_of;

/// Whether Kubernetes' rule gives a Service hints, before and after the loss.
pub(super) struct HasHints {
    pub now: bool,
    pub after: bool,
}

/// Checks the `Auto` Services of one scenario.
pub(super) struct Auto<'a> {
    scenario: &'a Scenario<'a>,
    before: Capacity<'a>,
    after: Capacity<'a>,
    /// For each number of endpoints, the nodes whose loss of CPU alone would end the hints.
    /// Services share this cache, so that the work does not grow as Services times Nodes.
    pivotal: HashMap<usize, BTreeSet<usize>>,
}

impl<'a> Auto<'a> {
    pub fn new(scenario: &'a Scenario<'a>) -> Self {
        Self {
            scenario,
            before: Capacity::of(scenario.nodes.iter()),
            after: Capacity::of(scenario.live()),
            pivotal: HashMap::new(),
        }
    }

    /// Adds the findings for one address type of a Service to `out`.
    pub fn check(
        &mut self,
        family: &Family,
        endpoints: &Endpoints,
        out: &mut Vec<Finding>,
    ) -> HasHints {
        let before = predict(&self.before, family, &endpoints.before);
        let after = predict(&self.after, family, &endpoints.after);
        let hinted = endpoints.before.iter().filter(|e| e.hint.is_some()).count();
        let all_hinted = hinted > 0 && hinted == endpoints.before.len();
        let mut add = |rule, status, message: String| out.push(Finding::new(rule, status, message));
        // Kubernetes looks at a Service again only when it changes or is overloaded.
        match &before {
            Err(NoHints::ForeignSlices) if all_hinted => {}
            Err(why) if all_hinted => add(
                Rule::HintsOff,
                Fail,
                format!("loses its hints at its next change: {why}"),
            ),
            Err(why) => add(Rule::HintsOff, Fail, format!("has no hints: {why}")),
            Ok(_) if !all_hinted => {
                let message = "has no hints yet, and gets them when it or a pod next changes";
                add(Rule::HintsOff, Warn, message.into());
            }
            Ok(_) => {}
        }
        match (&before, &after) {
            (Ok(_), Err(why)) => add(
                Rule::HintsLost,
                Fail,
                format!("would lose its hints: {why}"),
            ),
            (Ok(_), Ok(needs)) => {
                let unchanged = all_hinted && endpoints.after.len() == endpoints.before.len();
                let overload = || {
                    unchanged
                        .then(|| overloaded(needs, &endpoints.after))
                        .flatten()
                };
                if let Some(message) = short_zones(needs, &endpoints.after).or_else(overload) {
                    add(Rule::HintsImbalanced, Fail, message);
                }
                if let Some(nodes) = self.nodes_that_would_end_hints(&endpoints.after) {
                    add(
                        Rule::HintsLost,
                        Warn,
                        format!("would lose its hints with {nodes}"),
                    );
                }
            }
            (Err(_), _) => {}
        }
        HasHints {
            now: before.is_ok(),
            after: after.is_ok(),
        }
    }

    /// Describes the nodes of which the loss of any one would end the hints.
    fn nodes_that_would_end_hints(&mut self, endpoints: &[Placed]) -> Option<String> {
        let scenario = self.scenario;
        let total = endpoints.len();
        let ends_hints = |node: usize, left| {
            let rest = self.after.without(&scenario.nodes[node]);
            rest.needs(left).is_err()
        };
        let hosts = tally(endpoints.iter().filter_map(|endpoint| endpoint.node));
        let pivotal = self.pivotal.entry(total).or_insert_with(|| {
            let live = (0..scenario.nodes.len()).filter(|node| !scenario.is_lost(*node));
            live.filter(|node| ends_hints(*node, total)).collect()
        });
        let own = hosts
            .iter()
            .filter(|(node, has)| ends_hints(**node, total - **has));
        let own: Vec<_> = own.map(|(node, _)| node).collect();
        let others = pivotal.len() - hosts.keys().filter(|node| pivotal.contains(node)).count();
        let example = own
            .first()
            .copied()
            .or_else(|| pivotal.iter().find(|n| !hosts.contains_key(n)))?;
        let name = &scenario.nodes[*example].name;
        Some(match own.len() + others {
            1 => format!("node {name}"),
            nodes => format!("any one of {nodes} nodes, such as {name}"),
        })
    }
}

fn predict<'a>(
    capacity: &Capacity<'a>,
    family: &Family,
    endpoints: &[Placed],
) -> Result<Vec<Need<'a>>, NoHints<'a>> {
    if family.foreign {
        return Err(NoHints::ForeignSlices);
    }
    let needs = capacity.needs(endpoints.len())?;
    if endpoints.iter().any(|endpoint| endpoint.zone.is_none()) {
        return Err(NoHints::EndpointWithoutZone);
    }
    Ok(needs)
}

/// Describes the zones with too few endpoints of their own, where traffic would cross zones or
/// overload them.
fn short_zones(needs: &[Need], endpoints: &[Placed]) -> Option<String> {
    let local = tally(endpoints.iter().filter_map(|endpoint| endpoint.zone));
    let short = needs.iter().filter_map(|need| {
        let has = local.get(need.zone).copied().unwrap_or(0);
        (has < need.endpoints).then(|| format!("{} has {has} of {}", need.zone, need.endpoints))
    });
    let short: Vec<_> = short.collect();
    (!short.is_empty()).then(|| {
        format!(
            "a zone has fewer endpoints than its CPU share needs: {}",
            some_of(&short)
        )
    })
}

/// Describes the zones that are overloaded by the hints as they are written now.
fn overloaded(needs: &[Need], endpoints: &[Placed]) -> Option<String> {
    let hinted = tally(endpoints.iter().filter_map(|endpoint| endpoint.hint));
    let over = needs.iter().filter_map(|need| match hinted.get(need.zone) {
        None => Some(format!("{} has none", need.zone)),
        Some(has) if *has < need.endpoints => {
            let excess = need.share * endpoints.len() as f64 / *has as f64 - 1.0;
            Some(format!("{} is {:.0}% over", need.zone, excess * 100.0))
        }
        Some(_) => None,
    });
    let over: Vec<_> = over.collect();
    let limit = OVERLOAD * 100.0;
    (!over.is_empty()).then(|| {
        format!(
            "its present hints exceed the {limit:.0}% overload: {}",
            some_of(&over)
        )
    })
}
