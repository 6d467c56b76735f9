//! The part of a record that says who was hurt. Its JSON form is a released format.

use std::ops::Not;

use serde::{Deserialize, Serialize};

/// Both lists have the worst first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Impact {
    pub services: Vec<ServiceImpact>,
    pub workloads: Vec<WorkloadImpact>,
    /// Some of the time or of the workloads went unobserved, so the real figures may be worse.
    #[serde(skip_serializing_if = "Not::not")]
    pub partial: bool,
}

/// A Service that had a ready endpoint on the node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceImpact {
    /// `namespace/name`.
    pub name: String,
    /// How long it had no ready endpoint, in all.
    pub dark_ms: u64,
    /// When it first had none, counted from the start of the drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dark_from_ms: Option<u64>,
    #[serde(skip_serializing_if = "Not::not")]
    pub still_dark: bool,
}

/// A Deployment or a StatefulSet that lost a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadImpact {
    pub kind: String,
    /// `namespace/name`.
    pub name: String,
    /// When it had as many Ready pods as before, all off the draining nodes, if that was seen.
    pub whole_ms: Option<u64>,
}

impl Impact {
    pub fn dark_services(&self) -> impl Iterator<Item = &ServiceImpact> {
        self.services.iter().filter(|service| service.dark_ms > 0)
    }

    pub fn unrecovered(&self) -> impl Iterator<Item = &WorkloadImpact> {
        self.workloads.iter().filter(|it| it.whole_ms.is_none())
    }

    pub fn is_harmless(&self) -> bool {
        self.dark_services().next().is_none() && self.unrecovered().next().is_none()
    }
}
