//! The controller's watches: one for each kind of object.
//!
//! Each object is parsed once, and gives one view to the reconcilers and one to the topology monitor.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use lastcall_core::controller::Input;
use lastcall_core::{protocol, topology};
use tokio::sync::Notify;

use super::local_services::{self, LocalServices};
use super::node_patch::trim;
use super::preemption_events::{self, Announced, WireEvent};
use super::topology_monitor::{TopologyMonitor, Update};
use crate::balancer::driver::Driver;
use crate::kubernetes::Kube;
use crate::kubernetes::endpoint_slices::WireSlice;
use crate::kubernetes::nodes::WireNode;
use crate::kubernetes::services::WireService;
use crate::kubernetes::topology::Slice;
use crate::kubernetes::watch::{self, Change, Scope, Wire};

/// A mark that goes unseen for longer than this is not worth acting on.
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// A dead watch is replaced 5 s after this. The new one resumes, so it costs no list.
const NODE_WATCH_SECONDS: u32 = 10;

/// Runs every watch, for ever.
pub async fn run(kube: Kube, driver: Driver, monitor: TopologyMonitor) {
    let nodes_listed = Notify::new();
    tokio::join!(
        watch_nodes(&kube, &driver, &monitor, &nodes_listed),
        watch_preemptions(&kube, &driver, &nodes_listed),
        watch_services(&kube, &driver, &monitor),
    );
}

async fn watch_nodes(kube: &Kube, driver: &Driver, monitor: &TopologyMonitor, listed: &Notify) {
    let scope = Scope {
        watch_seconds: Some(NODE_WATCH_SECONDS),
        ..Scope::default()
    };
    follow::<WireNode, _>(kube, scope, |change| {
        let (nodes, for_monitor) = split::<protocol::Node, topology::Node>(change);
        monitor.send(Update::Node(for_monitor));
        match nodes {
            Change::Listed(nodes) => {
                driver.feed(Input::Nodes(nodes));
                listed.notify_one();
            }
            Change::Applied(node) => driver.feed(Input::Node(node)),
            Change::Deleted(node) => driver.feed(Input::NodeDeleted(node)),
            Change::Failed(_) => {}
        }
    })
    .await;
}

async fn watch_preemptions(kube: &Kube, driver: &Driver, nodes_listed: &Notify) {
    // An Event about an unknown Node would be dropped.
    nodes_listed.notified().await;
    let announce = |event: Announced| {
        if let Some(preemption) = event.0 {
            driver.feed(Input::Preemption(preemption));
        }
    };
    let scope = Scope::fields(preemption_events::SELECTOR);
    follow::<WireEvent, _>(kube, scope, |change| match change {
        Change::Listed(events) => events.into_iter().for_each(announce),
        Change::Applied(event) => announce(event),
        Change::Deleted(_) | Change::Failed(_) => {}
    })
    .await;
}

/// Watches Services and their EndpointSlices.
async fn watch_services(kube: &Kube, driver: &Driver, monitor: &TopologyMonitor) {
    let local = Mutex::new(LocalServices::default());
    let lock = || local.lock().unwrap_or_else(PoisonError::into_inner);
    let feed = |inputs: Vec<Input>| inputs.into_iter().for_each(|input| driver.feed(input));
    let services = follow::<WireService, _>(kube, Scope::default(), |change| {
        let (services, for_monitor) = split(change);
        monitor.send(Update::Service(for_monitor));
        feed(lock().service(services));
    });
    let slices = follow::<WireSlice, _>(kube, Scope::default(), |change| {
        let (slices, for_monitor) = split(change);
        monitor.send(Update::Slice(for_monitor));
        feed(lock().slice(slices));
    });
    tokio::join!(services, slices);
}

/// Watches for ever, and logs each run of errors once. `emit` never gets `Change::Failed`.
async fn follow<W: Wire, V: From<W>>(kube: &Kube, scope: Scope, mut emit: impl FnMut(Change<V>)) {
    let scope = Scope {
        longest_retry: Some(LONGEST_RETRY),
        ..scope
    };
    let kind = <W::Api as k8s_openapi::Resource>::URL_PATH_SEGMENT;
    let mut failing = false;
    let report = move |change| match change {
        Change::Failed(error) => {
            if !failing {
                tracing::error!("cannot watch {kind}: {error}");
            }
            failing = true;
        }
        change => {
            // A role that may list but not watch fails after every list.
            failing &= matches!(change, Change::Listed(_));
            emit(change);
        }
    };
    watch::run_as::<W, V>(kube.clone(), scope, report).await;
}

/// One object's two views.
struct Views<R, M> {
    reconcilers: R,
    monitor: M,
}

impl From<WireNode> for Views<protocol::Node, topology::Node> {
    fn from(node: WireNode) -> Self {
        Self {
            monitor: (&node).into(),
            reconcilers: trim(node.into()),
        }
    }
}

impl From<WireService> for Views<local_services::Service, topology::Service> {
    fn from(service: WireService) -> Self {
        Self {
            reconcilers: (&service).into(),
            monitor: service.into(),
        }
    }
}

impl From<WireSlice> for Views<local_services::Slice, Slice> {
    fn from(slice: WireSlice) -> Self {
        Self {
            reconcilers: (&slice).into(),
            monitor: slice.into(),
        }
    }
}

/// Makes one change for the reconcilers and one for the monitor.
fn split<R, M>(change: Change<Views<R, M>>) -> (Change<R>, Change<M>) {
    match change {
        Change::Listed(all) => {
            let (reconcilers, monitor) = all
                .into_iter()
                .map(|it| (it.reconcilers, it.monitor))
                .unzip();
            (Change::Listed(reconcilers), Change::Listed(monitor))
        }
        Change::Applied(it) => (Change::Applied(it.reconcilers), Change::Applied(it.monitor)),
        Change::Deleted(it) => (Change::Deleted(it.reconcilers), Change::Deleted(it.monitor)),
        Change::Failed(error) => (Change::Failed(error.clone()), Change::Failed(error)),
    }
}
