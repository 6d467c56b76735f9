//! An upgrade from release 0.1 and a rollback to it, both in mid-drain, with that release's own binary
//! and chart. `scripts/test upgrade` builds them.

use std::path::PathBuf;
use std::sync::Arc;

use lab::arm::{Member, SECRET};
use lab::cloud_provider::{OUT_OF_SERVICE, has_taint};
use lab::estate::{Machine, NAMESPACE, Site, Workload};
use lab::imds::Announced;
use lab::objects::Pod;
use lab::vm_loss::{AzureEstate, Loss};
use lab::{Lastcall, marks, repository, secs, until};
use serde_json::{Value, json};

const POOL: &str = "lb/web";
const SOON: std::time::Duration = secs(90);

struct Release {
    binary: PathBuf,
    chart: PathBuf,
    config: Value,
}

/// A cluster with fencing and a load balancer, and the two releases that take turns in it.
struct Scene {
    azure: AzureEstate,
    old: Release,
    new: Release,
}

/// A node in mid-drain, whose sole replica of `web` has yet to be evicted.
struct Drain {
    site: Site,
    doomed: Arc<Machine>,
    spare: Arc<Machine>,
    kubeconfig: PathBuf,
}

impl Scene {
    async fn start() -> Self {
        let binary = env!("CARGO_BIN_EXE_lastcall");
        let azure = AzureEstate::with_fencing(binary).await;
        let built =
            PathBuf::from(std::env::var_os("LAB_RELEASE_0_1").expect("run scripts/test upgrade"));
        let phases = json!({"normal": {"after": "25s"}});
        let config =
            json!({"loadBalancer": azure.arm.settings(), "phases": phases, "skip": "keep=yes"});
        let mut with_fencing = config.clone();
        with_fencing["recovery"] = json!({"mode": "fence"});
        Self {
            azure,
            old: Release {
                binary: built.join("lastcall"),
                chart: built.join("manifests/chart"),
                config,
            },
            new: Release {
                binary: binary.into(),
                chart: repository().join("manifests/chart"),
                config: with_fencing,
            },
        }
    }

    /// Applies the release's chart, and runs its controller in place of the last one.
    async fn install(&self, release: &Release) {
        let estate = &self.azure.estate;
        let config = format!("config={}", release.config);
        let chart = release.chart.to_str().unwrap();
        let nowhere = r#"controller.nodeSelector={"lab/site":"none"}"#;
        let upgrade = [
            "upgrade",
            "lastcall",
            chart,
            "-n",
            NAMESPACE,
            "--set-json",
            &config,
            "--set-json",
            nowhere,
        ];
        estate.helm(&upgrade).await;
        self.start_controller(release).await;
    }

    async fn start_controller(&self, release: &Release) {
        let estate = &self.azure.estate;
        let controller = Lastcall::new(&release.binary, &["controller", "--namespace", NAMESPACE])
            .kubeconfig(estate.kubeconfig_for_token(estate.controller_token()))
            .config(&release.config.to_string())
            .arm(&self.azure.arm)
            .env("AZURE_CLIENT_SECRET", SECRET)
            .env("POD_NAME", "controller");
        estate.start_controller_as(controller).await;
    }

    async fn drains(&self, names: [&str; 3]) -> [Drain; 3] {
        let prepare = async |name| {
            let site = self.azure.estate.site(name).await;
            let (doomed, spare) = tokio::join!(site.spare(), site.spare());
            site.run([Workload::deployment("web", 1).prefer(&doomed)])
                .await;
            Drain {
                kubeconfig: self.kubeconfig_for_agent(&doomed).await,
                site,
                doomed,
                spare,
            }
        };
        let all: [Drain; 3] =
            tokio::join!(prepare(names[0]), prepare(names[1]), prepare(names[2])).into();
        let machines = all.iter().flat_map(|drain| [&drain.doomed, &drain.spare]);
        let members = machines.map(|machine| Member::nic(&machine.name, &machine.vm));
        self.azure.arm.set_pool(POOL, members);
        all
    }

    /// A DaemonSet's update replaces its pods, and the stand-in kubelet does not wait for the agent's
    /// process. So the agent's token is bound to a pod of its own.
    async fn kubeconfig_for_agent(&self, machine: &Machine) -> PathBuf {
        let (estate, name) = (&self.azure.estate, &machine.name);
        let account = json!({"spec": {"serviceAccountName": "lastcall-agent"}});
        let pod = Pod::new(NAMESPACE, name).on(name).label("keep", "yes");
        estate.create(pod.set(account)).await;
        estate.kubeconfig_for_token(&estate.token(NAMESPACE, "lastcall-agent", Some(name)).await)
    }

    async fn wait_down(&self, count: usize) {
        let has_count = async || self.azure.arm.down(POOL).len() == count;
        until("the pool to follow the marks", SOON, has_count).await;
    }

    async fn assert_nothing_stranded(&self, drains: &[Drain]) {
        self.wait_down(0).await;
        for drain in drains {
            drain.doomed.wait_until("no mark", marks::is_unmarked).await;
            let none_released = |pods: &[Value]| !pods.iter().any(is_released);
            drain
                .site
                .wait_pods("web", "no released pod", none_released)
                .await;
            drain.site.wait_ready("web", 1).await;
        }
    }
}

impl Drain {
    async fn run_agent(&self, release: &Release) {
        let command = self.doomed.agent_command(&release.binary, &release.config);
        self.doomed
            .start_agent_as(command.kubeconfig(&self.kubeconfig))
            .await;
    }

    async fn begin(&self, release: &Release) -> Announced {
        self.run_agent(release).await;
        let notice = self.doomed.preempt(secs(118));
        self.doomed.wait_until("the ack", marks::is_acked).await;
        notice
    }

    /// Lets the other release finish the drain that is on the Node, and checks that it took that one up.
    async fn finish_under(&self, release: &Release) {
        let id = marks::notice(&self.doomed.get().await)["id"].take();
        self.run_agent(release).await;
        self.doomed.drained().await;
        assert_eq!(marks::notice(&self.doomed.get().await)["id"], id);
        assert_eq!(self.site.stops("web")[0].exit_code, Some(0));
    }
}

fn is_released(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["controller"] != true
}

#[tokio::test]
#[ignore = "needs release 0.1: scripts/test upgrade"]
async fn an_upgrade_in_mid_drain_strands_nothing() {
    let scene = Scene::start().await;
    scene.install(&scene.old).await;
    let drains = scene.drains(["finished", "cancelled", "mixed"]).await;
    let [finished, cancelled, mixed] = &drains;
    let notices: [_; 3] = tokio::join!(
        finished.begin(&scene.old),
        cancelled.begin(&scene.old),
        mixed.begin(&scene.old)
    )
    .into();
    scene.wait_down(3).await;

    scene.install(&scene.new).await;
    cancelled.run_agent(&scene.new).await;
    cancelled.doomed.cancel(&notices[1]);
    // A DaemonSet's update lets the old agent finish its drain first.
    tokio::join!(finished.finish_under(&scene.new), mixed.doomed.drained());
    assert_eq!(finished.site.impact("web", notices[0].at).dark, secs(0));
    mixed.run_agent(&scene.new).await;
    finished.doomed.cancel(&notices[0]);
    mixed.doomed.cancel(&notices[2]);
    scene.assert_nothing_stranded(&drains).await;
}

#[tokio::test]
#[ignore = "needs release 0.1: scripts/test upgrade"]
async fn a_rollback_in_mid_drain_strands_nothing_after_the_documented_step() {
    let scene = Scene::start().await;
    let (azure, estate) = (&scene.azure, &scene.azure.estate);
    scene.install(&scene.old).await;
    scene.install(&scene.new).await;
    // The cloud provider would add the same taint as a fence does, so it never gets to look.
    let lost = azure.story("fenced", secs(3600)).await;
    azure.lose(&lost, Loss::HostFailure).await;
    let is_fenced = |node: &Value| has_taint(node, OUT_OF_SERVICE);
    let drains = scene.drains(["finished", "cancelled", "mixed"]).await;
    lost.doomed.wait_until("the fence", is_fenced).await;

    let [finished, cancelled, mixed] = &drains;
    let hold = async |drain: &Drain| {
        drain.spare.stall_starts(true);
        let notice = drain.begin(&scene.new).await;
        let any_released = |pods: &[Value]| pods.iter().any(is_released);
        drain
            .site
            .wait_pods("web", "the release", any_released)
            .await;
        notice
    };
    let notices: [_; 3] = tokio::join!(hold(finished), hold(cancelled), hold(mixed)).into();
    scene.wait_down(3).await;

    estate
        .helm(&["rollback", "lastcall", "-n", NAMESPACE])
        .await;
    scene.start_controller(&scene.old).await;
    cancelled.run_agent(&scene.old).await;
    cancelled.doomed.cancel(&notices[1]);
    mixed.doomed.cancel(&notices[2]);
    finished.finish_under(&scene.old).await;
    finished.doomed.cancel(&notices[0]);
    mixed.run_agent(&scene.old).await;
    scene.wait_down(0).await;

    // Release 0.1 knows neither of these, which is why docs/install.md has the next two commands.
    assert!(cancelled.site.pods("web").iter().any(is_released));
    assert!(is_fenced(&lost.doomed.get().await));
    let restore = estate.command(&["restore", "--all"]).spawn();
    restore.succeed(SOON).await;
    let keys = ["holds", "events", "turn", "vm"].map(|key| format!("lastcall/{key}-"));
    let mut annotate = vec!["annotate", "nodes", "--all"];
    annotate.extend(keys.iter().map(String::as_str));
    estate.kubectl(&annotate).await;

    finished.spare.stall_starts(false);
    scene.assert_nothing_stranded(&drains).await;
    for node in estate.list("/api/v1/nodes").await {
        let left = json!([
            node["metadata"]["annotations"],
            node["status"]["conditions"]
        ])
        .to_string();
        assert!(
            !is_fenced(&node) && !left.to_lowercase().contains("lastcall"),
            "{left}"
        );
    }
}
