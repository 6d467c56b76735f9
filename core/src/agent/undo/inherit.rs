//! What the names in an earlier agent's notice stand for: a run in a journal, or else a task of the
//! config. Nothing else in a notice is ever run.

use super::{Entry, Need, UndoStack};
use crate::journal::{Journal, TaskRun};
use crate::protocol::{ItemKind, Notice};
use crate::task::{Task, environment, may_have_moved, same_command};

impl UndoStack {
    /// Takes in a journal from the disk. On a slow disk it can come after the notice that needs it.
    pub fn on_journal_read(&mut self, journal: Journal, is_own: bool) {
        if is_own {
            self.journal_as_read = journal.clone();
            self.journal.prepend(journal);
        } else {
            self.neighbour = journal;
        }
        let Some(notice) = self.inherited.clone().filter(|_| self.owns_journal) else {
            return;
        };
        for name in notice.added.tasks.iter().rev() {
            let runs = self.recorded(&notice.id, name);
            if !runs.is_empty() {
                self.entries
                    .retain(|entry| entry.need != Need::ByName || entry.run.name != *name);
            }
            for run in runs.into_iter().rev() {
                if self.position(&run).is_none() {
                    self.take_over(run, Need::Certain);
                }
            }
        }
    }

    /// Takes over the tasks that `notice` lists. They were run before any of ours. A task that no
    /// journal has is looked up in `config`. Returns the names that nothing safely explains.
    pub fn inherit(&mut self, notice: &Notice, config: &[Task]) -> Vec<String> {
        if self.inherited.as_ref().is_some_and(|n| n.id == notice.id) {
            return Vec::new();
        }
        self.inherited = Some(notice.clone());
        self.owns_journal = true;
        let mut unknown = Vec::new();
        for name in notice.added.tasks.iter().rev() {
            let runs = self.recorded(&notice.id, name);
            if runs.is_empty() && self.journal_as_read.find(&notice.id, name).is_empty() {
                let task = config.iter().find(|task| task.name == *name);
                match task.filter(|_| !may_have_moved(config, notice, name)) {
                    Some(task) => {
                        let event_id = notice.event_ids.first().map(String::as_str);
                        let run = TaskRun::new(task, environment(notice, event_id));
                        self.take_over(run, Need::ByName);
                    }
                    None => unknown.push(name.clone()),
                }
            }
            for run in runs.into_iter().rev() {
                match self.place_by_journal(&run) {
                    Some(index) => self.entries[index].need = Need::Certain,
                    None => self.take_over(run, Need::Certain),
                }
            }
        }
        unknown
    }

    /// The journal is saved before each run, so it knows the order better than a notice that lags.
    fn place_by_journal(&self, run: &TaskRun) -> Option<usize> {
        let is_in_journal = !run.settled && self.journal.runs().contains(run);
        let index = self.position(run).filter(|_| is_in_journal)?;
        (self.entries[index].need != Need::ByName).then_some(index)
    }

    /// The runs in this agent's own journal that are still to be undone, and that it has not taken
    /// over. No notice need list them: it may never have been written, or may have been removed.
    pub fn left_behind(&self) -> impl DoubleEndedIterator<Item = &TaskRun> {
        let runs = self.journal.runs().iter();
        runs.filter(|run| !run.settled && self.position(run).is_none())
    }

    pub fn take_over_left_behind(&mut self) {
        let runs: Vec<_> = self.left_behind().rev().cloned().collect();
        for run in runs {
            self.owns_journal = true;
            self.take_over(run, Need::Certain);
        }
    }

    /// Puts an earlier agent's run at the bottom of the stack.
    fn take_over(&mut self, run: TaskRun, need: Need) {
        if run.settled {
            return;
        }
        if let Some(index) = self.position(&run) {
            let own = &mut self.entries[index];
            // The notice can be several drains old, and its run long undone. A mere name therefore
            // does not move a run whose place is known.
            if need == Need::ByName && own.need != Need::ByName {
                own.need = Need::Certain;
                return;
            }
            self.entries.remove(index);
        }
        if need == Need::Certain {
            self.journal.put(&run);
        }
        self.entries.insert(0, Entry::new(run, need));
    }

    /// `notice` with each command under the name that it has in `config`, and without the commands
    /// that `config` has lost, or the tasks whose undo has begun since. A resumed drain then skips
    /// only what has really been run, and still has its effect.
    pub fn with_present_names(&self, notice: &Notice, config: &[Task]) -> Notice {
        let present_name = |name: &str| match self.recorded(&notice.id, name).last() {
            Some(run) => same_command(config, name, &run.run).map(|task| task.name.clone()),
            None => (!may_have_moved(config, notice, name)).then(|| name.to_owned()),
        };
        let mut renamed = notice.clone();
        if let Some(progress) = &mut renamed.progress {
            progress.items.retain_mut(|item| {
                if self.was_undone(&notice.id, &item.name) {
                    return false;
                }
                if item.kind != ItemKind::Command {
                    return true;
                }
                let name = present_name(&item.name).filter(|_| item.ending.is_some());
                name.map(|name| item.name = name).is_some()
            });
        }
        renamed
    }

    fn was_undone(&self, notice_id: &str, name: &str) -> bool {
        // A run that has been undone gives way to the task's next run, which names only later drains.
        let was_run_again = || {
            self.journal
                .runs()
                .iter()
                .any(|run| run.name == name && !run.settled)
        };
        let is_being_undone = self.in_flight().is_some_and(|run| run.name == name);
        let last = self.recorded(notice_id, name).pop();
        is_being_undone || last.map_or_else(was_run_again, |run| run.undone)
    }

    fn recorded(&self, notice_id: &str, name: &str) -> Vec<TaskRun> {
        let own = self.journal.find(notice_id, name);
        if own.is_empty() {
            self.neighbour.find(notice_id, name)
        } else {
            own
        }
    }
}
