//! Every decision of the controller.
//!
//! [`ControllerState`] keeps one cache of the Nodes, and runs small reconcilers over it:
//!
//! | Reconciler | Job |
//! |---|---|
//! | `crate::balancer` | Takes marked nodes out of their load balancers, and decides each ack |
//! | `crate::replace` | Starts replacements for the pods of draining nodes, and says which pods should wait |
//! | `crate::turns` | Says which nodes may go early, and why the others wait |
//! | `ack_writer` | Writes each ack to its Node, and clears it afterwards |
//! | `notice_expiry` | Removes a notice that has expired |
//! | `preemption_event` | Writes a notice for AKS's `PreemptScheduled` Event |
//! | `notice_log` | Reports the start and the end of each notice |
//! | `impact_log` | Measures who each notice hurt, and reports that after its end |
//!
//! To add one, give it a file, a type with a `reconcile` method, and a field in `ControllerState`.
//! A reconciler that looks at the whole cluster is called from `poll` and names its next time in
//! `wake_at`. One that patches a single Node is called from `reconcile_node`.

mod ack_writer;
mod action;
pub mod election;
mod impact_log;
mod input;
mod node_cache;
mod notice_expiry;
mod notice_log;
mod patch_queue;
mod preemption_event;
mod state;
#[cfg(test)]
mod tests;
mod tracked_node;

pub use action::{Action, Patch};
pub use input::{Input, Patched};
pub use notice_log::Ledger;
pub use preemption_event::Preemption;
pub use state::{ControllerState, Status};

pub use crate::balancer::{Call, Reply, Role, Services};
pub use crate::reconciler::{NodeRef, Observation, PodRef, PodStep, Ticket};
