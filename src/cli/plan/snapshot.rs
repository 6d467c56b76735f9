//! The objects that a plan is made from, read from a cluster or from saved files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::bail;
use lastcall_core::pod::{Pdb, Pod, Selection};
use lastcall_core::protocol::Node;
use lastcall_core::selector;
use lastcall_core::text::{printable, segment};
use lastcall_core::topology::some_of;
use serde_json::Value;

use crate::kubernetes::export_file::{ExportFiles, Object};
use crate::kubernetes::installed_config::{self, InstalledConfig, WireConfigMap};
use crate::kubernetes::nodes::WireNode;
use crate::kubernetes::pdbs::WireBudget;
use crate::kubernetes::pods::{self, WirePod};
use crate::kubernetes::services::{Service, WireService};
use crate::kubernetes::topology::Objects;
use crate::kubernetes::{ApiError, Kube, list};

const RESOURCES: &str = "nodes,pods,pdb,services,endpointslices";

/// The state of a cluster at one moment.
#[derive(Default)]
pub struct Snapshot {
    /// The Nodes to plan for.
    pub nodes: Vec<Node>,
    /// The pods on each node, by its name.
    pub pods: BTreeMap<String, Vec<Pod>>,
    pub serving: Vec<Selection>,
    pub budgets: Vec<Pdb>,
    pub config: Option<InstalledConfig>,
    pub topology: Option<Objects>,
    /// One line for each thing that the plan could not take into account.
    pub gaps: Vec<String>,
}

/// A pod and the name of its node, which is empty while the pod is unscheduled.
struct Scheduled {
    node: String,
    pod: Pod,
}

impl From<WirePod> for Scheduled {
    fn from(pod: WirePod) -> Self {
        Self {
            node: pod.node_name().to_owned(),
            pod: pod.into(),
        }
    }
}

/// Refuses an object that would give a wrong plan without any sign of it.
fn check_object(object: &Object) -> Result<(), String> {
    let spec = &object.raw()["spec"];
    match object.kind {
        // kubectl writes `spec` after `metadata`, and a pod with no `spec` seems to be on no node.
        "Pod" if spec.is_null() => Err("it has no `spec`, so the export may be cut off".into()),
        "Service" => check_selector(&spec["selector"], &Value::Null),
        "PodDisruptionBudget" => {
            let selector = &spec["selector"];
            check_selector(&selector["matchLabels"], &selector["matchExpressions"])
        }
        _ => Ok(()),
    }
}

fn check_selector(labels: &Value, expressions: &Value) -> Result<(), String> {
    let labels = labels.as_object().map_or(0, |labels| labels.len());
    let expressions = expressions.as_array().map_or(&[][..], Vec::as_slice);
    let values = expressions
        .iter()
        .filter_map(|term| term["values"].as_array());
    let values: usize = values.map(Vec::len).sum();
    selector::check_size(labels + expressions.len(), labels + values)
        .map_err(|error| error.to_string())
}

impl Snapshot {
    /// Reads the cluster, for `node` or for all nodes. What RBAC forbids becomes a gap.
    pub async fn live(kube: &Kube, node: Option<&str>, needs_config: bool) -> anyhow::Result<Self> {
        let mut snapshot = Self {
            nodes: list::<WireNode, _>(kube, "/api/v1/nodes").await?,
            ..Self::default()
        };
        snapshot.choose(node)?;
        let only = node.map(|node| format!("?fieldSelector={}", segment(&pods::on_node(node))));
        let pods = format!("/api/v1/pods{}", only.unwrap_or_default());
        for pod in list::<WirePod, _>(kube, &pods).await? {
            snapshot.add_pod(pod);
        }
        let services = list::<WireService, Service>(kube, "/api/v1/services").await;
        let services = snapshot.unless_forbidden("serving pods are not shown", services)?;
        snapshot.serving = services.into_iter().filter_map(|s| s.serving).collect();

        let path = "/apis/policy/v1/poddisruptionbudgets";
        let budgets = list::<WireBudget, WireBudget>(kube, path).await;
        let budgets = snapshot.unless_forbidden("budgets are not checked", budgets)?;
        snapshot.budgets = budgets
            .into_iter()
            .filter_map(WireBudget::into_budget)
            .collect();

        if needs_config {
            let found = installed_config::find(kube).await;
            snapshot.config =
                snapshot.unless_forbidden("the installed config is not used", found)?;
        }
        if node.is_some() {
            snapshot.topology = Some(Objects::list(kube).await?);
        }
        Ok(snapshot)
    }

    /// Reads files that `kubectl get` wrote, for `node` or for all nodes.
    pub fn saved(files: &[PathBuf], node: Option<&str>) -> anyhow::Result<Self> {
        let saved = ExportFiles {
            files,
            resources: RESOURCES,
        };
        let (mut snapshot, mut topology) = (Self::default(), Objects::default());
        saved.read(|object| {
            check_object(&object)?;
            match object.kind {
                "Node" => snapshot.nodes.push(object.parse::<WireNode>()?.into()),
                "Pod" => snapshot.add_pod(object.parse::<WirePod>()?.into()),
                "ConfigMap" => {
                    let found = object.parse::<WireConfigMap>()?.into_installed();
                    snapshot.config = snapshot.config.take().or(found);
                }
                "Service" => {
                    let service = Service::from(object.parse::<WireService>()?);
                    snapshot.serving.extend(service.serving);
                }
                "PodDisruptionBudget" => {
                    snapshot
                        .budgets
                        .extend(object.parse::<WireBudget>()?.into_budget());
                }
                _ => {}
            }
            topology.add(&object)
        })?;
        if snapshot.pods.is_empty() {
            return Err(saved.lacks("Pods that are on a node"));
        }
        if topology.services.is_empty() {
            snapshot
                .gaps
                .push("serving pods are not shown: no Services were given".into());
        }
        if topology.slices.is_empty() && node.is_some() {
            let gap = "risks to Services are not shown: no EndpointSlices were given";
            snapshot.gaps.push(gap.into());
        }
        // An export of pods alone still names their nodes.
        for name in snapshot.pods.keys() {
            if !snapshot.nodes.iter().any(|node| node.name == *name) {
                snapshot.nodes.push(Node {
                    name: name.clone(),
                    ..Node::default()
                });
            }
        }
        snapshot.choose(node)?;
        match node.map(|name| topology.nodes.iter().any(|node| node.name == name)) {
            Some(true) => snapshot.topology = Some(topology),
            _ if topology.nodes.len() >= snapshot.nodes.len() && node.is_none() => {}
            _ => snapshot.gaps.push(
                "node groups and the effect of losing a node are not shown for a Node that was not given".into(),
            ),
        }
        Ok(snapshot)
    }

    fn add_pod(&mut self, Scheduled { node, mut pod }: Scheduled) {
        // A file written by hand has no UIDs, and pods are told apart by them.
        if pod.uid.is_empty() {
            pod.uid = pod.full_name();
        }
        if !node.is_empty() {
            self.pods.entry(node).or_default().push(pod);
        }
    }

    /// Keeps only the Node `wanted`, if one is named, or suggests the nearest names.
    fn choose(&mut self, wanted: Option<&str>) -> anyhow::Result<()> {
        self.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut names: Vec<_> = self.nodes.iter().map(|node| node.name.as_str()).collect();
        match wanted {
            _ if names.is_empty() => bail!("there are no Nodes; is it the right --context?"),
            Some(wanted) if !names.contains(&wanted) => {
                names.sort_by_cached_key(|name| strsim::levenshtein(name, wanted));
                bail!(
                    "there is no Node {wanted:?}; there is {}",
                    printable(&some_of(&names))
                )
            }
            Some(wanted) => self.nodes.retain(|node| node.name == wanted),
            None => {}
        }
        Ok(())
    }

    /// Turns a 403 into an empty result, and records `gap` as its consequence.
    fn unless_forbidden<T: Default>(
        &mut self,
        gap: &str,
        list: Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        match list {
            Err(error) if error.is(403) => {
                self.gaps.push(format!("{gap}: {error}"));
                Ok(T::default())
            }
            list => list,
        }
    }
}
