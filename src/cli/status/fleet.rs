//! What `lastcall status` reads: the Nodes, the agents' pods, and the names of held pods.

use std::collections::{BTreeMap, HashMap};

use futures_util::{StreamExt, stream};
use lastcall_core::fleet_status::{Agent, NodeStatus};
use lastcall_core::pod::{Pod, PodState};
use lastcall_core::protocol::{APP_LABEL, COMPONENT_LABEL, Node};
use lastcall_core::text::segment;

use crate::kubernetes::nodes::{self, WireNode};
use crate::kubernetes::pods::{self, WirePod};
use crate::kubernetes::watch::{Change, Scope};
use crate::kubernetes::{ApiError, Kube, list};

const LISTS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Fleet {
    nodes: BTreeMap<String, Node>,
    /// By the pod's UID.
    agents: HashMap<String, AgentPod>,
    /// Why the agents' pods could not be listed.
    pub refusal: Option<ApiError>,
    /// The UID of each pod by its name, for each node that holds pods.
    pod_uids: HashMap<String, HashMap<String, String>>,
}

pub struct AgentPod {
    uid: String,
    node: String,
    is_ready: bool,
}

impl From<WirePod> for AgentPod {
    fn from(wire: WirePod) -> Self {
        let node = wire.node_name().to_owned();
        let pod = Pod::from(wire);
        Self {
            is_ready: pod.ready && pod.state == PodState::Running,
            uid: pod.uid,
            node,
        }
    }
}

fn agent_labels() -> String {
    format!("{APP_LABEL}=lastcall,{COMPONENT_LABEL}=agent")
}

pub fn agents_scope() -> Scope {
    Scope {
        labels: Some(agent_labels()),
        ..Scope::default()
    }
}

impl Fleet {
    /// Someone who may read only Nodes still sees every drain.
    pub async fn read(kube: &Kube, node: Option<&str>) -> Result<Self, ApiError> {
        let mut fleet = Self::default();
        fleet.node_changed(Change::Listed(match node {
            Some(name) => vec![nodes::get(kube, name).await?],
            None => list::<WireNode, Node>(kube, "/api/v1/nodes").await?,
        }))?;
        let labels = segment(&agent_labels());
        let fields = segment(&node.map(pods::on_node).unwrap_or_default());
        let path = format!("/api/v1/pods?labelSelector={labels}&fieldSelector={fields}");
        match list::<WirePod, AgentPod>(kube, &path).await {
            Err(error) if error.is(403) => fleet.refusal = Some(error),
            agents => fleet.agent_changed(Change::Listed(agents?))?,
        }
        Ok(fleet)
    }

    pub fn node_changed(&mut self, change: Change<Node>) -> Result<(), ApiError> {
        match change {
            Change::Listed(all) => {
                self.nodes = all.into_iter().map(|n| (n.name.clone(), n)).collect()
            }
            Change::Applied(node) => drop(self.nodes.insert(node.name.clone(), node)),
            Change::Deleted(node) => drop(self.nodes.remove(&node.name)),
            Change::Failed(error) => return Err(error),
        }
        Ok(())
    }

    pub fn agent_changed(&mut self, change: Change<AgentPod>) -> Result<(), ApiError> {
        match change {
            Change::Listed(all) => {
                self.agents = all.into_iter().map(|p| (p.uid.clone(), p)).collect()
            }
            Change::Applied(pod) => drop(self.agents.insert(pod.uid.clone(), pod)),
            Change::Deleted(pod) => drop(self.agents.remove(&pod.uid)),
            Change::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// Every node, with the most urgent first.
    pub async fn statuses(&mut self, kube: &Kube) -> Vec<NodeStatus> {
        self.name_held_pods(kube).await;
        let mut is_ready = HashMap::<_, bool>::new();
        for pod in self.agents.values() {
            *is_ready.entry(&pod.node).or_default() |= pod.is_ready;
        }
        let no_pods = HashMap::new();
        let status = |node: &Node| {
            let agent = match is_ready.get(&node.name) {
                _ if self.refusal.is_some() => Agent::Unknown,
                Some(&true) => Agent::Ready,
                Some(_) => Agent::NotReady,
                None => Agent::Missing,
            };
            NodeStatus::of(
                node,
                agent,
                self.pod_uids.get(&node.name).unwrap_or(&no_pods),
            )
        };
        let mut all: Vec<_> = self.nodes.values().map(status).collect();
        all.sort_by_key(|status| (status.state, status.deadline));
        all
    }

    /// A pod whose name cannot be read is shown without its hold.
    async fn name_held_pods(&mut self, kube: &Kube) {
        let holds_pods = |node: &Node| node.holds.get().is_some_and(|it| !it.pods.is_empty());
        (self.pod_uids).retain(|name, _| self.nodes.get(name).is_some_and(holds_pods));
        let is_new = |node: &&Node| holds_pods(node) && !self.pod_uids.contains_key(&node.name);
        let lists = self.nodes.values().filter(is_new).map(async |node| {
            let fields = segment(&pods::on_node(&node.name));
            let pods =
                list::<WirePod, Pod>(kube, &format!("/api/v1/pods?fieldSelector={fields}")).await;
            let uids = pods
                .into_iter()
                .flatten()
                .map(|pod| (pod.full_name(), pod.uid));
            (node.name.clone(), uids.collect::<HashMap<_, _>>())
        });
        let named: Vec<_> = stream::iter(lists)
            .buffer_unordered(LISTS_AT_ONCE)
            .collect()
            .await;
        self.pod_uids.extend(named);
    }
}
