//! The `lastcall/notice` and `lastcall/ack` annotations.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::annotation::parse;
use super::holds::Offer;
use super::progress::{AckResult, Progress};
use crate::selector::Labels;

/// One drain, as it is stored on the Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub v: u32,
    /// A random id, which is new for each drain.
    pub id: String,
    pub source: Source,
    pub reason: Reason,
    pub deadline: Timestamp,
    /// When the drain began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// After this, anyone may clear the notice. A real notice from the agent has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The Scheduled Events that the drain answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub event_ids: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// These times let a restarted agent resume whatever the wall clock did. They hold only within
    /// `boot_id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monotonic: Option<Monotonic>,
    #[serde(default)]
    pub added: Added,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// What the controller may do with each pod. There is no offer until the agent has read its pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<Offer>,
    /// There is time, so the controller may pace each workload. It should let the last pod go by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pace_until: Option<Timestamp>,
}

impl Notice {
    pub const VERSION: u32 = 1;

    pub fn new(id: String, source: Source, reason: Reason, deadline: Timestamp) -> Self {
        Self {
            v: Self::VERSION,
            id,
            source,
            reason,
            deadline,
            started: None,
            expires: None,
            event_ids: Vec::new(),
            boot_id: None,
            monotonic: None,
            added: Added::default(),
            progress: None,
            pods: None,
            pace_until: None,
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        parse(text)
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// A fresh drain id.
pub fn new_id(random: &mut fastrand::Rng) -> String {
    format!("{:016x}", random.u64(..))
}

/// Times in milliseconds since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Monotonic {
    pub started_ms: u64,
    pub deadline_ms: u64,
    /// logind's deadline, while a shutdown is pending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shutdown_ms: Option<u64>,
}

/// What the notice's writer added, and so what a restore takes away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Added {
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub cordon: bool,
    pub taint: bool,
    /// The units stopped and commands run, in order, that have not been undone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Imds,
    Logind,
    /// `lastcall agent --simulate-preemption`, which does its own drain.
    Simulation,
    /// `lastcall rehearse`, which asks the running agent to drain.
    Rehearsal,
    /// The controller, on a `PreemptScheduled` Event.
    NodeEvent,
    /// The VM went with no notice, and was fenced. Only a record has this source.
    Fence,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}

impl Source {
    pub fn is_synthetic(self) -> bool {
        matches!(self, Self::Simulation | Self::Rehearsal)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why the VM goes away. This is also the value of the draining label.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::VariantArray,
    Display,
    IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    SpotEviction,
    Terminate,
    Reboot,
    Redeploy,
    Freeze,
    Shutdown,
    /// An advisory: the VM is at risk, and may stay. The deadline is when the advisory expires.
    Rebalance,
    /// A later release wrote a value that this one does not know.
    #[serde(other)]
    Unknown,
}

impl Reason {
    /// A Freeze only pauses the VM and an advisory only expires, so their deadlines kill nothing.
    pub fn ends_the_vm(self) -> bool {
        !matches!(self, Self::Freeze | Self::Rebalance)
    }

    /// The name by which users know the event: in flags, and in a command's `LASTCALL_EVENT_TYPE`.
    pub fn event_type(self) -> &'static str {
        match self {
            Self::SpotEviction => "Preempt",
            Self::Terminate => "Terminate",
            Self::Reboot => "Reboot",
            Self::Redeploy => "Redeploy",
            Self::Freeze => "Freeze",
            Self::Shutdown => "Shutdown",
            Self::Rebalance => "Rebalance",
            Self::Unknown => "Unknown",
        }
    }

    /// The reason with this event type, in any letter case.
    pub fn from_event_type(name: &str) -> Option<Self> {
        let mut all = <Self as strum::VariantArray>::VARIANTS.iter().copied();
        all.find(|reason| reason.event_type().eq_ignore_ascii_case(name))
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The controller's answer to the notice with this `id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ack {
    pub id: String,
    pub result: AckResult,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}

impl Ack {
    pub fn parse(text: &str) -> Result<Self, String> {
        parse(text)
    }
}
