//! What agent and controller say to each other about single pods.
//!
//! The agent knows its settings and owns the time, so it lists in its notice what may be done with
//! each pod. The controller knows the workloads, so it answers in `lastcall/holds` which pods should wait.

use std::collections::BTreeMap;
use std::ops::Not;

use serde::{Deserialize, Serialize};

/// What the agent allows for each running pod, by UID. The controller touches no other pod, and
/// only those of these that are on the notice's node.
pub type Offer = BTreeMap<String, PodOffer>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodOffer {
    /// The controller may start a replacement before this pod is evicted.
    #[serde(skip_serializing_if = "Not::not")]
    pub replace: bool,
    /// The pod is not evicted at once, for its phase or for a hold. So it is worth replacing early
    /// even if its eviction would leave no gap.
    #[serde(skip_serializing_if = "Not::not")]
    pub waits: bool,
    /// The agent would like to take the pod out of its endpoints before its SIGTERM.
    #[serde(skip_serializing_if = "Not::not")]
    pub withdraw: bool,
    /// The pod wants the annotations `lastcall/reason` and `lastcall/deadline`.
    #[serde(skip_serializing_if = "Not::not")]
    pub notify: bool,
    /// The drain leaves this pod running. It is listed only to be notified or withdrawn.
    #[serde(skip_serializing_if = "Not::not")]
    pub stays: bool,
}

/// The controller's answer to the offer in the notice with this `id`. An answer with no pods says
/// that none has to wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holds {
    pub id: String,
    /// The advice for each pod that has any, by UID.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<String, PodAdvice>,
}

impl Holds {
    pub fn parse(text: &str) -> Result<Self, String> {
        super::annotation::parse(text)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodAdvice {
    /// The pod should keep running. The hold stands until it is lifted, or until the agent's latest
    /// time for it has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldReason>,
    /// A replacement that would satisfy the pod's PodDisruptionBudget is starting, so the budget
    /// should not be overridden yet.
    #[serde(skip_serializing_if = "Not::not")]
    pub starting: bool,
    /// The pod has been released from its ReplicaSet, which has been left to start a replacement.
    #[serde(skip_serializing_if = "Not::not")]
    pub released: bool,
    /// The released pod's replacement is Ready, so stopping the pod costs its workload nothing.
    #[serde(skip_serializing_if = "Not::not")]
    pub replaced: bool,
    /// The agent may take the pod out of its endpoints.
    #[serde(skip_serializing_if = "Not::not")]
    pub withdraw: bool,
}

/// Why the controller holds a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldReason {
    /// The controller is still reading what it needs to decide.
    Undecided,
    /// Without this pod, its workload would have no Ready pod off the draining nodes.
    LastReady,
    /// Without this pod, its PodDisruptionBudget would be broken.
    Budget,
    /// The workload has no budget, and as many of its pods as it can spare are moving already.
    Paced,
    /// The pod's replacement has no node to run on.
    NoRoom,
    /// A later release wrote a reason that this one does not know. It is a hold all the same.
    #[serde(other)]
    Unknown,
}
