//! The watches that a drain asks for, and what they deliver.

use super::budget::Budget;
use super::pod::WorkloadPod;
use super::quota::Quota;
use super::uid::{Fingerprint, Uid};
use super::workload::Workload;
use crate::name::Name;

/// One list and watch. A name is that of a namespace, except in `PodsOnNode`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    PodsOnNode(Name),
    /// The label selector is in kubectl's form. An empty one selects the whole namespace.
    Pods {
        namespace: Name,
        selector: Name,
    },
    Deployments(Name),
    StatefulSets(Name),
    Budgets(Name),
    Quotas(Name),
}

impl Query {
    /// The resource's name in an RBAC rule.
    pub fn resource(&self) -> &'static str {
        match self {
            Self::PodsOnNode(_) | Self::Pods { .. } => "pods",
            Self::Deployments(_) => "deployments",
            Self::StatefulSets(_) => "statefulsets",
            Self::Budgets(_) => "poddisruptionbudgets",
            Self::Quotas(_) => "resourcequotas",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Pod(WorkloadPod),
    Workload(Box<Workload>),
    Budget(Box<Budget>),
    Quota(Box<Quota>),
}

impl Object {
    /// What tells the object from the others of its query.
    pub(super) fn key(&self) -> Key<'_> {
        match self {
            Self::Pod(pod) => Key::uid(&pod.uid),
            Self::Workload(workload) => Key::name(&workload.id.name),
            Self::Budget(budget) => Key::name(&budget.name),
            Self::Quota(quota) => Key::name(&quota.name),
        }
    }
}

/// The text comes first, so that a node's pods are in the order in which its agent takes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key<'a>(&'a str, Fingerprint);

impl<'a> Key<'a> {
    pub fn uid(uid: &'a Uid) -> Self {
        Self(uid.as_str(), uid.fingerprint())
    }

    pub fn name(name: &'a str) -> Self {
        Self(name, Fingerprint::default())
    }
}

/// What a watch reports.
#[derive(Clone, Debug)]
pub enum Change<T> {
    /// The complete list, which replaces what was known.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    Failed(Failure),
}

/// Why a request to the API server did not work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// RBAC or an admission policy denies the request, so another try will not help soon.
    Forbidden(String),
    /// The object has changed or gone since it was read.
    Conflict,
    /// The request may or may not have been carried out.
    Other(String),
}
