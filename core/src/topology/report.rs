//! The answer to one question about a cluster.

use std::collections::BTreeMap;

use serde::Serialize;

use super::scenario::Scenario;
use super::{Finding, Rule, ServiceRef, Status};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub zones: Vec<ZoneRow>,
    /// The nodes that count as gone.
    pub lost: Vec<Lost>,
    /// How many were checked. Absent if they could not be read.
    pub services: Option<usize>,
    /// One for each rule about nodes, and one for each Service that a rule does not pass.
    pub findings: Vec<Finding>,
    pub hints: Vec<Hints>,
}

/// The working nodes of one zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneRow {
    pub zone: Option<String>,
    pub control_plane: usize,
    pub workers: usize,
    /// Of the workers.
    pub spot: usize,
    pub worker_cpu_millis: u64,
    /// Not counted in the other fields.
    pub lost: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lost {
    pub node: String,
    pub why: &'static str,
}

/// Whether Kubernetes' rule gives an `Auto` Service hints.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hints {
    pub service: ServiceRef,
    pub address_type: String,
    pub now: bool,
    /// Once the lost nodes and their endpoints are gone.
    pub after: bool,
}

impl Report {
    pub fn count(&self, rule: Rule, status: Status) -> usize {
        let matching = |finding: &&Finding| finding.rule == rule && finding.status == status;
        self.findings.iter().filter(matching).count()
    }

    /// The worst of a rule's findings.
    pub fn status(&self, rule: Rule) -> Status {
        let statuses = self.findings.iter().filter(|finding| finding.rule == rule);
        (statuses.map(|finding| finding.status).max()).unwrap_or(Status::Pass)
    }

    pub fn worst(&self) -> Status {
        (self.findings.iter().map(|finding| finding.status).max()).unwrap_or(Status::Pass)
    }
}

pub(super) fn grid(scenario: &Scenario) -> Vec<ZoneRow> {
    let mut rows = BTreeMap::new();
    for (index, node) in scenario.nodes.iter().enumerate() {
        let key = (node.zone.is_none(), &node.zone);
        let row = rows.entry(key).or_insert_with(|| ZoneRow {
            zone: node.zone.clone(),
            ..ZoneRow::default()
        });
        if scenario.is_lost(index) {
            row.lost += 1;
        } else if node.is_worker() {
            row.workers += 1;
            row.spot += usize::from(node.spot);
            row.worker_cpu_millis = row.worker_cpu_millis.saturating_add(node.cpu_millis);
        } else {
            row.control_plane += 1;
        }
    }
    rows.into_values().collect()
}

pub(super) fn lost(scenario: &Scenario) -> Vec<Lost> {
    let lost = (scenario.nodes.iter().enumerate()).filter(|(index, _)| scenario.is_lost(*index));
    let describe = |(_, node): (usize, &super::Node)| Lost {
        node: node.name.clone(),
        why: match (node.ready, node.draining) {
            (false, _) => "not-ready",
            (_, true) => "draining",
            _ => "removed",
        },
    };
    lost.map(describe).collect()
}
