//! What the rules need to know about a cluster.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// Or why they are not known.
    pub services: Result<Vec<Service>, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub host: Host,
    pub control_plane: bool,
    /// Has the etcd role, which some distributions give to nodes of its own.
    pub etcd: bool,
    pub spot: bool,
    pub ready: bool,
    pub draining: bool,
    /// Allocatable.
    pub cpu_millis: u64,
}

impl Node {
    pub fn is_worker(&self) -> bool {
        !self.control_plane && !self.etcd
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Host {
    #[default]
    Unlabelled,
    /// The VM has moved since the label was written.
    Stale,
    Known(String),
}

impl Host {
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Known(id) => Some(id),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub routing: Routing,
    /// One for each address type, since Kubernetes gives hints to each on its own.
    pub families: Vec<Family>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Routing {
    #[default]
    Anywhere,
    /// `service.kubernetes.io/topology-mode: Auto`.
    Auto,
    /// Any `trafficDistribution`. `PreferSameNode` falls back to the zone too.
    SameZone,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Family {
    pub address_type: String,
    /// Written by something other than the EndpointSlice controller.
    pub foreign: bool,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoint {
    pub node: Option<String>,
    pub zone: Option<String>,
    /// Terminating, and not ready. Endpoints that are neither are left out.
    pub leaving: bool,
    /// The zone that its hint names.
    pub hint: Option<String>,
}

/// Nodes to imagine gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Without {
    Node(String),
    Zone(String),
    Host(String),
    Spot,
}

impl Without {
    pub fn takes(&self, node: &Node) -> bool {
        let same =
            |wanted: &str, has: Option<&str>| has.is_some_and(|h| h.eq_ignore_ascii_case(wanted));
        match self {
            Self::Node(name) => same(name, Some(&node.name)),
            Self::Zone(zone) => same(zone, node.zone.as_deref()),
            Self::Host(id) => same(id, node.host.id()),
            Self::Spot => node.spot,
        }
    }
}

impl FromStr for Without {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.split_once(['=', '/']).unwrap_or((text, ""));
        match (kind.trim().to_ascii_lowercase().as_str(), name.trim()) {
            ("spot", "") => Ok(Self::Spot),
            ("node", name) if !name.is_empty() => Ok(Self::Node(name.into())),
            ("zone", name) if !name.is_empty() => Ok(Self::Zone(name.into())),
            ("host", name) if !name.is_empty() => Ok(Self::Host(name.into())),
            _ => Err("write node=NAME, zone=NAME, host=ID or spot"),
        }
    }
}

impl fmt::Display for Without {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node={name}"),
            Self::Zone(zone) => write!(f, "zone={zone}"),
            Self::Host(id) => write!(f, "host={id}"),
            Self::Spot => f.write_str("spot"),
        }
    }
}
