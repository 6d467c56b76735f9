//! Runs and undoes the units and commands of a phase.

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::agent::{AgentState, Input, UndoResult};
use lastcall_core::config::Settings;
use lastcall_core::protocol::{Ending, Notice};
use lastcall_core::task::{Task, TaskKind, tasks};
use tokio::sync::{RwLock, watch};
use tokio::time::Instant;

use super::inbox::{Inbox, Message};
use crate::os::linux::bus::Bus;
use crate::os::linux::process::{self, Stragglers};
use crate::os::linux::units::Units;

/// For each `undo` command and each start of a unit.
const UNDO_TIME: Duration = Duration::from_secs(90);
/// A unit is followed a little past the end, so that the drain's verdict comes first.
const UNIT_OVERTIME: Duration = Duration::from_secs(10);
/// What a new command would get, however short the notice.
const LEAST_TIME: Duration = Duration::from_secs(5);

type Environment = Vec<(&'static str, String)>;

#[derive(Clone)]
pub struct Runner {
    units: Units,
    inbox: Inbox,
    /// Tells the commands that are running of an earlier moment for their SIGTERM.
    cut: watch::Sender<Instant>,
    /// Tells an undo that a new drain needs it out of the way.
    interrupt: watch::Sender<()>,
    /// Tasks read it and an undo writes it, so that the two never run at once.
    running: Arc<RwLock<()>>,
    /// The id of the last command's notice, and what it was told of it, for the undo.
    about: (String, Environment),
}

impl Runner {
    pub fn new(bus: watch::Receiver<Option<Bus>>, inbox: Inbox) -> Self {
        Self {
            units: Units(bus),
            inbox,
            cut: watch::Sender::new(Instant::now()),
            interrupt: watch::Sender::new(()),
            running: Arc::default(),
            about: Default::default(),
        }
    }

    pub fn run(&mut self, task: Task, limit: Duration, machine: &AgentState) {
        if let Some(notice) = machine.notice() {
            self.about = (notice.id.clone(), environment(&notice, machine.event_id()));
        }
        self.interrupt.send_replace(());
        self.inbox
            .send(Message::Health(|health| &mut health.undo, Ok(())));
        let (this, until) = (self.clone(), Instant::now() + limit);
        let mut environment = self.about.1.clone();
        environment.push(("LASTCALL_SECONDS_LEFT", limit.as_secs().to_string()));
        let (running, mut cut) = (self.running.clone(), self.cut.subscribe());
        tokio::spawn(async move {
            let report = |(ending, note)| {
                this.inbox.input(Input::TaskEnded {
                    name: task.name.clone(),
                    ending,
                    note,
                });
            };
            let running = running.read().await;
            match &task.kind {
                TaskKind::Unit => {
                    // systemd orders a unit's jobs itself.
                    drop(running);
                    report(this.units.stop(&task.name, until + UNIT_OVERTIME).await);
                }
                TaskKind::Command(command) => {
                    let end = async {
                        let mut at = until - process::TERM_TO_KILL;
                        while let Ok(Ok(())) = tokio::time::timeout_at(at, cut.changed()).await {
                            at = at.min(*cut.borrow());
                        }
                    };
                    let run = (&task.name, &command.run, &environment);
                    process::run(run, end, Stragglers::Stop, report).await;
                }
            }
        });
    }

    pub fn abort(&self) {
        self.cut.send_replace(Instant::now());
    }

    /// Leaves the commands that are running at most `left`, after a tighter notice.
    pub fn shorten(&self, left: Duration) {
        let left = left.clamp(LEAST_TIME, Duration::from_hours(365 * 24));
        (self.cut).send_replace(Instant::now() + left - process::TERM_TO_KILL);
    }

    pub fn undo(&mut self, task: Task, machine: &AgentState) {
        // The command may have been run by an earlier agent.
        let found = machine.node().and_then(|node| node.notice.get());
        if let Some(notice) = found.filter(|notice| notice.id != self.about.0) {
            let event_id = notice.event_ids.first().map(String::as_str);
            self.about = (notice.id.clone(), environment(notice, event_id));
        }
        let (this, interrupt) = (self.clone(), self.interrupt.subscribe());
        tokio::spawn(async move {
            let _alone = this.running.write().await;
            let result = this.reverse(&task, interrupt.clone()).await;
            let name = task.name;
            this.inbox.input(match result {
                Ok(()) => {
                    tracing::info!(task = name, "undone");
                    Input::UndoEnded {
                        name,
                        result: UndoResult::Done,
                    }
                }
                Err(_) if interrupt.has_changed().unwrap_or(false) => {
                    tracing::warn!(task = name, "its undo gives way to a new drain");
                    Input::UndoEnded {
                        name,
                        result: UndoResult::Interrupted,
                    }
                }
                Err(why) => {
                    tracing::error!(task = name, "cannot undo: {why}");
                    let fault = Err(format!("cannot undo {name}: {why}"));
                    (this.inbox).send(Message::Health(|health| &mut health.undo, fault));
                    Input::UndoEnded {
                        name,
                        result: UndoResult::Failed,
                    }
                }
            });
        });
    }

    async fn reverse(&self, task: &Task, mut interrupt: watch::Receiver<()>) -> Result<(), String> {
        let (name, until) = (&task.name, Instant::now() + UNDO_TIME);
        let TaskKind::Command(command) = &task.kind else {
            return tokio::select! {
                biased;
                _ = interrupt.changed() => Err("interrupted".into()),
                result = self.units.start(name, until) => result,
            };
        };
        let end = async { drop(tokio::time::timeout_at(until, interrupt.changed()).await) };
        let mut result = Ok(());
        // An undo may well start a daemon.
        let run = (name, &command.undo, &self.about.1);
        process::run(run, end, Stragglers::Leave, |(ending, note)| {
            if ending != Ending::Clean {
                result = Err(note.unwrap_or_default());
            }
        })
        .await;
        result
    }

    /// Tells the machine how long each unit may take, whenever the settings or the bus change.
    pub async fn read_timeouts(mut self, mut settings: watch::Receiver<Arc<Settings>>) {
        loop {
            let all = tasks(&settings.borrow_and_update());
            for task in all.into_iter().filter(|task| task.kind == TaskKind::Unit) {
                if let Ok(unit) = self.units.load(&task.name).await
                    && let Some(limit) = unit.stop_timeout().await
                {
                    self.inbox.input(Input::UnitTimeout {
                        unit: task.name,
                        limit,
                    });
                }
            }
            tokio::select! {
                Ok(()) = settings.changed() => {}
                Ok(()) = self.units.0.changed() => {}
                else => return,
            }
        }
    }
}

fn environment(notice: &Notice, event_id: Option<&str>) -> Environment {
    // A NUL from outside would keep the command from starting.
    let id = event_id.unwrap_or(&notice.id).replace('\0', "");
    vec![
        ("LASTCALL_EVENT_TYPE", notice.reason.event_type().into()),
        ("LASTCALL_EVENT_ID", id),
        ("LASTCALL_SOURCE", notice.source.to_string()),
        ("LASTCALL_DEADLINE", format!("{:.0}", notice.deadline)),
    ]
}
