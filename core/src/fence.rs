//! Frees the pods and disks of a node whose VM is proven off. docs/recovery.md has the rules.
//!
//! | File | Rule |
//! |---|---|
//! | `proof` | What counts as proof that a VM is off. Nothing is taken from a node without it |
//! | `identity` | Which VM is behind a Node |
//! | `heartbeat` | How long a node has been silent |
//! | `suspicion` | When the cloud is asked |
//! | `read_limit` | How often the cloud may be asked |
//! | `fence_limit` | How many fences may begin in a minute |
//! | `steps` | The order of a fence's writes |
//! | `pods` | Which pods are removed, and which only leave their endpoints |
//! | `recovery` | When each pod was back |
//! | `lift` | When a fence is lifted, and what goes with it |
//!
//! `watched_node` applies the rules to one node, and [`Fencer`] to all.

mod fence_limit;
mod fencer;
mod heartbeat;
mod identity;
mod lift;
mod messages;
mod pods;
mod proof;
mod queue;
mod read_limit;
mod recovery;
mod steps;
mod suspicion;
mod vm;
mod watched_node;

pub use fence_limit::FENCES_A_MINUTE;
pub use fencer::{Fencer, Status};
pub use heartbeat::Heartbeat;
pub use identity::known_vm;
pub use lift::{has_returned, lift};
pub use messages::{Action, Call, Input, Observation, Reply, Request};
pub use pods::{Lookup, Pod, Removal, Toleration};
pub use proof::STALEST_REPLY;
pub use vm::{Power, ReadError, Vm, VmReport};
