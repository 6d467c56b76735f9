//! The controller's loop.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use lastcall_core::config::{Config, Settings};
use lastcall_core::controller::{Action, ControllerState, Input, Patch, Patched, Role, Ticket};
use lastcall_core::record::Stage;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::azure::Azure;
use super::driver::Driver;
use super::lease::Elector;
use super::metrics::Metrics;
use super::{advice, feeds, notes, services};
use crate::kubernetes::Kube;
use crate::kubernetes::events::Recorder;
use crate::observe::http::{self, Reply};
use crate::observe::webhooks::Webhooks;
use crate::os::linux::signals::{Listener, Signal};

/// Each takes a connection. More would only queue in the API server.
const PATCHES_AT_ONCE: usize = 24;
const PATCH_TIMEOUT: Duration = Duration::from_secs(4);
const RELOAD: Duration = Duration::from_secs(2);
const STALLED_SECONDS: u64 = 30;
const RESIGN_LIMIT: Duration = Duration::from_secs(2);
const FLUSH_LIMIT: Duration = Duration::from_millis(2500);

pub struct Options {
    pub config: Config,
    /// Read again while it runs.
    pub config_path: Option<PathBuf>,
    pub kube: Kube,
    /// Of the Lease.
    pub namespace: String,
    /// Unique among the replicas.
    pub identity: String,
    pub own_node: Option<String>,
    pub listen: SocketAddr,
    pub imds_url: String,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut signals = Listener::new().context("cannot listen for signals")?;
    let (kube, settings) = (options.kube, options.config.base());
    let machine = ControllerState::new(
        Role::Cluster,
        settings.load_balancer.clone(),
        fastrand::u64(..),
    );
    let driver = Driver::new(machine);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, mode = ?settings.load_balancer.mode, "the controller is starting");

    let mut performer = Performer {
        events: Recorder::start(&kube, "lastcall-controller", options.identity.clone()),
        webhooks: Webhooks::start(&settings.webhooks),
        kube: kube.clone(),
        driver: driver.clone(),
        metrics: Arc::default(),
        patches: Arc::new(Semaphore::new(PATCHES_AT_ONCE)),
        imds_url: options.imds_url,
        azure: None,
        watches_services: false,
        settings,
    };
    performer.connect_azure();
    let last_turn = Arc::new(AtomicU64::new(0));
    tokio::spawn(http::serve(
        options.listen,
        performer.routes(last_turn.clone()),
    ));
    tokio::spawn(feeds::nodes_and_events(kube.clone(), driver.clone()));
    let (events, findings) = (performer.events.clone(), performer.metrics.findings.clone());
    tokio::spawn(advice::run(kube.clone(), driver.clone(), events, findings));
    let (changed, mut reloads) = mpsc::channel(1);
    if let Some(path) = options.config_path {
        tokio::spawn(reload(path, changed));
    }

    let (namespace, identity) = (&options.namespace, options.identity);
    let mut elector = Elector::new(&kube, driver.clone(), namespace, identity, options.own_node);
    let work = async {
        loop {
            tokio::select! {
                actions = driver.turn() => actions.into_iter().for_each(|a| performer.perform(a)),
                Some(settings) = reloads.recv() => performer.reconfigure(settings),
                signal = signals.next() => if signal != Signal::Hangup { break },
            }
            last_turn.store(driver.now().mono.as_secs(), Ordering::Relaxed);
        }
    };
    tokio::select! {
        () = work => tracing::info!("stopping"),
        _ = elector.run() => {}
    }
    let _ = timeout(RESIGN_LIMIT, elector.resign()).await;
    tokio::join!(
        performer.webhooks.flush(FLUSH_LIMIT),
        performer.events.flush(FLUSH_LIMIT)
    );
    Ok(())
}

struct Performer {
    settings: Settings,
    kube: Kube,
    driver: Driver,
    events: Recorder,
    webhooks: Webhooks,
    metrics: Arc<Metrics>,
    patches: Arc<Semaphore>,
    imds_url: String,
    azure: Option<Azure>,
    watches_services: bool,
}

impl Performer {
    fn perform(&mut self, action: Action) {
        match (action, &mut self.azure) {
            (
                Action::Patch {
                    ticket,
                    node,
                    patch,
                },
                _,
            ) => self.patch(ticket, node, patch),
            (Action::Azure(ticket, call), Some(azure)) => azure.call(&self.driver, ticket, call),
            (Action::CheckRights(scopes), Some(azure)) => azure.check_rights(scopes),
            (Action::Azure(..) | Action::CheckRights(_), None) => {}
            (Action::Report(stage, record), _) => {
                crate::observe::webhooks::log_record(stage, &record);
                self.webhooks.send(stage, &record);
                if stage == Stage::End {
                    self.metrics.ended(&record);
                }
            }
            (Action::Observe(note), azure) => {
                notes::log(&note);
                self.metrics.note(&note);
                if let Some(event) = notes::event(note, azure.is_some()) {
                    self.events.record(event);
                }
            }
        }
    }

    fn patch(&self, ticket: Ticket, node: String, patch: Patch) {
        let kube = self.kube.with_timeout(PATCH_TIMEOUT);
        let (driver, patches) = (self.driver.clone(), self.patches.clone());
        tokio::spawn(async move {
            let _turn = patches.acquire().await;
            let result = match driver.is_leading() {
                // Boxed, so that a task in the queue stays small.
                true => Box::pin(feeds::patch(&kube, &node, &patch)).await,
                false => Patched::Failed("this replica no longer leads".into()),
            };
            driver.feed(Input::Patched {
                ticket,
                node,
                result,
            });
        });
    }

    fn connect_azure(&mut self) {
        let uses_azure = self.driver.machine().uses_azure();
        let (requests, problems) = (&self.metrics.arm_requests, &self.metrics.identity_problems);
        problems.set(0);
        self.azure = uses_azure.then(|| {
            let settings = &self.settings.load_balancer;
            Azure::start(settings, &self.imds_url, requests.clone(), problems.clone())
        });
        if uses_azure && !std::mem::replace(&mut self.watches_services, true) {
            tokio::spawn(services::run(self.kube.clone(), self.driver.clone()));
        }
    }

    fn reconfigure(&mut self, settings: Settings) {
        let old = std::mem::replace(&mut self.settings, settings);
        if old.webhooks != self.settings.webhooks {
            self.webhooks.replace(&self.settings.webhooks);
            tracing::info!("the new webhooks are in force");
        }
        if old.load_balancer != self.settings.load_balancer {
            (self.driver).feed(Input::Settings(self.settings.load_balancer.clone()));
            self.connect_azure();
            tracing::info!("the new loadBalancer settings are in force");
        }
    }

    fn routes(&self, last_turn: Arc<AtomicU64>) -> http::Routes {
        let (driver, metrics) = (self.driver.clone(), self.metrics.clone());
        let registry = metrics.registry(&self.webhooks);
        let probe = |fine: bool, why| Reply::probe(if fine { Ok(()) } else { Err(why) });
        Arc::new(move |path| match path {
            "/healthz" => {
                let limit = last_turn.load(Ordering::Relaxed) + STALLED_SECONDS;
                Some(probe(
                    driver.now().mono.as_secs() < limit,
                    "the loop has stalled",
                ))
            }
            "/readyz" => Some(probe(
                driver.machine().is_ready(),
                "the caches are not filled; see the log",
            )),
            "/metrics" => {
                metrics.set(driver.machine().status());
                Some(Reply::metrics(&registry))
            }
            _ => None,
        })
    }
}

async fn reload(path: PathBuf, changed: mpsc::Sender<Settings>) {
    let mut told = None;
    let mut warnings = crate::files::WarningLog::default();
    loop {
        let path = path.clone();
        let load = move || crate::files::load_config(Some(&path)).map_err(|e| e.to_string());
        match tokio::task::spawn_blocking(load).await {
            Ok(Ok(config)) => {
                told = None;
                warnings.log_new(config.warnings());
                let _ = changed.send(config.base()).await;
            }
            Ok(Err(why)) if told.as_ref() != Some(&why) => {
                tracing::error!("the last good settings stay in force: {why}");
                told = Some(why);
            }
            _ => {}
        }
        sleep(RELOAD).await;
    }
}
