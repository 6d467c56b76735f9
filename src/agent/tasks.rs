//! Runs and undoes the units and commands of a phase.

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::agent::{AgentState, Input, UndoResult};
use lastcall_core::config::Settings;
use lastcall_core::journal::TaskRun;
use lastcall_core::protocol::Ending;
use lastcall_core::task::{Task, TaskKind, environment, tasks};
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, timeout_at};

use super::inbox::Inbox;
use super::journal_file::Saves;
use crate::os::command::{Invocation, Stragglers, TERM_TO_KILL};
use crate::os::{Units, process};

/// The limit on one try of an undo.
const UNDO_TIME: Duration = Duration::from_secs(90);
/// A unit is followed a little past the end, so that the drain's verdict comes first.
const UNIT_OVERTIME: Duration = Duration::from_secs(10);
/// A running command keeps as much time as a new one would get, however short the notice.
const LEAST_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Runner {
    units: Units,
    saves: Saves,
    inbox: Inbox,
    /// Tells the commands that are running of an earlier moment for their SIGTERM.
    terminate_at: watch::Sender<Instant>,
    /// Tells an undo that a new drain needs it out of the way.
    interrupt: watch::Sender<()>,
    /// Tasks share this lock and an undo takes it alone, so that the two never run at once.
    running: Arc<RwLock<()>>,
}

impl Runner {
    pub fn new(units: Units, saves: Saves, inbox: Inbox) -> Self {
        Self {
            units,
            saves,
            inbox,
            terminate_at: watch::Sender::new(Instant::now()),
            interrupt: watch::Sender::new(()),
            running: Arc::default(),
        }
    }

    /// Stops a unit, or runs a command for at most `limit`, once the journal has it.
    pub fn run(&self, task: Task, limit: Duration, state: &AgentState) {
        self.interrupt.send_replace(());
        let until = Instant::now() + limit;
        let mut environment = state
            .notice()
            .map(|notice| environment(&notice, state.event_id()))
            .unwrap_or_default();
        environment.insert("LASTCALL_SECONDS_LEFT".into(), limit.as_secs().to_string());
        let this = self.clone();
        let mut terminate_at = self.terminate_at.subscribe();
        tokio::spawn(async move {
            let report = |(ending, note)| {
                let name = task.name.clone();
                this.inbox.input(Input::TaskEnded { name, ending, note });
            };
            let running = this.running.read().await;
            let Some(command) = task.command() else {
                // systemd orders a unit's jobs itself.
                drop(running);
                this.record_dependents(&task.name, limit).await;
                return report(this.units.stop(&task.name, until + UNIT_OVERTIME).await);
            };
            this.saves.caught_up().await;
            let end = async {
                let mut at = until - TERM_TO_KILL;
                while let Ok(Ok(())) = timeout_at(at, terminate_at.changed()).await {
                    at = at.min(*terminate_at.borrow());
                }
            };
            let invocation = Invocation {
                name: &task.name,
                argv: &command.run,
                environment: &environment,
            };
            process::run(invocation, end, Stragglers::Stop, report).await;
        });
    }

    /// Gets the units that will stop together with `unit` into the journal.
    async fn record_dependents(&self, unit: &str, limit: Duration) {
        let dependents = self.units.active_dependents(unit, limit).await;
        if dependents.is_empty() {
            return self.saves.caught_up().await;
        }
        tracing::info!(unit, "these stop with it: {}", dependents.join(", "));
        self.inbox.input(Input::DependentsFound {
            unit: unit.to_owned(),
            dependents: dependents.clone(),
        });
        let has_them = |run: &TaskRun| {
            run.name == unit && dependents.iter().all(|name| run.dependents.contains(name))
        };
        self.saves.include(has_them).await;
    }

    /// Ends the commands that are running.
    pub fn abort(&self) {
        self.terminate_at.send_replace(Instant::now());
    }

    /// Leaves the commands that are running at most `left`, after a tighter notice.
    pub fn shorten(&self, left: Duration) {
        let left = left.clamp(LEAST_TIME, Duration::from_hours(365 * 24));
        let at = Instant::now() + left - TERM_TO_KILL;
        self.terminate_at.send_replace(at);
    }

    /// Tries once to undo `task`.
    pub fn undo(&self, task: Task, state: &AgentState) {
        let Some(run) = state.undo_in_flight().cloned() else {
            return;
        };
        let this = self.clone();
        let interrupt = self.interrupt.subscribe();
        tokio::spawn(async move {
            let _alone = this.running.write().await;
            let result = match task.kind {
                TaskKind::Unit => this.start_unit(&run, interrupt.clone()).await,
                TaskKind::Command(_) => run_undo(&run, interrupt.clone()).await,
            };
            let name = task.name;
            let result = match result {
                Ok(()) => {
                    tracing::info!(task = name, "undone");
                    UndoResult::Done
                }
                Err(_) if interrupt.has_changed().unwrap_or(false) => {
                    tracing::warn!(task = name, "its undo gives way to a new drain");
                    UndoResult::Interrupted
                }
                Err(error) => UndoResult::Failed(error),
            };
            this.inbox.input(Input::UndoEnded { name, result });
        });
    }

    async fn start_unit(
        &self,
        run: &TaskRun,
        mut interrupt: watch::Receiver<()>,
    ) -> Result<(), String> {
        let until = Instant::now() + UNDO_TIME;
        tokio::select! {
            biased;
            _ = interrupt.changed() => Err("interrupted".into()),
            result = self.units.start_with_dependents(&run.name, &run.dependents, until) => result,
        }
    }

    /// Tells the core how long each unit may take, whenever the settings or the bus change.
    pub async fn read_timeouts(mut self, mut settings: watch::Receiver<Arc<Settings>>) {
        loop {
            let all = tasks(&settings.borrow_and_update());
            for task in all.into_iter().filter(|task| task.kind == TaskKind::Unit) {
                if let Some(limit) = self.units.stop_timeout(&task.name).await {
                    self.inbox.input(Input::UnitTimeout {
                        unit: task.name,
                        limit,
                    });
                }
            }
            tokio::select! {
                Ok(()) = settings.changed() => {}
                true = self.units.reconnected() => {}
                else => return,
            }
        }
    }
}

async fn run_undo(run: &TaskRun, mut interrupt: watch::Receiver<()>) -> Result<(), String> {
    let until = Instant::now() + UNDO_TIME;
    let end = async {
        let _ = timeout_at(until, interrupt.changed()).await;
    };
    let invocation = Invocation {
        name: &run.name,
        argv: &run.undo,
        environment: &run.environment,
    };
    let mut result = Ok(());
    // An undo may well start a daemon, so what it leaves behind keeps running.
    process::run(invocation, end, Stragglers::Leave, |(ending, note)| {
        if ending != Ending::Clean {
            result = Err(note.unwrap_or_default());
        }
    })
    .await;
    result
}
