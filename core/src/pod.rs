//! Pods, and the objects that choose them, as the decisions see them.

use std::time::Duration;

use jiff::Timestamp;

use crate::config::PodAnnotation;
use crate::protocol::Ending;
use crate::readiness::Readiness;
use crate::selector::{Labels, Selector};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub priority: i32,
    pub priority_class: String,
    /// `terminationGracePeriodSeconds`.
    pub grace: Duration,
    pub role: Role,
    /// The UID of the pod's controller.
    pub owner: Option<String>,
    /// A name that is the same for all pods of one workload, across the ReplicaSets of a Deployment.
    pub workload: String,
    /// A replacement would land on a cordoned node, by a toleration or by a `nodeName` in its template.
    pub ignores_cordon: bool,
    /// The names of the pod's PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// The runtime's ids of the pod's running containers.
    pub containers: Vec<String>,
    /// Something that identifies each SIGKILL of a container that the pod's status still shows.
    pub kills: Vec<String>,
    /// The pod has the condition `Ready`.
    pub ready: bool,
    pub readiness: Readiness,
    /// The pod belongs to a Deployment, even if the controller has released it from its ReplicaSet.
    pub of_deployment: bool,
    pub pre_stop: PreStop,
    /// What the pod's annotations ask of a drain, as they are written.
    pub annotations: PodAnnotations,
    pub state: PodState,
    /// `deletionTimestamp`, which is when a terminating pod's grace period ends.
    pub deletion_deadline: Option<Timestamp>,
}

impl Pod {
    /// The pod's claims, as `namespace/name`.
    pub fn full_claims(&self) -> impl Iterator<Item = String> {
        self.claims
            .iter()
            .map(|claim| format!("{}/{claim}", self.namespace))
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// The longest `preStop` hook among a pod's containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PreStop {
    #[default]
    None,
    Sleep(Duration),
    /// The hook runs a program or sends a request, which may take any time.
    Unknown,
}

/// The annotations of a pod that a drain reads. [`crate::pod_preferences`] says what they mean.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAnnotations {
    /// The `lastcall/*` annotations that the pod has, each with its text.
    pub own: Vec<(PodAnnotation, String)>,
    /// The pod has `karpenter.sh/do-not-disrupt`, or the cluster autoscaler's `safe-to-evict: "false"`.
    pub do_not_disrupt: bool,
}

/// The kinds of pod that a drain treats differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Workload,
    DaemonSet,
    Mirror,
    /// lastcall's own agent, or its uninstall hook.
    Agent,
    /// A replica of lastcall's own controller.
    Controller,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodState {
    #[default]
    Running,
    /// The pod is terminating, with this grace period.
    Stopping(Duration),
    /// All of the pod's containers have ended, and none will start again.
    Ended {
        ending: Ending,
        /// The pod was deleted or disrupted, and did not simply finish its work.
        terminated: bool,
    },
}

/// The pods that a Service or a PodDisruptionBudget selects.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub namespace: String,
    pub selector: Selector,
}

impl Selection {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.matches(&pod.labels)
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct Pdb {
    pub name: String,
    pub pods: Selection,
    /// `status.disruptionsAllowed`.
    pub allowed: u32,
}

/// A request to evict or delete one pod.
#[derive(Clone, Debug, PartialEq)]
pub struct PodTermination {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// Whole seconds, at least one.
    pub grace: Duration,
}

/// The two ways in which the agent stops a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Evict,
    Delete,
}

/// What the API server said to a [`PodTermination`].
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Only the pod's own state proves this, or the next, since a proxy may have answered.
    Accepted,
    NotFound,
    /// A PodDisruptionBudget, an admission webhook or RBAC denied the request.
    Refused(String),
    /// The request ended in an error, and may or may not have been carried out.
    Failed(String),
}
