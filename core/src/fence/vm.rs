//! What a cloud says about a VM, in words that fit any cloud.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VmReport {
    Found(Vm),
    /// The cloud itself says that there is no such VM, in a place that exists and that may be read.
    /// Any other "not found" is a [`ReadError`].
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vm {
    /// The id that no other VM ever has. A name or an instance number is reused.
    pub id: String,
    pub power: Power,
    /// An operation that could start the VM may be running.
    pub busy: bool,
    /// When, by the cloud's clock, the last operation ended.
    pub changed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Power {
    Running,
    Stopped,
    Deallocated,
    /// The VM's memory is saved, so its processes may go on.
    Hibernated,
    /// The VM is starting or stopping, or the cloud does not say.
    #[strum(serialize = "neither running nor off")]
    Unsettled,
}

/// A read that says nothing about the VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadError {
    pub message: String,
    /// How long the cloud wants to be left alone, if it is throttling.
    pub retry_after: Option<Duration>,
}
