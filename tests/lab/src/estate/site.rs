//! One story's part of an estate: a namespace, and nodes that only its pods use.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::join_all;
use serde_json::Value;

use super::impact::{self, Impact};
use super::watcher::{Change, app_of, is_serving};
use super::{Estate, Machine, SOON, Workload};
use crate::api::path_of;
use crate::kubelet::Stop;
use crate::objects::Node;
use crate::{eventually, until};

pub struct Site {
    pub namespace: String,
    pub estate: Estate,
    machines: Mutex<Vec<Arc<Machine>>>,
    named: AtomicU32,
}

impl Site {
    pub(super) async fn new(estate: Estate, name: &str) -> Self {
        estate.namespace(name).await;
        Self {
            namespace: name.into(),
            estate,
            machines: Mutex::default(),
            named: AtomicU32::new(1),
        }
    }

    /// A node with a running agent.
    pub async fn node(&self) -> Arc<Machine> {
        let machine = self.spare().await;
        machine.start_agent().await;
        machine
    }

    /// Several nodes, each with a running agent.
    pub async fn nodes<const N: usize>(&self) -> [Arc<Machine>; N] {
        let mut machines = join_all((0..N).map(|_| self.node())).await.into_iter();
        std::array::from_fn(|_| machines.next().unwrap())
    }

    /// A node whose agent has not been started, which is all that a place for replacements needs.
    pub async fn spare(&self) -> Arc<Machine> {
        self.spare_with(|node| node).await
    }

    /// As [`Site::spare`], with the Node changed before it is created. Nodes are named `SITE-1`, `SITE-2` and so on.
    pub async fn spare_with(&self, change: impl FnOnce(Node) -> Node) -> Arc<Machine> {
        let number = self.named.fetch_add(1, Ordering::Relaxed);
        let name = format!("{}-{number}", self.namespace);
        let machine = Machine::new(self.estate.clone(), &self.namespace, name, change).await;
        let machine = Arc::new(machine);
        self.machines.lock().unwrap().push(Arc::clone(&machine));
        machine
    }

    /// Creates the workloads, and waits until their pods are Ready, in their endpoints and counted by
    /// their budgets. It panics if a pod is not on the node that it prefers.
    pub async fn run(&self, workloads: impl IntoIterator<Item = Workload>) {
        let start = async |workload: Workload| {
            for object in workload.objects(&self.namespace) {
                self.estate.ensure(object).await;
            }
            self.wait_settled(&workload).await;
        };
        join_all(workloads.into_iter().map(start)).await;
    }

    async fn wait_settled(&self, workload: &Workload) {
        let (name, replicas) = (&workload.name, workload.replicas);
        let pods = self.wait_ready(name, replicas).await;
        if let Some(node) = workload.preferred.first() {
            let is_there = |pod: &Value| pod["spec"]["nodeName"] == *node;
            assert!(pods.iter().all(is_there), "{name} is not all on {node}");
        }
        if workload.service.is_some() {
            until(&format!("the endpoints of {name}"), SOON, async || {
                self.ready_endpoints(name) == replicas
            })
            .await;
        }
        if let Some(budget) = workload.budget_in(&self.namespace) {
            until(&format!("the budget of {name}"), SOON, async || {
                self.estate.get(&path_of(&budget)).await["status"]["currentHealthy"] == replicas
            })
            .await;
        }
    }

    /// The path of a Deployment, or of another resource of `apps/v1`, such as `statefulsets`.
    pub fn apps_path(&self, resource: &str, name: &str) -> String {
        format!(
            "/apis/apps/v1/namespaces/{}/{resource}/{name}",
            self.namespace
        )
    }

    /// Every change to the workload's pods so far, in the API server's order.
    pub fn history(&self, workload: &str) -> Vec<Change> {
        self.estate.0.watcher.pods(&self.namespace, workload)
    }

    /// The workload's pods as the watcher last saw them, terminating ones included.
    pub fn pods(&self, workload: &str) -> Vec<Value> {
        Change::latest(&self.history(workload))
    }

    pub async fn wait_pods(
        &self,
        workload: &str,
        what: &str,
        wanted: impl Fn(&[Value]) -> bool,
    ) -> Vec<Value> {
        let what = format!("{}/{workload}: {what}", self.namespace);
        let probe = async || Some(self.pods(workload)).filter(|pods| wanted(pods));
        eventually(&what, SOON, probe).await
    }

    /// Waits until the workload has just `count` pods, all Ready and none terminating.
    pub async fn wait_ready(&self, workload: &str, count: usize) -> Vec<Value> {
        self.wait_pods(workload, &format!("just {count} Ready pods"), |pods| {
            pods.len() == count && pods.iter().all(is_serving)
        })
        .await
    }

    pub fn ready_endpoints(&self, service: &str) -> usize {
        let slices = Change::latest(&self.estate.0.watcher.slices(&self.namespace, service));
        slices.iter().flat_map(impact::ready_nodes).count()
    }

    /// The stops of the workload's pods, in the order asked.
    pub fn stops(&self, workload: &str) -> Vec<Stop> {
        let history = self.history(workload);
        let mut stops: Vec<_> = self.machines().iter().flat_map(|m| m.stops()).collect();
        stops.retain(|stop| history.iter().any(|change| change.uid() == stop.uid));
        stops.sort_by_key(|stop| stop.asked);
        stops
    }

    /// What the workload, and the Service of its name, have lost between `since` and now.
    pub fn impact(&self, workload: &str, since: Instant) -> Impact {
        self.impact_on(workload, workload, since)
    }

    /// The same, for a Service of another name.
    pub fn impact_on(&self, workload: &str, service: &str, since: Instant) -> Impact {
        let slices = self.estate.0.watcher.slices(&self.namespace, service);
        Impact::of(&self.history(workload), &slices, &self.machines(), since)
    }

    fn machines(&self) -> Vec<Arc<Machine>> {
        self.machines.lock().unwrap().clone()
    }
}

/// A failing test shows what became of the site's pods, and what the controller said about them.
impl Drop for Site {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let mut lines = Vec::new();
        for change in self.estate.0.watcher.pods_in(&self.namespace) {
            if app_of(&change.object).is_some() {
                lines.push((change.at, change.describe_pod()));
            }
        }
        if let Some(controller) = &*self.estate.0.controller.lock().unwrap() {
            let said = controller.lines().into_iter();
            let said = said.filter(|line| line.text.contains(&self.namespace));
            lines.extend(said.map(|line| (line.at, line.text)));
        }
        lines.sort();
        lines.dedup_by(|next, previous| next.1 == previous.1);
        eprintln!("---- site {} ----", self.namespace);
        for (at, text) in &lines {
            eprintln!("{:7.3} {text}", (*at - lines[0].0).as_secs_f64());
        }
    }
}
