//! How the agent's tasks reach its loop.

use lastcall_core::agent::Input;
use lastcall_core::config::Config;
use tokio::sync::mpsc;

use super::Health;
use crate::cloud::azure::events::Events;
use crate::cloud::azure::imds::Instance;

pub type HealthPart = fn(&mut Health) -> &mut Option<Result<(), String>>;

#[expect(
    clippy::large_enum_variant,
    reason = "nearly every message is the large one"
)]
pub enum Message {
    Input(Input),
    Health(HealthPart, Result<(), String>),
    Events(Events),
    Instance(Instance),
    Config(Config),
}

/// Unbounded, because the loop empties it on every turn and never waits for anything else.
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

    pub fn health_reporter(&self, what: &'static str, part: HealthPart) -> HealthReporter {
        HealthReporter {
            inbox: self.clone(),
            what,
            part,
            last: None,
        }
    }
}

/// Reports how one source of news is doing, and logs only when it fails or recovers.
pub struct HealthReporter {
    inbox: Inbox,
    what: &'static str,
    part: HealthPart,
    last: Option<Result<(), String>>,
}

impl HealthReporter {
    pub fn report(&mut self, result: Result<(), String>) {
        match (&self.last, &result) {
            (Some(last), result) if last == result => return,
            (None | Some(Ok(())), Err(why)) => tracing::warn!("{}: {why}", self.what),
            (Some(Err(_)), Ok(())) => tracing::info!("{}: working again", self.what),
            _ => {}
        }
        let named = (result.clone()).map_err(|why| format!("{}: {why}", self.what));
        self.inbox.send(Message::Health(self.part, named));
        self.last = Some(result);
    }
}
