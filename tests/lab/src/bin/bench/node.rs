//! One VM node that lastcall, the kubelet and `kubectl drain` take turns to drain, with no reboot.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lab::api::is_ready;
use lab::imds::Event;
use lab::objects::Pod;
use lab::stage::{NODE, Stage};
use lab::traffic::{self, POOL, Traffic};
use lab::workload::Report;
use lab::{Process, marks, millis, secs, until};
use serde_json::{Value, json};
use tokio::time::sleep;

const SLOW: Duration = secs(180);
const AGENTS: &str = "/apis/apps/v1/namespaces/lastcall/daemonsets/lastcall-agent";
const PODS: &str = "/api/v1/namespaces/default/pods";
const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet.json";
const LOGIND: &str =
    "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager";

/// logind and the kubelet go through a real shutdown, and then the machine stays on. The kubelet
/// is restarted, since it does not always take its lock again.
const STAY_ON: &str = r"cd /etc/systemd/system
printf '[Unit]\nDefaultDependencies=no\nWants=rearm.service\n' >poweroff.target
printf '[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=systemctl --no-block restart kubelet\n' >rearm.service
systemctl daemon-reload";

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Lastcall,
    Kubelet,
    Kubectl,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lastcall => "lastcall",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl drain",
        }
    }
}

/// lastcall's default phases, which are also the kubelet's buckets here.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Normal,
    High,
    Critical,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["normal", "high", "critical"][self as usize]
    }

    pub fn give(self, pod: Pod) -> Pod {
        match self {
            Self::Normal => pod,
            Self::High => pod.priority(1000),
            Self::Critical => pod.priority_class("system-cluster-critical"),
        }
    }
}

/// What a pod reported before the deadline, counted from the notice.
pub struct Fate {
    pub level: Level,
    /// When a watch first showed it as terminating.
    pub terminating: Option<Duration>,
    pub sigterm: Option<Duration>,
    pub exit: Option<Duration>,
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [sigterm, exit] = [self.sigterm, self.exit]
            .map(|at| at.map_or("never".into(), |at| format!("{:.1}", at.as_secs_f64())));
        write!(f, "{} {sigterm} to {exit}", self.level.name())
    }
}

pub struct Notice {
    pub at: Instant,
    pub deadline: Instant,
    event: Option<String>,
    _kubectl: Option<Process>,
}

pub struct RealNode {
    traffic: Option<Rc<Traffic>>,
    pub stage: Stage,
    /// While the kubelet has its turn, the notice that it is set up for.
    kubelet_notice: Option<Duration>,
    trials: usize,
}

impl RealNode {
    pub async fn start(binary: &Path) -> Self {
        let stage = traffic::stage(binary).await;
        stage.vm.exec(STAY_ON).await;
        Self {
            traffic: None,
            stage,
            kubelet_notice: None,
            trials: 0,
        }
    }

    /// Once started, it flows until the node goes.
    pub async fn traffic(&mut self) -> Rc<Traffic> {
        self.prepare(Tool::Lastcall, Duration::ZERO).await;
        match &self.traffic {
            Some(traffic) => traffic.clone(),
            None => self
                .traffic
                .insert(Traffic::start(&self.stage).await.into())
                .clone(),
        }
    }

    /// Starts pods that need these seconds after SIGTERM, and has `tool` stop them.
    pub async fn trial(&mut self, tool: Tool, time: Duration, pods: &[(Level, u64)]) -> Vec<Fate> {
        self.prepare(tool, time).await;
        self.trials += 1;
        let (stage, name) = (&self.stage, |n: usize| format!("trial-{}-{n}", self.trials));
        let pod = |(n, (level, needs)): (usize, &(Level, u64))| {
            level
                .give(stage.workloads.pod(&name(n), secs(*needs)))
                .on(NODE)
        };
        stage.run(pods.iter().enumerate().map(pod)).await;

        let terminating = Arc::new(Mutex::new(HashMap::new()));
        let seen = terminating.clone();
        let _watch = stage.cluster.watch(PODS, move |_, pod| {
            if pod["metadata"]["deletionTimestamp"].is_string() {
                let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
                seen.lock().unwrap().entry(name).or_insert(Instant::now());
            }
        });
        let notice = self.give_notice(tool, time).await;
        let reports = || (0..pods.len()).map(|n| stage.workloads.report(&name(n)));
        // A pod that needs longer than the notice is not waited for.
        let may_yet_exit = |(report, (_, needs)): (Report, &(Level, u64))| {
            report.clean_exit.is_none() && secs(*needs) < time
        };
        while Instant::now() < notice.deadline && reports().zip(pods).any(may_yet_exit) {
            sleep(millis(100)).await;
        }
        let in_time =
            |at: Option<Instant>| Some(at.filter(|at| *at <= notice.deadline)? - notice.at);
        let fates = reports()
            .zip(pods)
            .enumerate()
            .map(|(n, (report, (level, _)))| Fate {
                level: *level,
                terminating: in_time(terminating.lock().unwrap().get(&name(n)).copied()),
                sigterm: in_time(report.sigterm),
                exit: in_time(report.clean_exit),
            });
        let fates = fates.collect();
        self.reset(Some(notice)).await;
        fates
    }

    /// The peers are told at once. lastcall has to find the event by polling.
    pub async fn give_notice(&self, tool: Tool, time: Duration) -> Notice {
        let (mut event, mut kubectl) = (None, None);
        let at = match tool {
            Tool::Lastcall => {
                // `NotBefore` is rounded up to a second, which would give it more time than they get.
                let past = jiff::Timestamp::now().subsec_millisecond() as u64;
                sleep(millis((1970 - past) % 1000)).await;
                let announced = self.stage.imds.announce(Event::new("Preempt", time));
                event = Some(announced.id);
                announced.at
            }
            Tool::Kubelet => self.stage.vm.press_power_button().await,
            Tool::Kubectl => {
                let args = ["drain", NODE, "--force", "--ignore-daemonsets"];
                let mut command = self.stage.cluster.tool("kubectl", &args);
                kubectl = Some(Process::spawn("kubectl", &mut command));
                Instant::now()
            }
        };
        Notice {
            at,
            deadline: at + time,
            event,
            _kubectl: kubectl,
        }
    }

    /// Ends the notice, removes the pods, and waits until the node is back in service.
    pub async fn reset(&self, notice: Option<Notice>) {
        let (stage, cluster) = (&self.stage, &self.stage.cluster);
        match notice.and_then(|notice| notice.event) {
            Some(event) => stage.imds.remove(&event),
            None => drop(cluster.kubectl(&["uncordon", NODE]).await),
        }
        if self.kubelet_notice.is_some() {
            self.wait_for_the_kubelets_lock().await;
        }
        cluster
            .delete(&format!("{PODS}?gracePeriodSeconds=0"))
            .await;
        let is_down =
            || self.traffic.is_some() && !stage.arm.as_ref().unwrap().down(POOL).is_empty();
        until("the node to be restored", SLOW, async || {
            marks::is_unmarked(&stage.node().await) && !is_down()
        })
        .await;
    }

    /// The agent is taken away for the kubelet's turn, since it would act on the shutdown too.
    async fn prepare(&mut self, tool: Tool, time: Duration) {
        let wanted = (tool == Tool::Kubelet).then_some(time);
        if std::mem::replace(&mut self.kubelet_notice, wanted) == wanted {
            return;
        }
        let cluster = &self.stage.cluster;
        let selector = json!({"lab/absent": wanted.map(|_| "true")});
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}});
        cluster.patch(AGENTS, patch).await;
        let path = format!("/api/v1/namespaces/lastcall/pods?fieldSelector=spec.nodeName={NODE}");
        until("the agent to come or go", SLOW, async || {
            let agents = cluster.list(&path).await;
            match wanted {
                Some(_) => agents.is_empty(),
                None => agents.iter().any(is_ready),
            }
        })
        .await;
        if let Some(time) = wanted {
            self.share_among_buckets(time.as_secs()).await;
        }
    }

    /// Equal shares, as lastcall's phases have, and no margin.
    async fn share_among_buckets(&self, seconds: u64) {
        let vm = &self.stage.vm;
        let text = vm.exec(&format!("cat {KUBELET_CONFIG}")).await;
        let mut config: Value = serde_json::from_str(&text).unwrap();
        let share = seconds / 3;
        let buckets = [(0, seconds - 2 * share), (1, share), (2_000_000_000, share)];
        let bucket =
            |(priority, time)| json!({"priority": priority, "shutdownGracePeriodSeconds": time});
        config["shutdownGracePeriodByPodPriority"] = buckets.map(bucket).into();
        vm.exec(&format!(
            "echo '{config}' >{KUBELET_CONFIG}; systemctl restart kubelet"
        ))
        .await;
        self.wait_for_the_kubelets_lock().await;
    }

    async fn wait_for_the_kubelets_lock(&self) {
        let script = format!(
            "busctl get-property {LOGIND} PreparingForShutdown; busctl call {LOGIND} ListInhibitors"
        );
        until("the kubelet to await a shutdown", SLOW, async || {
            // Each look costs the emulated machine much of a second.
            sleep(secs(1)).await;
            let state = self.stage.vm.exec(&script).await;
            state.starts_with("b false") && state.contains("kubelet")
        })
        .await;
    }
}
