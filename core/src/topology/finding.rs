//! The rules' names, and what they report.

use std::fmt;

use serde::{Serialize, Serializer};

use super::Service;
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
}

impl Rule {
    pub const NODES: [Self; 7] = [
        Self::NodeLabels,
        Self::ControlPlaneHosts,
        Self::ControlPlaneZones,
        Self::Quorum,
        Self::QuorumHost,
        Self::QuorumZone,
        Self::WorkerZones,
    ];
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

    pub fn all() -> impl Iterator<Item = Self> {
        Self::NODES.into_iter().chain(Self::SERVICES)
    }

    /// A released name: it is in the JSON report and in a metric's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NodeLabels => "node-labels",
            Self::ControlPlaneHosts => "control-plane-hosts",
            Self::ControlPlaneZones => "control-plane-zones",
            Self::Quorum => "quorum",
            Self::QuorumHost => "quorum-host",
            Self::QuorumZone => "quorum-zone",
            Self::WorkerZones => "worker-zones",
            Self::NoEndpoints => "no-endpoints",
            Self::OneNode => "one-node",
            Self::OneZone => "one-zone",
            Self::AllSpot => "all-spot",
            Self::EndpointZones => "endpoint-zones",
            Self::HintsOff => "hints-off",
            Self::HintsLost => "hints-lost",
            Self::HintsImbalanced => "hints-imbalanced",
            Self::ZoneEndpoints => "zone-endpoints",
        }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    Pass,
    /// Routing is poorer than it could be, or one more loss would make it so.
    Warn,
    Unknown,
    Fail,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Warn => "warn",
            Self::Unknown => "unknown",
            Self::Fail => "fail",
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub status: Status,
    /// Absent for a finding about the nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceRef>,
    /// The zones that lose their last endpoint.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load: Vec<Load>,
    pub message: String,
}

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
    pub share_before: f64,
}

impl Finding {
    pub(super) fn new(rule: Rule, status: Status, message: impl Into<String>) -> Self {
        Self {
            rule,
            status,
            service: None,
            zones: Vec::new(),
            load: Vec::new(),
            message: message.into(),
        }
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

/// One printable line, without the rule's name.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(ServiceRef {
            namespace, name, ..
        }) = &self.service
        {
            write!(f, "{}/{}: ", printable(namespace), printable(name))?;
        }
        f.write_str(&printable(&self.message))
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: &[T]) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<_> = items.iter().take(SHOWN).map(T::as_ref).collect();
    match items.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
