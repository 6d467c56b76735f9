//! A Deployment or a StatefulSet.

use std::fmt;
use std::sync::Arc;

use crate::name::Name;
use crate::selector::Selector;
use crate::topology::Needs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    StatefulSet,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    pub namespace: Name,
    pub kind: WorkloadKind,
    pub name: String,
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub id: WorkloadId,
    pub selector: Selector,
    /// `spec.replicas`, or zero once the workload is being deleted.
    pub replicas: u32,
    pub strategy: Strategy,
    /// The pod template allows one node only.
    pub pins_node: bool,
    /// The labels and taints that the pod template asks for or tolerates. It has no requests.
    pub needs: Arc<Needs>,
    /// The condition `ReplicaFailure` says that pods are being refused, as by a quota or a webhook.
    pub cannot_create_pods: bool,
}

/// How a workload's owner lets its pods be exchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Old pods must be gone before new ones start.
    Recreate,
    /// Percentages have been turned into numbers of pods. A StatefulSet has no surge.
    Rolling {
        max_surge: u32,
        max_unavailable: u32,
    },
}

impl Default for Strategy {
    fn default() -> Self {
        Self::Rolling {
            max_surge: 1,
            max_unavailable: 0,
        }
    }
}
