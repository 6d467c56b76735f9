//! Makes a VM a Kubernetes node.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::Vm;
use crate::api::is_ready;
use crate::cluster::{ADMIN_TOKEN, kubeconfig};
use crate::net::{self, HOST_IP};
use crate::wait::{progress, secs, until};
use crate::{Cluster, process, repository};

impl Vm {
    /// Starts containerd, the kubelet and kube-proxy, now and on every later boot. The Node takes
    /// the VM's host name, and this `providerID`.
    pub async fn join(&self, cluster: &Cluster, provider_id: &str) {
        let pods = format!("10.244.{}.0/24", self.number);
        net::ip(&format!("route add {pods} via {}", self.ip())).await;
        let identity = cluster
            .pki()
            .client(&format!("system:node:{}", self.name), &["system:nodes"])
            .await;
        let server = format!("https://{HOST_IP}:{}", cluster.port());
        let login = |user| kubeconfig(&server, Path::new("ca.crt"), user);
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "providerID": provider_id,
            "cgroupDriver": "systemd",
            "resolvConf": "",
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "tlsCertFile": "serving.crt",
            "tlsPrivateKeyFile": "serving.key",
            // No image can be pulled again.
            "imageGCHighThresholdPercent": 100,
        });
        let cni = json!({
            "cniVersion": "1.0.0",
            "name": "lab",
            "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]}}],
        });
        let read = |path: &Path| std::fs::read_to_string(path).unwrap();
        let files = [
            ("kubernetes/ca.crt", read(cluster.ca_file())),
            ("kubernetes/kubelet.crt", read(&identity.cert)),
            ("kubernetes/kubelet.key", read(&identity.key)),
            ("kubernetes/serving.crt", read(&cluster.serving.cert)),
            ("kubernetes/serving.key", read(&cluster.serving.key)),
            ("kubernetes/kubelet.json", kubelet.to_string()),
            (
                "kubernetes/kubelet.conf",
                login(json!({"client-certificate": "kubelet.crt", "client-key": "kubelet.key"})),
            ),
            (
                "kubernetes/kube-proxy.conf",
                login(json!({"token": ADMIN_TOKEN})),
            ),
            ("cni/net.d/lab.conflist", cni.to_string()),
        ];
        // One script, since each costs the emulated guest a unit's start.
        let mut script = String::from("mkdir -p /etc/kubernetes /etc/cni/net.d\n");
        script.extend(files.map(|(path, text)| format!("echo '{text}' >/etc/{path}\n")));
        script.push_str("systemctl enable --now containerd kubelet kube-proxy");
        progress("Starting containerd, the kubelet and kube-proxy", async {
            self.exec(&script).await;
            self.load_image("workload", None).await;
            self.wait_ready(cluster).await;
        })
        .await;
    }

    /// Waits until the kubelet of this boot reports Ready.
    pub async fn wait_ready(&self, cluster: &Cluster) {
        let boot = self.exec("cat /proc/sys/kernel/random/boot_id").await;
        until("the node to be Ready", secs(180), async || {
            let node = cluster
                .try_get(&format!("/api/v1/nodes/{}", self.name))
                .await
                .unwrap_or_default();
            is_ready(&node) && node["status"]["nodeInfo"]["bootID"] == boot.trim()
        })
        .await;
    }

    /// Builds `localhost/NAME:lab` with `scripts/lab/image`, and gives it to containerd.
    pub async fn load_image(&self, name: &str, binary: Option<&Path>) {
        let archive = self.dir.path().join(format!("{name}.tar"));
        let mut build = Command::new(repository().join("scripts/lab/image"));
        process::run(
            build
                .args([OsStr::new(name), archive.as_ref()])
                .args(binary),
        )
        .await;
        // The sync lets it survive a kill.
        self.exec_with(
            "ctr -n k8s.io images import -; sync",
            &std::fs::read(&archive).unwrap(),
        )
        .await;
        std::fs::remove_file(archive).unwrap();
    }
}
