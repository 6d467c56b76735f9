//! A VM's units and commands: what a drain's tasks do to it, and how that is undone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use lastcall_core::agent::{Input, UndoResult};
use lastcall_core::journal::Journal;
use lastcall_core::protocol::Ending;
use lastcall_core::task::{Task, TaskKind, tasks};

use crate::world::{World, trace};

#[derive(Default)]
pub struct Tasks {
    pub active_units: BTreeSet<String>,
    /// The stopped units and the commands that have not been undone.
    pub effects: Vec<Effect>,
    /// The tasks that the running agent has started, and that have not ended.
    pub running: Vec<Run>,
    /// The undo that the running agent has started.
    undoing: Option<Run>,
    /// The number of each task's first run since it was last undone.
    first_runs: BTreeMap<String, u64>,
    pub undos_fail_until: u64,
    /// The journal in the state directory, which outlasts agents and boots.
    pub journal: Journal,
}

/// What a task has done to the VM.
#[derive(Debug)]
pub struct Effect {
    pub task: Task,
    /// The running agent ran the task, or has taken it over from a notice.
    pub is_known: bool,
    /// The numbers of the task's first and last runs since it was undone. Numbers grow with time.
    pub runs: RangeInclusive<u64>,
    /// An undo of the task has failed since the task last ran.
    pub undo_has_failed: bool,
}

#[derive(Clone, Debug)]
pub struct Run {
    number: u64,
    pub task: Task,
}

impl Tasks {
    pub fn on_taken_over(&mut self, names: &[String]) {
        for effect in &mut self.effects {
            effect.is_known |= names.contains(&effect.task.name);
        }
    }

    pub fn on_agent_gone(&mut self) {
        self.running.clear();
        self.undoing = None;
        // The next agent cannot tell that this one died before it ran a task in its journal.
        for run in self.journal.runs().iter().filter(|run| !run.settled) {
            self.first_runs.entry(run.name.clone()).or_insert(0);
        }
        for effect in &mut self.effects {
            effect.is_known = false;
        }
    }

    /// The journal now has the task behind every other that has an effect.
    pub fn on_run_cut_off(&mut self, task: &Task) {
        let latest = self.effects.iter().map(|effect| *effect.runs.end()).max();
        if let Some((index, latest)) = self.position(&task.name).zip(latest) {
            let runs = &mut self.effects[index].runs;
            *runs = *runs.start()..=latest;
        }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let mut effects = self.effects.iter();
        effects.position(|effect| effect.task.name == name)
    }

    /// A run of a unit that is not active has no effect of its own.
    fn on_run(&mut self, run: &Run, has_effect: bool) {
        let name = &run.task.name;
        let first = *self.first_runs.entry(name.clone()).or_insert(run.number);
        let earlier = self.position(name).map(|index| self.effects.remove(index));
        if has_effect || earlier.is_some() {
            self.effects.push(Effect {
                task: run.task.clone(),
                is_known: true,
                runs: first..=run.number,
                undo_has_failed: false,
            });
        }
        self.running.push(run.clone());
    }
}

impl World {
    /// A boot starts the units that are enabled, whatever a drain did to them before.
    pub fn boot_units(&mut self, vm: usize) {
        let this = &mut self.vms[vm].tasks;
        this.effects.retain(|e| e.task.kind != TaskKind::Unit);
        this.active_units.clear();
        for task in tasks(&self.settings) {
            if task.kind == TaskKind::Unit && self.rng.u8(..5) > 0 {
                this.active_units.insert(task.name);
            }
        }
    }

    /// The agent's loop saves the journal before it runs anything.
    pub fn save_journal(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        let journal = this.agent.as_ref().unwrap().machine.journal();
        if this.tasks.journal != *journal {
            this.tasks.journal = journal.clone();
        }
    }

    pub fn run_task(&mut self, vm: usize, task: Task, limit: u64) {
        if let Some(undo) = self.vms[vm].tasks.undoing.clone() {
            self.after(0, move |w| w.end_undo(vm, &undo, UndoResult::Interrupted));
        }
        let number = self.next_number();
        let slowest = self.pick(&[500, 500, 12_000]);
        let needs = self.rng.u64(1..slowest);
        let fails = self.unlucky();
        let this = &mut self.vms[vm].tasks;
        let is_unit = task.kind == TaskKind::Unit;
        let was_idle = is_unit && !this.active_units.remove(&task.name);
        let has_effect = task.can_be_undone() && !was_idle;
        this.on_run(&Run { number, task }, has_effect);
        let (takes, ending) = if was_idle {
            (needs.min(50), Ending::Idle)
        } else if needs > limit && !is_unit {
            (limit, Ending::Killed)
        } else if fails {
            (needs, Ending::Failed)
        } else {
            (needs, Ending::Clean)
        };
        self.after(takes, move |world| world.end_task(vm, number, ending));
    }

    /// Signals the commands that are running. systemd goes on stopping the units.
    pub fn abort_commands(&mut self, vm: usize) {
        for run in self.vms[vm].tasks.running.clone() {
            if run.task.kind != TaskKind::Unit {
                self.within(500, move |w| w.end_task(vm, run.number, Ending::Killed));
            }
        }
    }

    fn end_task(&mut self, vm: usize, number: u64, ending: Ending) {
        let running = &mut self.vms[vm].tasks.running;
        if let Some(index) = running.iter().position(|run| run.number == number) {
            let name = running.remove(index).task.name;
            let note = None;
            self.tell_running_agent(vm, Input::TaskEnded { name, ending, note });
        }
    }

    pub fn undo_task(&mut self, vm: usize, task: Task) {
        let number = self.next_number();
        let undo = Run { number, task };
        let this = &mut self.vms[vm].tasks;
        this.on_taken_over(std::slice::from_ref(&undo.task.name));
        this.undoing = Some(undo.clone());
        let takes = self.rng.u64(1..1500);
        self.after(takes, move |world| {
            let fails = world.now < world.vms[vm].tasks.undos_fail_until || world.unlucky();
            let result = if fails {
                UndoResult::Failed("exit status 1".into())
            } else {
                UndoResult::Done
            };
            world.end_undo(vm, &undo, result);
        });
    }

    fn end_undo(&mut self, vm: usize, undo: &Run, result: UndoResult) {
        let this = &mut self.vms[vm].tasks;
        if this
            .undoing
            .take_if(|it| it.number == undo.number)
            .is_none()
        {
            return;
        }
        let name = undo.task.name.clone();
        if result == UndoResult::Done {
            this.effects.retain(|effect| effect.task.name != name);
            this.first_runs.remove(&name);
            if undo.task.kind == TaskKind::Unit {
                this.active_units.insert(name.clone());
            }
        }
        if let (UndoResult::Failed(_), Some(index)) = (&result, this.position(&name)) {
            this.effects[index].undo_has_failed = true;
        }
        trace!(self, "vm {vm} has {:?}", self.vms[vm].tasks.effects);
        match result {
            UndoResult::Done if self.vms[vm].is_plain() => self.count("undone on a plain VM"),
            UndoResult::Done => self.count("undone on a node"),
            UndoResult::Failed(_) => self.count("undo failed"),
            UndoResult::Interrupted => self.count("undo interrupted"),
        }
        self.tell_running_agent(vm, Input::UndoEnded { name, result });
    }
}
