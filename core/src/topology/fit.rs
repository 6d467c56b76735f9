//! The rule `fit-elsewhere`: whether the other nodes have room for a node's pods.
//!
//! The largest pod goes first, to the first node that takes it. The scheduler packs differently, so
//! on a nearly full cluster this is an estimate.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::finding::{Finding, Rule, Status};
use super::scenario::Scenario;
use super::wording::{count, some_of};
use super::workloads::{Capacity, Needs, PlacedPod, Resources, WorkloadRef, Workloads};

/// Fails each lost node whose pods do not fit, and warns of each node that would be next.
pub(super) fn check(scenario: &Scenario, workloads: &Workloads) -> Vec<Finding> {
    let mut packing = Packing::new(scenario, workloads);
    let nodes = 0..scenario.nodes.len();
    let (lost, live): (Vec<_>, Vec<_>) = nodes.partition(|node| scenario.is_lost(*node));
    let mut findings = Vec::new();
    let mut report = |node: usize, status, left_over: Vec<&PlacedPod>| {
        if !left_over.is_empty() {
            findings.push(finding(&scenario.nodes[node].name, status, &left_over));
        }
    };
    let mut first_open = HashMap::new();
    for node in lost {
        report(node, Status::Fail, packing.move_away(node, &mut first_open));
    }
    let mut candidates = HashMap::new();
    for node in live {
        report(
            node,
            Status::Warn,
            packing.try_without(node, &mut candidates),
        );
    }
    findings
}

fn finding(node: &str, status: Status, left_over: &[&PlacedPod]) -> Finding {
    let name = |pod: &&PlacedPod| format!("{}/{}", pod.namespace, pod.name);
    let names: Vec<_> = left_over.iter().map(name).collect();
    let pods = count(names.len(), "pod");
    let message = format!("{pods} would fit on no other node: {}", some_of(&names));
    Finding {
        node: Some(node.into()),
        ..Finding::new(Rule::FitElsewhere, status, message)
    }
}

/// The nodes, in the scenario's order, with what is on them.
struct Packing<'a> {
    bins: Vec<Bin<'a>>,
    /// Each node's own pods that would be started elsewhere, largest first.
    movable: Vec<Vec<&'a PlacedPod>>,
}

#[derive(Clone, Default)]
struct Bin<'a> {
    /// A lost node has no capacity.
    capacity: Option<&'a Capacity>,
    used: Resources,
    /// The workloads here that allow only one pod on a node.
    exclusive: HashSet<&'a WorkloadRef>,
}

impl<'a> Packing<'a> {
    fn new(scenario: &Scenario, workloads: &'a Workloads) -> Self {
        let bin = |index: usize| Bin {
            capacity: (workloads.capacity.get(&scenario.nodes[index].name))
                .filter(|_| !scenario.is_lost(index)),
            ..Bin::default()
        };
        let mut bins: Vec<_> = (0..scenario.nodes.len()).map(bin).collect();
        let mut movable = vec![Vec::new(); bins.len()];
        for pod in &workloads.pods {
            if let Some(node) = scenario.index_of(&pod.node) {
                bins[node].add(pod);
                movable[node].extend(pod.workload.is_some().then_some(pod));
            }
        }
        for pods in &mut movable {
            pods.sort_by_key(|pod| Reverse(["cpu", "memory"].map(|r| pod.needs.requests.get(r))));
        }
        Self { bins, movable }
    }

    /// Places a lost node's pods for good, and returns those that are left over. Room only shrinks,
    /// so `first_open` spares each replica the nodes that refused the one before.
    fn move_away(
        &mut self,
        node: usize,
        first_open: &mut HashMap<Shape<'a>, usize>,
    ) -> Vec<&'a PlacedPod> {
        let mut pods = std::mem::take(&mut self.movable[node]);
        pods.retain(|pod| {
            let next = first_open.entry(shape(pod)).or_default();
            while self.bins.get(*next).is_some_and(|bin| !bin.takes(pod)) {
                *next += 1;
            }
            self.bins.get_mut(*next).map(|bin| bin.add(pod)).is_none()
        });
        pods
    }

    /// The pods that would be left over if this node went too. Nothing is placed for good.
    fn try_without(
        &self,
        node: usize,
        candidates: &mut HashMap<Shape<'a>, Candidates>,
    ) -> Vec<&'a PlacedPod> {
        let mut changed = HashMap::from([(node, Bin::default())]);
        let mut pods = self.movable[node].clone();
        pods.retain(|pod| {
            let candidates = candidates.entry(shape(pod)).or_default();
            let mut open = (0..).map_while(|nth| candidates.nth(nth, pod, &self.bins));
            let target = open.find(|bin| changed.get(bin).is_none_or(|bin| bin.takes(pod)));
            if let Some(bin) = target {
                let copy = || self.bins[bin].clone();
                changed.entry(bin).or_insert_with(copy).add(pod);
            }
            target.is_none()
        });
        pods
    }
}

/// Pods of one shape fit on the same nodes.
type Shape<'a> = (&'a Needs, Option<&'a WorkloadRef>);

fn shape(pod: &PlacedPod) -> Shape<'_> {
    (&pod.needs, exclusive(pod))
}

fn exclusive(pod: &PlacedPod) -> Option<&WorkloadRef> {
    pod.workload.as_ref().filter(|_| pod.needs.one_per_node)
}

/// The nodes that have room for one pod of a shape, found as they are needed.
#[derive(Default)]
struct Candidates {
    found: Vec<usize>,
    searched: usize,
}

impl Candidates {
    fn nth(&mut self, nth: usize, pod: &PlacedPod, bins: &[Bin]) -> Option<usize> {
        while self.found.len() <= nth {
            if bins.get(self.searched)?.takes(pod) {
                self.found.push(self.searched);
            }
            self.searched += 1;
        }
        Some(self.found[nth])
    }
}

impl<'a> Bin<'a> {
    fn takes(&self, pod: &PlacedPod) -> bool {
        let Some(capacity) = self.capacity else {
            return false;
        };
        let has_room = |(resource, wanted): (&String, &u64)| {
            let amount = |resources: &Resources| resources.get(resource).copied().unwrap_or(0);
            *wanted <= amount(&capacity.allocatable).saturating_sub(amount(&self.used))
        };
        pod.needs.requests.iter().all(has_room)
            && exclusive(pod).is_none_or(|workload| !self.exclusive.contains(workload))
            && !capacity.unschedulable
            && pod.needs.allow(&capacity.labels, &capacity.taints)
    }

    fn add(&mut self, pod: &'a PlacedPod) {
        for (resource, wanted) in &pod.needs.requests {
            let used = self.used.entry(resource.clone()).or_default();
            *used = used.saturating_add(*wanted);
        }
        self.exclusive.extend(exclusive(pod));
    }
}
