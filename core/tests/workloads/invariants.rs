//! What must hold. A failure starts with the invariant's name in square brackets.

use lastcall_core::pod::{PodTermination, Verb};
use lastcall_core::replace::PodChange;
use lastcall_core::workloads::Lifecycle;

use crate::deployments::{Deployment, Quirk};
use crate::pods::Pod;
use crate::world::{FIRST_NOTICE, World};

/// The default `margin`, which a drain leaves before the deadline.
const MARGIN: u64 = 2000;
/// Evictions under one budget are paced, so a pod's may go out this long after its hold has ended.
const PACING: u64 = 150;

/// The time that a hold has to leave a pod, where the drain has `usable` in all.
fn promised(deployment: &Deployment, usable: u64) -> u64 {
    let grace = deployment.grace * 1000;
    match deployment.stop_time {
        Some(stated) => grace.min(stated * 1000),
        None if deployment.grace > 30 => grace,
        None => grace.min(usable / 2),
    }
}

impl World {
    /// When the machine's drain has to be over, and how long it has in all.
    fn window(&self, machine: usize) -> Option<(u64, u64)> {
        let notice = self.machines[machine].agent.as_ref()?.state.notice()?;
        let times = notice.monotonic?;
        let end = times.deadline_ms - MARGIN;
        Some((end, end.saturating_sub(times.started_ms)))
    }

    /// The agent has begun to hold a pod. It must send the eviction while the promised time is still left.
    pub fn check_hold(&mut self, machine: usize, epoch: u64, uid: &str) {
        let (Some((end, usable)), Some(pod)) = (self.window(machine), self.pods.get(uid)) else {
            return;
        };
        let latest = end.saturating_sub(promised(&self.deployments[pod.deployment], usable));
        let uid = uid.to_owned();
        self.agent(machine, epoch).unwrap().held.insert(uid.clone());
        self.at(latest + PACING, move |world| {
            let is_running = world.pods.get(&uid).is_some_and(Pod::is_active);
            let is_due = is_running && world.machines[machine].deadline.is_some();
            if let Some(agent) = world.agent(machine, epoch).filter(|_| is_due) {
                assert!(agent.evicted.contains(&uid), "[hold past its time] {uid}");
            }
        });
    }

    pub fn check_stop(&mut self, machine: usize, request: &PodTermination, verb: Verb) {
        let uid = &request.uid;
        let agent = self.machines[machine].agent.as_mut().unwrap();
        let is_first = agent.evicted.insert(uid.clone());
        let was_held = agent.held.contains(uid);
        let (Some((end, usable)), Some(pod)) = (self.window(machine), self.pods.get(uid)) else {
            return;
        };
        let deployment = self.deployments[pod.deployment].clone();
        if deployment.forbids_a_second_copy() {
            self.count("forbidden pod evicted");
        }
        if !was_held || !(is_first || verb == Verb::Delete) {
            return;
        }
        // A budget may cost a pod more than a hold may, but never more than half of the drain's time.
        let promised = match verb {
            Verb::Evict => promised(&deployment, usable),
            Verb::Delete => promised(&deployment, usable).min(usable / 2),
        };
        let grace = request.grace.as_secs();
        assert!(
            grace >= promised / 1000,
            "[hold cuts grace] {uid} gets {grace} s of {promised} ms"
        );
        if verb == Verb::Delete {
            self.count("budget overridden after a hold");
        } else if self.now + promised + 500 > end {
            self.count("held to the end");
        }
    }

    /// Judges a write of the controller's, just before it takes effect.
    pub fn check_write(&mut self, pod: &Pod, change: &PodChange, is_late: bool) {
        let machine = &self.machines[pod.machine.unwrap()];
        let deployment = &self.deployments[pod.deployment];
        match change {
            PodChange::Release { .. } => {
                let is_forbidden = deployment.forbids_a_second_copy() || machine.opts_out;
                assert!(!is_forbidden, "[second copy] {pod:?}");
                self.count(if is_late {
                    "release landed late"
                } else {
                    "released"
                });
            }
            PodChange::Delete => {
                let others = self
                    .ready_pods(pod.deployment)
                    .filter(|it| it.uid != pod.uid)
                    .count();
                let is_spare = deployment.replicas == 0 || others > 0;
                let is_serving = pod.lifecycle == Lifecycle::Ready && !machine.is_off;
                let is_quiet = self.now > crate::world::STORM + 5000;
                assert!(
                    pod.released_for.is_some(),
                    "[needless delete] {pod:?} is not released"
                );
                assert!(
                    is_spare || !is_serving || !is_quiet,
                    "[needless delete] {pod:?} is the last"
                );
                self.count("removed");
            }
            PodChange::PutBack(_) => self.count("put back"),
            PodChange::Notify(_) => {}
        }
    }

    /// Where nothing goes wrong, a Deployment that starts in time never loses its last Ready pod.
    pub fn check_workload(&mut self, deployment: usize) {
        let this = &self.deployments[deployment];
        let has_two_notices = self.machines[1].deadline.is_some();
        // A replacement may land on the second node, and then has to start again.
        let time_to_start = if has_two_notices { 3000 } else { 0 } + this.starts_in + 2000;
        let can_be_kept_up =
            this.quirk == Quirk::None && time_to_start + promised(this, 28_000) <= 28_000;
        let is_drain_over = self.now > FIRST_NOTICE + 28_000;
        if !self.is_calm || self.now < FIRST_NOTICE || !can_be_kept_up || is_drain_over {
            return;
        }
        let name = &this.name;
        assert!(
            self.ready_pods(deployment).count() > 0,
            "[dark] {name} at {}",
            self.now
        );
        self.count(if has_two_notices {
            "kept up through two notices"
        } else {
            "kept up"
        });
    }

    pub fn check_the_end(&self) {
        for pod in self.pods.values() {
            assert!(pod.released_for.is_none(), "[released pod left] {pod:?}");
        }
        let nodes = || self.machines.iter().filter_map(|it| it.node.as_ref());
        for node in nodes().filter(|node| node.notice.is_absent()) {
            assert!(node.holds.is_absent(), "[holds left] {node:?}");
        }
        let queries = &self.controller.as_ref().unwrap().queries;
        let is_idle = nodes().all(|node| node.notice.is_absent());
        assert!(!is_idle || queries.is_empty(), "[watches left] {queries:?}");
    }
}
