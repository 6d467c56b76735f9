//! Reads what the scheduler reads from pods and Nodes, for the rules about workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use lastcall_core::selector::{Labels, Operator, Requirement, Selector};
use lastcall_core::topology::{Capacity, Needs, PlacedPod, Resources, Toleration, WorkloadRef};
use serde::Deserialize;

use super::intern::Interner;
use super::meta::Meta;
use super::nodes::WireNode;
use super::quantity::millis;

/// The field selector for the pods that take room.
pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// The label and the field by which a template can name a node.
const NODE_NAMES: [&str; 2] = ["kubernetes.io/hostname", "metadata.name"];

type Quantities = BTreeMap<String, String>;

/// The fields of a pod that say where it may run.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WirePlacement {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    node_name: String,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<WireToleration>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Requirements,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireToleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Required<NodeTerms>,
    pod_anti_affinity: Required<Vec<PodTerm>>,
}

#[derive(Default, Deserialize)]
struct Required<T: Default> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    terms: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerms {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

/// A node affinity may also compare numbers, which is taken to match.
#[derive(Deserialize)]
#[serde(untagged)]
enum Expression {
    Known(Requirement),
    Other(serde::de::IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodTerm {
    label_selector: Option<Selector>,
    topology_key: String,
}

static NEEDS: Interner<Needs> = Interner::new();

/// Pods as they are read.
#[derive(Default)]
pub struct Placements {
    pub pods: Vec<PlacedPod>,
}

impl Placements {
    pub fn add(&mut self, pod: WirePlacement) {
        let WirePlacement {
            metadata: meta,
            spec,
            status,
        } = pod;
        let has_ended = matches!(&*status.phase, "Succeeded" | "Failed");
        if spec.node_name.is_empty() || has_ended || meta.deletion_timestamp.is_some() {
            return;
        }
        let node = spec.node_name.clone();
        let needs = NEEDS.share(spec.into_needs(&meta.labels));
        self.pods.push(PlacedPod {
            workload: workload(&meta),
            waived: meta.annotations.waived_rules(),
            namespace: meta.namespace_or_default().into(),
            name: meta.name,
            node,
            needs,
        });
    }
}

fn workload(meta: &Meta) -> Option<WorkloadRef> {
    let mut owners = meta.owner_references.iter();
    let owner = owners.find(|o| o.controller && !matches!(&*o.kind, "DaemonSet" | "Node"))?;
    let hash = meta.labels.get("pod-template-hash");
    let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
    let (kind, name) = match deployment {
        Some(name) if owner.kind == "ReplicaSet" => ("Deployment", name),
        _ => (&*owner.kind, &*owner.name),
    };
    Some(WorkloadRef {
        namespace: meta.namespace_or_default().into(),
        name: name.into(),
        kind: kind.into(),
    })
}

impl Spec {
    /// What a pod template asks of a node's labels and taints.
    pub fn into_node_needs(self) -> Arc<Needs> {
        NEEDS.share(Needs {
            requests: Resources::new(),
            ..self.into_needs(&Labels::new())
        })
    }

    /// Whether a pod template allows one node only.
    pub fn names_one_node(&self) -> bool {
        let names_one = |wanted: &Expression| {
            matches!(wanted, Expression::Known(it) if NODE_NAMES.contains(&&*it.key)
                && it.operator == Operator::In
                && it.values.len() == 1)
        };
        let by_affinity = match &self.affinity.node_affinity.terms.node_selector_terms[..] {
            [term] => (term.match_expressions.iter().chain(&term.match_fields)).any(names_one),
            _ => false,
        };
        by_affinity || !self.node_name.is_empty() || self.node_selector.contains_key(NODE_NAMES[0])
    }

    fn into_needs(self, labels: &Labels) -> Needs {
        let repels_itself = |term: &PodTerm| {
            term.topology_key == "kubernetes.io/hostname"
                && (term.label_selector.as_ref()).is_some_and(|selector| selector.matches(labels))
        };
        let known = |expression| match expression {
            Expression::Known(requirement) => Some(requirement),
            Expression::Other(_) => None,
        };
        let selector = |term: NodeTerm| {
            Selector(
                term.match_expressions
                    .into_iter()
                    .filter_map(known)
                    .collect(),
            )
        };
        let toleration = |wire: WireToleration| Toleration {
            key: wire.key,
            value: (wire.operator != "Exists").then_some(wire.value),
            effect: wire.effect,
        };
        let requests = self.requests();
        let node_terms = self.affinity.node_affinity.terms.node_selector_terms;
        Needs {
            requests,
            one_per_node: self
                .affinity
                .pod_anti_affinity
                .terms
                .iter()
                .any(repels_itself),
            node_selector: self.node_selector.into(),
            affinity: node_terms.into_iter().map(selector).collect(),
            tolerations: self.tolerations.into_iter().map(toleration).collect(),
        }
    }

    /// Sidecars run beside everything that starts after them, and other init containers run alone.
    fn requests(&self) -> Resources {
        let mut running = Resources::from([("pods".into(), 1000)]);
        let mut peak = Resources::new();
        for container in &self.init_containers {
            let with_it = sum(running.clone(), &container.resources.requests);
            if container.restart_policy == "Always" {
                running = with_it;
            } else {
                peak = larger(peak, with_it);
            }
        }
        let requests = self.containers.iter().map(|c| &c.resources.requests);
        let mut total = larger(peak, requests.fold(running, sum));
        total.extend(resources(&self.resources.requests));
        sum(total, &self.overhead)
    }
}

fn resources(quantities: &Quantities) -> Resources {
    let read = |(name, text): (&String, &String)| Some((name.clone(), millis(text)?));
    quantities.iter().filter_map(read).collect()
}

fn sum(total: Resources, more: &Quantities) -> Resources {
    combine(total, resources(more), u64::saturating_add)
}

fn larger(one: Resources, other: Resources) -> Resources {
    combine(one, other, u64::max)
}

fn combine(mut total: Resources, other: Resources, by: fn(u64, u64) -> u64) -> Resources {
    for (name, amount) in other {
        let known = total.entry(name).or_default();
        *known = by(*known, amount);
    }
    total
}

impl From<&WireNode> for Capacity {
    fn from(node: &WireNode) -> Self {
        let mut allocatable = resources(&node.status.allocatable);
        // Only a file that was trimmed by hand lacks this.
        allocatable.entry("pods".into()).or_insert(u64::MAX);
        Self {
            allocatable,
            labels: node.metadata.labels.clone(),
            taints: node.spec.taints.clone(),
            unschedulable: node.spec.unschedulable,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_busiest_moment_and_its_overhead() {
        let wants =
            |cpu, policy| json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": policy});
        let cpu = |init| {
            let spec = json!({
                "containers": [wants("1", ""), wants("500m", "")],
                "initContainers": init,
                "overhead": {"cpu": "10m"},
            });
            serde_json::from_value::<Spec>(spec).unwrap().requests()["cpu"]
        };
        assert_eq!(cpu(json!([wants("1", "")])), 1510);
        assert_eq!(cpu(json!([wants("1", "Always")])), 2510);
        assert_eq!(cpu(json!([wants("3", ""), wants("1", "Always")])), 3010);
        assert_eq!(cpu(json!([wants("1", "Always"), wants("3", "")])), 4010);
    }
}
