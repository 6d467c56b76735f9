//! What the replacer asks of the API server, and what it hears back.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::name::Name;
use crate::protocol::{Holds, Node, POD_DEADLINE, POD_REASON, RELEASED};
use crate::reconciler::{NodeRef, Observation, PodRef, Ticket};
use crate::workloads::{
    Change, EndpointSlice, Failure, Notification, Object, Owner, Query, ServiceSpec, TEMPLATE_HASH,
    WorkloadPod,
};

pub enum Output {
    Request(Request),
    Observe(Observation),
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Run exactly these watches from now on, and report each with `Reply::Watched`.
    Watch(BTreeSet<Query>),
    /// List the released pods of the whole cluster once, and answer with `Reply::Swept`.
    Sweep(Ticket),
    /// Set or clear `lastcall/holds` on the Node with this UID, and answer with `Reply::Answered`.
    Answer {
        ticket: Ticket,
        node: NodeRef,
        holds: Option<Holds>,
    },
    /// Change one pod, and answer with `Reply::Written`.
    Write(Ticket, Box<PodWrite>),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Watched(Query, Change<Object>),
    /// The controller's own watches of all Services and EndpointSlices report with these two.
    Service(Change<ServiceSpec>),
    Slice(Change<EndpointSlice>),
    /// The names of the nodes that have a released pod.
    Swept(Ticket, Result<BTreeSet<String>, Failure>),
    Answered(Ticket, Result<Box<Node>, Failure>),
    /// A patch's reply has the pod as it is now.
    Written(Ticket, Result<Option<Box<WorkloadPod>>, Failure>),
}

/// One change to a pod, which is valid only for the state that it was worked out from.
#[derive(Clone, Debug, PartialEq)]
pub struct PodWrite {
    pub pod: PodRef,
    pub resource_version: Name,
    pub change: PodChange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodChange {
    /// Takes the pod from its ReplicaSet, for the notice with this id.
    Release {
        from: Arc<Owner>,
        notice: String,
    },
    PutBack(Arc<Owner>),
    /// Deletes the pod, with its own grace period.
    Delete,
    Notify(Notification),
}

impl PodWrite {
    pub fn new(pod: &WorkloadPod, change: PodChange) -> Self {
        Self {
            pod: pod.into(),
            resource_version: pod.resource_version.clone(),
            change,
        }
    }

    /// The change as a strategic merge patch. A deletion has none.
    ///
    /// A released pod keeps its owner reference, so that it is still deleted with its Deployment.
    /// The reference's name ends in the hash, which is how the label is found again.
    pub fn to_patch(&self) -> Option<Value> {
        let reference =
            |owner: &Owner, controller| json!([{"uid": owner.uid, "controller": controller}]);
        let mut metadata = match &self.change {
            PodChange::Release { from, notice } => json!({
                "labels": {TEMPLATE_HASH: null},
                "annotations": {RELEASED: notice},
                "ownerReferences": reference(from, false),
            }),
            PodChange::PutBack(owner) => json!({
                "labels": {TEMPLATE_HASH: owner.deployment_and_hash().map(|(_, hash)| hash)},
                "annotations": {RELEASED: null},
                "ownerReferences": reference(owner, true),
            }),
            PodChange::Notify(told) => json!({
                "annotations": {POD_REASON: told.reason.as_deref(), POD_DEADLINE: told.deadline.as_deref()},
            }),
            PodChange::Delete => return None,
        };
        metadata["resourceVersion"] = json!(*self.resource_version);
        Some(json!({"metadata": metadata}))
    }
}
