//! The rules `majority-node` and `majority-spot`: whether one loss would take most of a workload.

use std::collections::BTreeMap;

use super::finding::{Finding, Rule, Status};
use super::scenario::{Scenario, tally};
use super::workloads::{PlacedPod, WorkloadRef};

pub(super) fn check(scenario: &Scenario, pods: &[PlacedPod]) -> Vec<Finding> {
    let mut placements: BTreeMap<&WorkloadRef, Vec<usize>> = BTreeMap::new();
    for pod in pods {
        let node = scenario.index_of(&pod.node);
        let live = node.filter(|node| !scenario.is_lost(*node));
        // A Job's pods do not stand in for each other.
        let workload = pod.workload.as_ref().filter(|w| w.kind != "Job");
        if let Some((workload, node)) = workload.zip(live) {
            placements.entry(workload).or_default().push(node);
        }
    }
    let mut findings = Vec::new();
    for (workload, nodes) in placements.iter().filter(|(_, nodes)| nodes.len() > 1) {
        let total = nodes.len();
        let mut warn = |rule, number, place: &str| {
            let kind = &workload.kind;
            let message = format!("{number} of the {kind}'s {total} pods are on {place}");
            findings.push(Finding {
                workload: Some((*workload).clone()),
                ..Finding::new(rule, Status::Warn, message)
            });
        };
        let mut by_node = tally(nodes).into_iter();
        if let Some((node, number)) = by_node.find(|(_, number)| number * 2 > total) {
            let place = format!("node {}", scenario.nodes[*node].name);
            warn(Rule::MajorityNode, number, &place);
        }
        // Running mostly on Spot is what Spot is for, unless the pods may need a quorum.
        let on_spot = nodes.iter().filter(|n| scenario.nodes[**n].spot).count();
        if on_spot == total || (workload.kind == "StatefulSet" && on_spot * 2 > total) {
            warn(Rule::MajoritySpot, on_spot, "Spot");
        }
    }
    findings
}
