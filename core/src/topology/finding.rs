//! The rules' names, and what they report.

use std::fmt;

use serde::Serialize;
use strum::IntoStaticStr;

use super::cluster::Service;
use super::workloads::WorkloadRef;
use crate::text::printable;

/// The rules, in the order of the report. docs/check.md says what each one checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, Serialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    NodeLabels,
    ControlPlaneHosts,
    ControlPlaneZones,
    Quorum,
    QuorumHost,
    QuorumZone,
    WorkerZones,
    NoEndpoints,
    OneNode,
    OneZone,
    AllSpot,
    EndpointZones,
    HintsOff,
    HintsLost,
    HintsImbalanced,
    ZoneEndpoints,
    FitElsewhere,
    MajorityNode,
    MajoritySpot,
    JobEviction,
}

impl Rule {
    /// The rules about nodes. Each gives exactly one finding, even when it passes.
    pub const NODES: [Self; 7] = [
        Self::NodeLabels,
        Self::ControlPlaneHosts,
        Self::ControlPlaneZones,
        Self::Quorum,
        Self::QuorumHost,
        Self::QuorumZone,
        Self::WorkerZones,
    ];
    /// The rules about Services. Each gives one finding for every Service that does not pass.
    pub const SERVICES: [Self; 9] = [
        Self::NoEndpoints,
        Self::OneNode,
        Self::OneZone,
        Self::AllSpot,
        Self::EndpointZones,
        Self::HintsOff,
        Self::HintsLost,
        Self::HintsImbalanced,
        Self::ZoneEndpoints,
    ];
    /// The rules that read pods and Jobs. Each gives one finding for whatever does not pass.
    pub const WORKLOADS: [Self; 4] = [
        Self::FitElsewhere,
        Self::MajorityNode,
        Self::MajoritySpot,
        Self::JobEviction,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::NODES
            .into_iter()
            .chain(Self::SERVICES)
            .chain(Self::WORKLOADS)
    }

    /// The rule's name. It is released: it appears in the JSON report and in a metric's label.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A rule's result, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Pass,
    /// Routing is poorer than it could be, or one more loss would do harm.
    Warn,
    /// The cluster's objects do not hold the answer.
    Unknown,
    Fail,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What one rule says about the nodes, or about one Service, workload or node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The zones that lose their last endpoint.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load: Vec<Load>,
    pub message: String,
}

/// Names a Service. The UID is for Events, and is not in the report.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub uid: String,
}

/// The part of a Service's traffic that each of a zone's endpoints takes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub zone: String,
    pub endpoints: usize,
    pub share: f64,
    /// The same share before the loss.
    pub share_before: f64,
}

impl Finding {
    pub(super) fn new(rule: Rule, status: Status, message: impl Into<String>) -> Self {
        Self {
            rule,
            status,
            service: None,
            workload: None,
            node: None,
            zones: Vec::new(),
            load: Vec::new(),
            message: message.into(),
        }
    }

    /// `NAMESPACE/NAME` of the Service or the workload, or the node's name.
    pub fn subject(&self) -> Option<String> {
        let named = self
            .names()
            .map(|(namespace, name)| format!("{namespace}/{name}"));
        named.or_else(|| self.node.clone())
    }

    pub fn namespace(&self) -> Option<&str> {
        self.names().map(|(namespace, _)| namespace)
    }

    fn names(&self) -> Option<(&str, &str)> {
        let service = self.service.as_ref().map(|s| (&*s.namespace, &*s.name));
        service.or(self.workload.as_ref().map(|w| (&*w.namespace, &*w.name)))
    }
}

impl From<&Service> for ServiceRef {
    fn from(service: &Service) -> Self {
        Self {
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            uid: service.uid.clone(),
        }
    }
}

/// Writes one printable line, without the rule's name.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(subject) = self.subject() {
            write!(f, "{}: ", printable(&subject))?;
        }
        f.write_str(&printable(&self.message))
    }
}
