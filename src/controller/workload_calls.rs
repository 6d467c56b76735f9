//! Carries out the replacer's requests: the watches that a drain needs, and its writes to pods and Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::controller::Input;
use lastcall_core::replace::{Reply, Request};
use lastcall_core::workloads::{Change, Failure, Object, Query, WorkloadPod};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::node_patch::trim;
use crate::balancer::driver::Driver;
use crate::kubernetes::pdbs::WireBudget;
use crate::kubernetes::pods::{self, WirePod};
use crate::kubernetes::quotas::WireQuota;
use crate::kubernetes::watch::{self, Scope, Wire};
use crate::kubernetes::workloads::{WireDeployment, WireStatefulSet};
use crate::kubernetes::{Kube, nodes, released_pods};

/// A write that takes longer is tried again, since pods are waiting for it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// A dead watch is replaced 5 s after this. The new one resumes, so it costs no list.
const WATCH_SECONDS: usize = 10;
/// A wave's watches last longer, so that no more than about this many are renewed each second.
const RENEWALS_PER_SECOND: usize = 10;
/// A wave needs a thousand lists. All at once, they would use up the controller's share of the API
/// server, which then refuses its acks too.
const LISTS_AT_ONCE: usize = 12;

pub struct WorkloadCalls {
    kube: Kube,
    driver: Driver,
    watches: BTreeMap<Query, AbortHandle>,
    watch_seconds: u32,
    list_places: Arc<Semaphore>,
}

impl WorkloadCalls {
    pub fn new(kube: &Kube, driver: Driver) -> Self {
        Self {
            kube: kube.with_timeout(WRITE_TIMEOUT),
            driver,
            watches: BTreeMap::new(),
            watch_seconds: 0,
            list_places: Arc::new(Semaphore::new(LISTS_AT_ONCE)),
        }
    }

    pub fn execute(&mut self, request: Request) {
        let kube = self.kube.clone();
        match request {
            Request::Watch(queries) => self.keep_open(queries),
            Request::Sweep(ticket) => self.reply(async move {
                let pods = released_pods::list(&kube, None).await;
                let nodes =
                    pods.map(|pods| pods.into_iter().map(|pod| pod.node.to_string()).collect());
                Reply::Swept(ticket, nodes.map_err(Failure::from))
            }),
            Request::Answer {
                ticket,
                node,
                holds,
            } => self.reply(async move {
                let written = nodes::set_holds(&kube, &node.name, &node.uid, holds.as_ref()).await;
                let written = written.map(|node| Box::new(trim(node)));
                Reply::Answered(ticket, written.map_err(Failure::from))
            }),
            Request::Write(ticket, write) => self.reply(async move {
                let written = released_pods::write(&kube, &write).await;
                let written = written.map(|pod| pod.map(Box::new));
                Reply::Written(ticket, written.map_err(Failure::from))
            }),
        }
    }

    fn reply(&self, call: impl Future<Output = Reply> + Send + 'static) {
        let driver = self.driver.clone();
        tokio::spawn(async move { driver.feed(Input::Replace(call.await)) });
    }

    fn keep_open(&mut self, queries: BTreeSet<Query>) {
        for (_, watch) in self
            .watches
            .extract_if(.., |query, _| !queries.contains(query))
        {
            watch.abort();
        }
        self.watch_seconds = WATCH_SECONDS.max(queries.len() / RENEWALS_PER_SECOND) as u32;
        for query in queries {
            if !self.watches.contains_key(&query) {
                let watch = self.open(query.clone());
                self.watches.insert(query, watch);
            }
        }
    }

    fn open(&self, query: Query) -> AbortHandle {
        let within = |namespace: &str| Scope {
            namespace: Some(namespace.into()),
            ..Scope::default()
        };
        match &query.clone() {
            Query::PodsOnNode(node) => {
                self.watch::<WirePod, _>(query, Scope::fields(pods::on_node(node)), Object::Pod)
            }
            Query::Pods {
                namespace,
                selector,
            } => {
                let scope = Scope {
                    labels: Some(selector.to_string()),
                    ..within(namespace)
                };
                self.watch::<WirePod, Relative>(query, scope, |it| Object::Pod(it.0))
            }
            Query::Deployments(namespace) => {
                self.watch::<WireDeployment, _>(query, within(namespace), |it| {
                    Object::Workload(Box::new(it))
                })
            }
            Query::StatefulSets(namespace) => {
                self.watch::<WireStatefulSet, _>(query, within(namespace), |it| {
                    Object::Workload(Box::new(it))
                })
            }
            Query::Budgets(namespace) => {
                self.watch::<WireBudget, _>(query, within(namespace), |it| {
                    Object::Budget(Box::new(it))
                })
            }
            Query::Quotas(namespace) => {
                self.watch::<WireQuota, _>(query, within(namespace), |it| {
                    Object::Quota(Box::new(it))
                })
            }
        }
    }

    fn watch<W: Wire, V: From<W> + Send + 'static>(
        &self,
        query: Query,
        scope: Scope,
        into_object: fn(V) -> Object,
    ) -> AbortHandle {
        let scope = Scope {
            longest_retry: Some(LONGEST_RETRY),
            watch_seconds: Some(self.watch_seconds),
            list_places: Some(Arc::clone(&self.list_places)),
            ..scope
        };
        let driver = self.driver.clone();
        let report = move |change| {
            let change = convert(change, into_object);
            driver.feed(Input::Replace(Reply::Watched(query.clone(), change)));
        };
        tokio::spawn(watch::run_as::<W, V>(self.kube.clone(), scope, report)).abort_handle()
    }
}

/// Each pod is trimmed as it is parsed, so that a list never holds all their names.
struct Relative(WorkloadPod);

impl From<WirePod> for Relative {
    fn from(pod: WirePod) -> Self {
        Self(WorkloadPod::from(pod).into_relative())
    }
}

/// Turns a watch's change into the core's.
pub fn convert<V, T>(change: watch::Change<V>, into: impl Fn(V) -> T) -> Change<T> {
    match change {
        watch::Change::Listed(all) => Change::Listed(all.into_iter().map(into).collect()),
        watch::Change::Applied(view) => Change::Applied(into(view)),
        watch::Change::Deleted(view) => Change::Deleted(into(view)),
        watch::Change::Failed(error) => Change::Failed(error.into()),
    }
}
