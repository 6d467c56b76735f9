//! Starts the agent's tasks, and connects them to its loop.

use std::sync::{Arc, Mutex};

use lastcall_core::agent::{AgentOptions, AgentState, Input, Mode};
use lastcall_core::protocol::Node;
use tokio::sync::watch;
use tokio::time::Instant;

use super::api_requests::ApiRequests;
use super::executor::{Backend, Executor};
use super::inbox::{Inbox, Message};
use super::journal_file::JournalFile;
use super::metrics::Metrics;
use super::reload::Layers;
use super::telemetry::Telemetry;
use super::{
    Agent, Health, Options, Shared, State, host_id_label, poller, routes, self_check, state_file,
    tasks, watches,
};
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
        let (mode, standalone) = (options.mode(), kube.is_none());
        let layers = Layers::start(options.config.clone(), options.config_path.clone(), inbox);
        let settings = watch::Sender::new(Arc::new(options.config.base()));
        let (health, urgent) = (watch::Sender::default(), watch::Sender::new(false));
        let me = AgentOptions {
            boot_id: clock::boot_id(),
            standalone,
            mode,
            seed: fastrand::u64(..),
        };
        let state = Shared(Arc::new(Mutex::new(State {
            machine: AgentState::new(me, settings.borrow().clone()),
            clock,
            turned: Instant::now(),
            group: None,
            health: Health::default(),
            last: None,
            instance_name: None,
        })));

        let (metrics, mut registry) = Metrics::new();
        let imds = Imds::new(&options.imds_url)?;
        let instance = poller::InstanceFeed::default();
        if options.simulate.is_none() {
            tokio::spawn(poller::poll_events(
                imds.clone(),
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
                inbox.send(Message::Health(|health| &mut health.node, Ok(())));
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
            let routes = routes::new(&options, state.clone(), logind.status(), metrics, registry);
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
            state,
            layers,
            telemetry,
            settings,
            health,
            urgent,
            standalone,
        })
    }
}
