//! What agent, controller and commands say to each other through a Node, and who may remove what.
//!
//! Everything here is a released format: fields may be added, never renamed or given a new meaning.

mod annotation;
mod coming_events;
mod edit;
mod fence;
mod holds;
mod mark;
mod node;
mod notice;
mod progress;
mod restore;
mod taint;
mod turn;
mod wait;

pub use coming_events::{ComingEvent, ComingEvents};
pub use edit::Edit;
pub use fence::{Fence, FencedPod, KnownVm, OUT_OF_SERVICE, VmEnd};
pub use holds::{HoldReason, Holds, Offer, PodAdvice, PodOffer};
pub use mark::{Marks, mark};
pub use node::{Node, NodeCondition, OwnMarks, Stored};
pub use notice::{Ack, Added, Monotonic, Notice, Reason, Source, new_id};
pub use progress::{AckResult, Ending, ItemKind, ItemRecord, Outcome, Progress, StoppedBy};
pub use restore::{OTHER_DRAINERS_TAINTS, restore};
pub use taint::Taint;
pub use turn::{Turn, TurnState, TurnWait};
pub use wait::{Wait, WaitReason};

/// The label, and with `taint: true` the taint, on a Node that is going away.
pub const DRAINING: &str = "cloudprovider.azure.microsoft.com/draining";
pub const NOTICE: &str = "lastcall/notice";
pub const ACK: &str = "lastcall/ack";
/// The controller's answer about single pods, as [`Holds`].
pub const HOLDS: &str = "lastcall/holds";
/// The agent's list of what the cloud has announced, as [`ComingEvents`].
pub const EVENTS: &str = "lastcall/events";
/// The controller's answer to an event that asks for a turn, as [`Turn`].
pub const TURN: &str = "lastcall/turn";
/// The annotation by which the controller records on a pod that it has released it from its ReplicaSet.
pub const RELEASED: &str = "lastcall/released";
/// The annotations by which the controller tells a pod with `lastcall/notify` of the notice.
pub const POD_REASON: &str = "lastcall/reason";
pub const POD_DEADLINE: &str = "lastcall/deadline";
/// The VM behind a Node, as a [`KnownVm`].
pub const VM: &str = "lastcall/vm";
/// The record of a [`Fence`].
pub const FENCE: &str = "lastcall/fence";
/// The annotation on the controller's Lease that lists what keeps the leader from fencing.
pub const FENCE_PROBLEMS: &str = "lastcall/fence-problems";
/// The annotation on the same Lease that lists what the leader's Azure identity lacks for `adminState`.
pub const AZURE_PROBLEMS: &str = "lastcall/azure-problems";
/// The label by which Kubernetes keeps a Node out of its Services' load balancers.
pub const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The field manager under which marks are written, so that `managedFields` says whose they are.
pub const FIELD_MANAGER: &str = "lastcall";
/// The label that names a Node's physical host.
pub const HOST_ID: &str = "topology.scs.community/host-id";
/// JSON with `hostId`, `time` and `eventId`: the VM has left the host that `hostId` names.
pub const HOST_MOVED: &str = "lastcall/host-moved";
/// The event id of an advisory. A node has at most one, however many sources tell of it.
pub const ADVISORY_ID: &str = "advisory";
/// The ack's id for a Node that is marked but has no notice.
pub const MANUAL_ID: &str = "manual";

/// How long after its deadline the notice of a simulation or a rehearsal expires.
pub const SYNTHETIC_LINGER: std::time::Duration = std::time::Duration::from_secs(60);

/// lastcall's own pods carry `APP_LABEL: lastcall` and `COMPONENT_LABEL: agent` or `controller`.
pub const APP_LABEL: &str = "app.kubernetes.io/name";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
