//! The agent's life: takes its locks, then waits for messages, signals and alarms until it exits.

use std::fs::File;
use std::time::Duration;

use lastcall_core::action::Exit;
use lastcall_core::agent::{Input, Mode};
use lastcall_core::config::EventAction;
use lastcall_core::protocol::Reason;
use lastcall_core::report::Report;
use lastcall_core::warning::Shutdown;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};

use super::health::Dependency;
use super::inbox::{Inbox, Message};
use super::instance_lock;
use super::options::Options;
use super::turn::Agent;
use crate::kubernetes::Kube;
use crate::kubernetes::server_clock::ServerClock;
use crate::os::clock::Clock;
use crate::os::{ShutdownLock, Signal, signals};

/// How long the first decision waits for logind, and for the VM's tags, which choose settings.
const WARM_UP: Duration = Duration::from_secs(1);
/// How long the first decision waits for the Node's labels, if the config has node groups. That
/// costs little, since no pod can be stopped before the API server answers.
const LABELS_WARM_UP: Duration = Duration::from_secs(10);
/// A turn looks at every pod, and a full node's drain brings hundreds of messages. They collect for
/// this many times as long as the last turn took, which leaves the CPU to the pods that are stopping.
const REST: u32 = 9;
const SHORTEST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(10);
/// How long an exit waits for queued Events and webhooks.
const FLUSH_TIME: Duration = Duration::from_secs(2);
/// The same for a simulation, which no shutdown is waiting for and which may be far from the cluster.
const SIMULATION_FLUSH_TIME: Duration = Duration::from_secs(30);
/// The notice that a dry run assumes, if no real one came.
const PREVIEW_NOTICE: Duration = Duration::from_secs(30);

/// An agent that holds its locks, and has sent nothing over the network yet.
pub struct Starting {
    options: Options,
    signals: signals::Listener,
    clock: Clock,
    lock: ShutdownLock,
    inbox: Inbox,
    messages: mpsc::UnboundedReceiver<Message>,
    _instance_lock: Option<File>,
}

impl Starting {
    /// Fails if `standalone` and another agent has the state directory.
    pub async fn new(options: Options, standalone: bool) -> anyhow::Result<Self> {
        let signals = signals::Listener::new()?;
        let is_live = options.mode() == Mode::Live;
        let instance_lock = if standalone && is_live {
            instance_lock::acquire(&options.state_directory).await?
        } else {
            None
        };
        let (inbox, messages) = Inbox::new();
        let clock = Clock::start();
        let lock = ShutdownLock::default();
        let hears_shutdowns = options.simulate.is_none();
        // A simulation against a cluster may be on a laptop, whose bus is none of its business.
        if hears_shutdowns || standalone {
            let inbox = inbox.clone();
            tokio::spawn(lock.clone().run(is_live, move |deadline| {
                let pending = deadline.map(|at| Shutdown::Pending(clock.moment(at)));
                if hears_shutdowns {
                    inbox.input(Input::Shutdown(pending.unwrap_or(Shutdown::NotPending)));
                }
            }));
            let _ = timeout(WARM_UP, lock.status().wait_for(|status| status.tried)).await;
        }
        Ok(Self {
            options,
            signals,
            clock,
            lock,
            inbox,
            messages,
            _instance_lock: instance_lock,
        })
    }

    /// Runs until a signal, or until a simulation is over. An agent with no `kube` is standalone.
    /// `show` gets the report of each drain of a simulation or a dry run.
    pub async fn run(mut self, kube: Option<Kube>, show: fn(&Report)) -> anyhow::Result<Exit> {
        // A simulation may be on a laptop, and the cluster judges its notice's expiry by its own
        // time. If the API server does not answer, the watches will report that.
        if self.options.simulate.is_some()
            && let Some(kube) = &kube
            && let Ok(server) = ServerClock::read(kube).await
        {
            self.clock.correct_to(server.now());
        }
        let lock = self.lock.clone();
        let mut agent = Agent::start(self.options, kube, self.clock, self.lock, &self.inbox)?;
        agent.journal.wait_until_read().await;
        let started = Instant::now();
        let mut simulation = agent.options.simulate;
        let (mut wake, mut rested) = (started, started);
        let mut was_interrupted = false;
        let mut has_reported = false;
        loop {
            tokio::select! {
                Some(message) = self.messages.recv() => agent.receive(message),
                signal = self.signals.next() => agent.on_signal(signal, &mut was_interrupted),
                () = sleep_until(wake) => {}
            }
            while let Ok(message) = self.messages.try_recv() {
                agent.receive(message);
            }
            if let Some(notice) = simulation
                && agent.is_ready_to_simulate()?
            {
                let reason = Reason::SpotEviction;
                agent.receive(Message::Input(Input::Simulate { reason, notice }));
                simulation = None;
            }
            let (now, warm_by) = (Instant::now(), started + agent.warm_up());
            if now < warm_by {
                wake = warm_by;
                continue;
            }
            if now + SHORTEST_REST < rested.min(wake) {
                wake = rested.min(wake);
                continue;
            }
            let turn = agent.turn();
            rested = Instant::now() + (now.elapsed() * REST).min(LONGEST_REST);
            wake = turn.wake;
            for report in &turn.reports {
                show(report);
                has_reported = true;
            }
            let is_dry_run = agent.options.dry_run;
            let has_previewed = is_dry_run && agent.options.simulate.is_some() && has_reported;
            if let Some(exit) = turn.exit.or(has_previewed.then_some(Exit::Fine)) {
                if is_dry_run
                    && !has_reported
                    && let Some(report) = agent.preview()
                {
                    show(&report);
                }
                agent.journal.flush().await;
                if agent.options.mode() == Mode::Live {
                    let _ = timeout(FLUSH_TIME, lock.close()).await;
                }
                if agent.options.simulate.is_some() && !was_interrupted {
                    tokio::select! {
                        () = agent.telemetry.finish(SIMULATION_FLUSH_TIME) => {}
                        _ = self.signals.next() => {}
                    }
                } else {
                    agent.telemetry.finish(FLUSH_TIME).await;
                }
                return Ok(exit);
            }
        }
    }
}

impl Agent {
    /// SIGHUP reloads the service. Any other signal stops the agent, and a second SIGINT at once.
    fn on_signal(&mut self, signal: Signal, was_interrupted: &mut bool) {
        let is_live = self.options.mode() == Mode::Live;
        if signal == Signal::Hangup && is_live {
            self.layers.reread();
            self.instance.refresh();
            return;
        }
        let at_once = signal == Signal::Interrupt && *was_interrupted;
        *was_interrupted |= signal == Signal::Interrupt;
        let is_draining = self.shared.lock().state.is_draining();
        self.telemetry.stopping(is_draining && is_live && !at_once);
        self.receive(Message::Input(Input::Stop { at_once }));
    }

    /// How long after the start the first decision may still wait for what chooses the settings.
    fn warm_up(&self) -> Duration {
        let health = &self.shared.lock().health;
        let awaits_node = !health.has_tried(Dependency::Node);
        let awaits_tags =
            !health.has_tried(Dependency::Instance) && self.options.simulate.is_none();
        if awaits_node && self.layers.has_groups() {
            LABELS_WARM_UP
        } else if awaits_node || awaits_tags {
            WARM_UP
        } else {
            Duration::ZERO
        }
    }

    /// A real drain makes do with what it has, but a simulation fails unless the caches fill.
    fn is_ready_to_simulate(&self) -> anyhow::Result<bool> {
        let shared = self.shared.lock();
        let preempt = &shared.state.settings().events.preempt;
        if shared.health.has_tried(Dependency::Node) && preempt.action == EventAction::Ignore {
            anyhow::bail!(
                "a real Preempt would stop nothing here: `events.preempt.action` is `ignore`"
            );
        }
        if !self.standalone
            && let Some(error) = shared.health.cache_error()
        {
            anyhow::bail!("{error}");
        }
        Ok(shared.health.caches_are_filled(self.standalone))
    }

    /// The report of a dry run that ends before any notice has come.
    fn preview(&self) -> Option<Report> {
        let shared = self.shared.lock();
        tracing::info!("no notice came, so the report is for a made-up preemption");
        let now = shared.clock.now();
        let report = shared
            .state
            .preview_notice(now, Reason::SpotEviction, PREVIEW_NOTICE);
        report.filter(|_| shared.health.ready)
    }
}
