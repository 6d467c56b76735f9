//! Why a pod is held, as the notice's progress and the agent's metrics name it.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub reason: WaitReason,
    /// The latest time of the wait, in milliseconds from the start of the drain.
    pub until_ms: u64,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum WaitReason {
    Replacement,
    Paced,
    NoRoom,
    Advisory,
    StopLate,
    Ack,
    Deregistration,
    Unmount,
    FirstAnswer,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}

impl WaitReason {
    /// The words that follow "waits for".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Replacement => "its replacement",
            Self::Paced => "the other pods of its workload to be Ready",
            Self::NoRoom => "a node with room for its replacement",
            Self::Advisory => "a Ready replacement, since the VM is only at risk",
            Self::StopLate => "its last moment, as it asks",
            Self::Ack => "the ack",
            Self::Deregistration => "the load balancers to act on the exclude label",
            Self::Unmount => "the other pods' unmounts",
            Self::FirstAnswer => "the controller's first answer",
            Self::Unknown => "something that this release does not know",
        }
    }
}
