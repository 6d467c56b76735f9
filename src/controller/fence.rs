//! Runs the fencer, in `recovery.mode: fence`.
//!
//! It has its own loop and watches, so it costs nothing while it is off, and delays no ack while it is on.

mod calls;
mod report;
mod rights;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lastcall_core::config::{RecoveryMode, Settings};
use lastcall_core::fence::{Action, Fencer, Input};
use lastcall_core::protocol::Node;
use lastcall_core::time::Moment;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use self::report::FenceMetrics;
use super::node_patch::trim;
use super::watches::follow;
use crate::balancer::driver::Driver;
use crate::cloud::azure::arm::{Compute, Requests};
use crate::kubernetes::Kube;
use crate::kubernetes::events::Recorder;
use crate::kubernetes::node_leases::{self, NodeLease, WireLease};
use crate::kubernetes::nodes::WireNode;
use crate::kubernetes::watch::{Change, Scope};

/// The loop learns this soon that the replica has begun to lead.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);
const GAUGES_EVERY: Duration = Duration::from_secs(2);
/// A dead watch would make every node look silent, so it is replaced soon.
const WATCH_SECONDS: u32 = 10;

/// What fencing needs of the controller.
#[derive(Clone)]
pub struct Context {
    pub kube: Kube,
    /// This gives the clock, and says whether the replica leads.
    pub driver: Driver,
    pub events: Recorder,
    pub metrics: FenceMetrics,
    pub arm_requests: Requests,
    pub imds_url: String,
    /// What keeps this replica from fencing, as the check of its rights last found.
    pub problems: watch::Sender<Vec<String>>,
}

/// Starts and stops fencing as the settings change.
pub struct Fencing {
    context: Context,
    /// The endpoint of Resource Manager with which it runs, if it runs.
    running: Option<Option<String>>,
    task: JoinSet<()>,
}

impl Fencing {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            running: None,
            task: JoinSet::new(),
        }
    }

    pub fn problems(&self) -> watch::Receiver<Vec<String>> {
        self.context.problems.subscribe()
    }

    pub fn configure(&mut self, settings: &Settings) {
        let is_on = settings.recovery.mode == RecoveryMode::Fence;
        let wanted = is_on.then(|| settings.load_balancer.endpoint.clone());
        if wanted == self.running {
            return;
        }
        self.running.clone_from(&wanted);
        self.task = JoinSet::new();
        self.context.problems.send_replace(Vec::new());
        self.context.metrics.clear();
        tracing::info!("fencing is {}", if is_on { "on" } else { "off" });
        if let Some(endpoint) = wanted {
            self.task.spawn(run(self.context.clone(), endpoint));
        }
    }
}

/// The fencer, shared between the tasks that feed it and its loop.
struct Shared {
    context: Context,
    /// A client that cannot be built fails every read, with the reason.
    compute: Result<Compute, String>,
    fencer: Mutex<Fencer>,
    fed: Notify,
    nodes_listed: Notify,
}

impl Shared {
    fn fencer(&self) -> MutexGuard<'_, Fencer> {
        self.fencer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn feed(&self, input: Input) {
        self.fencer().handle(self.context.driver.now(), input);
        self.fed.notify_one();
    }
}

async fn run(context: Context, endpoint: Option<String>) {
    let requests = context.arm_requests.clone();
    let shared = Arc::new(Shared {
        compute: Compute::new(endpoint.as_deref(), &context.imds_url, requests),
        context,
        fencer: Mutex::default(),
        fed: Notify::new(),
        nodes_listed: Notify::new(),
    });
    tokio::join!(
        turn(&shared),
        watch_nodes(&shared),
        watch_leases(&shared),
        rights::keep_checking(&shared),
    );
}

async fn turn(shared: &Arc<Shared>) {
    let Context {
        driver, metrics, ..
    } = &shared.context;
    let mut calls = JoinSet::new();
    let mut next_gauges = Moment(0);
    loop {
        let (leading, now) = (driver.is_leading(), driver.now());
        let actions = shared.fencer().poll(now, leading);
        for action in actions {
            match action {
                Action::Request(request) => {
                    calls.spawn(calls::perform(shared.clone(), request));
                }
                Action::Observe(node, seen) => report::report(&shared.context, node, seen),
            }
        }
        while calls.try_join_next().is_some() {}
        if next_gauges <= now.mono {
            next_gauges = now.mono + GAUGES_EVERY;
            metrics.set(shared.fencer().status());
        }
        let wake = shared.fencer().wake_at();
        let sleep = wake.map_or(LONGEST_SLEEP, |at| at.since(now.mono).min(LONGEST_SLEEP));
        let _ = timeout(sleep, shared.fed.notified()).await;
    }
}

async fn watch_nodes(shared: &Shared) {
    let scope = Scope {
        watch_seconds: Some(WATCH_SECONDS),
        ..Scope::default()
    };
    follow::<WireNode, Node>(&shared.context.kube, scope, |change| match change {
        Change::Listed(nodes) => {
            shared.feed(Input::Nodes(nodes.into_iter().map(trim).collect()));
            shared.nodes_listed.notify_one();
        }
        Change::Applied(node) => shared.feed(Input::Node(Box::new(trim(node)))),
        Change::Deleted(node) => shared.feed(Input::NodeDeleted(Box::new(trim(node)))),
        Change::Failed(_) => {}
    })
    .await;
}

async fn watch_leases(shared: &Shared) {
    let scope = Scope {
        namespace: Some(node_leases::NAMESPACE.into()),
        watch_seconds: Some(WATCH_SECONDS),
        ..Scope::default()
    };
    let beat = |lease: NodeLease| {
        if let Some(heartbeat) = lease.heartbeat {
            shared.feed(Input::Heartbeat(lease.node, heartbeat));
        }
    };
    follow::<WireLease, NodeLease>(&shared.context.kube, scope, |change| match change {
        Change::Listed(leases) => leases.into_iter().for_each(beat),
        Change::Applied(lease) => beat(lease),
        Change::Deleted(lease) => shared.feed(Input::LeaseDeleted(lease.node)),
        Change::Failed(_) => {}
    })
    .await;
}
