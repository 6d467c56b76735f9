//! lastcall installed on a real node: what the VM tests and the demo both start from.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use crate::api::{is_ready, path_of};
use crate::cloud::{Cloud, Provider};
use crate::lastcall::Running;
use crate::net::{self, HOST_IP};
use crate::node::create_pods;
use crate::objects::{Pod, provider_id};
use crate::task::Task;
use crate::wait::{eventually, progress, secs, until};
use crate::workload::Workloads;
use crate::{Arm, Cluster, Controllers, Imds, Lastcall, Process, Vm, http, marks, repository};

pub const NODE: &str = "lab-vmss000001";
pub const AZURE_NAME: &str = "lab-vmss_1";
const NAMESPACE: &str = "lastcall";
const AGENT_PORT: u16 = 19730;

/// The agent is a DaemonSet from the chart. The controller must outlive the only node, so it runs
/// on the host, with the token of the chart's ServiceAccount.
pub struct Stage {
    /// Follows the log of the agent's present container.
    pub agent_log: Process,
    pub controller: Option<Running>,
    pub arm: Option<Arm>,
    pub vm: Vm,
    pub imds: Imds,
    pub workloads: Workloads,
    pub cluster: Cluster,
    binary: PathBuf,
    history: Arc<Mutex<Vec<(Instant, Value)>>>,
    _watch: Task,
}

impl Stage {
    /// `config` is merged over the chart's default config.
    pub async fn start(binary: impl AsRef<Path>, config: Value) -> Self {
        Self::start_with(binary, config, None).await
    }

    /// As `start`, with a controller that trusts `arm` and has a client secret for it.
    pub async fn start_with(binary: impl AsRef<Path>, config: Value, arm: Option<Arm>) -> Self {
        Self::start_anywhere(binary.as_ref().into(), config, arm, None).await
    }

    /// As `start`, on another cloud, which the agent has to tell from its Node.
    pub async fn start_on(binary: impl AsRef<Path>, provider: Provider) -> (Self, Cloud) {
        net::bridge().await;
        let cloud = Cloud::start_on(HOST_IP, provider);
        (
            Self::start_anywhere(binary.as_ref().into(), json!({}), None, Some(&cloud)).await,
            cloud,
        )
    }

    async fn start_anywhere(
        binary: PathBuf,
        config: Value,
        arm: Option<Arm>,
        cloud: Option<&Cloud>,
    ) -> Self {
        net::bridge().await;
        let imds = Imds::start_on(HOST_IP, AZURE_NAME);
        let (cluster, vm) = tokio::join!(Cluster::start(Controllers::All), Vm::boot(NODE));
        let (provider_id, url) = match cloud {
            Some(cloud) => (cloud.provider.provider_id(), cloud.url()),
            None => (provider_id(AZURE_NAME), imds.url()),
        };
        vm.join(&cluster, &provider_id).await;
        progress("Installing lastcall through its Helm chart", async {
            vm.load_image("lastcall", Some(&binary)).await;
            install(&cluster, &url, config).await;
        })
        .await;

        let history = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::clone(&history);
        let watch = cluster.watch(
            &format!("/api/v1/nodes?fieldSelector=metadata.name={NODE}"),
            move |_, node| {
                shared.lock().unwrap().push((Instant::now(), node));
            },
        );
        let (agent_log, workloads) = (follow_agent(&cluster, &vm).await, Workloads::listen().await);
        let mut stage = Self {
            agent_log,
            controller: None,
            arm,
            vm,
            imds,
            workloads,
            cluster,
            binary,
            history,
            _watch: watch,
        };
        stage.start_controller().await;
        stage
    }

    /// Starts the controller with the config that the chart rendered.
    pub async fn start_controller(&mut self) {
        let token = self
            .cluster
            .token(NAMESPACE, "lastcall-controller", None)
            .await;
        let config = self
            .cluster
            .get(&format!(
                "/api/v1/namespaces/{NAMESPACE}/configmaps/lastcall"
            ))
            .await;
        let controller = Lastcall::new(&self.binary, &["controller", "--namespace", NAMESPACE])
            .kubeconfig(self.cluster.kubeconfig_for_token(&token))
            .config(config["data"]["config.yaml"].as_str().unwrap());
        let controller = match &self.arm {
            Some(arm) => controller
                .arm(arm)
                .env("AZURE_CLIENT_SECRET", crate::arm::SECRET),
            None => controller,
        };
        self.controller = Some(controller.start().await);
    }

    /// Boots the VM again, and waits for the node and its agent.
    pub async fn boot_again(&mut self) {
        self.vm.boot_again().await;
        progress("Waiting for the kubelet", self.vm.wait_ready(&self.cluster)).await;
        self.agent_log = follow_agent(&self.cluster, &self.vm).await;
    }

    /// Creates pods made by [`Workloads::pod`], and waits until they and Kubernetes say that they run.
    pub async fn run(&self, pods: impl IntoIterator<Item = Pod>) {
        let pods: Vec<Value> = pods.into_iter().map(Value::from).collect();
        progress("Starting the workloads", async {
            create_pods(&self.cluster, pods.clone()).await;
            for pod in &pods {
                let name = pod["metadata"]["name"].as_str().unwrap();
                self.workloads.wait_running(name, secs(180)).await;
                until(&format!("{name} to be Ready"), secs(60), async || {
                    is_ready(&self.cluster.get(&path_of(pod)).await)
                })
                .await;
            }
        })
        .await;
    }

    /// Has `cloud` announce maintenance and then cancel it, and gives the draining label that the Node had
    /// between the two.
    pub async fn drain_and_restore(&self, cloud: &Cloud) -> String {
        let announced = cloud.schedule_maintenance(secs(600));
        let is_over = |node: &Value| marks::notice(node)["progress"]["outcome"] == "clean";
        let drained = eventually("the drain", secs(90), async || {
            self.node_when(announced, is_over)
        });
        let (_, node) =
            progress("Maintenance is announced, and the node is drained", drained).await;
        cloud.cancel_maintenance();
        let restored = until("the restore", secs(90), async || {
            marks::is_unmarked(&self.node().await)
        });
        progress(
            "The maintenance is cancelled, and the node is restored",
            restored,
        )
        .await;
        marks::label(&node).unwrap_or_default().into()
    }

    /// The Node as it is now.
    pub async fn node(&self) -> Value {
        self.cluster.get(&format!("/api/v1/nodes/{NODE}")).await
    }

    /// The first version of the Node since `since` that passes `test`, and when it was seen.
    pub fn node_when(
        &self,
        since: Instant,
        test: impl Fn(&Value) -> bool,
    ) -> Option<(Instant, Value)> {
        self.history
            .lock()
            .unwrap()
            .iter()
            .find(|(at, node)| *at >= since && test(node))
            .cloned()
    }
}

async fn install(cluster: &Cluster, imds_url: &str, config: Value) {
    let values = json!({
        "image": {"repository": "localhost/lastcall", "tag": "lab", "pullPolicy": "Never"},
        "agent": {"cloud": "auto", "imdsUrl": imds_url, "port": AGENT_PORT},
        // No node has this label, so the chart's own controller pods stay pending.
        "controller": {"imdsUrl": imds_url, "nodeSelector": {"lab/runs-on": "the-host"}},
        "config": config,
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let chart = repository().join("manifests/chart");
    let (chart, values) = (chart.to_str().unwrap(), file.path().to_str().unwrap());
    cluster
        .helm(&[
            "install",
            "lastcall",
            chart,
            "--namespace",
            NAMESPACE,
            "--create-namespace",
            "--values",
            values,
        ])
        .await;
}

async fn follow_agent(cluster: &Cluster, vm: &Vm) -> Process {
    progress("Waiting for the agent", async {
        // Its port is asked first, since after a boot its Pod still shows the old status.
        let url = format!("http://{}:{AGENT_PORT}/readyz", vm.ip());
        until("the agent to be ready", secs(180), async || {
            matches!(http::get(&url).await, Some((200, _)))
        })
        .await;
        let pods =
            format!("/api/v1/namespaces/{NAMESPACE}/pods?fieldSelector=spec.nodeName={NODE}");
        until("the agent's Pod to be Ready", secs(60), async || {
            cluster.list(&pods).await.iter().any(is_ready)
        })
        .await;
    })
    .await;
    let mut logs = cluster.tool(
        "kubectl",
        &[
            "logs",
            "--follow",
            "--namespace",
            NAMESPACE,
            "daemonset/lastcall-agent",
        ],
    );
    let log = Process::spawn("the agent's log", &mut logs);
    until("the agent's log to flow", secs(60), async || {
        !log.stdout().is_empty()
    })
    .await;
    log
}
