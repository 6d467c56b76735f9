//! One node of an estate: its Node, kubelet, Lease, IMDS and agent.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, sleep_until};

use super::{Estate, NAMESPACE, SITE_LABEL, SOON, next_number};
use crate::api::{self, Api, is_ready};
use crate::imds::{Announced, Event};
use crate::kubelet::{CONTROLLER_ATTACHES, Kubelet, Stop};
use crate::lastcall::Running;
use crate::objects::Node;
use crate::task::{self, Task};
use crate::{Imds, Lastcall, Process, eventually, marks, secs, until};

pub struct Machine {
    pub name: String,
    /// The VM's name in IMDS and in the `providerID`.
    pub vm: String,
    pub imds: Imds,
    state: Mutex<State>,
    /// An empty directory, which the agent takes for the host's root.
    host_root: TempDir,
    agent_token: String,
    estate: Estate,
}

#[derive(Default)]
struct State {
    agent: Option<Arc<Running>>,
    heartbeat: Option<Task>,
    /// One for each boot.
    kubelets: Vec<Kubelet>,
    /// When the machine lost power, and when it had power again.
    outages: Vec<(Instant, Option<Instant>)>,
    doomed: bool,
}

impl Machine {
    pub(super) async fn new(
        estate: Estate,
        site: &str,
        name: String,
        change: impl FnOnce(Node) -> Node,
    ) -> Self {
        let number = next_number();
        let vm = format!("estate-vmss_{number}");
        let node = Node::new(&name)
            .vm(&vm)
            .address(&std::net::Ipv4Addr::from(0x0ae1_0000 + number).to_string())
            .label(SITE_LABEL, site)
            .annotation(CONTROLLER_ATTACHES, "true");
        estate.create(change(node)).await;
        let mut machine = Self {
            imds: Imds::start(&vm),
            state: Mutex::default(),
            host_root: TempDir::new().unwrap(),
            agent_token: String::new(),
            name,
            vm,
            estate,
        };
        machine.power_on().await;
        machine.agent_token = machine.token_of_agent_pod().await;
        machine
    }

    /// The token of the pod that the chart's DaemonSet makes for this node.
    async fn token_of_agent_pod(&self) -> String {
        let path = format!(
            "/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component=agent&fieldSelector=spec.nodeName={}",
            self.name
        );
        let pod = eventually("the agent's pod", SOON, async || {
            self.estate.list(&path).await.into_iter().find(is_ready)
        })
        .await;
        let pod = pod["metadata"]["name"].as_str();
        self.estate.token(NAMESPACE, "lastcall-agent", pod).await
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    /// The Node as it is now.
    pub async fn get(&self) -> Value {
        self.estate.get(&self.path()).await
    }

    pub async fn wait_until(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let what = format!("{what}, on {}", self.name);
        eventually(&what, SOON, async || Some(self.get().await).filter(&wanted)).await
    }

    /// Waits for the drain's verdict, and gives the notice's `progress`.
    pub async fn drained(&self) -> Value {
        let is_over = |node: &Value| marks::notice(node)["progress"]["outcome"].is_string();
        marks::notice(&self.wait_until("the drain's end", is_over).await)["progress"].take()
    }

    /// An agent from `binary` with the chart's own rights and no bus, to pass to [`Machine::start_agent_as`].
    pub fn agent_command(&self, binary: impl AsRef<Path>, config: &Value) -> Lastcall {
        Lastcall::new(binary, &["agent", "--node", &self.name])
            .kubeconfig(self.estate.kubeconfig_for_token(&self.agent_token))
            .imds(&self.imds)
            .env("LASTCALL_HOST_ROOT", self.host_root.path())
            .config(&config.to_string())
    }

    pub fn agent_token(&self) -> &str {
        &self.agent_token
    }

    pub async fn start_agent(&self) -> Arc<Running> {
        self.start_agent_with(&self.estate.0.config).await
    }

    pub async fn start_agent_with(&self, config: &Value) -> Arc<Running> {
        self.start_agent_as(self.agent_command(&self.estate.0.binary, config))
            .await
    }

    /// Kills any agent, starts this one, and waits until it is ready.
    pub async fn start_agent_as(&self, command: Lastcall) -> Arc<Running> {
        self.kill_agent();
        let agent = Arc::new(command.start().await);
        self.state().agent = Some(Arc::clone(&agent));
        agent
    }

    /// The agent that was started last, even if it has been killed.
    pub fn agent(&self) -> Arc<Running> {
        self.state().agent.clone().expect("an agent")
    }

    pub fn kill_agent(&self) {
        if let Some(agent) = &self.state().agent {
            agent.kill();
        }
    }

    /// Lists an event in IMDS. From now on, pods on this node do not make their workload whole.
    pub fn announce(&self, event: Event) -> Announced {
        self.state().doomed = true;
        self.imds.announce(event)
    }

    pub fn preempt(&self, notice: Duration) -> Announced {
        self.announce(Event::new("Preempt", notice))
    }

    pub fn cancel(&self, event: &Announced) {
        self.state().doomed = false;
        self.imds.remove(&event.id);
    }

    /// Starts `kubectl drain`, the peer that lastcall is compared with.
    pub fn kubectl_drain(&self) -> Process {
        self.state().doomed = true;
        let args = ["drain", &self.name, "--ignore-daemonsets", "--force"];
        Process::spawn("kubectl drain", &mut self.estate.tool("kubectl", &args)).show_on_panic(10)
    }

    /// Ends the agent, the kubelet and its heartbeat at once. The Node and its pods stay in the API.
    pub fn power_off(&self) {
        self.kill_agent();
        let mut state = self.state();
        state.heartbeat = None;
        state.kubelets.iter().for_each(Kubelet::halt);
        state.outages.push((Instant::now(), None));
    }

    pub async fn power_off_at(&self, deadline: Instant) {
        sleep_until(deadline.into()).await;
        self.power_off();
    }

    /// Starts the kubelet under a new boot id, and waits until the Node takes pods. It starts no agent.
    pub async fn power_on(&self) {
        let now = api::now();
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "KubeletReady",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        });
        let boot = json!({"bootID": format!("{:032x}", fastrand::u128(..))});
        let status = json!({"status": {"conditions": [ready], "nodeInfo": boot}});
        self.estate.patch(&(self.path() + "/status"), status).await;
        {
            let mut state = self.state();
            state.heartbeat = Some(renew_lease(&self.estate, &self.name));
            state
                .kubelets
                .push(Kubelet::start(&self.estate, &self.name));
            if let Some((_, end)) = state.outages.last_mut() {
                end.get_or_insert_with(Instant::now);
            }
        }
        until("the Node to lose its not-ready taint", SOON, async || {
            let taints = self.get().await["spec"]["taints"].to_string();
            !taints.contains("not-ready") && !taints.contains("unreachable")
        })
        .await;
    }

    /// While this is on, no new pod becomes Ready here, so a test can act in mid-drain at its leisure.
    pub fn stall_starts(&self, stalled: bool) {
        self.state().kubelets.last().unwrap().stall_starts(stalled);
    }

    /// Every stop that the kubelet has been asked for, in that order.
    pub fn stops(&self) -> Vec<Stop> {
        self.state()
            .kubelets
            .iter()
            .flat_map(Kubelet::stops)
            .collect()
    }

    pub(super) fn outages(&self) -> Vec<(Instant, Option<Instant>)> {
        self.state().outages.clone()
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.state().doomed
    }
}

/// Renews the node's Lease every 10 s, as a kubelet does.
fn renew_lease(api: &Api, node: &str) -> Task {
    let (api, node) = (api.clone(), node.to_owned());
    task::spawn(async move {
        loop {
            let now = format!("{:.6}", jiff::Timestamp::now());
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"name": node, "namespace": "kube-node-lease"},
                "spec": {"holderIdentity": node, "leaseDurationSeconds": 40, "renewTime": now},
            });
            let path = api::path_of(&lease) + "?fieldManager=kubelet&force=true";
            api.request("PATCH", &path, "application/apply-patch+yaml", &lease)
                .await;
            sleep(secs(10)).await;
        }
    })
}
