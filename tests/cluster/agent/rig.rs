//! One node and everything around its agent.
//!
//! The agent has the chart's own role and policy, so every test also shows that those suffice.
//! Assertions are about order, grace values and lower bounds, none of which a busy machine upsets.

use std::time::{Duration, Instant};

use lab::cloud::Cloud;
use lab::imds::{Announced, Event};
use lab::kubelet::Stop;
use lab::lastcall::Running;
use lab::objects::Node;
use lab::{ApiProxy, Cluster, Imds, Lastcall, Logind, TestNode, eventually, marks, secs, until};
use serde_json::{Value, json};

use crate::install;

pub const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");
/// The bound on anything that should happen by itself. No passing test waits it out.
pub const SOON: Duration = secs(60);
/// Longer than any test: a pod that needs this ends only when it is killed or `finish`ed.
pub const AGES: Duration = secs(3600);
pub const NO_ACK: &str = "ack: {required: false}\n";

pub struct Rig {
    pub cluster: &'static Cluster,
    pub node: TestNode,
    pub imds: Imds,
    pub logind: Logind,
    /// The agent's way to the API server. The test and the kubelet go round it.
    pub proxy: ApiProxy,
    pub token: String,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with_node(|node| node).await
    }

    pub async fn with_node(change: impl FnOnce(Node) -> Node) -> Self {
        let cluster = install::installed().await;
        let node = cluster.node_with(change).await;
        Self {
            token: install::agent_token(cluster, &node).await,
            imds: node.imds(),
            logind: Logind::start(secs(120)).await,
            proxy: ApiProxy::start(cluster),
            cluster,
            node,
        }
    }

    pub fn command(&self, config: &str) -> Lastcall {
        self.surround(Lastcall::new(BINARY, &["agent"]), config)
    }

    /// As if the machine had booted `uptime` ago, under a boot id of its own.
    pub fn command_after_boot(&self, uptime: Duration, config: &str) -> Lastcall {
        let script = format!(
            r#"echo {}.00 0.00 >"$HOME/uptime" && cat /proc/sys/kernel/random/uuid >"$HOME/id" &&
               mount --bind "$HOME/uptime" /proc/uptime &&
               mount --bind "$HOME/id" /proc/sys/kernel/random/boot_id"#,
            uptime.as_secs()
        );
        self.surround(agent_after(&script), config)
    }

    fn surround(&self, command: Lastcall, config: &str) -> Lastcall {
        command
            .env("NODE_NAME", &self.node.name)
            .kubeconfig(self.proxy.kubeconfig_for_token(&self.token))
            .imds(&self.imds)
            .logind(&self.logind)
            .config(config)
    }

    /// A ready agent that holds its lock.
    pub async fn agent(&self, config: &str) -> Running {
        let agent = self.command(config).start().await;
        self.logind.wait_held(SOON).await;
        agent
    }

    /// A ready agent on another cloud, which has read the path of its preemptions.
    pub async fn agent_on(&self, cloud: &Cloud, config: &str) -> Running {
        let path = cloud.provider.preemption_path();
        let (agent, ()) = tokio::join!(
            self.command(config).cloud(cloud).start(),
            cloud.wait_reads(path, 1)
        );
        self.logind.wait_held(SOON).await;
        agent
    }

    pub fn announce(&self, kind: &str, seconds: u64) -> Announced {
        self.imds.announce(Event::new(kind, secs(seconds)))
    }

    pub fn preempt(&self, seconds: u64) -> Announced {
        self.announce("Preempt", seconds)
    }

    /// Gives the agent time to do what it should not: it has had a whole poll and a second more.
    pub async fn settle(&self) {
        self.imds.wait_polls(3).await;
    }

    pub async fn asked(&self, pod: &str) -> Stop {
        self.node.kubelet.wait_asked(pod, SOON).await
    }

    pub async fn ended(&self, pod: &str) -> Stop {
        self.node.kubelet.wait_ended(pod, SOON).await
    }

    pub fn was_asked(&self, pod: &str) -> bool {
        self.node.kubelet.stop_of(pod).is_some()
    }

    /// Has a pod that was asked to stop exit cleanly now, and gives the moment just before.
    pub async fn finish(&self, pod: &str) -> Instant {
        self.asked(pod).await;
        let (at, path) = (Instant::now(), self.node.pod_path(pod));
        let container = json!({
            "name": "main", "image": "workload", "imageID": "", "restartCount": 0, "ready": false,
            "state": {"terminated": {"exitCode": 0}},
        });
        let status = json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}});
        self.cluster.patch(&format!("{path}/status"), status).await;
        self.remove_pod(pod).await;
        at
    }

    pub async fn remove_pod(&self, pod: &str) {
        let path = self.node.pod_path(pod) + "?gracePeriodSeconds=0";
        self.cluster.delete(&path).await;
    }

    pub async fn patch(&self, patch: Value) {
        self.cluster.patch(&self.node.path(), patch).await;
    }

    pub async fn node_where(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let probe = async || Some(self.node.get().await).filter(&wanted);
        eventually(what, SOON, probe).await
    }

    pub async fn notice_where(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        marks::notice(&self.node_where(what, |n| wanted(&marks::notice(n))).await)
    }

    pub async fn notice(&self) -> Value {
        self.notice_where("a notice", Value::is_object).await
    }

    /// The notice's `progress`, once the drain is over.
    pub async fn outcome(&self) -> Value {
        let over = |notice: &Value| notice["progress"]["outcome"].is_string();
        self.notice_where("the outcome", over).await["progress"].take()
    }

    pub async fn ends_clean(&self) -> Value {
        let progress = self.outcome().await;
        assert_eq!(progress["outcome"], "clean", "{progress}");
        progress
    }

    pub async fn ends_unclean(&self, problem: &str) -> Value {
        let progress = self.outcome().await;
        assert_eq!(progress["outcome"], "unclean", "{progress}");
        assert_has(&progress["problems"].to_string(), problem);
        progress
    }

    /// Acks the notice as the controller does, and gives the moment just before.
    pub async fn ack(&self, result: &str) -> Instant {
        let ack = json!({"id": self.notice().await["id"], "result": result});
        let at = Instant::now();
        self.annotate("lastcall/ack", ack).await;
        at
    }

    pub async fn annotate(&self, key: &str, value: Value) {
        let annotations = json!({key: value.to_string()});
        self.patch(json!({"metadata": {"annotations": annotations}}))
            .await;
    }

    /// The Node, once it has no notice.
    pub async fn restored(&self) -> Value {
        self.node_where("the restore", |node| marks::notice(node).is_null())
            .await
    }

    /// Runs `lastcall restore` as an administrator, and gives what it printed.
    pub async fn restore_by_hand(&self) -> String {
        let restore = Lastcall::new(BINARY, &["restore", &self.node.name]);
        let restore = restore.kubeconfig(self.cluster.kubeconfig()).spawn();
        restore.succeed(SOON).await
    }

    pub async fn assert_untouched(&self) {
        let node = self.node.get().await;
        assert!(marks::is_unmarked(&node), "{node}");
        assert_eq!(self.node.kubelet.stops().len(), 0);
    }

    /// The agent's requests, without the dry runs by which it checks its own permissions.
    pub fn sent(&self, method: &str, uri_part: &str) -> Vec<lab::proxy::Request> {
        let mut requests = self.proxy.requests(method, uri_part);
        requests.retain(|request| !request.uri.contains("dryRun"));
        requests
    }

    /// Waits until the agent is watching its Node, its pods and the Services.
    pub async fn watching(&self) {
        until("three open watches", SOON, async || {
            let watches = self.proxy.requests("GET", "watch=true");
            watches.iter().filter(|w| w.status == Some(200)).count() >= 3
        })
        .await;
    }
}

/// `lastcall agent`, in a mount namespace of its own in which `script` has run.
pub fn agent_after(script: &str) -> Lastcall {
    let script = format!(r#"{script} && exec "$@""#);
    let args = ["--mount", "sh", "-c", &script, "sh", BINARY, "agent"];
    Lastcall::new("unshare", &args)
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// The record of one pod in a notice's `progress`.
pub fn item<'a>(progress: &'a Value, pod: &str) -> &'a Value {
    let is_it = |item: &&Value| item["name"].as_str().unwrap().ends_with(&format!("/{pod}"));
    let found = progress["items"]
        .as_array()
        .into_iter()
        .flatten()
        .find(is_it);
    found.unwrap_or_else(|| panic!("no {pod} in {progress}"))
}

pub async fn status_where(agent: &Running, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    eventually(what, SOON, async || {
        let (_, body) = agent.get("/status").await?;
        Some(serde_json::from_str(&body).expect("JSON")).filter(&wanted)
    })
    .await
}

pub async fn code(agent: &Running, path: &str) -> u16 {
    eventually(path, SOON, async || agent.get(path).await)
        .await
        .0
}

/// The value of `lastcall_SERIES`, or 0 if there is none yet.
pub async fn metric(agent: &Running, series: &str) -> f64 {
    let (_, text) = eventually("metrics", SOON, async || agent.get("/metrics").await).await;
    let prefix = format!("lastcall_{series} ");
    let value = text.lines().find_map(|line| line.strip_prefix(&prefix));
    value.map_or(0.0, |value| value.parse().unwrap())
}

pub fn lines_with(agent: &Running, part: &str) -> usize {
    agent.output().lines().filter(|l| l.contains(part)).count()
}

/// The seconds from now until the notice's deadline.
pub fn seconds_left(notice: &Value) -> i64 {
    let deadline: jiff::Timestamp = notice["deadline"].as_str().unwrap().parse().unwrap();
    deadline.duration_since(jiff::Timestamp::now()).as_secs()
}
