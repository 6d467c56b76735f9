//! A cluster in which workloads live: the real controller manager and scheduler, the chart, a
//! controller, and nodes that each have a stand-in kubelet, an IMDS and an agent.
//!
//! ```ignore
//! let site = Estate::shared(BINARY).await.site("shop").await;
//! let [doomed, _spare] = site.nodes().await;
//! site.run([Workload::deployment("web", 1).starts(secs(3)).prefer(&doomed)]).await;
//! let notice = doomed.preempt(secs(30));
//! doomed.drained().await;
//! assert!(site.impact("web", notice.at).dark.is_zero());
//! ```

mod impact;
mod machine;
mod site;
mod watcher;
mod workload;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use self::impact::Impact;
pub use self::machine::Machine;
pub use self::site::Site;
pub use self::watcher::Change;
use self::watcher::Watcher;
pub use self::workload::Workload;
use crate::api::{Api, MERGE_PATCH, path_of};
use crate::lastcall::Running;
use crate::task::{self, Task};
use crate::{Cluster, Controllers, Lastcall, repository, secs, until};

/// The namespace of the chart's release.
pub const NAMESPACE: &str = "lastcall";
/// The bound on anything that should happen by itself.
const SOON: std::time::Duration = secs(90);
/// The node label that keeps each site's pods on that site's nodes.
const SITE_LABEL: &str = "lab/site";

/// A cheap handle, which dereferences to the [`Cluster`].
#[derive(Clone)]
pub struct Estate(Arc<Parts>);

struct Parts {
    controller: Mutex<Option<Arc<Running>>>,
    controller_token: String,
    binary: PathBuf,
    config: Value,
    watcher: Watcher,
    _attacher: Task,
    cluster: Cluster,
}

impl Estate {
    /// One estate with the default config for all tests of a binary. Each test takes a [`Site`] of
    /// it. A test that stops the controller, or configures it, needs an estate of its own.
    pub async fn shared(binary: impl AsRef<Path>) -> &'static Self {
        static SHARED: OnceCell<Estate> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::start(binary, json!({}))).await
    }

    /// An estate whose chart, controller and agents all have `config`.
    pub async fn start(binary: impl AsRef<Path>, config: Value) -> Self {
        let estate = Self::without_controller(binary, json!({"config": config})).await;
        estate.start_controller().await;
        estate
    }

    /// Installs the chart with `values`, whose `config` the agents and any controller will get.
    pub async fn without_controller(binary: impl AsRef<Path>, values: Value) -> Self {
        let cluster = Cluster::start(Controllers::All).await;
        install_chart(&cluster, &values).await;
        Self(Arc::new(Parts {
            controller: Mutex::default(),
            controller_token: cluster.token(NAMESPACE, "lastcall-controller", None).await,
            binary: binary.as_ref().into(),
            config: values.get("config").cloned().unwrap_or_else(|| json!({})),
            watcher: Watcher::start(&cluster),
            _attacher: attach_disks(&cluster),
            cluster,
        }))
    }

    /// A namespace, and room for nodes that only its pods use. Names must differ within an estate.
    pub async fn site(&self, name: &str) -> Site {
        Site::new(self.clone(), name).await
    }

    /// Any lastcall command, run as the administrator.
    pub fn command(&self, args: &[&str]) -> Lastcall {
        Lastcall::new(&self.0.binary, args).kubeconfig(self.kubeconfig())
    }

    /// The controller with the chart's own rights, to change and pass to [`Estate::start_controller_as`].
    /// Each has the same name, as a restarted container has, so it leads at once.
    pub fn controller_command(&self) -> Lastcall {
        Lastcall::new(&self.0.binary, &["controller", "-n", NAMESPACE])
            .kubeconfig(self.kubeconfig_for_token(self.controller_token()))
            .env("POD_NAME", "controller")
            .config(&self.0.config.to_string())
    }

    pub fn controller_token(&self) -> &str {
        &self.0.controller_token
    }

    pub async fn start_controller(&self) -> Arc<Running> {
        self.start_controller_as(self.controller_command()).await
    }

    /// Kills any controller, starts this one, and waits until it has written the Lease.
    pub async fn start_controller_as(&self, command: Lastcall) -> Arc<Running> {
        self.kill_controller();
        let lease = format!(
            "/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/lastcall-controller"
        );
        let before = self.try_get(&lease).await;
        let controller = Arc::new(command.start().await);
        *self.0.controller.lock().unwrap() = Some(Arc::clone(&controller));
        until("the controller to lead", SOON, async || {
            self.try_get(&lease).await != before
        })
        .await;
        controller
    }

    /// The controller that was started last, even if it has been killed.
    pub fn controller(&self) -> Arc<Running> {
        let controller = self.0.controller.lock().unwrap().clone();
        controller.expect("a controller")
    }

    pub fn kill_controller(&self) {
        if let Some(controller) = &*self.0.controller.lock().unwrap() {
            controller.kill();
        }
    }
}

impl Deref for Estate {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.cluster
    }
}

/// Installs the chart, and waits until its admission policy is in force.
async fn install_chart(cluster: &Cluster, values: &Value) {
    // The controller runs as a process, so its Deployment's pods are kept off every node.
    let mut all = json!({"controller": {"nodeSelector": {SITE_LABEL: "none"}}});
    crate::objects::merge(&mut all, values.clone());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, all.to_string()).unwrap();
    let chart = repository().join("manifests/chart");
    cluster.namespace(NAMESPACE).await;
    let (chart, file) = (chart.to_str().unwrap(), file.path().to_str().unwrap());
    cluster
        .helm(&["install", "lastcall", chart, "-n", NAMESPACE, "-f", file])
        .await;

    let probe = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "probe"}});
    let probe = path_of(&cluster.create(probe).await);
    let unbound = cluster.with_token(&cluster.token(NAMESPACE, "lastcall-agent", None).await);
    until("the admission policy to be in force", SOON, async || {
        let reply = unbound
            .request("PATCH", &probe, MERGE_PATCH, &json!({}))
            .await;
        reply.0 == 422
    })
    .await;
    cluster.delete(&probe).await;
}

/// A stand-in for a CSI attacher, whose disks attach and detach in no time.
fn attach_disks(api: &Api) -> Task {
    let (writer, mut writes) = (api.clone(), Vec::new());
    let path = "/apis/storage.k8s.io/v1/volumeattachments";
    api.watch(path, move |event, attachment| {
        if event == "ADDED" {
            let (api, path) = (writer.clone(), path_of(&attachment) + "/status");
            writes.push(task::spawn(async move {
                let attached = json!({"status": {"attached": true}});
                api.request("PATCH", &path, MERGE_PATCH, &attached).await;
            }));
        }
    })
}

/// A number that no other machine of this process has.
fn next_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
