//! Pods, and the objects that choose them, as the decisions see them.

use std::time::Duration;

use crate::protocol::Ending;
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
    /// The UID of its controller.
    pub owner: Option<String>,
    /// The same for all pods of one workload, across the ReplicaSets of a Deployment.
    pub workload: String,
    /// Whether a replacement could be scheduled on a cordoned node.
    pub ignores_cordon: bool,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// The runtime's ids of its running containers.
    pub containers: Vec<String>,
    pub state: PodState,
}

impl Pod {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Workload,
    DaemonSet,
    Mirror,
    Agent,
    Controller,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodState {
    #[default]
    Running,
    /// Someone has asked it to stop, with this grace.
    Stopping(Duration),
    /// All its containers have ended, and none will start again.
    Ended {
        ending: Ending,
        /// It was told to, rather than finishing its work.
        told: bool,
    },
}

/// The pods that a Service or a budget covers.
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
pub struct Budget {
    pub name: String,
    pub pods: Selection,
    pub allowed: u32,
}
