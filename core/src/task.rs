//! The units and commands of a phase.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Command, Settings};
use crate::protocol::{ItemKind, Notice};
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

    pub fn command(&self) -> Option<&Command> {
        match &self.kind {
            TaskKind::Unit => None,
            TaskKind::Command(command) => Some(command),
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

/// The variables that lastcall adds to the environment of a command and of its undo.
pub type Environment = BTreeMap<String, String>;

/// What a command is told of the drain. `event_id` is the event whose deadline counts.
pub fn environment(notice: &Notice, event_id: Option<&str>) -> Environment {
    // A NUL from outside would keep the command from starting.
    let id = event_id.unwrap_or(&notice.id).replace('\0', "");
    let variables = [
        ("LASTCALL_EVENT_TYPE", notice.reason.event_type().into()),
        ("LASTCALL_EVENT_ID", id),
        ("LASTCALL_SOURCE", notice.source.to_string()),
        ("LASTCALL_DEADLINE", format!("{:.0}", notice.deadline)),
    ];
    Environment::from(variables.map(|(name, value)| (name.to_owned(), value)))
}

/// Finds the command that runs exactly `run`: the one still called `name`, or else the only one.
pub(crate) fn same_command<'a>(tasks: &'a [Task], name: &str, run: &[String]) -> Option<&'a Task> {
    let runs_it = |task: &&Task| task.command().is_some_and(|command| command.run == run);
    let candidates: Vec<_> = tasks.iter().filter(runs_it).collect();
    match candidates[..] {
        [only] => Some(only),
        _ => candidates.into_iter().find(|task| task.name == name),
    }
}

/// Whether the command that `notice` calls `name` may be another one in `tasks`.
///
/// A name holds a phase, a position and a program. If the phase has gained or lost a command with
/// that program since the notice was written, then the positions may have shifted.
pub(crate) fn may_have_moved(tasks: &[Task], notice: &Notice, name: &str) -> bool {
    fn phase_and_program(name: &str) -> Option<(&str, &str)> {
        let (phase, rest) = name.split_once('#')?;
        Some((phase, rest.split_once(':')?.1))
    }
    let Some(progress) = notice.progress.as_ref().filter(|p| p.omitted == 0) else {
        return false;
    };
    let is_alike = |other: &&str| phase_and_program(other) == phase_and_program(name);
    let recorded = progress.items.iter();
    let recorded = recorded.filter(|item| item.kind == ItemKind::Command);
    let before: BTreeSet<_> = recorded.map(|item| &*item.name).filter(is_alike).collect();
    let now: BTreeSet<_> = tasks.iter().map(|t| &*t.name).filter(is_alike).collect();
    before.contains(name) && before != now
}
