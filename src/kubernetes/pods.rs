//! Reads the fields of a pod that a drain needs.

mod for_controller;
mod for_forecast;

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::pod::{Pod, PodState, PreStop, Role};
use lastcall_core::protocol::{APP_LABEL, COMPONENT_LABEL, Ending};
use lastcall_core::readiness::Readiness;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::{Condition, Meta, Owner};
use super::readiness::{self, ReadinessGate};
use super::watch::Wire;

const DEFAULT_GRACE: i64 = 30;
const SIGKILLED: i32 = 128 + 9;
const SIGTERMED: i32 = 128 + 15;

/// The field selector for the pods of one node.
pub fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WirePod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

impl WirePod {
    pub fn node_name(&self) -> &str {
        &self.spec.node_name
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    priority: i32,
    priority_class_name: String,
    termination_grace_period_seconds: Option<i64>,
    tolerations: Vec<Toleration>,
    readiness_gates: Vec<ReadinessGate>,
    volumes: Vec<Volume>,
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    lifecycle: Option<Lifecycle>,
    restart_policy: Option<String>,
    resources: Requirements,
    volume_mounts: Vec<Mount>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    read_only: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Hook>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Hook {
    sleep: Option<Sleep>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Sleep {
    seconds: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<Claim>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Claim {
    claim_name: String,
    read_only: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<String>,
    nominated_node_name: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    #[serde(rename = "containerID")]
    id: String,
    state: State,
    #[serde(rename = "lastState")]
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Waiting>,
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    reason: String,
    #[serde(rename = "containerID")]
    container_id: String,
    finished_at: Option<String>,
}

impl Terminated {
    /// The kubelet makes up exit code 137 for a container that it has lost track of.
    fn was_seen(&self) -> bool {
        self.reason != "ContainerStatusUnknown"
    }

    /// A container that ran out of memory has the same exit code, but did not run out of time.
    fn was_killed(&self) -> bool {
        self.exit_code == SIGKILLED && self.was_seen() && self.reason != "OOMKilled"
    }
}

impl Wire for WirePod {
    type Api = k8s_openapi::api::core::v1::Pod;
    type View = Pod;
}

impl From<WirePod> for Pod {
    fn from(pod: WirePod) -> Self {
        let role = pod.role();
        let state = pod.state();
        let containers = pod.running_container_ids();
        let kills = pod.kills();
        let ignores_cordon = role == Role::DaemonSet || pod.ignores_cordon();
        let workload = pod.workload();
        let owner = pod.controller().map(|owner| owner.uid.clone());
        let of_deployment = pod.is_of_deployment();
        let pre_stop = pod.pre_stop();
        let ready = pod.status.conditions.iter().any(|c| c.affirms("Ready"));
        let readiness = pod.readiness();
        let WirePod {
            metadata: meta,
            spec,
            ..
        } = pod;
        let claim = |volume: Volume| match volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name),
            None => volume
                .ephemeral
                .map(|_| format!("{}-{}", meta.name, volume.name)),
        };
        Self {
            priority: spec.priority,
            priority_class: spec.priority_class_name,
            grace: seconds(spec.termination_grace_period_seconds),
            annotations: meta.annotations.for_drain(),
            claims: spec.volumes.into_iter().filter_map(claim).collect(),
            deletion_deadline: meta.deletion_timestamp.and_then(|text| text.parse().ok()),
            uid: meta.uid,
            namespace: meta.namespace,
            name: meta.name,
            labels: meta.labels,
            owner,
            workload,
            of_deployment,
            pre_stop,
            ready,
            readiness,
            ignores_cordon,
            role,
            containers,
            kills,
            state,
        }
    }
}

fn seconds(grace: Option<i64>) -> Duration {
    Duration::from_secs(grace.unwrap_or(DEFAULT_GRACE).try_into().unwrap_or(0))
}

impl WirePod {
    fn containers(&self) -> impl Iterator<Item = &Container> {
        let status = &self.status;
        status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses)
    }

    fn readiness(&self) -> Readiness {
        readiness::read(&self.spec.readiness_gates, &self.status.conditions)
    }

    fn running_container_ids(&self) -> Vec<String> {
        self.containers()
            .filter(|container| container.state.running.is_some())
            .filter_map(|container| Some(container.id.split_once("://")?.1.to_owned()))
            .collect()
    }

    /// When a crash-looping pod is deleted, the kubelet reports its `lastState` as its final state.
    fn kills(&self) -> Vec<String> {
        self.containers()
            .flat_map(|container| [&container.state, &container.last_state])
            .filter_map(|state| state.terminated.as_ref())
            .filter(|end| end.was_killed())
            .map(|end| {
                format!(
                    "{} {}",
                    end.container_id,
                    end.finished_at.as_deref().unwrap_or("")
                )
            })
            .collect()
    }

    /// A released pod keeps its reference to the ReplicaSet, but no longer as its controller.
    fn controller(&self) -> Option<&Owner> {
        let is_released = self.metadata.annotations.released.is_some();
        let mut owners = self.metadata.owner_references.iter();
        owners.find(|owner| owner.controller || (is_released && owner.kind == "ReplicaSet"))
    }

    fn is_of_deployment(&self) -> bool {
        let meta = &self.metadata;
        self.controller()
            .is_some_and(|owner| owner.kind == "ReplicaSet")
            && (meta.labels.contains_key("pod-template-hash")
                || meta.annotations.released.is_some())
    }

    fn pre_stop(&self) -> PreStop {
        let containers = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        let hooks =
            containers.filter_map(|container| container.lifecycle.as_ref()?.pre_stop.as_ref());
        let length = |hook: &Hook| match &hook.sleep {
            Some(sleep) => PreStop::Sleep(seconds(Some(sleep.seconds))),
            None => PreStop::Unknown,
        };
        hooks.map(length).max().unwrap_or_default()
    }

    fn ignores_cordon(&self) -> bool {
        let tolerates = |t: &Toleration| {
            matches!(t.key.as_str(), "" | "node.kubernetes.io/unschedulable")
                && matches!(t.effect.as_str(), "" | "NoSchedule")
        };
        self.metadata.managed_fields.declares_node_name
            || self.spec.tolerations.iter().any(tolerates)
    }

    /// Nothing tells which pods with no owner belong together, so they all share the empty name.
    fn workload(&self) -> String {
        let meta = &self.metadata;
        let hash = meta
            .labels
            .get("pod-template-hash")
            .map_or("", String::as_str);
        let name = self.controller().map_or("", |owner| &owner.name);
        name.strip_suffix(hash).unwrap_or(name).to_owned()
    }

    fn role(&self) -> Role {
        let meta = &self.metadata;
        let label = |key| meta.labels.get(key).map(String::as_str);
        let component = label(COMPONENT_LABEL).filter(|_| label(APP_LABEL) == Some("lastcall"));
        let daemon = meta
            .owner_references
            .iter()
            .any(|o| o.controller && o.kind == "DaemonSet");
        match component {
            _ if meta.annotations.mirror.is_some() => Role::Mirror,
            // The uninstall hook waits for the drain, and then cleans up after it.
            Some("agent" | "uninstall") => Role::Agent,
            Some("controller") => Role::Controller,
            _ if daemon => Role::DaemonSet,
            _ => Role::Workload,
        }
    }

    fn state(&self) -> PodState {
        let meta = &self.metadata;
        let status = &self.status;
        let deleted = meta.deletion_timestamp.is_some();
        let main = &status.container_statuses;
        // Until it is deleted, a pod whose containers have all exited may start them again.
        let drained = deleted
            && !main.is_empty()
            && main.iter().all(|c| c.state.terminated.is_some())
            && self.containers().all(|c| c.state.running.is_none());
        if drained || matches!(status.phase.as_str(), "Succeeded" | "Failed") {
            let disrupted = |c: &Condition| c.affirms("DisruptionTarget");
            return PodState::Ended {
                ending: self.ending(),
                terminated: deleted || status.conditions.iter().any(disrupted),
            };
        }
        if deleted {
            PodState::Stopping(seconds(meta.deletion_grace_period_seconds))
        } else {
            PodState::Running
        }
    }

    fn ending(&self) -> Ending {
        let states = self.containers().map(|container| &container.state);
        let ends: Vec<_> = states
            .filter_map(|state| state.terminated.as_ref())
            .collect();
        let seen = || ends.iter().filter(|end| end.was_seen());
        if ends.iter().any(|end| end.was_killed()) {
            Ending::Killed
        } else if seen().any(|end| !matches!(end.exit_code, 0 | SIGTERMED)) {
            Ending::Failed
        } else if ends.is_empty() || seen().count() < ends.len() || self.still_runs() {
            Ending::Unknown
        } else {
            Ending::Clean
        }
    }

    fn still_runs(&self) -> bool {
        self.containers().any(|c| c.state.running.is_some())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state(deleted: bool, main: Value, init: Value) -> PodState {
        let pod = json!({
            "metadata": {"deletionTimestamp": deleted.then_some("2026-01-01T00:00:00Z")},
            "status": {"containerStatuses": [{"state": main}], "initContainerStatuses": [{"state": init}]},
        });
        Pod::from(serde_json::from_value::<WirePod>(pod).unwrap()).state
    }

    #[test]
    fn a_pod_has_ended_only_when_its_sidecars_have_too() {
        let (running, exit) = (
            json!({"running": {}}),
            |code| json!({"terminated": {"exitCode": code}}),
        );
        let ended = |ending| PodState::Ended {
            ending,
            terminated: true,
        };
        assert_eq!(state(false, exit(1), exit(0)), PodState::Running);
        assert!(matches!(
            state(true, exit(0), running),
            PodState::Stopping(_)
        ));
        assert_eq!(state(true, exit(143), exit(0)), ended(Ending::Clean));
        assert_eq!(state(true, exit(1), exit(0)), ended(Ending::Failed));
        assert_eq!(state(true, exit(0), exit(137)), ended(Ending::Killed));
        let oom = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        assert_eq!(state(true, oom, exit(0)), ended(Ending::Failed));
        let lost = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
        assert_eq!(state(true, lost, exit(0)), ended(Ending::Unknown));
    }
}
