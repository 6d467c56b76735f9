//! One turn of the agent's loop: messages go into the core, and its actions come out.

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::action::{Action, Exit, Observation};
use lastcall_core::agent::{Input, Mode};
use lastcall_core::config::Settings;
use lastcall_core::report::Report;
use tokio::sync::watch;
use tokio::time::Instant;

use super::executor::Executor;
use super::health::{Dependency, Health, Status};
use super::host_id_label;
use super::inbox::Message;
use super::journal_file::JournalFile;
use super::options::Options;
use super::poller::InstanceFeed;
use super::reload::Layers;
use super::shared::{LoopState, Shared};
use super::tasks::Runner;
use super::telemetry::Telemetry;
use crate::cloud::Cloud;
use crate::os::Exits;

/// The loop turns at least this often, so that `/healthz` and systemd's watchdog can tell.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// The core's state, and the loop's end of each background task.
pub struct Agent {
    pub options: Options,
    pub standalone: bool,
    pub shared: Shared,
    pub layers: Layers,
    pub executor: Executor,
    pub telemetry: Telemetry,
    pub host: host_id_label::Tracker,
    pub exits: Exits,
    pub tasks: Runner,
    pub journal: JournalFile,
    pub instance: InstanceFeed,
    /// The VM's name as instance metadata gives it, which outranks the Node's `providerID`.
    pub instance_name: Option<String>,
    pub settings: watch::Sender<Arc<Settings>>,
    pub health: watch::Sender<Health>,
    /// Tells the watches whether a drain is under way.
    pub urgent: watch::Sender<bool>,
}

/// What a turn leaves for the loop to do.
pub struct Turn {
    pub wake: Instant,
    pub reports: Vec<Report>,
    pub exit: Option<Exit>,
}

impl Agent {
    /// Takes in one message. Nothing is decided until the next turn.
    pub fn receive(&mut self, message: Message) {
        let shared = &mut *self.shared.lock();
        let now = shared.clock.now();
        match message {
            Message::Input(input) => shared.state.handle(now, input),
            Message::Health { dependency, status } => shared.health.set(dependency, status),
            Message::Events(reply) => {
                if let Some(warnings) = reply.into_warnings(shared.health.vm_name.as_deref()) {
                    shared.state.handle(now, Input::Warnings(warnings));
                }
            }
            Message::Instance(instance) => {
                self.instance_name = Some(instance.name);
                self.layers.set_tags(instance.tags);
            }
            Message::Config(config) => self.layers.set_config(config),
        }
        let node = shared.state.node();
        let provider_id = node.and_then(|node| node.provider_id.as_deref());
        if self.options.cloud.is_none() && node.is_some() {
            let named = provider_id.and_then(Cloud::of_provider_id);
            let cloud = Some(named.or(shared.health.cloud).unwrap_or_default());
            shared.health.cloud = cloud;
            // The first decision waits for the tags, so the poller cannot wait for that decision.
            self.health
                .send_if_modified(|health| std::mem::replace(&mut health.cloud, cloud) != cloud);
        }
        // The name outlasts the Node, or a deleted Node would make the agent deaf to its events.
        let cloud = shared.health.cloud;
        let from_node = || cloud?.vm_name_in(provider_id?);
        if let Some(name) = self.instance_name.clone().or_else(from_node) {
            shared.health.vm_name = Some(name);
        }
        if let Some(node) = node {
            self.layers.set_labels(&node.labels);
        }
        if let Some((settings, group)) = self.layers.resolve_if_changed() {
            shared.state.handle(now, Input::Settings(settings));
            shared.node_group = group;
        }
        shared.health.ignored_tags.clone_from(&self.layers.problems);
    }

    /// Polls the core, and sets its actions going.
    pub fn turn(&mut self) -> Turn {
        let handle = self.shared.clone();
        let shared = &mut *handle.lock();
        let decisions = shared.state.poll(shared.clock.now());
        self.journal.follow(&shared.state);
        shared.last_turn = Instant::now();
        let heartbeat = shared.last_turn + HEARTBEAT;
        let alarm = decisions.wake.map(|at| shared.clock.instant(at));
        let mut turn = Turn {
            wake: alarm.map_or(heartbeat, |alarm| alarm.min(heartbeat)),
            reports: Vec::new(),
            exit: None,
        };
        for action in decisions.actions {
            match action {
                Action::Exit(exit) => turn.exit = Some(exit),
                Action::Emit(observation) => self.observe(observation, shared, &mut turn),
                action => self.executor.perform(action, &shared.state),
            }
        }
        self.update_health(shared);
        self.tell_background_tasks(shared);
        self.telemetry.heartbeat(&shared.state, &shared.health);
        turn
    }

    fn observe(&mut self, observation: Observation, shared: &mut LoopState, turn: &mut Turn) {
        self.telemetry.emit(&observation, &shared.state);
        match observation {
            Observation::Warning(change) => self.host.hear(&change),
            Observation::DeadlineChanged { left, .. } => {
                let margin = shared.state.settings().margin;
                self.tasks.shorten(left.saturating_sub(margin));
            }
            Observation::DrainFinished(report) | Observation::Previewed(report) => {
                shared.last_drain = Some(report.notice.clone());
                if self.options.mode() != Mode::Live {
                    turn.reports.push(*report);
                }
            }
            _ => {}
        }
    }

    fn update_health(&self, shared: &mut LoopState) {
        let health = &mut shared.health;
        let has_run_tasks = !shared.state.journal().runs().is_empty();
        if let Some(error) = self.telemetry.undo_error(&shared.state) {
            health.set(Dependency::Undo, Status::Failing(error));
        } else if has_run_tasks || health.has_tried(Dependency::Undo) {
            health.set(Dependency::Undo, Status::Working);
        }
        health.has_settings = true;
        health.ready |= health.caches_are_filled(self.standalone);
    }

    fn tell_background_tasks(&mut self, shared: &LoopState) {
        let state = &shared.state;
        send_if_changed(&self.urgent, &state.is_draining());
        self.exits.follow(state.stopping_pods());
        if !Arc::ptr_eq(&self.settings.borrow(), state.settings()) {
            self.settings.send_replace(state.settings().clone());
        }
        send_if_changed(&self.health, &shared.health);
    }
}

fn send_if_changed<T: Clone + PartialEq>(channel: &watch::Sender<T>, value: &T) {
    if *channel.borrow() != *value {
        channel.send_replace(value.clone());
    }
}
