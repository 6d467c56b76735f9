//! Which units are started again and which commands are undone after a drain.
//!
//! Undos go last first and one at a time. One that fails is tried again after the others, with a
//! growing pause, until it works or a person gives it up.

mod inherit;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::input::UndoResult;
use crate::action::{Action, Observation, Step};
use crate::journal::{Journal, TaskRun};
use crate::protocol::{Ending, Node, Notice};
use crate::task::{Environment, Task, same_command};
use crate::time::Moment;

/// Any shorter, and the retries would trip systemd's default limit of five starts in 10 s.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct UndoStack {
    /// The tasks to undo, oldest first.
    entries: Vec<Entry>,
    /// A name for each run of a task that has not ended. A run can outlast its drain.
    running: Vec<String>,
    in_flight: Option<InFlight>,
    journal: Journal,
    /// This still explains an older notice once a new run has taken the place of a settled one.
    journal_as_read: Journal,
    /// The journal of the other process that may share the state directory.
    neighbour: Journal,
    /// The last notice whose tasks were taken over.
    inherited: Option<Notice>,
    /// This agent has run or taken over tasks, so the journal is its own to clear.
    owns_journal: bool,
    /// The version of the Node on which a notice was last seen, outside a drain.
    notice_seen_on: Option<Node>,
    /// The resource version from which this agent last tried to remove a notice itself.
    own_removal_from: Option<String>,
}

#[derive(Clone, Debug)]
struct Entry {
    run: TaskRun,
    need: Need,
    failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Certain,
    /// The unit is being stopped, and may turn out not to have been running.
    IfWasActive,
    /// A notice names the task and no journal has it, so the config's task stands in.
    ByName,
}

#[derive(Clone, Debug)]
struct Failure {
    error: String,
    pause: Duration,
    retry_at: Moment,
}

#[derive(Clone, Debug)]
struct InFlight {
    run: TaskRun,
    is_retry: bool,
    /// A drain that began meanwhile has run the task again.
    ran_again: bool,
}

impl UndoStack {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether an undo is on its first try. An exit waits for that, but not for a retry.
    pub fn is_busy(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|undo| !undo.is_retry)
    }

    /// Whether some undo has yet to end its first try.
    pub fn has_untried(&self) -> bool {
        self.entries.iter().any(|entry| entry.failure.is_none())
    }

    /// Whether there are undos left, and each of them has failed.
    pub fn only_failures_remain(&self) -> bool {
        !self.is_empty() && !self.has_untried()
    }

    /// The name and the last error of each undo that has failed and has not worked since.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries
            .iter()
            .filter_map(|entry| Some((&*entry.run.name, &*entry.failure.as_ref()?.error)))
    }

    pub fn in_flight(&self) -> Option<&TaskRun> {
        self.in_flight.as_ref().map(|undo| &undo.run)
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// The names for the notice, oldest first.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for entry in &self.entries {
            if !names.contains(&entry.run.name) {
                names.push(entry.run.name.clone());
            }
        }
        names
    }

    /// Leaves the undos to another process, which finds them in the journal.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.owns_journal = false;
    }

    pub fn on_task_started(&mut self, task: &Task, drain_id: &str, environment: Environment) {
        self.running.push(task.name.clone());
        self.owns_journal = true;
        let mut run = TaskRun::new(task, environment);
        if let Some(undo) = &mut self.in_flight {
            undo.ran_again |= undo.run.is_same_task(&run);
        }
        let earlier = self.position(&run);
        if let Some(index) = earlier {
            run.carry_over(&self.entries[index].run);
        }
        run.add_drain(drain_id);
        let need = match earlier {
            Some(index) if self.entries[index].need == Need::IfWasActive => Need::IfWasActive,
            None if run.is_unit() => Need::IfWasActive,
            _ => Need::Certain,
        };
        match earlier {
            // The config has lost the undo that the earlier run still needs.
            Some(_) if run.settled => return,
            Some(index) => self.entries[index] = Entry::new(run.clone(), need),
            None if run.settled => {}
            None => self.entries.push(Entry::new(run.clone(), need)),
        }
        self.journal.put(&run);
        self.keep_in_order(&run);
    }

    /// Moves a task that has just been started behind all those that start before it. An earlier drain
    /// may have left it further down, in the stack or in the journal.
    fn keep_in_order(&mut self, run: &TaskRun) {
        let starts_before = |entry: &Entry| entry.run.starts_before(run);
        if let Some(index) = self.position(run)
            && let Some(last) = self.entries.iter().rposition(starts_before)
            && index < last
        {
            self.entries[index..=last].rotate_left(1);
        }
        self.journal.keep_in_order(run);
    }

    /// Notes that the notice with this id lists everything that is still to be undone.
    pub fn on_listed_in(&mut self, notice_id: &str) {
        for entry in &mut self.entries {
            if entry.need != Need::ByName && entry.run.add_drain(notice_id) {
                self.journal.put(&entry.run);
            }
        }
    }

    pub fn on_dependents_found(&mut self, unit: &str, dependents: Vec<String>) {
        if let Some(entry) = self.entries.iter_mut().find(|e| e.run.name == unit) {
            for dependent in dependents {
                if !entry.run.dependents.contains(&dependent) {
                    entry.run.dependents.push(dependent);
                }
            }
            self.journal.put(&entry.run);
        }
    }

    /// Returns whether this was the task's last run that was still going.
    pub fn on_task_ended(&mut self, name: &str, ending: Ending) -> bool {
        if let Some(index) = self.running.iter().position(|task| task == name) {
            self.running.remove(index);
        }
        let was_last = !self.running.iter().any(|task| task == name);
        let is_undecided = |e: &Entry| e.run.name == name && e.need == Need::IfWasActive;
        if let Some(index) = self.entries.iter().position(is_undecided) {
            if ending != Ending::Idle {
                self.entries[index].need = Need::Certain;
            } else if was_last {
                self.settle(index);
            }
        }
        was_last
    }

    /// Follows the Node outside a drain. A person who removes the notice gives up the failed undos.
    pub fn on_node(&mut self, step: &mut Step, node: &Node) {
        if !node.notice.is_absent() {
            self.notice_seen_on = Some(node.version());
            return;
        }
        // A list can show the Node as it was before the notice.
        if matches!(&self.notice_seen_on, Some(seen_on) if node.is_older_than(seen_on)) {
            return;
        }
        let seen_on = self.notice_seen_on.take();
        let is_a_persons_doing = |seen_on: Node| {
            seen_on.uid == node.uid && Some(seen_on.resource_version) != self.own_removal_from
        };
        if seen_on.is_some_and(is_a_persons_doing) {
            while let Some(index) = self.entries.iter().position(|e| e.failure.is_some()) {
                let name = self.entries[index].run.name.clone();
                step.emit(Observation::UndoGivenUp(name));
                self.settle(index);
            }
        }
        if self.is_empty() && std::mem::take(&mut self.owns_journal) {
            self.journal = Journal::default();
            if let Some(inherited) = &mut self.inherited {
                inherited.added.tasks.clear();
            }
        }
    }

    /// A removal that has timed out can still take effect, after a later drain's undo has failed.
    pub fn on_own_removal(&mut self, node: &Node) {
        self.own_removal_from = Some(node.resource_version.clone());
    }

    /// Keeps the failed undos even if the notice that was last seen is removed.
    pub fn outlast_notice(&mut self) {
        self.notice_seen_on = None;
    }

    /// Starts the next undo. `config` may have a corrected `undo` for a retry.
    pub fn poll(&mut self, step: &mut Step, config: &[Task], may_retry: bool) {
        while self.in_flight.is_none()
            && let Some(index) = self.next_due(step, may_retry)
        {
            let entry = &mut self.entries[index];
            let is_retry = entry.failure.is_some();
            if is_retry && let Some(task) = same_command(config, &entry.run.name, &entry.run.run) {
                let undo = task.command().map(|command| command.undo.clone());
                entry.run.undo = undo.unwrap_or_default();
            }
            let task = entry.run.task();
            if task.can_be_undone() {
                self.in_flight = Some(InFlight {
                    run: entry.run.clone(),
                    is_retry,
                    ran_again: false,
                });
                step.act(Action::Undo(task));
            } else {
                step.emit(Observation::UndoGivenUp(task.name));
                self.settle(index);
            }
        }
    }

    /// The last entry that has not been tried, or else the retry that has been due for longest.
    fn next_due(&self, step: &mut Step, may_retry: bool) -> Option<usize> {
        if let Some(index) = self.entries.iter().rposition(|e| e.failure.is_none()) {
            // A unit's start must not overtake its stop. The loop orders the commands.
            let run = &self.entries[index].run;
            let is_stopping = run.is_unit() && self.running.contains(&run.name);
            return (!is_stopping).then_some(index);
        }
        let entries = self.entries.iter().enumerate().rev();
        let (index, retry_at) = entries
            .filter_map(|(index, entry)| Some((index, entry.failure.as_ref()?.retry_at)))
            .min_by_key(|(_, retry_at)| *retry_at)?;
        (may_retry && step.reached(retry_at)).then_some(index)
    }

    /// Takes in the result of the undo in flight. A failure is reported only if its error is new.
    pub fn on_undo_ended(&mut self, now: Moment, result: UndoResult) -> Option<Observation> {
        let undo = self.in_flight.take().filter(|undo| !undo.ran_again)?;
        let index = self.position(&undo.run)?;
        match result {
            UndoResult::Done => {
                self.entries[index].run.undone = true;
                self.settle(index);
            }
            UndoResult::Interrupted => {}
            UndoResult::Failed(error) => {
                let last = self.entries[index].failure.take();
                let doubled = last.as_ref().map(|last| last.pause * 2);
                let pause = doubled.unwrap_or(FIRST_PAUSE).min(LONGEST_PAUSE);
                self.entries[index].failure = Some(Failure {
                    error: error.clone(),
                    pause,
                    retry_at: now + pause,
                });
                if last.is_none_or(|last| last.error != error) {
                    let name = undo.run.name;
                    return Some(Observation::UndoFailed { name, error });
                }
            }
        }
        None
    }

    /// Ends the pauses, because new settings may have corrected an undo.
    pub fn retry_now(&mut self) {
        for failure in self.entries.iter_mut().filter_map(|e| e.failure.as_mut()) {
            failure.retry_at = Moment::default();
        }
    }

    fn position(&self, run: &TaskRun) -> Option<usize> {
        self.entries.iter().position(|e| e.run.is_same_task(run))
    }

    /// Takes an entry off the stack for good.
    fn settle(&mut self, index: usize) {
        let mut entry = self.entries.remove(index);
        if entry.need != Need::ByName {
            entry.run.settled = true;
            self.journal.put(&entry.run);
        }
    }
}

impl Entry {
    fn new(run: TaskRun, need: Need) -> Self {
        Self {
            run,
            need,
            failure: None,
        }
    }
}
