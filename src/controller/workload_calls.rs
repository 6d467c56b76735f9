//! Carries out the replacer's requests: the watches that a drain needs, and its writes to pods and Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastcall_core::controller::Input;
use lastcall_core::replace::{Reply, Request};
use lastcall_core::workloads::{Change, Failure, Object, Query};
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
const WATCH_SECONDS: u32 = 10;

pub struct WorkloadCalls {
    kube: Kube,
    driver: Driver,
    watches: BTreeMap<Query, AbortHandle>,
}

impl WorkloadCalls {
    pub fn new(kube: &Kube, driver: Driver) -> Self {
        Self {
            kube: kube.with_timeout(WRITE_TIMEOUT),
            driver,
            watches: BTreeMap::new(),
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
                self.watch::<WirePod, _>(query, scope, Object::Pod)
            }
            Query::Deployments(namespace) => {
                self.watch::<WireDeployment, _>(query, within(namespace), Object::Workload)
            }
            Query::StatefulSets(namespace) => {
                self.watch::<WireStatefulSet, _>(query, within(namespace), Object::Workload)
            }
            Query::Budgets(namespace) => {
                self.watch::<WireBudget, _>(query, within(namespace), Object::Budget)
            }
            Query::Quotas(namespace) => {
                self.watch::<WireQuota, _>(query, within(namespace), Object::Quota)
            }
        }
    }

    fn watch<W: Wire, V: From<W> + Send + 'static>(
        &self,
        query: Query,
        scope: Scope,
        into_object: fn(Box<V>) -> Object,
    ) -> AbortHandle {
        let scope = Scope {
            longest_retry: Some(LONGEST_RETRY),
            watch_seconds: Some(WATCH_SECONDS),
            ..scope
        };
        let driver = self.driver.clone();
        let report = move |change| {
            let change = convert(change, |view| into_object(Box::new(view)));
            driver.feed(Input::Replace(Reply::Watched(query.clone(), change)));
        };
        tokio::spawn(watch::run_as::<W, V>(self.kube.clone(), scope, report)).abort_handle()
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
