//! Pods: how they start and stop, and how the agent and the controller see them.

use lastcall_core::agent::Input;
use lastcall_core::config::PodAnnotation;
use lastcall_core::pod::{self, PodState};
use lastcall_core::protocol::Ending;
use lastcall_core::workloads::{Lifecycle, Owner, Ownership, Traits, WorkloadPod};

use crate::deployments::{HASH, Quirk};
use crate::world::{NAMESPACE, World, node_name, trace, wall};

#[derive(Clone, Debug)]
pub struct Pod {
    /// The UID is also the pod's name. A later pod's UID sorts after an earlier one's.
    pub uid: String,
    pub version: u64,
    pub deployment: usize,
    pub machine: Option<usize>,
    pub lifecycle: Lifecycle,
    pub released_for: Option<String>,
    pub deleted_at: Option<u64>,
}

impl Pod {
    pub fn is_active(&self) -> bool {
        self.lifecycle != Lifecycle::Terminating
    }
}

impl World {
    pub fn create_pod(&mut self, deployment: usize) -> String {
        let uid = format!("pod-{:06}", self.next_number());
        let pod = Pod {
            uid: uid.clone(),
            version: 0,
            deployment,
            machine: None,
            lifecycle: Lifecycle::Starting,
            released_for: None,
            deleted_at: None,
        };
        self.pods.insert(uid.clone(), pod);
        self.change_pod(&uid, |_| {});
        uid
    }

    pub fn change_pod(&mut self, uid: &str, change: impl FnOnce(&mut Pod)) {
        let version = self.next_number();
        let pod = self.pods.get_mut(uid).unwrap();
        change(pod);
        pod.version = version;
        let pod = pod.clone();
        trace!(self, "api has {pod:?}");
        if let Some(machine) = pod.machine {
            self.watch_agent(machine, Input::Pod(self.for_agent(&pod)));
        }
        self.publish_pod(&pod);
        self.check_workload(pod.deployment);
        self.wake_control_plane();
    }

    pub fn start_pod(&mut self, uid: &str, machine: usize) {
        self.change_pod(uid, |pod| {
            pod.machine = Some(machine);
            pod.lifecycle = Lifecycle::Starting;
        });
        let deployment = &self.deployments[self.pods[uid].deployment];
        let outcome = match deployment.quirk {
            Quirk::CrashLoop => Lifecycle::Failing,
            _ => Lifecycle::Ready,
        };
        let uid = uid.to_owned();
        self.at(self.now + deployment.starts_in, move |world| {
            if world.pods.get(&uid).is_some_and(Pod::is_active) && !world.machines[machine].is_off {
                world.change_pod(&uid, |pod| pod.lifecycle = outcome);
            }
        });
    }

    /// The pod leaves the API once it has stopped, or once its dead node's pods are collected.
    pub fn delete_pod(&mut self, uid: &str) {
        let now = self.now;
        self.change_pod(uid, |pod| {
            pod.lifecycle = Lifecycle::Terminating;
            pod.deleted_at = Some(now);
        });
        let takes = match self.pods[uid].machine {
            None => 0,
            Some(machine) if self.machines[machine].is_off => 40_000,
            Some(_) => self.rng.u64(100..2000),
        };
        let uid = uid.to_owned();
        self.at(now + takes, move |world| world.remove_pod(&uid));
    }

    fn remove_pod(&mut self, uid: &str) {
        // A pod can be deleted twice before it has gone.
        let Some(pod) = self.pods.remove(uid) else {
            return;
        };
        if let Some(machine) = pod.machine {
            let last = pod::Pod {
                state: PodState::Ended {
                    ending: Ending::Clean,
                    terminated: true,
                },
                ..self.for_agent(&pod)
            };
            self.watch_agent(machine, Input::PodDeleted(last));
        }
        self.publish_pod(&pod);
        self.wake_control_plane();
    }

    pub fn for_agent(&self, pod: &Pod) -> pod::Pod {
        let deployment = &self.deployments[pod.deployment];
        let stop_time = deployment
            .stop_time
            .map(|seconds| (PodAnnotation::StopTime, format!("{seconds}s")));
        let opt_out =
            (deployment.quirk == Quirk::OptsOut).then(|| (PodAnnotation::Replace, "false".into()));
        let mut seen = pod::Pod {
            uid: pod.uid.clone(),
            namespace: NAMESPACE.into(),
            name: pod.uid.clone(),
            labels: deployment.labels(pod.released_for.is_none()),
            priority: deployment.priority,
            grace: deployment.grace(),
            owner: Some(deployment.name.clone()),
            workload: deployment.name.clone(),
            ready: pod.lifecycle == Lifecycle::Ready,
            of_deployment: true,
            deletion_deadline: pod.deleted_at.map(|at| wall(at) + deployment.grace()),
            ..pod::Pod::default()
        };
        seen.annotations.own = stop_time.into_iter().chain(opt_out).collect();
        if !pod.is_active() {
            seen.state = PodState::Stopping(deployment.grace());
        }
        seen
    }

    pub fn for_controller(&self, pod: &Pod) -> WorkloadPod {
        let deployment = &self.deployments[pod.deployment];
        let owner = Owner {
            kind: "ReplicaSet".into(),
            name: format!("{}-{HASH}", deployment.name),
            uid: deployment.name.clone(),
        };
        WorkloadPod {
            uid: pod.uid.as_str().into(),
            name: pod.uid.clone().into(),
            resource_version: pod.version.to_string().into(),
            node: pod.machine.map(node_name).unwrap_or_default().into(),
            lifecycle: pod.lifecycle,
            traits: Traits {
                namespace: NAMESPACE.into(),
                labels: deployment.labels(pod.released_for.is_none()),
                ownership: match pod.released_for {
                    Some(_) => Ownership::Released(owner.into()),
                    None => Ownership::Controlled(owner.into()),
                },
                released_for: pod.released_for.as_ref().map(Into::into),
                has_writable_claim: deployment.quirk == Quirk::WritableClaim,
                usage: vec![("pods".into(), 1000)].into(),
                ..Traits::default()
            }
            .into(),
            ..WorkloadPod::default()
        }
    }
}
