//! A pod as the controller sees it: whose it is, where it runs, and whether it serves.

use super::quota::Resources;
use super::workload::{WorkloadId, WorkloadKind};
use crate::selector::Labels;

/// The label by which a Deployment's ReplicaSet selects its pods.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadPod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    /// The name is empty until the pod is scheduled.
    pub node: String,
    pub labels: Labels,
    pub ownership: Ownership,
    /// The value of `lastcall/released`, which is the id of the notice that led to the release.
    pub released_for: Option<String>,
    pub lifecycle: Lifecycle,
    /// The agent has taken the pod out of its endpoints.
    pub is_withdrawn: bool,
    /// A container mounts a PersistentVolumeClaim, and may write to it.
    pub has_writable_claim: bool,
    /// What a copy of the pod would count against a ResourceQuota.
    pub usage: Resources,
    pub priority_class: String,
    pub notification: Notification,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ownership {
    #[default]
    None,
    Controlled(Owner),
    /// lastcall has taken the pod from this ReplicaSet, which still owns it for garbage collection.
    Released(Owner),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// The Deployment's name and the template's hash, which make up a ReplicaSet's name.
    pub fn deployment_and_hash(&self) -> Option<(&str, &str)> {
        let parts = self.name.rsplit_once('-');
        parts.filter(|_| self.kind == "ReplicaSet")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    /// The scheduler has found no node, and has no pod to preempt.
    Unschedulable,
    /// The pod is not Ready, and nothing shows that it will not be.
    #[default]
    Starting,
    /// The pod is not Ready, and a container has crashed or cannot be started.
    Failing,
    Ready,
    Terminating,
    /// The pod's phase is `Succeeded` or `Failed`.
    Ended,
}

/// The annotations `lastcall/reason` and `lastcall/deadline`. The default is to have neither.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notification {
    pub reason: Option<String>,
    pub deadline: Option<String>,
}

impl WorkloadPod {
    pub fn owner(&self) -> Option<&Owner> {
        match &self.ownership {
            Ownership::None => None,
            Ownership::Controlled(owner) | Ownership::Released(owner) => Some(owner),
        }
    }

    pub fn is_released(&self) -> bool {
        matches!(self.ownership, Ownership::Released(_))
    }

    pub fn is_ready(&self) -> bool {
        self.lifecycle == Lifecycle::Ready
    }

    /// Whether the pod counts as a replica: it has neither ended nor been deleted.
    pub fn is_active(&self) -> bool {
        !matches!(self.lifecycle, Lifecycle::Terminating | Lifecycle::Ended)
    }

    /// The Deployment or StatefulSet that the pod's owner reference points to.
    pub fn workload(&self) -> Option<WorkloadId> {
        let owner = self.owner()?;
        let (kind, name) = match owner.deployment_and_hash() {
            Some((name, hash)) if self.is_released() || self.has_hash(hash) => {
                (WorkloadKind::Deployment, name)
            }
            _ if owner.kind == "StatefulSet" => (WorkloadKind::StatefulSet, owner.name.as_str()),
            _ => return None,
        };
        Some(WorkloadId {
            namespace: self.namespace.clone(),
            kind,
            name: name.into(),
        })
    }

    fn has_hash(&self, hash: &str) -> bool {
        self.labels.get(TEMPLATE_HASH).is_some_and(|h| h == hash)
    }

    /// Whether `self` is known to be an earlier state than `other`. A watch and the reply to a write
    /// race, so the last to arrive need not be the latest.
    pub fn is_older_than(&self, other: &Self) -> bool {
        let version = |pod: &Self| pod.resource_version.parse::<u64>().ok();
        let versions = version(self).zip(version(other));
        versions.is_some_and(|(own, others)| own < others)
    }
}
