//! How the agent's tasks reach its loop.

use lastcall_core::agent::Input;
use lastcall_core::config::Config;
use tokio::sync::mpsc;

use super::health::{Dependency, Status};
use crate::cloud::azure::events::Events;
use crate::cloud::metadata::Instance;

/// What a background task has to tell the loop.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every message is the large one"
)]
pub enum Message {
    Input(Input),
    Health {
        dependency: Dependency,
        status: Status,
    },
    Events(Events),
    Instance(Instance),
    Config(Config),
}

/// The channel is unbounded, because the loop empties it on every turn and never waits for anything else.
#[derive(Clone)]
pub struct Inbox(mpsc::UnboundedSender<Message>);

impl Inbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub fn input(&self, input: Input) {
        self.send(Message::Input(input));
    }

    /// `what` is how the log and the errors name the dependency.
    pub fn health_reporter(&self, what: &'static str, dependency: Dependency) -> HealthReporter {
        HealthReporter {
            inbox: self.clone(),
            what,
            dependency,
            last: None,
        }
    }
}

/// Reports how one dependency is doing, and logs only when it fails or recovers.
pub struct HealthReporter {
    inbox: Inbox,
    what: &'static str,
    dependency: Dependency,
    last: Option<Status>,
}

impl HealthReporter {
    pub fn report(&mut self, result: Result<(), String>) {
        let status = match result {
            Ok(()) => Status::Working,
            Err(error) => Status::Failing(format!("{}: {error}", self.what)),
        };
        if self.last.as_ref() == Some(&status) {
            return;
        }
        let was_failing = matches!(self.last, Some(Status::Failing(_)));
        match &status {
            Status::Failing(error) if !was_failing => tracing::warn!("{error}"),
            Status::Working if was_failing => tracing::info!("{}: working again", self.what),
            _ => {}
        }
        self.last = Some(status.clone());
        let dependency = self.dependency;
        self.inbox.send(Message::Health { dependency, status });
    }
}
