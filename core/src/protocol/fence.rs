//! The `lastcall/vm` and `lastcall/fence` annotations, which the controller alone writes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::annotation::parse;
use super::taint::Taint;

/// The taint that tells Kubernetes that a node's machine is off.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The VM that the cloud showed running for one boot of a node. Only this VM can be proven off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownVm {
    /// The cloud's id for the VM, which no other VM ever has.
    pub id: String,
    pub boot_id: String,
    /// When the controller saw it running.
    pub seen: Timestamp,
    /// When, by the cloud's clock, the last operation on the VM had ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed: Option<Timestamp>,
}

impl KnownVm {
    pub fn parse(text: &str) -> Result<Self, String> {
        parse(text)
    }
}

/// The record of one fence. It is on the Node from the fence's first write until it is lifted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fence {
    pub v: u32,
    pub vm_id: String,
    /// The boot that has ended. The fence is lifted when the node is Ready on another.
    pub boot_id: String,
    /// The id of the notice that was on the Node. A host failure has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    pub state: VmEnd,
    /// The node's last heartbeat. The VM went within one heartbeat of this.
    pub went: Timestamp,
    /// When the proof was complete.
    pub proven: Timestamp,
    /// When the last pod had been removed. Until then the fence is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cleared: Option<Timestamp>,
    /// The pods that the fence removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<FencedPod>,
}

impl Fence {
    pub const VERSION: u32 = 1;

    pub fn parse(text: &str) -> Result<Self, String> {
        parse(text)
    }

    /// The taint that this fence adds. Its `timeAdded` tells it from anyone else's.
    pub fn taint(&self) -> Taint {
        let added = format!("{:.0}", self.proven);
        Taint {
            key: OUT_OF_SERVICE.into(),
            value: "nodeshutdown".into(),
            effect: "NoExecute".into(),
            rest: [("timeAdded".into(), added.into())].into_iter().collect(),
        }
    }
}

/// What the cloud said had become of the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum VmEnd {
    Stopped,
    Deallocated,
    Deleted,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FencedPod {
    pub namespace: String,
    pub name: String,
    /// When the pod's replacement became Ready. Only StatefulSets and Deployments are followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub back: Option<Timestamp>,
}
