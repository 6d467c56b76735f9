//! What the rules about workloads need to know: the pods, the room on each node, and the Jobs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::protocol::Taint;
use crate::selector::{Labels, Selector};

/// Amounts in thousandths, by the name of the resource. Every pod takes one of `pods`.
pub type Resources = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default)]
pub struct Workloads {
    /// What each node offers, by the node's name.
    pub capacity: HashMap<String, Capacity>,
    /// The pods that are on a node, and have neither ended nor been deleted.
    pub pods: Vec<PlacedPod>,
    /// The Jobs that have not finished.
    pub jobs: Vec<Job>,
}

/// What the scheduler reads from a Node.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    pub allocatable: Resources,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Clone, Debug)]
pub struct PlacedPod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    /// What would start the pod on another node. A bare, mirror or DaemonSet pod has nothing.
    pub workload: Option<WorkloadRef>,
    /// Replicas share this, which keeps a large cluster small.
    pub needs: Arc<Needs>,
    /// The rules that the pod's annotation waives.
    pub waived: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct WorkloadRef {
    pub namespace: String,
    pub name: String,
    pub kind: String,
}

/// What a pod asks of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    pub requests: Resources,
    pub node_selector: Selector,
    /// The terms of the required node affinity, of which one must match if there are any.
    pub affinity: Vec<Selector>,
    pub tolerations: Vec<Toleration>,
    /// Whether a required anti-affinity keeps the workload's pods on separate nodes.
    pub one_per_node: bool,
}

impl Needs {
    /// Whether the pod may run on a node with these labels and taints, if that has room.
    pub fn allow(&self, labels: &Labels, taints: &[Taint]) -> bool {
        let is_tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule"
                || self.tolerations.iter().any(|toleration| {
                    (toleration.key.is_empty() || toleration.key == taint.key)
                        && (toleration.effect.is_empty() || toleration.effect == taint.effect)
                        && toleration.value.as_ref().is_none_or(|v| *v == taint.value)
                })
        };
        taints.iter().all(is_tolerated)
            && self.node_selector.matches(labels)
            && (self.affinity.is_empty() || self.affinity.iter().any(|term| term.matches(labels)))
    }
}

/// An empty key or effect stands for all, and so does a missing value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// The Job, or its CronJob.
    pub workload: WorkloadRef,
    /// How many more failures the Job survives.
    pub retries_left: u32,
    pub failure_policy: Vec<FailureRule>,
    pub waived: Vec<String>,
}

/// One rule of a Job's `podFailurePolicy`.
#[derive(Clone, Debug)]
pub struct FailureRule {
    pub action: FailureAction,
    pub on: FailureMatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureAction {
    Ignore,
    Count,
    /// The rule fails the Job or the pod's index at once.
    Fail,
}

#[derive(Clone, Debug)]
pub enum FailureMatch {
    DisruptionTarget,
    OtherCondition,
    ExitCodeIn(Vec<i32>),
    ExitCodeNotIn(Vec<i32>),
}
