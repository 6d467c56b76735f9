//! Carries out the reconcilers' actions.

use std::sync::Arc;
use std::time::Duration;

use lastcall_core::config::Settings;
use lastcall_core::controller::{Action, Input, Patch, Patched, Ticket};
use lastcall_core::record::Stage;
use lastcall_core::turns;
use tokio::sync::{Semaphore, watch};

use super::fence::{self, Fencing};
use super::history_writer::HistoryWriter;
use super::metrics::Metrics;
use super::topology_monitor::TopologyMonitor;
use super::workload_calls::WorkloadCalls;
use super::{node_events, node_patch};
use crate::balancer::arm_calls::ArmCalls;
use crate::balancer::driver::Driver;
use crate::balancer::log::log;
use crate::kubernetes::Kube;
use crate::kubernetes::events::Recorder;
use crate::observe::webhooks::Webhooks;

/// More patches at a time would only queue in the API server.
const PATCHES_AT_ONCE: usize = 24;
const PATCH_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Executor {
    pub events: Recorder,
    pub webhooks: Webhooks,
    pub history: HistoryWriter,
    pub metrics: Arc<Metrics>,
    /// The thread that judges turns, once it has been started.
    pub topology: Option<TopologyMonitor>,
    pub fencing: Fencing,
    /// What the Azure identity lacks for `adminState`.
    pub azure_problems: watch::Sender<Vec<String>>,
    settings: Settings,
    kube: Kube,
    driver: Driver,
    patches: Arc<Semaphore>,
    workloads: WorkloadCalls,
    imds_url: String,
    /// `None` in mode `none`.
    azure: Option<ArmCalls>,
}

impl Executor {
    pub fn start(
        kube: Kube,
        driver: Driver,
        settings: Settings,
        identity: String,
        imds_url: String,
        namespace: &str,
    ) -> Self {
        let events = Recorder::start(&kube, "lastcall-controller", identity);
        let metrics = Arc::<Metrics>::default();
        let mut fencing = Fencing::new(fence::Context {
            kube: kube.clone(),
            driver: driver.clone(),
            events: events.clone(),
            metrics: metrics.fence.clone(),
            arm_requests: metrics.arm_requests.clone(),
            imds_url: imds_url.clone(),
            problems: Default::default(),
        });
        fencing.configure(&settings);
        let mut executor = Self {
            events,
            fencing,
            azure_problems: watch::Sender::default(),
            webhooks: Webhooks::start(&settings.webhooks),
            metrics,
            history: HistoryWriter::start(&kube, driver.clone(), namespace, settings.history),
            workloads: WorkloadCalls::new(&kube, driver.clone()),
            topology: None,
            settings,
            kube,
            driver,
            patches: Arc::new(Semaphore::new(PATCHES_AT_ONCE)),
            imds_url,
            azure: None,
        };
        executor.connect_azure();
        executor.configure_turns();
        executor
    }

    pub fn execute(&mut self, action: Action) {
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
            (Action::Replace(request), _) => self.workloads.execute(request),
            (Action::CheckTurn(check), _) => {
                if let Some(topology) = &self.topology {
                    topology.check_turn(check);
                }
            }
            (Action::Report(stage, record), _) => {
                crate::observe::webhooks::log_record(stage, &record);
                self.webhooks.send(stage, &record);
                self.history.record(stage, &record);
                self.metrics.impact.observe(&record);
                if stage == Stage::End {
                    self.metrics.ended(&record);
                }
            }
            (Action::Observe(observation), azure) => {
                log(&observation);
                self.metrics.observe(&observation);
                if let Some(event) = node_events::event(observation, azure.is_some()) {
                    self.events.record(event);
                }
            }
        }
    }

    fn patch(&self, ticket: Ticket, node: String, patch: Patch) {
        let kube = self.kube.with_timeout(PATCH_TIMEOUT);
        let driver = self.driver.clone();
        let patches = self.patches.clone();
        tokio::spawn(async move {
            let _turn = patches.acquire().await;
            let result = if driver.is_leading() {
                // The future is boxed, so that a task in the queue stays small.
                Box::pin(node_patch::send(&kube, &node, &patch)).await
            } else {
                Patched::Failed("this replica no longer leads".into())
            };
            driver.feed(Input::Patched {
                ticket,
                node,
                result,
            });
        });
    }

    fn connect_azure(&mut self) {
        let uses_azure = self.driver.state().uses_azure();
        let requests = &self.metrics.arm_requests;
        let (gauge, published) = (
            self.metrics.identity_problems.clone(),
            self.azure_problems.clone(),
        );
        let report = move |problems: Vec<String>| {
            gauge.set(problems.len() as i64);
            published.send_replace(problems);
        };
        report(Vec::new());
        self.azure = uses_azure.then(|| {
            let settings = &self.settings.load_balancer;
            ArmCalls::start(
                settings,
                &self.imds_url.as_str().into(),
                requests.clone(),
                report,
            )
        });
    }

    fn configure_turns(&self) {
        let settings = turns::Input::Settings(self.settings.turns.clone());
        self.driver.feed(Input::Turns(settings));
    }

    pub fn reconfigure(&mut self, settings: Settings) {
        self.fencing.configure(&settings);
        let old = std::mem::replace(&mut self.settings, settings);
        self.configure_turns();
        self.history.set_bounds(self.settings.history);
        if old.webhooks != self.settings.webhooks {
            self.webhooks.replace(&self.settings.webhooks);
            tracing::info!("the new webhooks are in force");
        }
        if old.load_balancer != self.settings.load_balancer {
            self.driver
                .feed(Input::Settings(self.settings.load_balancer.clone()));
            self.connect_azure();
            tracing::info!("the new loadBalancer settings are in force");
        }
    }
}
