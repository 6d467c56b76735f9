//! What an agent is told once, when it starts.

use crate::protocol::Notice;

#[derive(Clone, Debug, Default)]
pub struct AgentOptions {
    /// A value that changes with each boot of the machine.
    pub boot_id: String,
    /// The machine has no Kubernetes, and a state file stands in for the Node.
    pub standalone: bool,
    pub mode: Mode,
    /// The seed for drain ids.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Live,
    /// The agent runs one drain on a synthetic warning, restores the node and exits.
    Simulation,
    /// The agent changes nothing, and reports what it would have done.
    DryRun,
}

impl AgentOptions {
    /// A simulation against a cluster may be running on a laptop, whose units are not the node's.
    pub(super) fn runs_tasks(&self) -> bool {
        self.standalone || self.mode != Mode::Simulation
    }

    pub(super) fn is_this_boot(&self, notice: &Notice) -> bool {
        notice.boot_id.as_ref() == Some(&self.boot_id)
    }
}
