//! The controller. It acts on every Node, so each of these tests has a cluster of its own.

mod doctor;
mod events_watch;
mod history;
mod identity;
mod last_backend;
mod pools;
mod record;
mod reload;
mod standalone;
mod wave;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use lab::http::{Server, reply};
use lab::lastcall::Running;
use lab::{Arm, Cluster, Controllers, Lastcall, eventually, marks, secs};
use serde_json::{Value, json};

const NAMESPACE: &str = "lastcall";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/lastcall/leases/lastcall-controller";
const PAIR: &str = "lb/pair";
const SOON: Duration = secs(20);

/// A cluster with the chart's roles, and the controller's identity in it.
struct Rig {
    cluster: Cluster,
    token: String,
}

impl Rig {
    async fn start() -> Self {
        let cluster = Cluster::start(Controllers::None).await;
        let chart = lab::repository().join("manifests/chart");
        let install = ["install", "lastcall", chart.to_str().unwrap()];
        let place = ["--namespace", NAMESPACE, "--create-namespace"];
        cluster.helm(&[install, place].concat()).await;
        let token = cluster.token(NAMESPACE, "lastcall-controller", None).await;
        Self { cluster, token }
    }

    /// A cluster with the Nodes `a` and `b`, which make up [`PAIR`].
    async fn with_pair() -> (Self, Arm) {
        let (rig, arm) = tokio::join!(Self::start(), Arm::start());
        let nodes = [("a", "set_1"), ("b", "set_2")];
        for (name, vm) in nodes {
            rig.cluster
                .create(lab::objects::Node::new(name).vm(vm))
                .await;
        }
        arm.set_pool(
            PAIR,
            nodes.map(|(name, vm)| lab::arm::Member::nic(name, vm)),
        );
        (rig, arm)
    }

    fn controller(&self, name: &str, config: &Value) -> Lastcall {
        self.without_config(name).config(&config.to_string())
    }

    fn without_config(&self, name: &str) -> Lastcall {
        Lastcall::new(
            env!("CARGO_BIN_EXE_lastcall"),
            &["controller", "-n", NAMESPACE],
        )
        .kubeconfig(self.cluster.kubeconfig_for_token(&self.token))
        .env("POD_NAME", name)
        .env("LASTCALL_LOG_FORMAT", "json")
    }

    /// A controller in mode `adminState`, with a client secret.
    fn balancing(&self, arm: &Arm, settings: Value) -> Lastcall {
        let config = json!({"loadBalancer": with(arm.settings(), settings)});
        self.controller("one", &config)
            .arm(arm)
            .env("AZURE_CLIENT_SECRET", lab::arm::SECRET)
    }

    /// Waits for an Event on the Node, and gives its message.
    async fn event(&self, node: &str, reason: &str) -> String {
        let path =
            format!("/api/v1/events?fieldSelector=involvedObject.name={node},reason={reason}");
        eventually(&format!("{reason} on {node}"), SOON, async || {
            Some(
                self.cluster.list(&path).await.last()?["message"]
                    .as_str()?
                    .to_owned(),
            )
        })
        .await
    }

    async fn node(&self, name: &str) -> Value {
        self.cluster.get(&format!("/api/v1/nodes/{name}")).await
    }

    async fn patch(&self, name: &str, patch: Value) {
        self.cluster
            .patch(&format!("/api/v1/nodes/{name}"), patch)
            .await;
    }

    /// As the agent does. Null takes the notice and the label away.
    async fn set_notice(&self, name: &str, notice: Value) {
        let (text, label) = match notice {
            Value::Null => (None, None),
            notice => (Some(notice.to_string()), Some("spot-eviction")),
        };
        let metadata =
            json!({"annotations": {"lastcall/notice": text}, "labels": {marks::DRAINING: label}});
        self.patch(name, json!({"metadata": metadata})).await;
    }

    async fn ack(&self, name: &str, id: &str) -> Value {
        eventually(
            &format!("{name} to have an ack for {id}"),
            SOON,
            async || Some(marks::ack(&self.node(name).await)).filter(|ack| ack["id"] == id),
        )
        .await
    }

    async fn wait_unmarked(&self, name: &str) {
        lab::until(&format!("{name} to lose its marks"), SOON, async || {
            marks::is_unmarked(&self.node(name).await)
        })
        .await;
    }

    async fn wait_leader(&self, name: &str) {
        lab::until(&format!("{name} to lead"), SOON, async || {
            let lease = self.cluster.try_get(LEASE).await;
            lease.is_some_and(|lease| lease["spec"]["holderIdentity"] == name)
        })
        .await;
    }
}

async fn wait_down(arm: &Arm, pool: &str, members: &[&str]) {
    let what = format!("just {members:?} to be Down in {pool}");
    lab::until(&what, SOON, async || arm.down(pool) == members).await;
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

fn notice(id: &str) -> Value {
    json!({
        "v": 1, "id": id, "source": "imds", "reason": "spot-eviction",
        "started": in_seconds(0), "deadline": in_seconds(30),
        "added": {"labels": {marks::DRAINING: "spot-eviction"}},
    })
}

fn with(mut object: Value, more: Value) -> Value {
    lab::objects::merge(&mut object, more);
    object
}

async fn metric(controller: &Running, series: &str) -> f64 {
    let (_, text) = controller.get("/metrics").await.expect("metrics");
    let prefix = format!("lastcall_controller_{series} ");
    let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
    value.map_or(0.0, |value| value.parse().unwrap())
}

/// Receives webhooks, and answers the first `failures` with 503.
struct Inbox {
    server: Server,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Inbox {
    fn start(failures: usize) -> Self {
        let bodies = Arc::<Mutex<Vec<Value>>>::default();
        let shared = bodies.clone();
        let left = Arc::new(Mutex::new(0..failures));
        let server = Server::start("127.0.0.1", None, move |request| {
            let fails = left.lock().unwrap().next().is_some();
            if !fails {
                shared
                    .lock()
                    .unwrap()
                    .push(serde_json::from_slice(request.body()).unwrap());
            }
            async move { Some(reply(if fails { 503 } else { 200 }, "")) }
        });
        Self { server, bodies }
    }

    fn url(&self) -> String {
        format!("http://{}/secret-path", self.server.address())
    }

    fn about(&self, id: &str) -> Vec<Value> {
        let bodies = self.bodies.lock().unwrap();
        bodies
            .iter()
            .filter(|body| body["id"] == id)
            .cloned()
            .collect()
    }

    async fn wait(&self, id: &str, stage: &str) -> Value {
        eventually(&format!("the {stage} of {id}"), SOON, async || {
            self.about(id)
                .into_iter()
                .find(|body| body["stage"] == stage)
        })
        .await
    }
}
