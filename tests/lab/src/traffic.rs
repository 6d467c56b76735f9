//! Steady requests through HAProxy to a `Local` Service on the VM node, and to a second backend.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::arm::Member;
use crate::client::{Client, Count, SPARE};
use crate::haproxy::{Backend, Haproxy};
use crate::http::{self, Server};
use crate::imds::{Announced, Event};
use crate::net::HOST_IP;
use crate::objects::{Node, Pod, Service};
use crate::stage::{NODE, Stage};
use crate::survivor::keep_ready;
use crate::task::Task;
use crate::wait::{progress, secs, until};
use crate::{Api, Arm, marks};

pub const POOL: &str = "kubernetes/kubernetes";
const APP: &str = "web";

/// A [`Stage`] in mode `adminState`, whose ARM takes a second for each write.
pub async fn stage(binary: impl AsRef<Path>) -> Stage {
    let arm = Arm::start().await;
    arm.set_write_latency(secs(1));
    let mut settings = arm.settings();
    settings["restoreAfter"] = "1s".into();
    Stage::start_with(binary, json!({"loadBalancer": settings}), Some(arm)).await
}

/// The Service's one pod. At SIGTERM it stops listening, and it exits after `needs`.
pub fn web(stage: &Stage, needs: Duration) -> Pod {
    let mut pod = stage.workloads.pod(APP, needs);
    let command = &mut pod.0["spec"]["containers"][0]["command"];
    command.as_array_mut().unwrap().push("80".into());
    pod
}

pub struct Traffic {
    client: Client,
    _lease: Task,
    haproxy: Haproxy,
    _spare: Server,
}

impl Traffic {
    /// Creates the Service, the second backend and the pool, and starts the requests.
    pub async fn start(stage: &Stage) -> Self {
        let service = stage.cluster.create(Service::local("default", APP)).await;
        let port = |port: &serde_json::Value| port.as_u64().unwrap() as u16;
        let node_port = port(&service["spec"]["ports"][0]["nodePort"]);
        let spare = Server::start(HOST_IP, None, |_| async { Some(http::reply(200, SPARE)) });
        let haproxy = Haproxy::start(&[
            Backend {
                name: NODE.into(),
                address: format!("{}:{node_port}", stage.vm.ip()).parse().unwrap(),
                probe_port: port(&service["spec"]["healthCheckNodePort"]),
            },
            Backend {
                name: SPARE.into(),
                address: spare.address(),
                probe_port: spare.address().port(),
            },
        ])
        .await;
        let arm = stage.arm.as_ref().expect("a stage from traffic::stage");
        arm.set_pool(
            POOL,
            [Member::ip(NODE, &stage.vm.ip()), Member::ip(SPARE, HOST_IP)],
        );
        haproxy.obey(arm, POOL);
        Self {
            client: Client::start(haproxy.url()),
            _lease: register_spare(&stage.cluster).await,
            haproxy,
            _spare: spare,
        }
    }

    /// Waits until the VM has served ten requests with no failure between, and gives their start.
    pub async fn wait_steady(&self) -> Instant {
        let steady = self.client.wait_steady();
        progress("Waiting for the load balancer's probes", steady).await
    }

    /// Call it once the VM is killed. Counts from `since` until the probes have noticed, and for
    /// five seconds at least.
    pub async fn count_to_the_end(&self, since: Instant) -> Count {
        let killed = Instant::now();
        until("the probes to fail", secs(60), async || {
            killed.elapsed() > secs(5) && self.haproxy.has_failed_probes(NODE)
        })
        .await;
        self.client.count_since(since).await
    }

    /// Brings back the VM that was killed for `event`, and waits until lastcall has restored it.
    pub async fn bring_back(&self, stage: &mut Stage, event: &Announced) {
        stage.imds.remove(&event.id);
        stage.boot_again().await;
        until("the node to be back in the pool", secs(120), async || {
            let arm = stage.arm.as_ref().unwrap();
            marks::is_unmarked(&stage.node().await) && arm.down(POOL).is_empty()
        })
        .await;
    }

    /// Removes lastcall, starts the web pod again, and evicts the VM in the same way.
    pub async fn evict_without_lastcall(&self, stage: &mut Stage) -> Count {
        stage.controller = None;
        let cluster = &stage.cluster;
        cluster
            .delete("/apis/apps/v1/namespaces/lastcall/daemonsets/lastcall-agent")
            .await;
        cluster
            .delete(&format!(
                "/api/v1/namespaces/default/pods/{APP}?gracePeriodSeconds=0"
            ))
            .await;
        // Another node may be open by now.
        let on_the_vm = serde_json::json!({"spec": {"nodeName": NODE}});
        stage.run([web(stage, secs(1)).set(on_the_vm)]).await;
        let agents = format!("/api/v1/namespaces/lastcall/pods?fieldSelector=spec.nodeName={NODE}");
        until("the agent to be gone", secs(120), async || {
            cluster.list(&agents).await.is_empty()
        })
        .await;
        let since = self.wait_steady().await;
        let event = stage.imds.announce(Event::new("Preempt", secs(30)));
        let deadline = tokio::time::sleep_until(event.deadline.into());
        progress("Preempt, with nothing to hear it", deadline).await;
        stage.vm.kill();
        self.count_to_the_end(since).await
    }
}

/// Tells Kubernetes of the second backend, as a Node that stays Ready while the task lives.
async fn register_spare(api: &Api) -> Task {
    // Neither workloads nor the agent are placed on it.
    let node = Node::new(SPARE)
        .vm(SPARE)
        .address(HOST_IP)
        .label("kubernetes.io/os", "none");
    api.create(node.set(json!({"spec": {"unschedulable": true}})))
        .await;
    let labels =
        json!({"kubernetes.io/service-name": APP, "endpointslice.kubernetes.io/managed-by": "lab"});
    api.create(json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": SPARE, "namespace": "default", "labels": labels},
        "endpoints": [{"addresses": [HOST_IP], "nodeName": SPARE}],
    }))
    .await;
    keep_ready(api, SPARE)
}
