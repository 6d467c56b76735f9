//! A pod as the controller sees it: whose it is, where it runs, and whether it serves.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use super::quota::Resources;
use super::uid::Uid;
use super::workload::{WorkloadId, WorkloadKind};
use crate::name::Name;
use crate::selector::Labels;

/// The label by which a Deployment's ReplicaSet selects its pods.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// A wave of drains can bring most of a cluster's pods into the cache, so replicas share their
/// [`Traits`]. A pod dereferences to those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadPod {
    pub uid: Uid,
    /// This and `resource_version` are empty in the results of `Query::Pods`.
    pub name: Name,
    pub resource_version: Name,
    /// The name is empty until the pod is scheduled.
    pub node: Name,
    pub lifecycle: Lifecycle,
    /// The agent has taken the pod out of its endpoints.
    pub is_withdrawn: bool,
    pub traits: Arc<Traits>,
}

/// What is usually the same for all pods of a workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub namespace: Name,
    pub labels: Labels,
    pub ownership: Ownership,
    /// The value of `lastcall/released`, which is the id of the notice that led to the release.
    pub released_for: Option<Name>,
    /// A container mounts a PersistentVolumeClaim, and may write to it.
    pub has_writable_claim: bool,
    /// What a copy of the pod would count against a ResourceQuota.
    pub usage: Arc<Resources>,
    pub priority_class: Name,
    pub notification: Notification,
}

impl Deref for WorkloadPod {
    type Target = Traits;

    fn deref(&self) -> &Traits {
        &self.traits
    }
}

impl DerefMut for WorkloadPod {
    fn deref_mut(&mut self) -> &mut Traits {
        Arc::make_mut(&mut self.traits)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Ownership {
    #[default]
    None,
    Controlled(Arc<Owner>),
    /// lastcall has taken the pod from this ReplicaSet, which still owns it for garbage collection.
    Released(Arc<Owner>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Notification {
    pub reason: Option<Name>,
    pub deadline: Option<Name>,
}

impl WorkloadPod {
    /// The pod as `Query::Pods` delivers it. It matters there only for its workload or its budget, and
    /// is neither named nor written to.
    pub fn into_relative(self) -> Self {
        static EMPTY: LazyLock<Name> = LazyLock::new(Name::default);
        Self {
            uid: self.uid.without_text(),
            name: EMPTY.clone(),
            resource_version: EMPTY.clone(),
            ..self
        }
    }

    pub fn owner(&self) -> Option<&Arc<Owner>> {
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
        let (kind, name) = self.workload_name()?;
        Some(WorkloadId {
            namespace: self.namespace.clone(),
            kind,
            name: name.into(),
        })
    }

    pub fn belongs_to(&self, id: &WorkloadId) -> bool {
        self.namespace == id.namespace && self.workload_name() == Some((id.kind, &id.name))
    }

    /// The kind and the name of the pod's workload, without the copy that `workload` makes.
    pub fn workload_name(&self) -> Option<(WorkloadKind, &str)> {
        let owner = self.owner()?;
        match owner.deployment_and_hash() {
            Some((name, hash)) if self.is_released() || self.has_hash(hash) => {
                Some((WorkloadKind::Deployment, name))
            }
            _ => (owner.kind == "StatefulSet").then_some((WorkloadKind::StatefulSet, &owner.name)),
        }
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
