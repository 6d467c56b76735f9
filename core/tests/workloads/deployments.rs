//! Deployments, and what the ReplicaSet controller, the scheduler and the budgets' controller do for them.

use std::time::Duration;

use fastrand::Rng;
use lastcall_core::selector::{Labels, Selector};
use lastcall_core::time::Moment;
use lastcall_core::workloads::{
    Budget, Endpoint, EndpointSlice, Fingerprint, Lifecycle, Quota, ServiceSpec, Strategy,
    TEMPLATE_HASH, Workload, WorkloadId, WorkloadKind,
};

use crate::pods::Pod;
use crate::world::{NAMESPACE, World, node_name};

pub const HASH: &str = "5d8f";

/// Each Deployment has a Service of the same name.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub name: String,
    pub replicas: usize,
    pub quirk: Quirk,
    pub starts_in: u64,
    pub grace: u64,
    /// The value of `lastcall/stop-time`, in seconds.
    pub stop_time: Option<u64>,
    pub priority: i32,
    /// The `minAvailable` of its budget, if it has one.
    pub min_available: Option<usize>,
    pub cannot_create: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    None,
    Recreate,
    NoSurge,
    WritableClaim,
    OptsOut,
    SelectedByHash,
    /// The scheduler places no pod beyond `replicas`, as under anti-affinity with no free zone.
    NoRoomForMore,
    /// Every new pod crashes.
    CrashLoop,
}

impl Deployment {
    pub fn any(index: usize, rng: &mut Rng) -> Self {
        use Quirk::*;
        let quirks = [
            Recreate,
            NoSurge,
            WritableClaim,
            OptsOut,
            SelectedByHash,
            NoRoomForMore,
            CrashLoop,
        ];
        let replicas = rng.usize(1..=3);
        Self {
            name: format!("app-{index}"),
            replicas,
            quirk: if rng.bool() {
                None
            } else {
                rng.choice(quirks).unwrap()
            },
            starts_in: rng.choice([500, 3000, 6000, 10_000, 40_000]).unwrap(),
            grace: rng.choice([5, 30, 30, 30, 60]).unwrap(),
            stop_time: rng
                .choice([Option::None, Option::None, Some(2), Some(20)])
                .unwrap(),
            priority: rng.choice([0, 0, 2_000_000_000]).unwrap(),
            min_available: (rng.u8(..3) == 0).then(|| rng.usize(1..=replicas)),
            cannot_create: false,
        }
    }

    pub fn forbids_a_second_copy(&self) -> bool {
        !matches!(
            self.quirk,
            Quirk::None | Quirk::NoRoomForMore | Quirk::CrashLoop
        )
    }

    pub fn labels(&self, with_hash: bool) -> Labels {
        let mut labels = Labels::from([("app".into(), self.name.clone())]);
        labels.extend(with_hash.then(|| (TEMPLATE_HASH.into(), HASH.into())));
        labels
    }

    pub fn grace(&self) -> Duration {
        Duration::from_secs(self.grace)
    }

    pub fn as_workload(&self) -> Workload {
        Workload {
            id: WorkloadId {
                namespace: NAMESPACE.into(),
                kind: WorkloadKind::Deployment,
                name: self.name.clone(),
            },
            selector: self.labels(false).into(),
            replicas: self.replicas as u32,
            strategy: match self.quirk {
                Quirk::Recreate => Strategy::Recreate,
                Quirk::NoSurge => Strategy::Rolling {
                    max_surge: 0,
                    max_unavailable: 1,
                },
                _ => Strategy::default(),
            },
            cannot_create_pods: self.cannot_create,
            ..Workload::default()
        }
    }

    pub fn service(&self) -> ServiceSpec {
        ServiceSpec {
            namespace: NAMESPACE.into(),
            name: self.name.as_str().into(),
            selector: Some(Selector::from(
                self.labels(self.quirk == Quirk::SelectedByHash),
            )),
            ..ServiceSpec::default()
        }
    }
}

impl World {
    pub fn pods_of(&self, deployment: usize) -> impl Iterator<Item = &Pod> {
        self.pods
            .values()
            .filter(move |pod| pod.deployment == deployment)
    }

    pub fn ready_pods(&self, deployment: usize) -> impl Iterator<Item = &Pod> {
        self.pods_of(deployment)
            .filter(|pod| pod.lifecycle == Lifecycle::Ready)
    }

    pub fn budget(&self, deployment: usize) -> Option<Budget> {
        let this = &self.deployments[deployment];
        let allowed = self
            .ready_pods(deployment)
            .count()
            .saturating_sub(this.min_available?);
        Some(Budget {
            name: this.name.clone(),
            selector: Some(this.labels(false).into()),
            allowed: allowed as u32,
        })
    }

    pub fn quota_room(&self) -> Option<usize> {
        Some(self.quota?.saturating_sub(self.pods.len()))
    }

    pub fn quota_status(&self) -> Option<Quota> {
        Some(Quota {
            name: "pods".into(),
            room: vec![("pods".into(), self.quota_room()? as u64 * 1000)],
            scopes: Vec::new(),
        })
    }

    pub fn slice(&self, deployment: usize) -> EndpointSlice {
        let endpoint = |pod: &Pod| Endpoint {
            pod: Fingerprint::of(&pod.uid),
            node: Fingerprint::of(&node_name(pod.machine.unwrap())),
            since: Moment(0),
        };
        let name = self.deployments[deployment].name.as_str();
        EndpointSlice {
            namespace: NAMESPACE.into(),
            name: name.into(),
            service: name.into(),
            ready: self.ready_pods(deployment).map(endpoint).collect(),
        }
    }

    /// Most pods start on the first two nodes, which are the ones that get notices.
    pub fn place_first_pods(&mut self) {
        for deployment in 0..self.deployments.len() {
            for _ in 0..self.deployments[deployment].replicas {
                let machine = self.rng.choice([0, 0, 0, 1, 2]).unwrap();
                let uid = self.create_pod(deployment);
                self.change_pod(&uid, |pod| {
                    pod.machine = Some(machine);
                    pod.lifecycle = Lifecycle::Ready;
                });
            }
        }
    }

    pub fn wake_control_plane(&mut self) {
        self.within(150, |world| {
            for deployment in 0..world.deployments.len() {
                world.reconcile_replica_set(deployment);
                world.schedule(deployment);
            }
        });
    }

    fn reconcile_replica_set(&mut self, deployment: usize) {
        let owned = self
            .pods_of(deployment)
            .filter(|pod| pod.is_active() && pod.released_for.is_none());
        let mut owned: Vec<_> = owned
            .map(|pod| (pod.lifecycle != Lifecycle::Ready, pod.uid.clone()))
            .collect();
        // A ReplicaSet keeps its Ready pods, and of those the oldest.
        owned.sort();
        let replicas = self.deployments[deployment].replicas;
        for (_, surplus) in owned.iter().skip(replicas) {
            self.delete_pod(surplus);
        }
        let is_short = owned.len() < replicas;
        let cannot_create = is_short && self.quota_room() == Some(0);
        if is_short && !cannot_create {
            self.create_pod(deployment);
        }
        if std::mem::replace(
            &mut self.deployments[deployment].cannot_create,
            cannot_create,
        ) != cannot_create
        {
            self.publish_deployment(deployment);
        }
    }

    fn schedule(&mut self, deployment: usize) {
        let waiting = self.pods_of(deployment).filter(|pod| pod.machine.is_none());
        for uid in Vec::from_iter(waiting.map(|pod| pod.uid.clone())) {
            let this = &self.deployments[deployment];
            let placed = self
                .pods_of(deployment)
                .filter(|pod| pod.machine.is_some() && pod.is_active())
                .count();
            let is_full = this.quirk == Quirk::NoRoomForMore && placed >= this.replicas;
            let is_open = |machine: &usize| {
                let node = self.machines[*machine].node.as_ref();
                !is_full && node.is_some_and(|node| node.ready && !node.unschedulable)
            };
            let open: Vec<_> = (0..self.machines.len()).filter(is_open).collect();
            match self.rng.choice(open) {
                Some(machine) => self.start_pod(&uid, machine),
                None if self.pods[&uid].lifecycle == Lifecycle::Unschedulable => {}
                None => self.change_pod(&uid, |pod| pod.lifecycle = Lifecycle::Unschedulable),
            }
        }
    }
}
