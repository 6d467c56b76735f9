//! Everything that the agent's loop can tell the decisions.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Settings;
use crate::journal::Journal;
use crate::pod::{Answer, Pdb, Pod, Selection, Verb};
use crate::protocol::{Ending, Node, Reason};
use crate::warning::{Shutdown, Warnings};

#[derive(Clone, Debug)]
pub enum Input {
    /// New settings, which take effect once no drain is under way.
    Settings(Arc<Settings>),
    /// A good reply from the cloud. A bad reply is no news, and so gives no input.
    Warnings(Warnings),
    Shutdown(Shutdown),
    /// Starts a simulated drain with this much notice.
    Simulate {
        reason: Reason,
        notice: Duration,
    },
    /// The process has been told to stop. Unless `at_once`, it finishes its drain first.
    Stop {
        at_once: bool,
    },

    /// The Node as a list shows it, which overrules whatever was known. `None` means that there is
    /// no such Node.
    NodeListed(Option<Node>),
    /// The Node as the watch shows it, which may be older than what is known.
    Node(Node),
    /// What a request found in place of the Node with this UID: a later state, another Node, or none.
    NodeInPlaceOf {
        uid: String,
        found: Option<Node>,
    },
    /// The result of a write to the Node.
    Written(Result<Node, WriteError>),
    /// The result of an `Action::Announce`.
    Announced(Result<Node, WriteError>),

    PodsListed(Vec<Pod>),
    Pod(Pod),
    /// A pod has left the API. This is its last state.
    PodDeleted(Pod),
    /// The pods cannot be read, for this reason.
    PodsUnknown(String),
    /// The processes of the pod with this UID are gone, though the API does not say so yet.
    PodExited(String),
    /// The pods behind `LoadBalancer` Services with `externalTrafficPolicy: Local`.
    Serving(Vec<Selection>),
    /// The PodDisruptionBudgets that were asked for, if they could be read.
    Pdbs(Vec<Pdb>),
    /// The volume behind a claim. There is no handle if the lookup failed.
    Claim {
        claim: String,
        handle: Option<String>,
    },
    /// The result of an eviction or a delete.
    Answered {
        uid: String,
        verb: Verb,
        answer: Answer,
    },
    /// The result of a write to the readiness of the pod with this UID.
    ReadinessWritten {
        uid: String,
        answer: Answer,
    },

    /// How long systemd gives this unit to stop.
    UnitTimeout {
        unit: String,
        limit: Duration,
    },
    /// A unit has stopped, or a command has ended. The note says what went wrong, if anything did.
    TaskEnded {
        name: String,
        ending: Ending,
        note: Option<String>,
    },
    /// The active units that systemd will stop together with this unit.
    DependentsFound {
        unit: String,
        dependents: Vec<String>,
    },
    /// A journal from the state directory. The service and a simulation each have their own.
    JournalRead {
        journal: Journal,
        is_own: bool,
    },
    UndoEnded {
        name: String,
        result: UndoResult,
    },
    ApprovalEnded {
        id: String,
        accepted: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum WriteError {
    /// The Node has changed since the edit was worked out.
    Conflict,
    /// The API server does not allow this edit.
    Refused(String),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UndoResult {
    Done,
    Failed(String),
    /// A new drain cut the undo short, so it is tried again afterwards.
    Interrupted,
}
