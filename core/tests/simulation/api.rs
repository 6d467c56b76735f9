//! The API server's Nodes and pods, and the kubelets.

use std::time::Duration;

use lastcall_core::agent::Input;
use lastcall_core::controller::Input as ToController;
use lastcall_core::pod::{Answer, Pod, PodState, PodTermination, Role};
use lastcall_core::protocol::{AckResult, Edit, Ending, MANUAL_ID, Node, Notice, Stored};

use crate::world::{CALM, World, ms, trace};

pub struct Workload {
    pub pod: Pod,
    pub created: u64,
    needs: u64,
    refused_until: u64,
}

/// The marks that a person or a rival drainer has on a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Foreign {
    pub cordon: bool,
    pub labels: Vec<&'static str>,
    pub taints: Vec<&'static str>,
}

pub fn node_name(vm: usize) -> String {
    format!("node-{vm}")
}

pub fn address(vm: usize) -> std::net::IpAddr {
    [10, 0, 0, vm as u8].into()
}

impl World {
    pub fn register(&mut self, vm: usize) {
        let group = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
        let instance = self.vms[vm].name.replace("pool_", "");
        let id = format!("azure://{group}/virtualMachineScaleSets/pool/virtualMachines/{instance}");
        self.vms[vm].node = Some(Node {
            name: node_name(vm),
            uid: format!("uid-{}", self.version),
            ready: !self.vms[vm].off,
            provider_id: Some(id),
            addresses: vec![address(vm)],
            ..Node::default()
        });
        self.change_node(vm, |_| {});
    }

    pub fn delete_node(&mut self, vm: usize) {
        let Some(node) = self.vms[vm].node.take() else {
            return;
        };
        (self.vms[vm].foreign, self.vms[vm].last_deleted) = (Foreign::default(), Some(self.now));
        self.watch_agent(
            vm,
            Input::NodeInPlaceOf {
                uid: node.uid.clone(),
                found: None,
            },
        );
        self.watch_replicas(ToController::NodeDeleted(node));
        let back = (self.now + self.rng.u64(100..20_000)).min(CALM - 1);
        self.at(back, move |world| world.register(vm));
    }

    pub fn change_node(&mut self, vm: usize, change: impl FnOnce(&mut Node)) -> Option<Node> {
        let this = &mut self.vms[vm];
        let node = this.node.as_mut()?;
        change(node);
        self.version += 1;
        node.resource_version = self.version.to_string();
        let id = node.notice.get().map_or(MANUAL_ID, |notice| &notice.id);
        this.marked_since.entry(id.into()).or_insert(self.now);
        if let Some(ack) = node.ack.get() {
            this.acked.insert(ack.id.clone());
            (this.acked_well).extend((ack.result != AckResult::Failed).then(|| ack.id.clone()));
        }
        let node = node.clone();
        trace!(self, "api has {node:?}");
        self.watch_agent(vm, Input::Node(node.clone()));
        self.watch_replicas(ToController::Node(node.clone()));
        Some(node)
    }

    /// A write of lastcall's. The error is the Node as it is, if there is one.
    pub fn edit_node(&mut self, vm: usize, edit: &Edit) -> Result<Node, Option<Box<Node>>> {
        let before = self.vms[vm].node.clone().ok_or(None)?;
        if before.resource_version != edit.resource_version {
            return Err(Some(before.into()));
        }
        let after = self.change_node(vm, |node| {
            edit.apply(node);
            // What the next agent resumes from has been through the annotation's format.
            if let Some(Some(notice)) = edit.notice.as_ref().filter(|_| edit.changes_marks()) {
                let text = serde_json::to_string(notice).unwrap();
                node.notice = Stored::read(Some(&text), Notice::parse);
            }
        });
        let after = after.ok_or(None)?;
        self.check_write(vm, &before, &after);
        Ok(after)
    }

    pub fn schedule_pod(&mut self, vm: usize) {
        self.version += 1;
        let name = format!("pod-{}", self.version);
        let mut pod = Pod {
            uid: name.clone(),
            namespace: "shop".into(),
            workload: self.pick(&["web", "db"]).into(),
            priority: self.pick(&[0, 0, 1000, 2_000_000_000]),
            grace: Duration::from_secs(self.pick(&[0, 2, 5, 10, 30])),
            role: self.pick(&[
                Role::Workload,
                Role::Workload,
                Role::Workload,
                Role::DaemonSet,
            ]),
            name,
            ..Pod::default()
        };
        // Pods with no owner and the same labels would pass for one workload.
        pod.labels.insert("name".into(), pod.name.clone());
        if self.rng.bool() {
            pod.labels.insert("serving".into(), String::new());
        }
        let (slowest, refusal) = (self.pick(&[500, 500, 12_000]), self.pick(&[1, 1, 150_000]));
        let workload = Workload {
            pod: pod.clone(),
            created: self.now,
            needs: self.rng.u64(..slowest),
            refused_until: self.rng.u64(..refusal).min(CALM),
        };
        self.vms[vm].pods.insert(pod.uid.clone(), workload);
        self.watch_agent(vm, Input::Pod(pod));
    }

    pub fn stop_pod(&mut self, vm: usize, stop: &PodTermination, past_budget: bool) -> Answer {
        let Some(workload) = self.vms[vm].pods.get_mut(&stop.uid) else {
            return Answer::NotFound;
        };
        if workload.pod.state != PodState::Running {
            return Answer::Accepted;
        }
        if self.now < workload.refused_until && !past_budget {
            return Answer::Refused("a budget".into());
        }
        workload.pod.state = PodState::Stopping(stop.grace);
        let (takes, ending) = match workload.needs <= ms(stop.grace) {
            true => (workload.needs, Ending::Clean),
            false => (ms(stop.grace), Ending::Killed),
        };
        let mut pod = workload.pod.clone();
        self.watch_agent(vm, Input::Pod(pod.clone()));
        self.after(takes, move |world| {
            world.vms[vm].pods.remove(&pod.uid);
            pod.state = PodState::Ended {
                ending,
                terminated: true,
            };
            world.watch_agent(vm, Input::PodDeleted(pod));
        });
        Answer::Accepted
    }
}
