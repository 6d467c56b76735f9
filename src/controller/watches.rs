//! The controller's watches: one for each kind of object.
//!
//! Each object is parsed once, and gives one view to the reconcilers and one to the topology monitor.

use std::convert::identity;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use lastcall_core::controller::Input;
use lastcall_core::replace::Reply;
use lastcall_core::workloads::{EndpointSlice, ServiceSpec};
use lastcall_core::{protocol, topology};
use tokio::sync::Notify;

use super::condition_writer::ConditionWriter;
use super::local_services::{self, LocalServices};
use super::node_patch::trim;
use super::preemption_events::{self, Announced, WireEvent};
use super::topology_monitor::{TopologyMonitor, Update};
use super::workload_calls::convert;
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
    let conditions = ConditionWriter::default();
    let watch = follow::<WireNode, _>(kube, scope, |change| {
        let (nodes, for_monitor) = split::<protocol::Node, topology::Node>(change);
        monitor.send(Update::Node(for_monitor));
        match nodes {
            Change::Listed(nodes) => {
                nodes.iter().for_each(|node| conditions.node_changed(node));
                driver.feed(Input::Nodes(nodes));
                listed.notify_one();
            }
            Change::Applied(node) => {
                conditions.node_changed(&node);
                driver.feed(Input::Node(node));
            }
            Change::Deleted(node) => driver.feed(Input::NodeDeleted(node)),
            Change::Failed(_) => {}
        }
    });
    tokio::join!(watch, conditions.run(kube, driver));
}

async fn watch_preemptions(kube: &Kube, driver: &Driver, nodes_listed: &Notify) {
    // An Event about an unknown Node would be dropped.
    nodes_listed.notified().await;
    let announce = |event: Announced| {
        if let Some(preemption) = event.0 {
            driver.feed(Input::Preemption(preemption));
        }
    };
    // The Event repeats every few seconds, so one that falls between two watches is soon made up for.
    let scope = Scope {
        namespace: Some(preemption_events::NAMESPACE.into()),
        lists_once: true,
        ..Scope::fields(preemption_events::SELECTOR)
    };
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
        let (services, for_monitor) = split::<Views<_, _>, _>(change);
        let (services, specs) = split::<_, ServiceSpec>(services);
        monitor.send(Update::Service(for_monitor));
        driver.feed(Input::Replace(Reply::Service(convert(specs, identity))));
        feed(lock().service(services));
    });
    let slices = follow::<WireSlice, _>(kube, Scope::default(), |change| {
        let (slices, for_monitor) = split::<Views<_, _>, _>(change);
        let (slices, endpoints) = split::<_, EndpointSlice>(slices);
        monitor.send(Update::Slice(for_monitor));
        driver.feed(Input::Replace(Reply::Slice(convert(endpoints, identity))));
        feed(lock().slice(slices));
    });
    tokio::join!(services, slices);
}

/// Watches for ever, and logs each run of errors once. `emit` never gets `Change::Failed`.
pub async fn follow<W: Wire, V: From<W>>(
    kube: &Kube,
    scope: Scope,
    mut emit: impl FnMut(Change<V>),
) {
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

/// Two views of one object. A third is had by making the first a pair too.
struct Views<A, B>(A, B);

impl From<WireNode> for Views<protocol::Node, topology::Node> {
    fn from(node: WireNode) -> Self {
        let for_monitor = (&node).into();
        Self(trim(node.into()), for_monitor)
    }
}

impl From<WireService> for Views<Views<local_services::Service, ServiceSpec>, topology::Service> {
    fn from(service: WireService) -> Self {
        Self(Views((&service).into(), (&service).into()), service.into())
    }
}

impl From<WireSlice> for Views<Views<local_services::Slice, EndpointSlice>, Slice> {
    fn from(slice: WireSlice) -> Self {
        Self(Views((&slice).into(), (&slice).into()), slice.into())
    }
}

/// Makes one change for each view.
fn split<A, B>(change: Change<Views<A, B>>) -> (Change<A>, Change<B>) {
    match change {
        Change::Listed(all) => {
            let (first, second) = all.into_iter().map(|Views(a, b)| (a, b)).unzip();
            (Change::Listed(first), Change::Listed(second))
        }
        Change::Applied(Views(a, b)) => (Change::Applied(a), Change::Applied(b)),
        Change::Deleted(Views(a, b)) => (Change::Deleted(a), Change::Deleted(b)),
        Change::Failed(error) => (Change::Failed(error.clone()), Change::Failed(error)),
    }
}
