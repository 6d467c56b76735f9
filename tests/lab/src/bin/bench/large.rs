//! The objects of a large cluster. Each Node comes with two Services and 30 pods.

use lab::objects::{Budget, Node, Pod};
use serde_json::{Value, json};

pub const SIZES: [Large; 2] = [Large { nodes: 500 }, Large { nodes: 5000 }];
const PODS_PER_NODE: u32 = 30;
const APPS_PER_NAMESPACE: u32 = 100;
const HASH: &str = "7d9f8c6b54";
const CREATED: &str = "2026-01-01T00:00:00Z";

#[derive(Clone, Copy)]
pub struct Large {
    pub nodes: u32,
}

/// A Deployment with its Service. Every fourth has a budget, and every tenth a high priority.
#[derive(Clone, Copy)]
pub struct App {
    cluster: Large,
    number: u32,
}

#[derive(Clone, Copy)]
pub struct Replica {
    pub app: App,
    /// Its number among all of the cluster's pods.
    number: u32,
}

pub fn node_name(node: u32) -> String {
    format!("aks-spot-31415926-vmss{node:06}")
}

pub fn vm_name(node: u32) -> String {
    format!("set_{node}")
}

pub fn address(number: u32) -> String {
    std::net::Ipv4Addr::from(0x0a00_0001 + number).to_string()
}

fn zone(node: u32) -> String {
    format!("westeurope-{}", node % 3 + 1)
}

fn uid(kind: u32, number: u32) -> String {
    format!("{kind:08x}-0000-4000-8000-{number:012x}")
}

/// With labels and images, which are most of a real Node's size.
pub fn node(number: u32) -> Value {
    let image = |n| json!({"names": [format!("registry.example.com/app-{n}@sha256:{n:064}")], "sizeBytes": 1 << 26});
    let node = Node::new(&node_name(number))
        .vm(&vm_name(number))
        .address(&address(number))
        .label("topology.kubernetes.io/region", "westeurope")
        .label("topology.kubernetes.io/zone", &zone(number))
        .set(json!({"status": {"images": Vec::from_iter((0..15).map(image))}}));
    let keys = (0..30).map(|k| format!("kubernetes.azure.com/label-number-{k}"));
    keys.fold(node, |node, key| node.label(&key, "a-typical-value"))
        .into()
}

impl Large {
    pub fn apps(self) -> impl Iterator<Item = App> {
        (0..self.nodes * 2).map(move |number| App {
            cluster: self,
            number,
        })
    }

    pub fn pods(self) -> impl Iterator<Item = Replica> {
        self.apps().flat_map(App::replicas)
    }

    pub fn namespaces(self) -> impl Iterator<Item = String> {
        self.apps()
            .step_by(APPS_PER_NAMESPACE as usize)
            .map(App::namespace)
    }

    /// The Deployments, their budgets and their pods.
    pub fn workloads(self) -> impl Iterator<Item = Value> {
        let owners = self
            .apps()
            .flat_map(|app| [Some(app.deployment()), app.budget()]);
        owners.flatten().chain(self.pods().map(Replica::pod))
    }
}

impl App {
    fn name(self) -> String {
        format!("service-{}", self.number)
    }

    fn namespace(self) -> String {
        format!("team-{}", self.number / APPS_PER_NAMESPACE)
    }

    pub fn has_high_priority(self) -> bool {
        self.number % 10 == 3
    }

    /// From 1 to 29 replicas. Two neighbours have 30 together.
    fn replicas(self) -> impl Iterator<Item = Replica> {
        let pair = self.number / 2;
        let (first, split) = (pair * PODS_PER_NODE, 1 + pair % 15);
        let own = [0..split, split..PODS_PER_NODE][self.number as usize % 2].clone();
        own.map(move |n| Replica {
            app: self,
            number: first + n,
        })
    }

    fn metadata(self, kind: u32) -> Value {
        json!({"name": self.name(), "namespace": self.namespace(), "uid": uid(kind, self.number), "creationTimestamp": CREATED})
    }

    fn labels(self) -> Value {
        let name = self.name();
        json!({"app": name, "app.kubernetes.io/part-of": self.namespace(), "app.kubernetes.io/version": "2026.12.1", "app.kubernetes.io/managed-by": "Helm"})
    }

    fn pod_spec(self) -> Value {
        let size = json!({"cpu": "100m", "memory": "128Mi"});
        // Admission gives every real pod these, and would add them to a patch.
        let tolerations = ["not-ready", "unreachable"].map(|state| {
            json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
        });
        json!({
            "tolerations": tolerations,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "priority": if self.has_high_priority() { 1000 } else { 0 },
            "serviceAccountName": "default",
            "containers": [{"name": "main", "image": "registry.example.com/team/app:2026.12.1", "resources": {"requests": size, "limits": size}}],
        })
    }

    fn deployment(self) -> Value {
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": self.metadata(1),
            "spec": {
                "replicas": self.replicas().count(),
                "selector": {"matchLabels": {"app": self.name()}},
                "template": {"metadata": {"labels": self.labels()}, "spec": self.pod_spec()},
            },
        })
    }

    fn budget(self) -> Option<Value> {
        let pods = self.replicas().count() as u32;
        let status = json!({"disruptionsAllowed": 1, "currentHealthy": pods, "desiredHealthy": pods - 1, "expectedPods": pods});
        let budget = Budget::new(&self.namespace(), &self.name(), pods - 1)
            .set(json!({"metadata": self.metadata(2), "status": status}));
        (self.number % 4 == 1).then(|| budget.into())
    }

    /// A third of the Services have each kind of routing. None has a ClusterIP, which lastcall does not read
    /// and which the API server is slow to allocate.
    pub fn service(self) -> Value {
        let mode = self.number.is_multiple_of(3).then_some("Auto");
        let annotations = mode.map(|mode| json!({"service.kubernetes.io/topology-mode": mode}));
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"namespace": self.namespace(), "name": self.name(), "annotations": annotations},
            "spec": {
                "selector": {"app": self.name()}, "ports": [{"port": 80}], "clusterIP": "None",
                "trafficDistribution": (self.number % 3 == 1).then_some("PreferClose"),
            },
        })
    }

    pub fn slice(self) -> Value {
        let endpoint = |pod: Replica| {
            json!({
                "addresses": [address(0x10000 + pod.number)],
                "conditions": {"ready": true, "serving": true, "terminating": false},
                "nodeName": node_name(pod.node()),
                "zone": zone(pod.node()),
                "hints": {"forZones": [{"name": zone(pod.node())}]},
                "targetRef": {"kind": "Pod", "namespace": self.namespace(), "name": pod.name(), "uid": pod.uid()},
            })
        };
        let mut metadata = self.metadata(3);
        metadata["labels"] = json!({"kubernetes.io/service-name": self.name()});
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
            "addressType": "IPv4", "endpoints": Vec::from_iter(self.replicas().map(endpoint)),
        })
    }
}

impl Replica {
    /// A prime stride gives each node the same number of pods, and scatters a Deployment's.
    pub fn node(self) -> u32 {
        self.number * 7919 % self.app.cluster.nodes
    }

    pub fn uid(self) -> String {
        uid(4, self.number)
    }

    fn name(self) -> String {
        format!("{}-{HASH}-{:05x}", self.app.name(), self.number)
    }

    pub fn pod(self) -> Value {
        let app = self.app;
        let conditions = ["PodScheduled", "Ready"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": CREATED}));
        Pod::new(&app.namespace(), &self.name())
            .set(json!({
                "metadata": {"uid": self.uid(), "labels": app.labels(), "creationTimestamp": CREATED},
                "spec": app.pod_spec(),
                "status": {"phase": "Running", "conditions": conditions},
            }))
            .label("pod-template-hash", HASH)
            .owner("ReplicaSet", &format!("{}-{HASH}", app.name()))
            .on(&node_name(self.node()))
            .into()
    }
}
