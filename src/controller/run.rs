//! The controller's loop.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use lastcall_core::config::{Config, Settings};
use lastcall_core::controller::{ControllerState, Role};
use lastcall_core::protocol::{AZURE_PROBLEMS, FENCE_PROBLEMS};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use super::executor::Executor;
use super::lease::Elector;
use super::topology_monitor::TopologyMonitor;
use super::watches;
use crate::balancer::driver::Driver;
use crate::files::WarningLog;
use crate::kubernetes::Kube;
use crate::observe::http::{self, Reply};
use crate::os::Signal;
use crate::os::signals::Listener;

const STALLED_MS: u64 = 30_000;
const RESIGN_LIMIT: Duration = Duration::from_secs(2);
const FLUSH_LIMIT: Duration = Duration::from_millis(2500);

/// What `lastcall controller` starts the loop with.
pub struct Options {
    pub config: Config,
    /// The config file, which is read again while the controller runs.
    pub config_path: Option<PathBuf>,
    pub kube: Kube,
    /// The namespace of the Lease and the history.
    pub namespace: String,
    /// This replica's name, which no other replica may have.
    pub identity: String,
    pub own_node: Option<String>,
    pub listen: SocketAddr,
    pub imds_url: String,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut signals = Listener::new().context("cannot listen for signals")?;
    let kube = options.kube;
    let settings = options.config.base();
    let state = ControllerState::new(
        Role::Cluster,
        settings.load_balancer.clone(),
        fastrand::u64(..),
    );
    let driver = Driver::new(state);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, mode = ?settings.load_balancer.mode, "the controller is starting");

    let identity = options.identity;
    let mut executor = Executor::start(
        kube.clone(),
        driver.clone(),
        settings,
        identity.clone(),
        options.imds_url,
        &options.namespace,
    );
    let last_turn = Arc::new(AtomicU64::new(0));
    tokio::spawn(http::serve(
        options.listen,
        routes(&executor, driver.clone(), last_turn.clone()),
    ));
    let findings = executor.metrics.findings.clone();
    let monitor = TopologyMonitor::start(driver.clone(), executor.events.clone(), findings);
    executor.topology = Some(monitor.clone());
    tokio::spawn(watches::run(kube.clone(), driver.clone(), monitor));
    let (changed, mut reloads) = mpsc::unbounded_channel();
    let reread = Arc::new(Notify::new());
    if let Some(path) = options.config_path {
        tokio::spawn(reload(
            path,
            reread.clone(),
            options.config.is_partial(),
            changed,
        ));
    }

    let namespace = &options.namespace;
    let mut elector = Elector::new(&kube, driver.clone(), namespace, identity, options.own_node);
    elector.problems = vec![
        (FENCE_PROBLEMS, executor.fencing.problems()),
        (AZURE_PROBLEMS, executor.azure_problems.subscribe()),
    ];
    let work = async {
        loop {
            tokio::select! {
                actions = driver.turn() => actions.into_iter().for_each(|a| executor.execute(a)),
                Some(settings) = reloads.recv() => executor.reconfigure(settings),
                signal = signals.next() => match signal {
                    Signal::Hangup => reread.notify_one(),
                    _ => break,
                },
            }
            last_turn.store(driver.now().mono.0, Ordering::Relaxed);
        }
    };
    tokio::select! {
        () = work => tracing::info!("stopping"),
        _ = elector.run() => {}
    }
    let _ = timeout(RESIGN_LIMIT, elector.resign()).await;
    // A replica that no longer leads reports what it has measured so far.
    let last_actions = driver.state().poll(driver.now());
    last_actions.into_iter().for_each(|a| executor.execute(a));
    tokio::join!(
        executor.history.flush(FLUSH_LIMIT),
        executor.webhooks.flush(FLUSH_LIMIT),
        executor.events.flush(FLUSH_LIMIT)
    );
    Ok(())
}

fn routes(executor: &Executor, driver: Driver, last_turn: Arc<AtomicU64>) -> http::Routes {
    let metrics = executor.metrics.clone();
    let registry = metrics.registry(&executor.webhooks);
    let probe = |fine: bool, why| Reply::probe(if fine { Ok(()) } else { Err(why) });
    Arc::new(move |path| match path {
        "/healthz" => {
            let limit = last_turn.load(Ordering::Relaxed) + STALLED_MS;
            Some(probe(driver.now().mono.0 < limit, "the loop has stalled"))
        }
        "/readyz" => Some(probe(
            driver.state().is_ready(),
            "the caches are not filled; see the log",
        )),
        "/metrics" => {
            metrics.set(driver.state().status());
            metrics.turns.set(&driver.state().turns());
            Some(Reply::metrics(&registry))
        }
        _ => None,
    })
}

/// Sends the settings of each usable version of the config file.
async fn reload(
    path: PathBuf,
    reread: Arc<Notify>,
    is_partial: bool,
    changed: mpsc::UnboundedSender<Settings>,
) {
    let mut warnings = WarningLog::default();
    crate::config_reload::follow(path, reread, is_partial, |config, error| {
        if let Some(config) = config {
            warnings.log_new(config.warnings());
            let _ = changed.send(config.base());
        }
        if let Some(error) = error {
            tracing::error!("{error}");
        }
    })
    .await;
}
