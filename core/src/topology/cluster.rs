//! What the rules need to know about a cluster.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::name::Name;

/// The Nodes and Services of a cluster at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    /// The Services, or why they are not known.
    pub services: Result<Vec<Service>, String>,
}

/// What the rules read from a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub host: Host,
    pub control_plane: bool,
    /// Whether the Node has the etcd role, which some distributions give to separate nodes.
    pub etcd: bool,
    pub spot: bool,
    pub ready: bool,
    /// Whether lastcall or another tool is taking the node away. A cordon alone does not count.
    pub draining: bool,
    /// The Node's allocatable CPU, in millicores.
    pub cpu_millis: u64,
}

impl Node {
    pub fn is_worker(&self) -> bool {
        !self.control_plane && !self.etcd
    }
}

/// The physical host under a node, from the host-id label.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Host {
    #[default]
    Unlabelled,
    /// The VM has moved since the label was written.
    Stale,
    Known(String),
}

impl Host {
    /// The host's id, if it is known and current.
    pub fn id(&self) -> Option<&str> {
        match self {
            Self::Known(id) => Some(id),
            _ => None,
        }
    }
}

/// A Service and its endpoints.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub routing: Routing,
    /// The endpoints of each address type, which Kubernetes gives hints to separately.
    pub families: Vec<Family>,
    /// The rules that the Service's annotation waives.
    pub waived: Vec<String>,
}

/// How a Service keeps its traffic within a zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Routing {
    #[default]
    Anywhere,
    /// The Service has `service.kubernetes.io/topology-mode: Auto`.
    Auto,
    /// The Service has a `trafficDistribution`. `PreferSameNode` counts, as it falls back to the
    /// zone.
    SameZone,
}

/// A Service's EndpointSlices of one address type, such as IPv4.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Family {
    pub address_type: Name,
    /// Whether something other than the EndpointSlice controller writes the slices.
    pub foreign: bool,
    /// Sharing keeps the controller small with 150,000 endpoints.
    pub endpoints: Arc<[Arc<Endpoint>]>,
}

/// An endpoint that is ready or terminating. Other endpoints are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub node: Option<Name>,
    pub zone: Option<Name>,
    /// Whether the endpoint is terminating, and no longer ready.
    pub leaving: bool,
    /// The zone that the endpoint's topology hint names.
    pub hint: Option<Name>,
}

/// One value of `--without`: the nodes to treat as gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Without {
    Node(String),
    Zone(String),
    Host(String),
    Spot,
}

impl Without {
    /// Whether `node` is one of these nodes. Letter case is ignored.
    pub fn matches(&self, node: &Node) -> bool {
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
