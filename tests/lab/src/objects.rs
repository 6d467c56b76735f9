//! Small builders for Kubernetes objects. `set` reaches any field that has no method.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::now;
use crate::imds::{RESOURCE_GROUP, SUBSCRIPTION};
use crate::kubelet::{NEEDS, UNMOUNT};

/// Applies a JSON merge patch.
pub fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else {
        *target = patch;
        return;
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        if value.is_null() {
            target.as_object_mut().unwrap().remove(&key);
        } else {
            merge(&mut target[key], value);
        }
    }
}

macro_rules! builder {
    ($name:ident) => {
        #[derive(Clone, Debug)]
        pub struct $name(pub Value);

        impl $name {
            /// Merges `patch` into the object.
            pub fn set(mut self, patch: Value) -> Self {
                merge(&mut self.0, patch);
                self
            }

            pub fn label(self, key: &str, value: &str) -> Self {
                self.set(json!({"metadata": {"labels": {key: value}}}))
            }

            pub fn annotation(self, key: &str, value: &str) -> Self {
                self.set(json!({"metadata": {"annotations": {key: value}}}))
            }
        }

        impl From<$name> for Value {
            fn from(builder: $name) -> Value {
                builder.0
            }
        }
    };
}

builder!(Node);
builder!(Pod);
builder!(Service);
builder!(Budget);

/// The `providerID` of a standalone VM, or of a uniform scale set's instance if `vm` is `SET_NUMBER`.
pub fn provider_id(vm: &str) -> String {
    let resource = match vm.rsplit_once('_') {
        Some((set, id)) if id.parse::<u32>().is_ok() => {
            format!("virtualMachineScaleSets/{set}/virtualMachines/{id}")
        }
        _ => format!("virtualMachines/{vm}"),
    };
    format!(
        "azure:///subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}/providers/Microsoft.Compute/{resource}"
    )
}

/// The id of the VM with this name, which its firmware reports too.
pub fn system_uuid(vm: &str) -> String {
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hasher::write(&mut hasher, vm.as_bytes());
    let hash = std::hash::Hasher::finish(&hasher);
    format!(
        "{:08x}-1ab0-4000-8000-{:012x}",
        hash >> 32,
        hash & 0xffff_ffff
    )
}

impl Node {
    /// A Ready Linux node with no `providerID`.
    pub fn new(name: &str) -> Self {
        let room = json!({"cpu": "64", "memory": "256Gi", "pods": "500"});
        Self(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": now()}],
            },
        }))
    }

    /// Sets the `providerID` and the `systemUUID` from the VM's name.
    pub fn vm(self, vm: &str) -> Self {
        self.set(json!({
            "spec": {"providerID": provider_id(vm)},
            "status": {"nodeInfo": {"systemUUID": system_uuid(vm)}},
        }))
    }

    pub fn address(self, ip: &str) -> Self {
        self.set(json!({"status": {"addresses": [{"type": "InternalIP", "address": ip}]}}))
    }
}

impl Pod {
    /// A bare pod with one container, labelled `app=NAME`.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
            "spec": {"automountServiceAccountToken": false, "containers": [{"name": "main", "image": "workload"}]},
        }))
    }

    pub fn on(self, node: &str) -> Self {
        self.set(json!({"spec": {"nodeName": node}}))
    }

    /// Uses the class that [`priority_class`] makes for `value`.
    pub fn priority(self, value: i32) -> Self {
        self.set(json!({"spec": {"priority": value, "priorityClassName": priority_class(value)["metadata"]["name"]}}))
    }

    pub fn priority_class(self, name: &str) -> Self {
        self.set(json!({"spec": {"priorityClassName": name}}))
    }

    pub fn grace(self, seconds: u64) -> Self {
        self.set(json!({"spec": {"terminationGracePeriodSeconds": seconds}}))
    }

    /// How long the stand-in kubelet lets it take over SIGTERM. The default is no time.
    pub fn needs(self, time: Duration) -> Self {
        self.annotation(NEEDS, &time.as_millis().to_string())
    }

    /// A made-up controller of a kind in `apps/v1`. Its UID follows from its name.
    pub fn owner(self, kind: &str, name: &str) -> Self {
        let uid = format!(
            "{}-{kind}-{name}",
            self.0["metadata"]["namespace"].as_str().unwrap()
        );
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true});
        self.set(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    /// Mounts a claim, which the stand-in kubelet keeps in `volumesInUse` for `unmount` after the pod has gone.
    pub fn claim(self, name: &str, unmount: Duration) -> Self {
        self.set(json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}}))
            .annotation(UNMOUNT, &unmount.as_millis().to_string())
    }
}

impl Service {
    /// A `LoadBalancer` Service with `externalTrafficPolicy: Local` for the pods labelled `app=APP`.
    pub fn local(namespace: &str, app: &str) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": app, "namespace": namespace},
            "spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "selector": {"app": app}, "ports": [{"port": 80}]},
        }))
    }
}

impl Budget {
    /// A PodDisruptionBudget for the pods labelled `app=APP`. A whole `minAvailable` is the one form
    /// that works for pods whose owner is missing or made up.
    pub fn new(namespace: &str, app: &str, min_available: u32) -> Self {
        Self(json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": app, "namespace": namespace},
            "spec": {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}},
        }))
    }
}

pub fn priority_class(value: i32) -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": format!("priority-{value}")},
        "value": value,
    })
}

/// The names of a pod's PersistentVolumeClaims.
pub(crate) fn claims(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

const DISK_DRIVER: &str = "disk.csi.azure.com";

/// How the disk of [`bound_claim`] appears in a Node's `volumesInUse`.
pub fn volume_name(namespace: &str, claim: &str) -> String {
    format!("kubernetes.io/csi/{DISK_DRIVER}^{namespace}-{claim}")
}

/// An Azure disk's PersistentVolume, and the claim that names it.
pub fn bound_claim(namespace: &str, claim: &str) -> [Value; 2] {
    let disk = format!("{namespace}-{claim}");
    let size = json!({"storage": "1Gi"});
    [
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": disk},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": size,
                "claimRef": {"namespace": namespace, "name": claim},
                "csi": {"driver": DISK_DRIVER, "volumeHandle": disk},
            },
        }),
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim, "namespace": namespace},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": disk},
        }),
    ]
}
