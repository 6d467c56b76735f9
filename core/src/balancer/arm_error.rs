//! The errors of Azure Resource Manager (ARM), sorted by what to do about them.

use std::time::Duration;

use crate::text::{clip, printable};

/// What an error calls for. The names are also the values of a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ArmErrorKind {
    /// Another writer got in the way. Read again and retry soon.
    Busy,
    /// Send nothing for this long.
    Throttled(Duration),
    /// No usable answer came. A write may or may not have happened.
    Unavailable,
    /// ARM answered 404.
    #[strum(serialize = "gone")]
    NotFound,
    /// ARM rejected the request, and someone probably has to mend the cause.
    Refused,
}

impl ArmErrorKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A failed call to ARM, or a failure to get a token for it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ArmError {
    pub kind: ArmErrorKind,
    /// Azure's error code, or empty.
    pub code: String,
    pub message: String,
}

impl ArmError {
    pub fn new(kind: ArmErrorKind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            code: String::new(),
            message: clip(&printable(message.as_ref().trim()), 600),
        }
    }
}

/// What someone can do whose NIC-based pool takes no `adminState`.
pub const NIC_POOL_CHOICES: &str = "Either set loadBalancer.mode to none and give serving pods a preStop sleep, \
    or move to IP-based pools (on AKS, nodeIP). That move interrupts traffic and rules out Private Link Service, \
    and AKS does not support direct changes to its load balancer";
