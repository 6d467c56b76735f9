//! Pods and their workloads: how a pod is scheduled, evicted, stopped by its kubelet and replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::agent::Input;
use lastcall_core::pod::{Answer, Pod, PodState, PodTermination, Role, Verb};
use lastcall_core::protocol::Ending;

use crate::world::{CALM, STORM, World, ms, trace, wall};

/// A crowded node has more pods than the agent may have requests in flight.
const CROWD: usize = 110;

/// The pods of one node, by UID.
pub type Pods = BTreeMap<String, PlacedPod>;

/// A pod in the API server, and what is really so of it.
#[derive(Clone, Debug)]
pub struct PlacedPod {
    pub pod: Pod,
    pub workload: Workload,
    /// A number that a pod shares with the pod that it replaces, and with no other.
    pub replica: u64,
    pub created: u64,
    pub has_processes: bool,
    /// The pod has been terminating since long before the run, and never goes.
    pub is_stuck: bool,
}

/// What the pods of one controller have in common.
#[derive(Clone, Debug)]
pub struct Workload {
    template: Pod,
    has_volume: bool,
    placement: Placement,
    /// How long a pod takes to stop after its SIGTERM.
    stops_in: u64,
    /// A PodDisruptionBudget refuses evictions until this time.
    refused_until: u64,
}

/// Where the replacement of a stopped pod goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Placement {
    Elsewhere,
    /// The scheduler chooses the same node, unless that is cordoned.
    SameNodeUnlessCordoned,
    /// The pod tolerates the cordon, and its spec shows that.
    ToleratesCordon,
    /// Something that the pod's spec does not show puts it on the same node, whatever the cordon.
    Pinned,
}

/// The UID of the pod `namespace/name`. Each pod's UID is its name.
pub fn uid_of(full_name: &str) -> &str {
    full_name.trim_start_matches("shop/")
}

impl World {
    /// Fills a node with the pods that it has when the run begins.
    pub fn schedule_first_pods(&mut self, vm: usize) {
        for _ in 0..self.rng.usize(..4) {
            self.schedule_pod(vm);
        }
        if vm == 0 && self.rng.u8(..100) == 0 {
            self.schedule_crowd(vm);
            self.within(STORM / 2, move |world| world.preempt_with_frozen_api(vm));
        }
        if self.rng.u8(..8) == 0 {
            self.leave_stuck_pod(vm);
        }
        if self.rng.u8(..8) == 0 {
            self.leave_stale_volume(vm);
        }
    }

    /// Adds a pod of a new workload, or another replica of a workload that is on the node.
    pub fn schedule_pod(&mut self, vm: usize) {
        if self.vms[vm].is_plain() {
            return;
        }
        let sibling = self.vms[vm].pods.values().next();
        let known = sibling.map(|sibling| sibling.workload.clone());
        let workload = match known {
            Some(known) if known.template.role == Role::Workload && self.rng.u8(..5) == 0 => known,
            _ => self.any_workload(),
        };
        let replica = self.next_number();
        self.place_pod(vm, workload, replica);
    }

    fn schedule_crowd(&mut self, vm: usize) {
        let mut workload = self.any_workload();
        workload.template.role = Role::Workload;
        workload.template.ignores_cordon = false;
        workload.has_volume = false;
        workload.placement = Placement::Elsewhere;
        for _ in 0..CROWD {
            let replica = self.next_number();
            self.place_pod(vm, workload.clone(), replica);
        }
    }

    fn leave_stuck_pod(&mut self, vm: usize) {
        let mut workload = self.any_workload();
        workload.has_volume = false;
        let replica = self.next_number();
        let uid = self.place_pod(vm, workload, replica);
        let placed = self.vms[vm].pods.get_mut(&uid).unwrap();
        placed.pod.state = PodState::Stopping(placed.pod.grace);
        placed.pod.deletion_deadline = Some(wall(0) - Duration::from_hours(1));
        placed.has_processes = false;
        placed.is_stuck = true;
    }

    fn any_workload(&mut self) -> Workload {
        use Placement::{Elsewhere, Pinned, SameNodeUnlessCordoned, ToleratesCordon};
        let is_daemon_set = self.rng.u8(..4) == 0;
        let placement = match self.rng.u8(..8) {
            _ if is_daemon_set => ToleratesCordon,
            0 => ToleratesCordon,
            1 => Pinned,
            2 | 3 => SameNodeUnlessCordoned,
            _ => Elsewhere,
        };
        let mut template = Pod {
            namespace: "shop".into(),
            owner: Some(format!("owner-{}", self.next_number())),
            workload: self.pick(&["web", "db"]).into(),
            priority: self.pick(&[0, 0, 1000, 2_000_000_000]),
            grace: Duration::from_secs(self.pick(&[0, 2, 5, 10, 30])),
            ignores_cordon: placement == ToleratesCordon,
            ..Pod::default()
        };
        if is_daemon_set {
            template.role = Role::DaemonSet;
        }
        if self.rng.bool() {
            template.labels.insert("serving".into(), String::new());
        }
        let slowest = self.pick(&[500, 500, 12_000]);
        let longest_refusal = self.pick(&[1, 1, 150_000]);
        Workload {
            template,
            has_volume: !is_daemon_set && self.rng.u8(..3) == 0,
            placement,
            stops_in: self.rng.u64(..slowest),
            refused_until: self.rng.u64(..longest_refusal).min(CALM),
        }
    }

    /// Starts a pod on the node, and returns its UID.
    fn place_pod(&mut self, vm: usize, workload: Workload, replica: u64) -> String {
        let name = format!("pod-{}", self.next_number());
        let pod = Pod {
            uid: name.clone(),
            name: name.clone(),
            claims: Vec::from_iter(workload.has_volume.then(|| name.clone())),
            ..workload.template.clone()
        };
        let placed = PlacedPod {
            pod: pod.clone(),
            workload,
            replica,
            created: self.now,
            has_processes: true,
            is_stuck: false,
        };
        trace!(self, "vm {vm} gets {placed:?}");
        self.vms[vm].pods.insert(name.clone(), placed);
        self.mount_volumes(vm, &pod);
        self.watch_agent(vm, Input::Pod(pod));
        name
    }

    /// The API server's part in an eviction or a delete.
    pub fn stop_pod(&mut self, vm: usize, request: &PodTermination, verb: Verb) -> Answer {
        let Some(placed) = self.vms[vm].pods.get_mut(&request.uid) else {
            return Answer::NotFound;
        };
        if placed.pod.state != PodState::Running {
            return Answer::Accepted;
        }
        if verb == Verb::Evict && self.now < placed.workload.refused_until {
            return Answer::Refused("a budget".into());
        }
        placed.pod.state = PodState::Stopping(request.grace);
        placed.pod.deletion_deadline = Some(wall(self.now / 1000 * 1000) + request.grace);
        let placed = placed.clone();
        self.watch_agent(vm, Input::Pod(placed.pod.clone()));

        let (takes, ending) = if placed.workload.stops_in <= ms(request.grace) {
            (placed.workload.stops_in, Ending::Clean)
        } else {
            (ms(request.grace), Ending::Killed)
        };
        let uid = request.uid.clone();
        self.after(takes, move |world| world.end_pod(vm, uid, ending));
        // A ReplicaSet replaces a pod as soon as it terminates, and a DaemonSet once it is gone.
        let is_daemon_set = placed.pod.role == Role::DaemonSet;
        let delay = if is_daemon_set { takes } else { 0 } + self.rng.u64(20..500);
        self.after(delay, move |world| world.replace_pod(vm, placed));
        Answer::Accepted
    }

    /// The pod's processes end. An agent that can read cgroups sees that before the API server does.
    fn end_pod(&mut self, vm: usize, uid: String, ending: Ending) {
        trace!(self, "{uid} ends");
        let placed = self.vms[vm].pods.get_mut(&uid).unwrap();
        placed.has_processes = false;
        let mut pod = placed.pod.clone();
        self.release_volumes(vm, &pod);
        if self.rng.bool() {
            self.tell_running_agent(vm, Input::PodExited(uid));
        }
        self.within(1000, move |world| {
            let this = &mut world.vms[vm];
            this.ended_pods.extend(this.pods.remove_entry(&pod.uid));
            pod.state = PodState::Ended {
                ending,
                terminated: true,
            };
            world.watch_agent(vm, Input::PodDeleted(pod));
        });
    }

    fn replace_pod(&mut self, vm: usize, stopped: PlacedPod) {
        let node = self.vms[vm].node.as_ref();
        let comes_back = node.is_some_and(|node| match stopped.workload.placement {
            Placement::Elsewhere => false,
            Placement::SameNodeUnlessCordoned => !node.unschedulable,
            Placement::ToleratesCordon | Placement::Pinned => true,
        });
        if comes_back {
            self.place_pod(vm, stopped.workload, stopped.replica);
        }
    }
}
