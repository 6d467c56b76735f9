//! The agent's loop: feeds `drain` with inputs, and performs its actions.

mod api_requests;
mod balancer;
mod executor;
mod host_id_label;
mod inbox;
mod instance_lock;
mod journal_file;
mod metrics;
mod poller;
mod reload;
mod routes;
mod self_check;
mod startup;
mod state_file;
mod tasks;
mod telemetry;
mod watches;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lastcall_core::action::{Action, Exit, Observation};
use lastcall_core::agent::{AgentState, Input, Mode};
use lastcall_core::config::{Config, EventAction, Settings};
use lastcall_core::protocol::Reason;
use lastcall_core::report::Report;
use lastcall_core::warning::Shutdown;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use self::executor::Executor;
use self::inbox::{Inbox, Message};
use self::reload::Layers;
pub use self::state_file::parse as parse_state;
use self::telemetry::Telemetry;
use crate::cloud::azure::events::vm_name_in;
use crate::kubernetes::Kube;
use crate::os::linux::cgroups;
use crate::os::linux::clock::Clock;
use crate::os::linux::logind::Logind;
use crate::os::linux::signals::{self, Signal};

/// How long the first decision waits for logind, and for the VM's tags, which choose settings.
const WARM_UP: Duration = Duration::from_secs(1);
/// With node groups it waits for the Node's labels too. That costs little, since no pod can be
/// stopped before the API server answers.
const LABELS_WARM_UP: Duration = Duration::from_secs(10);
/// The loop turns at least this often, so that `/healthz` and systemd's watchdog can tell.
const HEARTBEAT: Duration = Duration::from_secs(2);
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Options {
    pub config: Config,
    pub config_path: Option<PathBuf>,
    /// The Node's name, or on a plain VM the host's.
    pub node: String,
    pub imds_url: reqwest::Url,
    pub listen: Option<SocketAddr>,
    pub state_directory: PathBuf,
    pub host_root: PathBuf,
    pub dry_run: bool,
    pub recheck_cluster: bool,
    /// The length of a simulated notice.
    pub simulate: Option<Duration>,
}

impl Options {
    fn mode(&self) -> Mode {
        match (self.dry_run, self.simulate) {
            (true, _) => Mode::DryRun,
            (false, Some(_)) => Mode::Simulation,
            (false, None) => Mode::Live,
        }
    }
}

/// What the loop shares with the HTTP port.
struct State {
    machine: AgentState,
    clock: Clock,
    turned: Instant,
    group: Option<String>,
    health: Health,
    /// The last drain's final notice.
    last: Option<lastcall_core::protocol::Notice>,
    /// The VM's name, as instance metadata gives it.
    instance_name: Option<String>,
}

impl State {
    /// The name under which events list this VM.
    fn vm_name(&self) -> Option<String> {
        let from_node = || vm_name_in(self.machine.node()?.provider_id.as_deref()?);
        self.instance_name.clone().or_else(from_node)
    }
}

/// For each source of news: `None` until it has been tried, and then how that went.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub imds: Option<Result<(), String>>,
    pub instance: Option<Result<(), String>>,
    /// On a plain VM, the state file.
    pub node: Option<Result<(), String>>,
    pub pods: Option<Result<(), String>>,
    pub services: Option<Result<(), String>>,
    pub config: Option<Result<(), String>>,
    /// Whether the last drain's tasks could all be undone.
    pub undo: Option<Result<(), String>>,
    /// The caches have been filled once.
    pub ready: bool,
    pub vm_name: Option<String>,
    pub ignored_tags: Vec<String>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An agent that holds its lock, and has sent nothing over the network yet.
pub struct Starting {
    options: Options,
    signals: signals::Listener,
    clock: Clock,
    logind: Logind,
    inbox: Inbox,
    messages: mpsc::UnboundedReceiver<Message>,
    _instance_lock: Option<std::fs::File>,
}

struct Agent {
    options: Options,
    state: Shared,
    layers: Layers,
    executor: Executor,
    telemetry: Telemetry,
    host: host_id_label::Tracker,
    exits: cgroups::Exits,
    tasks: tasks::Runner,
    journal: journal_file::JournalFile,
    instance: poller::InstanceFeed,
    settings: watch::Sender<Arc<Settings>>,
    health: watch::Sender<Health>,
    /// Whether a drain is under way, for the watches.
    urgent: watch::Sender<bool>,
    standalone: bool,
}

impl Starting {
    pub async fn new(options: Options, standalone: bool) -> anyhow::Result<Self> {
        let signals = signals::Listener::new()?;
        let instance_lock = if standalone && options.mode() == Mode::Live {
            instance_lock::acquire(&options.state_directory).await?
        } else {
            None
        };
        let (inbox, messages) = Inbox::new();
        let (clock, logind) = (Clock::start(), Logind::default());
        // A simulation against a cluster may be on a laptop, whose bus is none of its business.
        if options.simulate.is_none() || standalone {
            let (inbox, real) = (inbox.clone(), options.simulate.is_none());
            tokio::spawn(
                logind
                    .clone()
                    .run(options.mode() == Mode::Live, move |deadline| {
                        let pending = deadline.map(|at| Shutdown::Pending(clock.moment(at)));
                        if real {
                            inbox.input(Input::Shutdown(pending.unwrap_or(Shutdown::NotPending)));
                        }
                    }),
            );
            let _ = timeout(WARM_UP, logind.status().wait_for(|status| status.tried)).await;
        }
        Ok(Self {
            options,
            signals,
            clock,
            logind,
            inbox,
            messages,
            _instance_lock: instance_lock,
        })
    }

    /// Runs until a signal, or until a simulation is over. Without `kube` it is standalone.
    /// `show` gets the report of each simulated or foreseen drain.
    pub async fn run(
        mut self,
        kube: Option<Kube>,
        show: fn(&Report, bool),
    ) -> anyhow::Result<Exit> {
        let mut agent = Agent::start(self.options, kube, self.clock, self.logind, &self.inbox)?;
        agent.journal.wait_until_read().await;
        let started = Instant::now();
        let mut simulation = agent.options.simulate;
        let (mut wake, mut interrupted, mut reported) = (started, false, false);
        loop {
            tokio::select! {
                Some(message) = self.messages.recv() => agent.receive(message),
                signal = self.signals.next() => match signal {
                    Signal::Hangup if agent.options.mode() == Mode::Live => {
                        agent.layers.reread();
                        agent.instance.refresh();
                    }
                    _ => {
                        let again = signal == Signal::Interrupt && std::mem::replace(&mut interrupted, true);
                        agent.stop(again);
                    }
                },
                () = sleep_until(wake) => {}
            }
            while let Ok(message) = self.messages.try_recv() {
                agent.receive(message);
            }
            if let Some(notice) = simulation
                && agent.is_ready_to_simulate()?
            {
                agent.receive(Message::Input(Input::Simulate {
                    reason: Reason::SpotEviction,
                    notice,
                }));
                simulation = None;
            }
            let warm_by = started + agent.warm_up();
            if Instant::now() < warm_by {
                wake = warm_by;
                continue;
            }
            let turn = agent.turn();
            wake = turn.wake;
            for report in &turn.reports {
                show(report, agent.options.dry_run);
                reported = true;
            }
            let previewed = agent.options.dry_run && agent.options.simulate.is_some() && reported;
            if let Some(exit) = turn.exit.or(previewed.then_some(Exit::Fine)) {
                if agent.options.dry_run && !reported {
                    agent.what_if().inspect(|report| show(report, true));
                }
                agent.journal.flush().await;
                agent.telemetry.finish(LAST_WORDS).await;
                return Ok(exit);
            }
        }
    }
}

struct Turn {
    wake: Instant,
    reports: Vec<Report>,
    exit: Option<Exit>,
}

impl Agent {
    fn receive(&mut self, message: Message) {
        let mut state = self.state.lock();
        let now = state.clock.now();
        match message {
            Message::Input(input) => state.machine.handle(now, input),
            Message::Health(part, result) => *part(&mut state.health) = Some(result),
            Message::Events(reply) => {
                if let Some(warnings) = reply.into_warnings(state.vm_name().as_deref()) {
                    state.machine.handle(now, Input::Warnings(warnings));
                }
            }
            Message::Instance(instance) => {
                state.instance_name = Some(instance.name);
                self.layers.set_tags(instance.tags);
            }
            Message::Config(config) => self.layers.set_config(config),
        }
        if let Some(node) = state.machine.node() {
            self.layers.set_labels(&node.labels);
        }
        if let Some((settings, group)) = self.layers.resolve_if_changed() {
            state.machine.handle(now, Input::Settings(settings));
            state.group = group;
        }
        (state.health.ignored_tags).clone_from(&self.layers.problems);
    }

    fn stop(&mut self, now: bool) {
        let draining = self.state.lock().machine.is_draining();
        self.telemetry
            .stopping(draining && !now && self.options.mode() == Mode::Live);
        self.receive(Message::Input(Input::Stop { at_once: now }));
    }

    fn warm_up(&self) -> Duration {
        let health = &self.state.lock().health;
        match (&health.node, &health.instance, self.options.simulate) {
            (None, ..) if self.layers.has_groups() => LABELS_WARM_UP,
            (None, ..) | (_, None, None) => WARM_UP,
            _ => Duration::ZERO,
        }
    }

    /// A real drain makes do with what it has. A made-up one can afford to insist.
    fn is_ready_to_simulate(&self) -> anyhow::Result<bool> {
        let state = self.state.lock();
        let (health, preempt) = (&state.health, &state.machine.settings().events.preempt);
        if health.node.is_some() && preempt.action == EventAction::Ignore {
            anyhow::bail!(
                "a real Preempt would stop nothing here: `events.preempt.action` is `ignore`"
            );
        }
        if self.standalone {
            return Ok(health.node.is_some());
        }
        for part in [&health.node, &health.pods] {
            if let Some(Err(why)) = part {
                anyhow::bail!("{why}");
            }
        }
        Ok(health.node.is_some() && health.pods.is_some() && health.services.is_some())
    }

    /// For a dry run that ends with no notice having come.
    fn what_if(&self) -> Option<Report> {
        let state = self.state.lock();
        tracing::info!("no notice came, so the report is for a made-up preemption");
        let (now, notice) = (state.clock.now(), Duration::from_secs(30));
        let ready = state.health.ready;
        (state
            .machine
            .preview_notice(now, Reason::SpotEviction, notice))
        .filter(|_| ready)
    }

    fn turn(&mut self) -> Turn {
        let mut state = self.state.lock();
        let state = &mut *state;
        let step = state.machine.poll(state.clock.now());
        self.journal.follow(&state.machine);
        state.turned = Instant::now();
        let alarm = step.wake.map(|at| state.clock.instant(at));
        let mut turn = Turn {
            wake: alarm
                .into_iter()
                .fold(state.turned + HEARTBEAT, Instant::min),
            reports: Vec::new(),
            exit: None,
        };
        for action in step.actions {
            match action {
                Action::Exit(exit) => turn.exit = Some(exit),
                Action::Emit(news) => {
                    self.telemetry.tell(&news, &state.machine);
                    if let Observation::Warning(change) = &news {
                        self.host.hear(change);
                    }
                    if let Observation::DeadlineChanged { left, .. } = news {
                        let margin = state.machine.settings().margin;
                        self.tasks.shorten(left.saturating_sub(margin));
                    }
                    if let Observation::DrainFinished(report) | Observation::Previewed(report) =
                        news
                    {
                        state.last = Some(report.notice.clone());
                        if self.options.mode() != Mode::Live {
                            turn.reports.push(*report);
                        }
                    }
                }
                action => self.executor.perform(action, &state.machine),
            }
        }

        state.health.vm_name = state.vm_name();
        let (machine, health) = (&state.machine, &mut state.health);
        match self.telemetry.undo_error(machine) {
            Some(error) => health.undo = Some(Err(error)),
            None if health.undo.is_some() || !machine.journal().runs().is_empty() => {
                health.undo = Some(Ok(()));
            }
            None => {}
        }
        let good = |part: &Option<Result<(), String>>| matches!(part, Some(Ok(())));
        health.ready |= match self.standalone {
            true => health.node.is_some(),
            false => good(&health.node) && good(&health.pods) && health.services.is_some(),
        };
        publish(&self.health, health);
        publish(&self.urgent, &machine.is_draining());
        self.exits.follow(machine.stopping_pods());
        if !Arc::ptr_eq(&self.settings.borrow(), machine.settings()) {
            self.settings.send_replace(machine.settings().clone());
        }
        self.telemetry.heartbeat(machine, health);
        turn
    }
}

fn publish<T: Clone + PartialEq>(channel: &watch::Sender<T>, value: &T) {
    if *channel.borrow() != *value {
        channel.send_replace(value.clone());
    }
}
