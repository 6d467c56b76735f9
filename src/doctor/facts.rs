//! What the doctor saw. `None` stands for a fact that could not be learnt, and is never a finding.

use lastcall_core::protocol::Node;

use crate::cloud::Cloud;
use crate::os::facts::HostFacts;

/// Everything that the findings are judged from.
#[derive(Clone, Debug)]
pub struct Facts {
    pub imds: ImdsFacts,
    pub host: HostFacts,
    /// A standalone agent has no cluster.
    pub cluster: Option<ClusterFacts>,
    /// Why the config file is not in force as it stands.
    pub config_error: Option<String>,
    pub on_request: RequestedFacts,
}

/// What only `lastcall doctor` looks at, since it costs requests to others.
#[derive(Clone, Debug, Default)]
pub struct RequestedFacts {
    pub azure: Option<AzureFacts>,
    /// The result of a test message to each webhook.
    pub webhooks: Option<Vec<Result<(), String>>>,
    /// The node groups that apply to no Node.
    pub unused_groups: Vec<String>,
}

/// What Resource Manager answered to this process's own identity.
#[derive(Clone, Debug, Default)]
pub struct AzureFacts {
    /// A missing token or right.
    pub access_problems: Vec<String>,
    /// The result of writing each pool back as it was, by `balancer/pool`.
    pub pools: Vec<(String, Result<(), String>)>,
}

/// What the cloud's metadata service answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImdsFacts {
    pub cloud: Cloud,
    /// Why its notices cannot be read.
    pub events_error: Option<String>,
    /// The VM's name in instance metadata, or why that cannot be read.
    pub vm_name: Option<Result<String, String>>,
    /// One message for each `lastcall.*` tag that is invalid.
    pub ignored_tags: Vec<String>,
}

/// How far the doctor got with the API server.
#[derive(Clone, Debug)]
pub enum ClusterFacts {
    Unreachable { why: String },
    NoSuchNode { name: String },
    Reached(Box<ApiFacts>),
}

/// What the API server answered.
#[derive(Clone, Debug, Default)]
pub struct ApiFacts {
    pub node: Option<Node>,
    /// The requests that RBAC denies, such as `patch nodes`.
    pub denied: Vec<String>,
    /// Why admission refused a dry run of the patch that marks the Node as draining.
    pub mark_refusal: Option<String>,
    /// Why admission refused that patch's labels and taint, although it takes the rest.
    pub label_refusal: Option<String>,
    /// What the leader says is wrong with its Azure identity, in mode `adminState`.
    pub azure_problems: Vec<String>,
    /// The controller's leader, or why there is none.
    pub controller: Option<Result<String, String>>,
    /// What the leader says keeps it from fencing.
    pub fence_problems: Vec<String>,
    /// Whether a pod of kured runs on the node.
    pub kured: bool,
}
