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
use crate::kubernetes::Kube;
use crate::os::linux::cgroups;
use crate::os::linux::clock::{self, Clock};
use crate::os::linux::logind::Logind;

impl Agent {
    pub(super) fn start(
        options: Options,
        kube: Option<Kube>,
        clock: Clock,
        logind: Logind,
        inbox: &Inbox,
    ) -> anyhow::Result<Self> {
        let mode = options.mode();
        let standalone = kube.is_none();
        let layers = Layers::start(options.config.clone(), options.config_path.clone(), inbox);
        let settings = watch::Sender::new(Arc::new(options.config.base()));
        let health = watch::Sender::default();
        let urgent = watch::Sender::new(false);
        let agent_options = AgentOptions {
            boot_id: clock::boot_id(),
            standalone,
            mode,
            seed: fastrand::u64(..),
        };
        let state = AgentState::new(agent_options, settings.borrow().clone());
        let shared = Shared::new(state, clock);

        let (metrics, mut registry) = Metrics::new();
        let imds = Imds::new(&options.imds_url)?;
        let instance = poller::InstanceFeed::default();
        if options.simulate.is_none() {
            tokio::spawn(poller::poll_events(
                imds.clone(),
                settings.subscribe(),
                inbox.clone(),
                metrics.clone(),
            ));
            tokio::spawn(instance.clone().run(imds.clone(), inbox.clone()));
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
        let tasks = tasks::Runner::new(logind.bus(), journal.saves(), inbox.clone());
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
                logind: logind.clone(),
            };
            self_check.start(&mut registry);
        }
        let telemetry = Telemetry::new(&options, writable.as_ref(), metrics.clone(), &mut registry);
        if let Some(address) = options.listen {
            let routes = routes::new(&options, shared.clone(), logind.status(), metrics, registry);
            tokio::spawn(crate::observe::http::serve(address, routes));
        }
        let host_kube = writable.filter(|_| mode == Mode::Live);
        let exits_inbox = inbox.clone();
        let on_pod_exit = move |uid| exits_inbox.input(Input::PodExited(uid));
        Ok(Self {
            exits: cgroups::Exits::start(&options.host_root, on_pod_exit),
            host: host_id_label::Tracker::start(host_kube, options.node.clone(), instance.clone()),
            instance,
            executor: Executor::new(backend, imds, logind, tasks.clone(), inbox.clone()),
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
