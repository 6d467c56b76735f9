//! The objects that a plan is made from, read from a cluster or from saved files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::bail;
use futures_util::{StreamExt, TryStreamExt, stream};
use lastcall_core::forecast::{self, PodFacts};
use lastcall_core::pod::Pod;
use lastcall_core::protocol::Node;
use lastcall_core::selector;
use lastcall_core::text::{printable, segment};
use lastcall_core::topology::some_of;
use lastcall_core::workloads::Change;
use serde_json::Value;

use crate::kubernetes::export_file::{ExportFiles, Object};
use crate::kubernetes::installed_config::{self, InstalledConfig, WireConfigMap};
use crate::kubernetes::nodes::WireNode;
use crate::kubernetes::pdbs::WireBudget;
use crate::kubernetes::pods::{self, WirePod};
use crate::kubernetes::quotas::WireQuota;
use crate::kubernetes::services::WireService;
use crate::kubernetes::topology::Objects;
use crate::kubernetes::workloads::WireDeployment;
use crate::kubernetes::{ApiError, Kube, list};

const RESOURCES: &str = "nodes,pods,pdb,services,endpointslices,deployments,quota";
const NO_DEPLOYMENTS: &str = "it is not shown which pods are replaced first";
/// A node can have pods of a hundred namespaces, whose lists should not all load the API server at once.
const LISTS_AT_ONCE: usize = 4;

/// The state of a cluster at one moment.
#[derive(Default)]
pub struct Snapshot {
    /// Every Node, in the order of their names.
    pub nodes: Vec<Node>,
    /// The pods on each node as its agent sees them, by the node's name.
    pub pods: BTreeMap<String, Vec<Pod>>,
    pub objects: forecast::Objects,
    pub config: Option<InstalledConfig>,
    pub topology: Option<Objects>,
    /// One line for each thing that the plan could not take into account.
    pub gaps: Vec<String>,
}

/// A pod as the agent sees it, and as the forecast does.
struct BothViews(Pod, PodFacts);

impl From<WirePod> for BothViews {
    fn from(pod: WirePod) -> Self {
        Self(pod.clone().into(), pod.into())
    }
}

/// Refuses an object that would give a wrong plan without any sign of it.
fn check_object(object: &Object) -> Result<(), String> {
    let spec = &object.raw()["spec"];
    match object.kind {
        // kubectl writes `spec` after `metadata`, and a pod with no `spec` seems to be on no node.
        "Pod" if spec.is_null() => Err("it has no `spec`, so the export may be cut off".into()),
        "Service" => check_selector(&spec["selector"], &Value::Null),
        "PodDisruptionBudget" | "Deployment" => {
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
        snapshot.sort_and_check(node)?;
        for pod in list_pods(kube, node).await? {
            snapshot.add_pod(pod);
        }
        let (services, budgets, deployments, quotas) = tokio::join!(
            list::<WireService, _>(kube, "/api/v1/services"),
            list::<WireBudget, _>(kube, "/apis/policy/v1/poddisruptionbudgets"),
            list::<WireDeployment, _>(kube, "/apis/apps/v1/deployments"),
            list::<WireQuota, _>(kube, "/api/v1/resourcequotas"),
        );
        let gap = "serving pods and risks to Services are not shown";
        for service in snapshot.unless_forbidden(gap, services)? {
            snapshot.add_service(&service);
        }
        snapshot.objects.budgets = snapshot.unless_forbidden("budgets are not checked", budgets)?;
        snapshot.objects.deployments =
            snapshot.unless_forbidden(NO_DEPLOYMENTS, deployments.map(Some))?;
        for quota in snapshot.unless_forbidden("quotas are not checked", quotas)? {
            snapshot.add_quota(quota);
        }
        if needs_config {
            let found = installed_config::find(kube).await;
            snapshot.config =
                snapshot.unless_forbidden("the installed config is not used", found)?;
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
                "Service" => snapshot.add_service(&object.parse()?),
                "ResourceQuota" => snapshot.add_quota(object.parse()?),
                "PodDisruptionBudget" => {
                    let budget = object.parse::<WireBudget>()?;
                    snapshot.objects.budgets.push(budget.into());
                }
                "Deployment" => {
                    let deployments = snapshot.objects.deployments.get_or_insert_default();
                    deployments.push(object.parse::<WireDeployment>()?.into());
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
        let mut pods = snapshot.pods.values().flatten();
        if snapshot.objects.deployments.is_none() && pods.any(|pod| pod.of_deployment) {
            let gap = format!("{NO_DEPLOYMENTS}: no Deployments were given; export {RESOURCES}");
            snapshot.gaps.push(gap);
        }
        // An export of pods alone still names their nodes.
        let given: BTreeSet<_> = snapshot.nodes.iter().map(|it| it.name.clone()).collect();
        for name in snapshot.pods.keys().filter(|name| !given.contains(*name)) {
            snapshot.nodes.push(Node {
                name: name.clone(),
                ready: true,
                ..Node::default()
            });
        }
        snapshot.sort_and_check(node)?;
        match node.map(|name| topology.nodes.iter().any(|node| node.name == name)) {
            Some(true) => snapshot.topology = Some(topology),
            _ if topology.nodes.len() >= snapshot.nodes.len() && node.is_none() => {}
            _ => snapshot.gaps.push(
                "node groups and the effect of losing a node are not shown for a Node that was not given".into(),
            ),
        }
        Ok(snapshot)
    }

    fn add_pod(&mut self, BothViews(mut pod, mut facts): BothViews) {
        // A file written by hand has no UIDs, and pods are told apart by them.
        if pod.uid.is_empty() {
            pod.uid = pod.full_name();
            facts.pod.uid = pod.full_name().into();
        }
        if !facts.pod.node.is_empty() {
            let on_node = self.pods.entry(facts.pod.node.to_string());
            on_node.or_default().push(pod);
        }
        self.objects.pods.push(facts);
    }

    fn add_service(&mut self, service: &WireService) {
        let services = &mut self.objects.services;
        services.apply_service(Change::Applied(service.into()));
    }

    fn add_quota(&mut self, quota: WireQuota) {
        let namespace = quota.metadata.namespace.clone();
        self.objects.quotas.push((namespace, quota.into()));
    }

    /// Sorts the Nodes. If one is `wanted` and is not there, the error suggests the nearest names.
    fn sort_and_check(&mut self, wanted: Option<&str>) -> anyhow::Result<()> {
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
            _ => Ok(()),
        }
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

/// Every pod, or for one node the pods of the namespaces that it has any of, since its pods'
/// workloads, budgets and Services reach no further.
async fn list_pods(kube: &Kube, node: Option<&str>) -> Result<Vec<BothViews>, ApiError> {
    let Some(node) = node else {
        return list::<WirePod, _>(kube, "/api/v1/pods").await;
    };
    let on_node = format!(
        "/api/v1/pods?fieldSelector={}",
        segment(&pods::on_node(node))
    );
    let own = list::<WirePod, Pod>(kube, &on_node).await?;
    let paths: BTreeSet<_> = own
        .iter()
        .map(|pod| format!("/api/v1/namespaces/{}/pods", segment(&pod.namespace)))
        .collect();
    let requests: Vec<_> = paths
        .iter()
        .map(|it| list::<WirePod, _>(kube, it))
        .collect();
    let lists = stream::iter(requests).buffered(LISTS_AT_ONCE);
    lists.try_concat().await
}
