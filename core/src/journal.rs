//! The journal: the units and commands that a drain really ran, so that a later agent can undo
//! them whatever has become of the config.
//!
//! Arguments may hold secrets, and whoever can write them can run anything as root. So the journal
//! is kept only in the state directory, and a name in a notice only picks one of its entries.

use serde::{Deserialize, Serialize};

use crate::config::Command;
use crate::task::{Environment, Task, TaskKind};

/// The limit on the journal's file. A config of the largest size fits several times over.
pub const MAX_BYTES: usize = 4 * 1024 * 1024;
const VERSION: u32 = 1;
/// The notice on the Node can be a few drains behind, if writes to it fail.
const DRAINS_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    v: u32,
    runs: Vec<TaskRun>,
}

/// A unit that was stopped, or a command that was run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRun {
    pub name: String,
    phase: usize,
    /// The ids of the notices whose `name` means this run. An undo can outlast its drain.
    drains: Vec<String>,
    /// The command's argv. A unit has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undo: Vec<String>,
    #[serde(default, skip_serializing_if = "Environment::is_empty")]
    pub environment: Environment,
    /// The active units that systemd stopped together with this unit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependents: Vec<String>,
    /// Nothing is left to undo. The entry stays, because the notice may still name it.
    #[serde(default)]
    pub settled: bool,
    /// The run was settled by an undo that worked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
}

impl TaskRun {
    pub(crate) fn new(task: &Task, environment: Environment) -> Self {
        let command = task.command();
        Self {
            name: task.name.clone(),
            phase: task.phase,
            drains: Vec::new(),
            run: command.map(|c| c.run.clone()).unwrap_or_default(),
            undo: command.map(|c| c.undo.clone()).unwrap_or_default(),
            environment: command.map(|_| environment).unwrap_or_default(),
            dependents: Vec::new(),
            settled: !task.can_be_undone(),
            undone: false,
        }
    }

    pub fn task(&self) -> Task {
        let kind = if self.is_unit() {
            TaskKind::Unit
        } else {
            TaskKind::Command(Command {
                run: self.run.clone(),
                undo: self.undo.clone(),
            })
        };
        Task {
            name: self.name.clone(),
            phase: self.phase,
            kind,
        }
    }

    pub(crate) fn is_unit(&self) -> bool {
        self.run.is_empty()
    }

    /// Whether both are runs of one task. After a config edit, two tasks can share a name.
    pub(crate) fn is_same_task(&self, other: &Self) -> bool {
        self.name == other.name && self.run == other.run
    }

    /// Whether a drain starts this task before `other`. In each phase the units come first.
    pub(crate) fn starts_before(&self, other: &Self) -> bool {
        (self.phase, !self.is_unit()) < (other.phase, !other.is_unit())
    }

    /// Notes that the notice with this id lists the run. Returns whether that is new.
    pub(crate) fn add_drain(&mut self, id: &str) -> bool {
        if self.belongs_to(id) {
            return false;
        }
        if self.drains.len() >= DRAINS_KEPT {
            self.drains.remove(0);
        }
        self.drains.push(id.to_owned());
        true
    }

    /// Keeps what still holds of an earlier run of the same task, which has not been undone.
    pub(crate) fn carry_over(&mut self, earlier: &Self) {
        self.drains.clone_from(&earlier.drains);
        self.dependents.clone_from(&earlier.dependents);
    }

    fn belongs_to(&self, notice_id: &str) -> bool {
        self.drains.iter().any(|id| id == notice_id)
    }
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            v: VERSION,
            runs: Vec::new(),
        }
    }
}

impl Journal {
    /// Reads the journal's file. The error never quotes the file, which may hold secrets.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_BYTES {
            return Err(format!("it is longer than {} KiB", MAX_BYTES / 1024));
        }
        let journal: Self = serde_json::from_slice(bytes)
            .map_err(|error| format!("it is damaged at column {}", error.column()))?;
        if journal.v != VERSION {
            return Err(format!("it has version {}, not {VERSION}", journal.v));
        }
        Ok(journal)
    }

    /// The runs, oldest first.
    pub fn runs(&self) -> &[TaskRun] {
        &self.runs
    }

    /// The runs that `name` stands for in the notice with this id, oldest first.
    pub(crate) fn find(&self, notice_id: &str, name: &str) -> Vec<TaskRun> {
        let is_meant = |run: &&TaskRun| run.name == name && run.belongs_to(notice_id);
        self.runs.iter().filter(is_meant).cloned().collect()
    }

    /// Adds a run, in place of any earlier run of the same task. If that one was settled, the new run
    /// comes last, as it does on the undo stack.
    pub(crate) fn put(&mut self, run: &TaskRun) {
        self.runs
            .retain(|old| !(old.is_same_task(run) && old.settled && !run.settled));
        match self.runs.iter_mut().find(|old| old.is_same_task(run)) {
            Some(old) => old.clone_from(run),
            None => self.runs.push(run.clone()),
        }
    }

    /// Moves a run behind the runs of all the tasks that start before it.
    pub(crate) fn keep_in_order(&mut self, run: &TaskRun) {
        if let Some(index) = self.runs.iter().position(|old| old.is_same_task(run))
            && let Some(last) = self.runs.iter().rposition(|old| old.starts_before(run))
            && index < last
        {
            self.runs[index..=last].rotate_left(1);
        }
    }

    /// Puts the runs of an earlier agent before those of this one.
    pub(crate) fn prepend(&mut self, earlier: Self) {
        for run in std::mem::replace(self, earlier).runs {
            self.put(&run);
        }
    }
}
