//! What the controller asks its executor to do.

use std::collections::BTreeSet;

use crate::balancer::{Call, Output, Scope};
use crate::protocol::{Ack, Edit};
use crate::reconciler::{Observation, Ticket};
use crate::record::{Record, Stage};
use crate::replace;
use crate::topology::TurnCheck;

/// Something to carry out.
#[derive(Clone, Debug)]
pub enum Action {
    /// Patch a Node, and answer with `Input::Patched`.
    Patch {
        ticket: Ticket,
        node: String,
        patch: Patch,
    },
    /// Call Resource Manager, and answer with `Input::Azure`.
    Azure(Ticket, Call),
    /// Check the Azure identity's rights. The scopes in which it needs them have changed.
    CheckRights(BTreeSet<Scope>),
    /// Read or change workloads, and answer with `Input::Replace`.
    Replace(replace::Request),
    /// Put a turn to the topology rules, and answer with `Input::Turns`.
    CheckTurn(TurnCheck),
    /// Send a notice's record to the log and the webhooks.
    Report(Stage, Box<Record>),
    Observe(Observation),
}

impl From<Output> for Action {
    fn from(output: Output) -> Self {
        match output {
            Output::Call(ticket, call) => Self::Azure(ticket, call),
            Output::CheckRights(scopes) => Self::CheckRights(scopes),
            Output::Observe(observation) => Self::Observe(observation),
        }
    }
}

impl From<replace::Output> for Action {
    fn from(output: replace::Output) -> Self {
        match output {
            replace::Output::Request(request) => Self::Replace(request),
            replace::Output::Observe(observation) => Self::Observe(observation),
        }
    }
}

/// A change to a Node.
#[derive(Clone, Debug)]
pub enum Patch {
    /// Sets or clears the ack. The UID is its only precondition: the ack has one writer and names
    /// its notice, and a `resourceVersion` would keep losing to an agent's progress reports.
    Ack { uid: String, ack: Option<Ack> },
    /// Changes the notice and its marks.
    Edit(Box<Edit>),
}
