//! A control plane with the chart installed, and Nodes whose agents have the chart's own rights.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use lab::api::MERGE_PATCH;
use lab::lastcall::Running;
use lab::objects::{Node, Pod};
use lab::task::{self, Task};
use lab::{
    Api, Cluster, Controllers, Imds, Lastcall, Logind, eventually, marks, millis, repository, secs,
    until,
};
use serde_json::json;
use tokio::time::sleep;

use crate::audit::{Audit, Entry};

pub const NAMESPACE: &str = "lastcall";
pub const SOON: Duration = secs(60);

pub struct Rig {
    pub binary: PathBuf,
    pub cluster: Cluster,
    pub audit: Audit,
    sites: AtomicU32,
}

/// A Node and a namespace. It has no kubelet unless the measure starts one.
pub struct Site {
    pub node: String,
    pub namespace: String,
    /// Bound to the agent's pod, as in a real cluster.
    pub token: String,
    pub api: Api,
}

pub struct Agent {
    pub process: Running,
    pub imds: Imds,
    pub logind: Logind,
}

impl Rig {
    pub async fn start(binary: &Path, controllers: Controllers) -> Self {
        let (audit, flags) = Audit::new();
        let cluster = Cluster::start_with(controllers, flags).await;
        cluster.namespace(NAMESPACE).await;
        let chart = repository().join("manifests/chart");
        let install = [
            "install",
            "lastcall",
            chart.to_str().unwrap(),
            "-n",
            NAMESPACE,
        ];
        cluster.helm(&install).await;
        cluster.create(Node::new("probe")).await;
        let unbound = cluster.with_token(&cluster.token(NAMESPACE, "lastcall-agent", None).await);
        until("the admission policy to be in force", SOON, async || {
            let (path, nothing) = ("/api/v1/nodes/probe", json!({}));
            unbound
                .request("PATCH", path, MERGE_PATCH, &nothing)
                .await
                .0
                == 422
        })
        .await;
        cluster.delete("/api/v1/nodes/probe").await;
        Self {
            binary: binary.into(),
            cluster,
            audit,
            sites: AtomicU32::new(1),
        }
    }

    /// Renews the controller's Lease, without which an agent's self-check keeps looking for one.
    pub fn hold_lease(&self) -> Task {
        let api = Api::clone(&self.cluster);
        task::spawn(async move {
            loop {
                api.apply(json!({
                    "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"name": "lastcall-controller", "namespace": NAMESPACE},
                    "spec": {"holderIdentity": "bench", "renewTime": format!("{:.6}", jiff::Timestamp::now())},
                }))
                .await;
                sleep(secs(4)).await;
            }
        })
    }

    pub async fn site(&self) -> Site {
        let number = self.sites.fetch_add(1, Ordering::Relaxed);
        let (node, namespace) = (format!("node-{number}"), format!("work-{number}"));
        self.cluster.create(Node::new(&node).vm(&node)).await;
        self.cluster.namespace(&namespace).await;
        let agent = Pod::new(NAMESPACE, &node)
            .on(&node)
            .owner("DaemonSet", "lastcall-agent")
            .label("app.kubernetes.io/name", "lastcall")
            .label("app.kubernetes.io/component", "agent")
            .set(json!({"spec": {"serviceAccountName": "lastcall-agent"}}));
        self.cluster.create(agent).await;
        Site {
            token: self
                .cluster
                .token(NAMESPACE, "lastcall-agent", Some(&node))
                .await,
            api: Api::clone(&self.cluster),
            node,
            namespace,
        }
    }

    /// An agent with the default config, which holds its lock and has done its self-check.
    pub async fn agent(&self, site: &Site) -> Agent {
        self.agent_as(site, |command| command).await
    }

    pub async fn agent_through(&self, site: &Site, kubeconfig: &Path) -> Agent {
        self.agent_as(site, |command| command.kubeconfig(kubeconfig))
            .await
    }

    pub async fn agent_as(&self, site: &Site, change: impl FnOnce(Lastcall) -> Lastcall) -> Agent {
        let (imds, logind) = (Imds::start(&site.node), Logind::start(secs(30)).await);
        let began = Instant::now();
        let command = Lastcall::new(&self.binary, &["agent", "--node", &site.node])
            .kubeconfig(self.cluster.kubeconfig_for_token(&site.token))
            .imds(&imds)
            .logind(&logind)
            .env("LASTCALL_HOST_ROOT", self.audit.scratch());
        let process = change(command).start().await;
        logind.wait_held(SOON).await;
        until("the agent to fall silent", SOON, async || {
            let asked = self.audit.since(began, |entry| entry.is_from(&site.node));
            asked
                .last()
                .is_some_and(|last| last.answered.elapsed() > millis(400))
        })
        .await;
        Agent {
            process,
            imds,
            logind,
        }
    }

    /// Waits for the first write to the site's Node since `since`, and gives the moment of its answer.
    pub async fn marked(&self, site: &Site, since: Instant) -> Instant {
        eventually("the mark", SOON, async || {
            let writes = self.audit.since(since, |entry| {
                let is_mark = entry.verb == "patch" && !entry.uri.contains("dryRun");
                is_mark && entry.status == 200 && entry.is_from(&site.node)
            });
            Some(writes.first()?.answered)
        })
        .await
    }

    /// Waits until `pods` evictions have been accepted, and gives every request for one.
    pub async fn evictions(&self, site: &Site, since: Instant, pods: usize) -> Vec<Entry> {
        eventually("every eviction", secs(120), async || {
            sleep(millis(100)).await;
            let all = self
                .audit
                .since(since, |entry| entry.is_eviction_in(&site.namespace));
            (first_accepted(&all).len() >= pods).then_some(all)
        })
        .await
    }
}

/// The first accepted eviction of each pod, in the order answered.
pub fn first_accepted(evictions: &[Entry]) -> Vec<&Entry> {
    let mut seen = std::collections::HashSet::new();
    // The agent hangs up on a slow request once it sees the pod stopping, which is audited as 504.
    let accepted = evictions
        .iter()
        .filter(|entry| matches!(entry.status, 201 | 504));
    accepted.filter(|entry| seen.insert(&entry.uri)).collect()
}

pub fn last_accepted(evictions: &[Entry]) -> Instant {
    first_accepted(evictions).last().unwrap().answered
}

impl Site {
    pub fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.node)
    }

    /// Acks the notice as the controller would, and gives the moment just before the write.
    pub async fn ack(&self) -> Instant {
        let id = eventually("a notice", SOON, async || {
            let id = marks::notice(&self.api.get(&self.path()).await)["id"].take();
            id.is_string().then_some(id)
        })
        .await;
        let ack = json!({"id": id, "result": "down"}).to_string();
        let patch = json!({"metadata": {"annotations": {"lastcall/ack": ack}}});
        let at = Instant::now();
        self.api.patch(&self.path(), patch).await;
        at
    }

    pub async fn wait_restored(&self) {
        until("the node to be restored", SOON, async || {
            marks::notice(&self.api.get(&self.path()).await).is_null()
        })
        .await;
    }
}
