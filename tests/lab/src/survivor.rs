//! A second node, which outlives the VM: the lab's own network namespace, under a real kube-proxy.
//!
//! Clients of ClusterIP Services run here, and so do replacements. The kubelet is the stand-in, and
//! one listener answers for all of its pods.

use std::time::Duration;

use serde_json::{Value, json};

use crate::client::{Client, SPARE};
use crate::http::{self, Server};
use crate::kubelet::{Kubelet, STARTS};
use crate::net::{self, BRIDGE, HOST_IP};
use crate::objects::{Node, Pod};
use crate::task::{self, Task};
use crate::wait::{secs, until};
use crate::workload::Workloads;
use crate::{Api, Cluster, Process};

pub const SURVIVOR: &str = "survivor";
const SERVICE_RANGE: &str = "10.96.0.0/16";
/// The stand-in kubelet gives its pods addresses from this range.
const POD_RANGE: &str = "10.245.0.0/16";

pub struct Survivor {
    pub kubelet: Kubelet,
    api: Api,
    server: Server,
    _kube_proxy: Process,
    _lease: Task,
}

impl Survivor {
    /// The node starts cordoned, so that the first pods land on the VM.
    pub async fn start(cluster: &Cluster) -> Self {
        net::bridge().await;
        net::ip(&format!("route replace {SERVICE_RANGE} dev {BRIDGE}")).await;
        net::ip(&format!("route replace local {POD_RANGE} dev lo")).await;
        // The label keeps the agent's DaemonSet off it.
        let node = (Node::new(SURVIVOR).vm(SURVIVOR))
            .address(HOST_IP)
            .label("kubernetes.io/os", "none")
            .set(json!({"spec": {"unschedulable": true}}));
        cluster.create(node).await;
        let reply = |_| async { Some(http::reply(200, SPARE)) };
        Self {
            kubelet: Kubelet::start(cluster, SURVIVOR),
            api: Api::clone(cluster),
            server: Server::start("0.0.0.0", None, reply),
            _kube_proxy: start_kube_proxy(cluster),
            _lease: keep_ready(cluster, SURVIVOR),
        }
    }

    pub async fn set_cordoned(&self, cordoned: bool) {
        let patch = json!({"spec": {"unschedulable": cordoned}});
        let path = format!("/api/v1/nodes/{SURVIVOR}");
        self.api.patch(&path, patch).await;
        until("the cordon's taint to follow", secs(30), async || {
            self.api.get(&path).await["spec"]["taints"].is_null() != cordoned
        })
        .await;
    }

    /// A pod that serves HTTP on either node. On the VM it stops listening at SIGTERM, and exits after `needs`.
    pub fn server(&self, workloads: &Workloads, name: &str, needs: Duration) -> Pod {
        let mut pod = workloads.pod(name, needs);
        let command = &mut pod.0["spec"]["containers"][0]["command"];
        let port = self.server.address().port().to_string();
        command.as_array_mut().unwrap().push(port.into());
        pod
    }

    /// Creates a Deployment with one replica of `pod`. The stand-in kubelet takes `starts` to make it Ready.
    pub async fn deploy(&self, pod: Pod, starts: Duration) {
        let Pod(mut pod) = pod.annotation(STARTS, &starts.as_millis().to_string());
        let name = pod["metadata"]["name"].take();
        let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
        self.api
            .create(json!({
                "apiVersion": "apps/v1", "kind": "Deployment",
                "metadata": {"name": name, "namespace": "default"},
                "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
            }))
            .await;
    }

    /// Creates a ClusterIP Service for the servers labelled `app=APP`, and starts a client of it.
    pub async fn client_of(&self, app: &str) -> Client {
        let port = json!({"port": 80, "targetPort": self.server.address().port()});
        let service: Value = json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"name": app, "namespace": "default"},
            "spec": {"selector": {"app": app}, "ports": [port]},
        });
        let service = self.api.create(service).await;
        let address = service["spec"]["clusterIP"].as_str().unwrap();
        Client::start(format!("http://{address}/"))
    }
}

/// Its rules end with the lab's network namespace. The flags keep it from settings that would not.
fn start_kube_proxy(cluster: &Cluster) -> Process {
    net::require_isolation();
    let mut command = cluster.tool(
        "kube-proxy",
        &[
            &format!("--hostname-override={SURVIVOR}"),
            "--proxy-mode=iptables",
            "--iptables-localhost-nodeports=false",
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            "--oom-score-adj=0",
        ],
    );
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    Process::spawn("the survivor's kube-proxy", &mut command).show_on_panic(10)
}

/// Renews the Lease of a Node that has no real kubelet, for as long as the task lives.
pub(crate) fn keep_ready(api: &Api, node: &'static str) -> Task {
    let api = api.clone();
    task::spawn(async move {
        loop {
            api.apply(json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"name": node, "namespace": "kube-node-lease"},
                "spec": {"holderIdentity": node, "renewTime": format!("{:.6}", jiff::Timestamp::now())},
            }))
            .await;
            tokio::time::sleep(secs(10)).await;
        }
    })
}
