//! Starts the agent's tasks, and connects them to its loop.

use std::sync::Arc;

use lastcall_core::agent::{AgentOptions, AgentState, Input, Mode};
use lastcall_core::protocol::Node;
use tokio::sync::watch;

use super::api_requests::ApiRequests;
use super::executor::{Backend, Executor};
use super::health::{Dependency, Status};
use super::inbox::{Inbox, Message};
use super::journal_file::JournalFile;
use super::metrics::Metrics;
use super::options::Options;
use super::reload::Layers;
use super::shared::Shared;
use super::telemetry::Telemetry;
use super::turn::Agent;
use super::{host_id_label, poller, routes, self_check, state_file, tasks, watches};
use crate::cloud::azure::imds::Imds;
use crate::cloud::metadata::Metadata;
use crate::kubernetes::Kube;
use crate::os::clock::{self, Clock};
use crate::os::{Exits, ShutdownLock};

impl Agent {
    pub(super) fn start(
        options: Options,
        kube: Option<Kube>,
        clock: Clock,
        lock: ShutdownLock,
        inbox: &Inbox,
    ) -> anyhow::Result<Self> {
        let mode = options.mode();
        let standalone = kube.is_none();
        let layers = Layers::start(options.config.clone(), options.config_path.clone(), inbox);
        let settings = watch::Sender::new(Arc::new(options.config.base()));
        let urgent = watch::Sender::new(false);
        let agent_options = AgentOptions {
            boot_id: clock::boot_id(),
            standalone,
            mode,
            seed: fastrand::u64(..),
        };
        let state = AgentState::new(agent_options, settings.borrow().clone());
        let shared = Shared::new(state, clock);
        shared.lock().health.cloud = options.cloud;
        let health = watch::Sender::new(shared.lock().health.clone());

        let (metrics, mut registry) = Metrics::new();
        let metadata = Metadata::new(&options.imds_url)?;
        let instance = poller::InstanceFeed::default();
        if options.simulate.is_none() {
            let poller = poller::Poller {
                metadata: metadata.clone(),
                has_node: !standalone,
                settings: settings.subscribe(),
                instance: instance.clone(),
                inbox: inbox.clone(),
                metrics: metrics.clone(),
            };
            tokio::spawn(poller.run(health.subscribe()));
        }
        let journal = JournalFile::start(&options, standalone, inbox);
        let backend = match &kube {
            Some(kube) => {
                watches::start(kube, &options.node, urgent.subscribe(), inbox);
                Backend::Cluster(ApiRequests::new(
                    kube.clone(),
                    options.node.clone(),
                    inbox.clone(),
                ))
            }
            None if mode == Mode::DryRun => {
                inbox.input(Input::NodeListed(Some(Node::default())));
                inbox.send(Message::Health {
                    dependency: Dependency::Node,
                    status: Status::Working,
                });
                Backend::Nowhere
            }
            None => Backend::File(state_file::start(
                &options,
                &instance,
                &settings,
                journal.neighbour(),
                inbox,
            )),
        };
        let tasks = tasks::Runner::new(lock.units(), journal.saves(), inbox.clone());
        if mode != Mode::Simulation || standalone {
            tokio::spawn(tasks.clone().read_timeouts(settings.subscribe()));
        }
        let writable = kube.filter(|_| mode != Mode::DryRun);
        if mode == Mode::Live {
            let self_check = self_check::SelfCheck {
                node: options.node.clone(),
                kube: writable.clone(),
                recheck_cluster: options.recheck_cluster,
                host_root: options.host_root.clone(),
                state_directory: options.state_directory.clone(),
                settings: settings.subscribe(),
                health: health.subscribe(),
                lock: lock.clone(),
            };
            self_check.start(&mut registry);
        }
        let telemetry = Telemetry::new(&options, writable.as_ref(), metrics.clone(), &mut registry);
        if let Some(address) = options.listen {
            let routes = routes::new(&options, shared.clone(), lock.status(), metrics, registry);
            tokio::spawn(crate::observe::http::serve(address, routes));
        }
        let host_kube = writable.filter(|_| mode == Mode::Live);
        let exits_inbox = inbox.clone();
        let on_pod_exit = move |uid| exits_inbox.input(Input::PodExited(uid));
        Ok(Self {
            exits: Exits::start(&options.host_root, on_pod_exit),
            host: host_id_label::Tracker::start(host_kube, options.node.clone(), instance.clone()),
            instance,
            executor: Executor::new(backend, Imds(metadata), lock, tasks.clone(), inbox.clone()),
            tasks,
            journal,
            options,
            shared,
            instance_name: None,
            layers,
            telemetry,
            settings,
            health,
            urgent,
            standalone,
        })
    }
}
