//! Which units are started again and which commands are undone after a drain: last first, one at a time.

use crate::action::{Action, Observation, Step};
use crate::protocol::Ending;
use crate::task::{Task, TaskKind};

#[derive(Clone, Debug, Default)]
pub struct UndoStack {
    /// The tasks to undo, oldest first.
    entries: Vec<Entry>,
    /// A name for each run of a task that has not ended. A run can outlast its drain.
    running: Vec<String>,
    in_flight: bool,
    /// The id of the last notice whose tasks were taken over.
    inherited_from: Option<String>,
}

#[derive(Clone, Debug)]
struct Entry {
    name: String,
    need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Certain,
    /// The unit is being stopped, and may turn out not to have been running.
    IfWasActive,
}

impl UndoStack {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight
    }

    /// The names for the notice, oldest first.
    pub fn names(&self) -> Vec<String> {
        self.entries.iter().map(|e| e.name.clone()).collect()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn on_task_started(&mut self, task: &Task) {
        self.running.push(task.name.clone());
        if task.can_be_undone() && !self.entries.iter().any(|e| e.name == task.name) {
            self.entries.push(Entry {
                name: task.name.clone(),
                need: match task.kind {
                    TaskKind::Unit => Need::IfWasActive,
                    TaskKind::Command(_) => Need::Certain,
                },
            });
        }
    }

    /// Returns whether this was the task's last run that was still going.
    pub fn on_task_ended(&mut self, name: &str, ending: Ending) -> bool {
        if let Some(index) = self.running.iter().position(|task| task == name) {
            self.running.remove(index);
        }
        let was_last = !self.running.iter().any(|task| task == name);
        if let Some(index) = self.entries.iter().position(|entry| entry.name == name) {
            if ending != Ending::Idle {
                self.entries[index].need = Need::Certain;
            } else if was_last && self.entries[index].need == Need::IfWasActive {
                self.entries.remove(index);
            }
        }
        was_last
    }

    /// Takes over the tasks that the notice with this id lists. They were run before any of ours.
    pub fn inherit(&mut self, notice_id: &str, names: &[String]) {
        if self.inherited_from.as_deref() == Some(notice_id) {
            return;
        }
        self.inherited_from = Some(notice_id.into());
        self.entries.retain(|entry| !names.contains(&entry.name));
        let inherited = names.iter().map(|name| Entry {
            name: name.clone(),
            need: Need::Certain,
        });
        self.entries.splice(..0, inherited);
    }

    /// Starts the next undo. Only a task that is among `known` can be undone.
    pub fn poll(&mut self, step: &mut Step, known: &[Task]) {
        while !self.in_flight
            && let Some(entry) = self.entries.last()
            && entry.need == Need::Certain
        {
            if let Some(task) = known.iter().find(|task| task.name == entry.name) {
                self.in_flight = true;
                step.act(Action::Undo(task.clone()));
            } else {
                step.emit(Observation::CannotUndo(entry.name.clone()));
                self.entries.pop();
            }
        }
    }

    /// The task stays on the stack if it `is_still_needed`.
    pub fn on_undo_ended(&mut self, name: &str, is_still_needed: bool) {
        self.in_flight = false;
        if !is_still_needed {
            self.entries.retain(|entry| entry.name != name);
        }
    }
}
