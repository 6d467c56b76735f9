//! The rules for Services with `topology-mode: Auto`.

use std::collections::{BTreeSet, HashMap};

use super::Status::{Fail, Warn};
use super::finding::some_of;
use super::hints::{Capacity, Need, NoHints, OVERLOAD};
use super::scenario::{Endpoints, Placed, Scenario, tally};
use super::{Family, Finding, Rule};

pub(super) struct Auto<'a> {
    scenario: &'a Scenario<'a>,
    before: Capacity<'a>,
    after: Capacity<'a>,
    /// By a number of endpoints, the nodes whose CPU alone keeps the hints on. Shared between
    /// Services, so that the work is not Services times Nodes.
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

    /// Gives whether there are hints before and after the loss.
    pub fn check(
        &mut self,
        family: &Family,
        endpoints: &Endpoints,
        out: &mut Vec<Finding>,
    ) -> (bool, bool) {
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
                if let Some(message) = borrowing(needs, &endpoints.after).or_else(overload) {
                    add(Rule::HintsImbalanced, Fail, message);
                }
                if let Some(nodes) = self.depends_on(&endpoints.after) {
                    add(
                        Rule::HintsLost,
                        Warn,
                        format!("would lose its hints with {nodes}"),
                    );
                }
            }
            (Err(_), _) => {}
        }
        (before.is_ok(), after.is_ok())
    }

    /// The nodes that could each take the hints with them.
    fn depends_on(&mut self, endpoints: &[Placed]) -> Option<String> {
        let (scenario, total) = (self.scenario, endpoints.len());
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
        let example =
            (own.first().copied()).or_else(|| pivotal.iter().find(|n| !hosts.contains_key(n)))?;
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
    match endpoints.iter().all(|endpoint| endpoint.zone.is_some()) {
        true => Ok(needs),
        false => Err(NoHints::EndpointWithoutZone),
    }
}

/// The zones whose own endpoints are too few, so that traffic crosses zones or overloads them.
fn borrowing(needs: &[Need], endpoints: &[Placed]) -> Option<String> {
    let local = tally(endpoints.iter().filter_map(|endpoint| endpoint.zone));
    let short = needs.iter().filter_map(
        |Need {
             zone,
             endpoints: needed,
             ..
         }| {
            let has = local.get(zone).copied().unwrap_or(0);
            (has < *needed).then(|| format!("{zone} has {has} of {needed}"))
        },
    );
    let short: Vec<_> = short.collect();
    (!short.is_empty()).then(|| {
        format!(
            "a zone has fewer endpoints than its CPU share needs: {}",
            some_of(&short)
        )
    })
}

/// The zones that the hints, as they are written now, overload.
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
    let (over, limit) = (over.collect::<Vec<_>>(), OVERLOAD * 100.0);
    (!over.is_empty()).then(|| {
        format!(
            "its present hints exceed the {limit:.0}% overload: {}",
            some_of(&over)
        )
    })
}
