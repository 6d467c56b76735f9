//! A builder for a Deployment, a StatefulSet or a Job, with its Service and its budget.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Machine, SITE_LABEL};
use crate::kubelet::{NEEDS, STARTS};
use crate::objects::{bound_claim, merge, priority_class};

/// Its pods are labelled `app=NAME`. Its Service and its budget have its name.
#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub replicas: usize,
    pub(super) preferred: Vec<String>,
    pub(super) service: Option<Value>,
    object: Value,
    budget: Option<Value>,
    claims: Vec<String>,
    priority: Option<i32>,
}

impl Workload {
    /// A Deployment behind a ClusterIP Service. Its pods start and stop in no time.
    pub fn deployment(name: &str, replicas: usize) -> Self {
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}});
        Self::new("apps/v1", "Deployment", name, replicas).spec(spec)
    }

    /// A StatefulSet behind a ClusterIP Service. Its pods start together.
    pub fn stateful_set(name: &str, replicas: usize) -> Self {
        Self::new("apps/v1", "StatefulSet", name, replicas).spec(json!({
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "serviceName": name,
            "podManagementPolicy": "Parallel",
        }))
    }

    /// A Job whose pods run until they are stopped.
    pub fn job(name: &str, pods: usize) -> Self {
        Self::new("batch/v1", "Job", name, pods)
            .spec(json!({"parallelism": pods, "completions": pods}))
            .pod_spec(json!({"restartPolicy": "Never"}))
            .no_service()
    }

    fn new(version: &str, kind: &str, name: &str, replicas: usize) -> Self {
        let container = json!({"name": "main", "image": "workload"});
        let template = json!({
            "metadata": {"labels": {"app": name}},
            "spec": {"automountServiceAccountToken": false, "containers": [container]},
        });
        Self {
            name: name.into(),
            replicas,
            preferred: Vec::new(),
            service: Some(json!({"selector": {"app": name}, "ports": [{"port": 80}]})),
            object: json!({"apiVersion": version, "kind": kind, "spec": {"template": template}}),
            budget: None,
            claims: Vec::new(),
            priority: None,
        }
    }

    /// Merges `patch` into the workload's object.
    pub fn set(mut self, patch: Value) -> Self {
        merge(&mut self.object, patch);
        self
    }

    pub fn spec(self, patch: Value) -> Self {
        self.set(json!({"spec": patch}))
    }

    pub fn pod_spec(self, patch: Value) -> Self {
        self.spec(json!({"template": {"spec": patch}}))
    }

    /// Merges `patch` into the pods' one container.
    pub fn container(mut self, patch: Value) -> Self {
        merge(
            &mut self.object["spec"]["template"]["spec"]["containers"][0],
            patch,
        );
        self
    }

    /// Labels the pods.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.spec(json!({"template": {"metadata": {"labels": {key: value}}}}))
    }

    /// Annotates the pods.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.spec(json!({"template": {"metadata": {"annotations": {key: value}}}}))
    }

    /// How long each pod runs before it is Ready.
    pub fn starts(self, time: Duration) -> Self {
        self.annotation(STARTS, &time.as_millis().to_string())
    }

    /// How long each pod takes over SIGTERM.
    pub fn needs(self, time: Duration) -> Self {
        self.annotation(NEEDS, &time.as_millis().to_string())
    }

    pub fn grace(self, seconds: u64) -> Self {
        self.pod_spec(json!({"terminationGracePeriodSeconds": seconds}))
    }

    pub fn priority(mut self, value: i32) -> Self {
        self.priority = Some(value);
        self.priority_class(&format!("priority-{value}"))
    }

    pub fn priority_class(self, name: &str) -> Self {
        self.pod_spec(json!({"priorityClassName": name}))
    }

    /// Has the scheduler choose this node while it can. A second call names the second choice.
    pub fn prefer(mut self, machine: &Machine) -> Self {
        self.preferred.push(machine.name.clone());
        let term = |(node, weight): (&String, u32)| {
            let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
            json!({"weight": weight, "preference": {"matchExpressions": [host]}})
        };
        let terms: Vec<_> = self.preferred.iter().zip([100, 10, 1]).map(term).collect();
        let affinity = json!({"preferredDuringSchedulingIgnoredDuringExecution": terms});
        self.pod_spec(json!({"affinity": {"nodeAffinity": affinity}}))
    }

    /// Allows at most one pod for each value of a node label, by required anti-affinity.
    pub fn one_per(self, label: &str) -> Self {
        let term =
            json!({"topologyKey": label, "labelSelector": {"matchLabels": {"app": self.name}}});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        self.pod_spec(json!({"affinity": {"podAntiAffinity": affinity}}))
    }

    /// Spreads the pods evenly over the nodes that are not cordoned.
    pub fn spread(self) -> Self {
        let constraint = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": self.name}},
        });
        self.pod_spec(json!({"topologySpreadConstraints": [constraint]}))
    }

    /// Mounts a writable ReadWriteOnce disk: one for each pod of a StatefulSet, or else one for all.
    pub fn disk(mut self) -> Self {
        let name = self.name.clone();
        self = self.container(json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
        if self.object["kind"] == "StatefulSet" {
            self.claims = (0..self.replicas)
                .map(|n| format!("data-{name}-{n}"))
                .collect();
            let size = json!({"requests": {"storage": "1Gi"}});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
            self.spec(
                json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": spec}]}),
            )
        } else {
            self.claims = vec![name.clone()];
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
            self.pod_spec(json!({"volumes": [volume]}))
        }
    }

    /// Adds a PodDisruptionBudget, such as `{"minAvailable": 1}`.
    pub fn budget(mut self, spec: Value) -> Self {
        self.budget = Some(spec);
        self
    }

    /// Merges `patch` into the Service's spec.
    pub fn service(mut self, patch: Value) -> Self {
        merge(self.service.as_mut().expect("a Service"), patch);
        self
    }

    /// Makes the Service a `LoadBalancer` with `externalTrafficPolicy: Local`, as an ingress has.
    pub fn local(self) -> Self {
        self.service(json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}))
    }

    pub fn no_service(mut self) -> Self {
        self.service = None;
        self
    }

    /// Every object to create, in order. [`super::Site::run`] does that, and waits.
    pub fn objects(&self, namespace: &str) -> Vec<Value> {
        let metadata = json!({"name": self.name, "namespace": namespace});
        let service = self.service.as_ref().map(
            |spec| json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        );
        let workload = (self.clone())
            .set(json!({"metadata": metadata}))
            .pod_spec(json!({"nodeSelector": {SITE_LABEL: namespace}}));
        let disks = self
            .claims
            .iter()
            .flat_map(|claim| bound_claim(namespace, claim));
        (self.priority.map(priority_class).into_iter())
            .chain(disks)
            .chain(service)
            .chain(self.budget_in(namespace))
            .chain([workload.object])
            .collect()
    }

    pub(super) fn budget_in(&self, namespace: &str) -> Option<Value> {
        let mut spec = json!({"selector": {"matchLabels": {"app": self.name}}});
        merge(&mut spec, self.budget.clone()?);
        Some(json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
            "metadata": {"name": self.name, "namespace": namespace}, "spec": spec,
        }))
    }
}
