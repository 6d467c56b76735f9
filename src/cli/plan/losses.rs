//! What `check` would newly report without a node, and which of that a plan fails on.

use lastcall_core::forecast::Forecast;
use lastcall_core::replace::Verdict;
use lastcall_core::topology::{self, Cluster, Finding, Rule};

pub struct Losses {
    pub breaking: Vec<Finding>,
    /// `check` knows nothing of replacements, which mend these.
    pub passing: Vec<Finding>,
}

impl Losses {
    pub fn of(cluster: &Cluster, node: &str, forecast: Option<&Forecast>) -> Self {
        let passes = |finding: &Finding| match finding.rule {
            // The Service is still up, and only has less to spare.
            Rule::OneNode | Rule::OneZone | Rule::AllSpot => true,
            Rule::NoEndpoints => forecast.is_some_and(|forecast| stays_up(finding, forecast)),
            _ => false,
        };
        let (passing, breaking) = topology::losing(cluster, node)
            .into_iter()
            .partition(passes);
        Self { breaking, passing }
    }

    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        self.breaking.iter().chain(&self.passing)
    }

    pub fn break_something(&self) -> bool {
        !self.breaking.is_empty()
    }
}

/// Whether the forecast has judged the finding's Service, and expects a replacement to take over.
fn stays_up(finding: &Finding, forecast: &Forecast) -> bool {
    let is_it = |namespace: &String, name: &String| {
        let service = finding.service.as_ref();
        service.is_some_and(|it| it.namespace == *namespace && it.name == *name)
    };
    !forecast
        .replacements
        .values()
        .any(|it| *it == Verdict::Unknown)
        && forecast
            .services
            .iter()
            .any(|(namespace, name)| is_it(namespace, name))
        && !forecast
            .dark
            .iter()
            .any(|dark| is_it(&dark.namespace, &dark.name))
}
