//! The result of checking one scenario, in the shape of `lastcall check -o json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cluster::Node;
use super::finding::{Finding, Rule, ServiceRef, Status};
use super::scenario::Scenario;

/// Everything that the rules found.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub zones: Vec<ZoneRow>,
    /// The nodes that count as gone.
    pub lost: Vec<Lost>,
    /// How many Services were checked, or `None` if they could not be read.
    pub services: Option<usize>,
    /// One finding for each rule about nodes, and one for each Service and rule that does not pass.
    pub findings: Vec<Finding>,
    /// The findings that a waiver covers.
    pub waived: Vec<Finding>,
    pub hints: Vec<Hints>,
    /// The rules that were applied.
    #[serde(skip)]
    pub checked: Vec<Rule>,
}

/// The working nodes of one zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneRow {
    pub zone: Option<String>,
    pub control_plane: usize,
    pub workers: usize,
    /// How many of the workers are on Spot.
    pub spot: usize,
    pub worker_cpu_millis: u64,
    /// The zone's lost nodes, which the other fields leave out.
    pub lost: usize,
}

/// A node that counts as gone.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lost {
    pub node: String,
    pub why: LossReason,
}

/// Why a node counts as gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossReason {
    NotReady,
    Draining,
    /// The node works, and the question takes it away.
    Removed,
}

/// Whether Kubernetes' rule gives an `Auto` Service hints.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hints {
    pub service: ServiceRef,
    pub address_type: String,
    pub now: bool,
    /// Whether there are hints once the lost nodes and their endpoints are gone.
    pub after: bool,
}

impl Report {
    /// Keeps only what the owners of one namespace can act on.
    pub fn keep_namespace(&mut self, namespace: &str) {
        let is_kept = |rule: &Rule| !Rule::NODES.contains(rule) && *rule != Rule::FitElsewhere;
        let is_ours =
            |f: &Finding| is_kept(&f.rule) && f.namespace().is_none_or(|n| n == namespace);
        self.checked.retain(is_kept);
        self.findings.retain(is_ours);
        self.waived.retain(is_ours);
        self.hints.retain(|h| h.service.namespace == namespace);
    }

    pub(super) fn sort(&mut self) {
        self.findings
            .sort_by_key(|f| (f.rule, std::cmp::Reverse(f.status)));
    }

    /// Counts a rule's findings that have this status.
    pub fn count(&self, rule: Rule, status: Status) -> usize {
        let matching = |finding: &&Finding| finding.rule == rule && finding.status == status;
        self.findings.iter().filter(matching).count()
    }

    /// The worst of a rule's findings.
    pub fn status(&self, rule: Rule) -> Status {
        let statuses = self.findings.iter().filter(|finding| finding.rule == rule);
        statuses
            .map(|finding| finding.status)
            .max()
            .unwrap_or(Status::Pass)
    }

    /// The worst status of any finding.
    pub fn worst(&self) -> Status {
        self.findings
            .iter()
            .map(|finding| finding.status)
            .max()
            .unwrap_or(Status::Pass)
    }
}

/// Makes one row for each zone, by name, with the nodes that have no zone last.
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
    let lost = scenario
        .nodes
        .iter()
        .enumerate()
        .filter(|(index, _)| scenario.is_lost(*index));
    let describe = |(_, node): (usize, &Node)| Lost {
        node: node.name.clone(),
        why: if !node.ready {
            LossReason::NotReady
        } else if node.draining {
            LossReason::Draining
        } else {
            LossReason::Removed
        },
    };
    lost.map(describe).collect()
}
