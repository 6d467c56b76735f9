//! A real control plane: etcd, kube-apiserver, and optionally the controller manager and scheduler.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::api::{Api, JSON};
use crate::etcd::Etcd;
use crate::net::{self, HOST_IP};
use crate::pki::{KeyPair, Pki};
use crate::process::{self, Process};
use crate::wait::{secs, until};

pub(crate) const ADMIN_TOKEN: &str = "lab-admin";
/// Many tests run at once, since most only wait. But a control plane is heavy, so these take turns.
static PLACES: Semaphore = Semaphore::const_new(6);

/// What runs beside the API server.
#[derive(Clone, Copy, PartialEq)]
pub enum Controllers {
    None,
    /// Budgets get their status and Services their EndpointSlices. Nothing taints a silent Node,
    /// collects a pod or makes one, so a test's objects stay as it wrote them.
    Passive,
    /// The whole controller manager, and the scheduler.
    All,
}

/// Dereferences to the administrator's [`Api`].
pub struct Cluster {
    api: Api,
    port: u16,
    api_server_args: Vec<String>,
    api_server: Mutex<Option<Process>>,
    pub etcd: Etcd,
    daemons: Vec<Process>,
    pub(crate) serving: KeyPair,
    pki: Pki,
    dir: TempDir,
    _place: SemaphorePermit<'static>,
}

impl Cluster {
    /// One [`Controllers::Passive`] cluster for all tests of a binary. It ends with the lab's PID
    /// namespace. Tests that stop the API server, or run something that acts on every Node, need
    /// a cluster of their own.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        SHARED
            .get_or_init(|| Self::start(Controllers::Passive))
            .await
    }

    pub async fn start(controllers: Controllers) -> Self {
        Self::start_with(controllers, Vec::new()).await
    }

    /// As `start`, with further flags for the API server.
    pub async fn start_with(controllers: Controllers, flags: Vec<String>) -> Self {
        net::require_isolation();
        let place = tokio::time::timeout(secs(900), PLACES.acquire()).await;
        let place = place.expect("another test's cluster to end").unwrap();
        let dir = TempDir::new().unwrap();
        let pki = Pki::new().await;
        let serving = pki.server(&[HOST_IP, "10.96.0.1"]).await;
        let signing = pki.client("service-accounts", &[]).await;
        let tokens = dir.path().join("tokens.csv");
        fs::write(
            &tokens,
            format!("{ADMIN_TOKEN},admin,admin,system:masters\n"),
        )
        .unwrap();

        let etcd = Etcd::start(dir.path());
        let port = net::free_port();
        let mut api_server_args = vec![
            format!("--etcd-servers={}", etcd.url),
            format!("--secure-port={port}"),
            format!("--advertise-address={HOST_IP}"),
            format!("--tls-cert-file={}", serving.cert.display()),
            format!("--tls-private-key-file={}", serving.key.display()),
            format!("--client-ca-file={}", pki.ca_file().display()),
            format!("--token-auth-file={}", tokens.display()),
            format!("--service-account-key-file={}", signing.cert.display()),
            format!(
                "--service-account-signing-key-file={}",
                signing.key.display()
            ),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            "--service-cluster-ip-range=10.96.0.0/16".into(),
            "--authorization-mode=Node,RBAC".into(),
            "--enable-admission-plugins=NodeRestriction".into(),
            "--kubelet-preferred-address-types=InternalIP".into(),
            "--allow-privileged".into(),
        ];
        // With an etcd as old as 3.4, this feature only times out and fills the log. It came with 1.34.
        if std::env::var("LAB_KUBERNETES")
            .ok()
            .is_none_or(|version| version.as_str() >= "1.34")
        {
            api_server_args.push("--feature-gates=SizeBasedListCostEstimate=false".into());
        }
        api_server_args.extend(flags);
        if controllers != Controllers::All {
            // No controller would lift the taint or the finalizers that these add.
            api_server_args.push(
                "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection"
                    .into(),
            );
        }
        let mut cluster = Self {
            api: Api::new(
                &format!("https://127.0.0.1:{port}"),
                pki.ca_file(),
                ADMIN_TOKEN,
            ),
            port,
            api_server_args,
            api_server: Mutex::default(),
            etcd,
            daemons: Vec::new(),
            serving,
            pki,
            dir,
            _place: place,
        };
        cluster.start_api_server().await;
        match controllers {
            Controllers::None => {}
            Controllers::Passive => cluster.start_controller_manager("disruption,endpointslice"),
            Controllers::All => {
                cluster.start_controller_manager("*");
                cluster.start_component("kube-scheduler", &[]);
            }
        }
        cluster
    }

    fn start_controller_manager(&mut self, controllers: &str) {
        let args = [
            &format!("--controllers={controllers}"),
            &format!("--root-ca-file={}", self.ca_file().display()),
            &format!(
                "--flex-volume-plugin-dir={}",
                self.dir.path().join("flex").display()
            ),
            // Every test shares this one client.
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ];
        self.start_component("kube-controller-manager", &args);
    }

    fn start_component(&mut self, name: &str, args: &[&str]) {
        let mut command = self.tool(name, &["--leader-elect=false", "--secure-port=0"]);
        command
            .args(args)
            .arg("--kubeconfig")
            .arg(self.kubeconfig());
        self.daemons
            .push(Process::spawn(name, &mut command).show_on_panic(3));
    }

    /// Kills the API server. etcd keeps its data.
    pub fn stop_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }

    /// Freezes etcd, or lets it run again. Meanwhile the API server accepts requests and answers none.
    pub fn freeze_etcd(&self, frozen: bool) {
        self.etcd
            .process
            .signal(if frozen { Signal::STOP } else { Signal::CONT });
    }

    /// Starts the API server on its old port, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.stop_api_server();
        let mut command = Command::new("kube-apiserver");
        let server =
            Process::spawn("kube-apiserver", command.args(&self.api_server_args)).show_on_panic(5);
        until("the API server to be ready", secs(120), async || {
            assert!(server.is_running(), "the API server exited");
            self.request("GET", "/readyz", JSON, &Value::Null).await.0 == 200
        })
        .await;
        *self.api_server.lock().unwrap() = Some(server);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub fn ca_file(&self) -> &Path {
        self.pki.ca_file()
    }

    pub(crate) fn pki(&self) -> &Pki {
        &self.pki
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_for_token(ADMIN_TOKEN)
    }

    pub fn kubeconfig_for_token(&self, token: &str) -> PathBuf {
        self.write_kubeconfig(&self.url(), json!({"token": token}))
    }

    /// A user who may do only what the test grants them.
    pub async fn kubeconfig_for_user(&self, user: &str, groups: &[&str]) -> PathBuf {
        let pair = self.pki().client(user, groups).await;
        self.write_kubeconfig(
            &self.url(),
            json!({"client-certificate": pair.cert, "client-key": pair.key}),
        )
    }

    pub async fn kubeconfig_for_kubelet(&self, node: &str) -> PathBuf {
        self.kubeconfig_for_user(&format!("system:node:{node}"), &["system:nodes"])
            .await
    }

    fn write_kubeconfig(&self, server: &str, user: Value) -> PathBuf {
        write_kubeconfig(self.dir.path(), server, self.ca_file(), user)
    }

    /// Creates a namespace, and the ServiceAccount without which it takes no pods.
    pub async fn namespace(&self, name: &str) {
        self.ensure(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
        let metadata = json!({"name": "default", "namespace": name});
        self.ensure(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
            .await;
    }

    /// A command that acts as the administrator, and keeps its caches out of the user's home.
    pub fn tool(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command
            .env("HOME", self.dir.path())
            .env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// Runs kubectl to a successful end, and gives its output.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        process::run(&mut self.tool("kubectl", args)).await
    }

    /// Runs helm to a successful end, and gives its output.
    pub async fn helm(&self, args: &[&str]) -> String {
        process::run(&mut self.tool("helm", args)).await
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

pub(crate) fn kubeconfig(server: &str, ca_file: &Path, user: Value) -> String {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": ca_file}}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    })
    .to_string()
}

pub(crate) fn write_kubeconfig(dir: &Path, server: &str, ca_file: &Path, user: Value) -> PathBuf {
    let file = tempfile::Builder::new()
        .prefix("kubeconfig-")
        .tempfile_in(dir)
        .unwrap();
    fs::write(&file, kubeconfig(server, ca_file, user)).unwrap();
    file.keep().unwrap().1
}
