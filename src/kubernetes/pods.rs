//! Reading pods, and asking them to stop.

use std::time::Duration;

use http::Method;
use lastcall_core::pod::{Answer, Pod, PodState, PodTermination, Role};
use lastcall_core::protocol::{APP_LABEL, COMPONENT_LABEL, Ending};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::meta::Condition;
use super::watch::Wire;
use super::{ApiError, Kube, Meta, segment};

/// As long as the API server's own limit: giving up sooner would spend a budget and stop no pod.
const EVICT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a delete waits for the condition that should come before it.
const CONDITION_WAIT: Duration = Duration::from_secs(1);
const REPEAT_DELETE: Duration = Duration::from_secs(2);
const DEFAULT_GRACE: i64 = 30;
const SIGKILLED: i32 = 128 + 9;
const SIGTERMED: i32 = 128 + 15;

/// The field selector for the pods of one node.
pub fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

pub async fn evict(kube: &Kube, stop: &PodTermination) -> Answer {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": stop.name, "namespace": stop.namespace},
        "deleteOptions": delete_options(stop),
    });
    let (kube, path) = (kube.with_timeout(EVICT_TIMEOUT), path(stop) + "/eviction");
    answer(kube.post(&path, &eviction).await)
}

/// Deletes the pod past its budget.
pub async fn delete(kube: &Kube, stop: &PodTermination) -> Answer {
    // Without the condition, a Job counts the pod against its backoff limit.
    let condition = json!({
        "metadata": {"uid": stop.uid},
        "status": {"conditions": [{
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "TerminationByLastcall",
            "message": "The node is going away, and the eviction was refused.",
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        }]},
    });
    let (kube, path) = (kube.repeating(REPEAT_DELETE), path(stop));
    let (status, pod, client) = (format!("{path}/status"), stop.name.clone(), kube.clone());
    // A task of its own, since the condition is still of use if it arrives after the delete.
    let marking = tokio::spawn(async move {
        let strategic = "application/strategic-merge-patch+json";
        let marked = client.send::<IgnoredAny>(Method::PATCH, &status, strategic, Some(&condition));
        if let Some(error) = marked.await.err().filter(|error| !error.is(404)) {
            tracing::warn!(pod, "cannot set DisruptionTarget: {error}");
        }
    });
    let _ = tokio::time::timeout(CONDITION_WAIT, marking).await;
    let options = delete_options(stop);
    answer((kube.send(Method::DELETE, &path, "application/json", Some(&options))).await)
}

fn path(stop: &PodTermination) -> String {
    let (namespace, name) = (segment(&stop.namespace), segment(&stop.name));
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

fn delete_options(stop: &PodTermination) -> Value {
    json!({"gracePeriodSeconds": stop.grace.as_secs(), "preconditions": {"uid": stop.uid}})
}

fn answer(reply: Result<IgnoredAny, ApiError>) -> Answer {
    let Err(error) = reply else {
        return Answer::Accepted;
    };
    let by_budget = error.causes.iter().any(|cause| cause == "DisruptionBudget");
    // Not the bare word: messages quote the pod's name.
    let by_webhook = ["admission webhook \"", "failed calling webhook"]
        .iter()
        .any(|phrase| error.message.contains(phrase));
    match error.status {
        _ if by_budget => Answer::Refused("its disruption budget allows no eviction now".into()),
        _ if by_webhook => Answer::Refused(error.to_string()),
        Some(404) => Answer::NotFound,
        // Evictions that collide on a budget give 409 as well.
        Some(409) if error.message.contains("UID") => Answer::NotFound,
        Some(500) if error.message.contains("PodDisruptionBudget") => {
            Answer::Refused(error.message)
        }
        None | Some(401 | 408 | 409 | 429 | 500..) => Answer::Failed(error.to_string()),
        Some(_) => Answer::Refused(error.to_string()),
    }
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
    volumes: Vec<Volume>,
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
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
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
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    reason: String,
}

impl Wire for WirePod {
    type Api = k8s_openapi::api::core::v1::Pod;
    type View = Pod;
}

impl From<WirePod> for Pod {
    fn from(pod: WirePod) -> Self {
        let (state, role) = (pod.state(), pod.role());
        let running = pod.containers().filter(|c| c.state.running.is_some());
        let containers = running.filter_map(|c| Some(c.id.split_once("://")?.1.to_owned()));
        let containers = containers.collect();
        let (meta, spec) = (pod.metadata, pod.spec);
        let owner = meta.owner_references.into_iter().find(|o| o.controller);
        let hash = meta
            .labels
            .get("pod-template-hash")
            .map_or("", String::as_str);
        let claim = |volume: Volume| match volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name),
            None => (volume.ephemeral).map(|_| format!("{}-{}", meta.name, volume.name)),
        };
        let past_a_cordon = |t: &Toleration| {
            matches!(t.key.as_str(), "" | "node.kubernetes.io/unschedulable")
                && matches!(t.effect.as_str(), "" | "NoSchedule")
        };
        Self {
            priority: spec.priority,
            priority_class: spec.priority_class_name,
            grace: seconds(spec.termination_grace_period_seconds),
            // Nothing tells which pods with no owner belong together, so all may.
            workload: owner.as_ref().map_or_else(String::new, |owner| {
                owner
                    .name
                    .strip_suffix(hash)
                    .unwrap_or(&owner.name)
                    .to_owned()
            }),
            owner: owner.map(|owner| owner.uid),
            ignores_cordon: role == Role::DaemonSet || spec.tolerations.iter().any(past_a_cordon),
            claims: spec.volumes.into_iter().filter_map(claim).collect(),
            uid: meta.uid,
            namespace: meta.namespace,
            name: meta.name,
            labels: meta.labels,
            role,
            containers,
            state,
        }
    }
}

fn seconds(grace: Option<i64>) -> Duration {
    Duration::from_secs(grace.unwrap_or(DEFAULT_GRACE).try_into().unwrap_or(0))
}

impl WirePod {
    fn containers(&self) -> impl Iterator<Item = &Container> {
        (self.status.container_statuses.iter()).chain(&self.status.init_container_statuses)
    }

    fn role(&self) -> Role {
        let meta = &self.metadata;
        let label = |key| meta.labels.get(key).map(String::as_str);
        let component = label(COMPONENT_LABEL).filter(|_| label(APP_LABEL) == Some("lastcall"));
        let daemon = (meta.owner_references.iter()).any(|o| o.controller && o.kind == "DaemonSet");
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
        let (meta, status) = (&self.metadata, &self.status);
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
        match deleted {
            true => PodState::Stopping(seconds(meta.deletion_grace_period_seconds)),
            false => PodState::Running,
        }
    }

    fn ending(&self) -> Ending {
        let ends: Vec<_> = (self
            .containers()
            .filter_map(|c| c.state.terminated.as_ref()))
        .collect();
        // The kubelet makes up exit code 137 for a container that it has lost track of.
        let seen = || {
            ends.iter()
                .filter(|end| end.reason != "ContainerStatusUnknown")
        };
        if seen().any(|end| end.exit_code == SIGKILLED) {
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
        let lost = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
        assert_eq!(state(true, lost, exit(0)), ended(Ending::Unknown));
    }

    #[test]
    fn a_conflict_means_gone_only_when_it_is_about_the_uid() {
        let conflict = |message: &str| {
            answer(Err(ApiError {
                status: Some(409),
                message: message.into(),
                causes: vec![],
            }))
        };
        assert_eq!(
            conflict("the UID in the precondition does not match"),
            Answer::NotFound
        );
        assert!(matches!(
            conflict("pods \"my-webhook\": the object has been modified"),
            Answer::Failed(_)
        ));
    }
}
