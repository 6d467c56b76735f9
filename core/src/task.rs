//! The units and commands of a phase.

use crate::config::{Command, Settings};
use crate::protocol::ItemKind;
use crate::text::clip;

/// A systemd unit to stop, or a command to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The name is stored in the notice, where it only identifies the task. Nothing that is read
    /// from a notice is ever run.
    pub name: String,
    pub phase: usize,
    pub kind: TaskKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TaskKind {
    Unit,
    Command(Command),
}

impl Task {
    pub fn item_kind(&self) -> ItemKind {
        match self.kind {
            TaskKind::Unit => ItemKind::Unit,
            TaskKind::Command(_) => ItemKind::Command,
        }
    }

    pub fn can_be_undone(&self) -> bool {
        match &self.kind {
            TaskKind::Unit => true,
            TaskKind::Command(command) => !command.undo.is_empty(),
        }
    }
}

/// Every task of `settings`, in the order written.
pub fn tasks(settings: &Settings) -> Vec<Task> {
    let mut all = Vec::new();
    for (index, phase) in settings.phases.iter().enumerate() {
        let units = phase
            .units
            .iter()
            .map(|unit| (unit.clone(), TaskKind::Unit));
        // Arguments may hold secrets, so the name has only the program.
        let commands = phase.commands.iter().zip(1..).map(|(command, number)| {
            let program = command.run.first().and_then(|path| path.rsplit('/').next());
            let name = format!(
                "{}#{number}:{}",
                phase.name,
                clip(program.unwrap_or(""), 64)
            );
            (name, TaskKind::Command(command.clone()))
        });
        all.extend(units.chain(commands).map(|(name, kind)| Task {
            name,
            phase: index,
            kind,
        }));
    }
    all
}
