//! The notices of a run, and what goes wrong around them.

use lastcall_core::agent::Input;
use lastcall_core::controller::Input as ToController;

use crate::pods::Pod;
use crate::world::{FIRST_NOTICE, STORM, World, trace};

impl World {
    /// Whether this message goes wrong.
    pub fn is_unlucky(&mut self) -> bool {
        !self.is_calm && (FIRST_NOTICE..STORM).contains(&self.now) && self.rng.u8(..16) == 0
    }

    pub fn latency(&mut self) -> u64 {
        let longest = if self.is_unlucky() { 1500 } else { 30 };
        self.rng.u64(1..longest)
    }

    pub fn plan_notices_and_faults(&mut self) {
        self.at(FIRST_NOTICE, |world| world.give_notice(0));
        if self.rng.bool() {
            self.at(FIRST_NOTICE + 3000, |world| world.give_notice(1));
        }
        let faults = if self.is_calm { 0 } else { self.rng.usize(..5) };
        for _ in 0..faults {
            // Most of a drain's steps fall in its first seconds.
            let span = self.rng.choice([300, 8000, STORM - FIRST_NOTICE]).unwrap();
            let time = FIRST_NOTICE + self.rng.u64(..span);
            self.at(time, Self::any_fault);
        }
    }

    fn give_notice(&mut self, machine: usize) {
        let notices = if self.is_calm {
            &[30_000][..]
        } else {
            &[10_000, 30_000, 30_000, 150_000]
        };
        let deadline = self.now + self.rng.choice(notices).unwrap();
        trace!(self, "machine {machine} goes at {deadline}");
        self.machines[machine].deadline = Some(deadline);
        self.send_warnings(machine);
        // A VM may outlive its deadline, and even stay for good.
        let Some(overtime) = self
            .rng
            .choice([Some(0), Some(0), Some(30_000), None])
            .unwrap()
        else {
            return;
        };
        self.at(deadline + overtime, move |world| {
            if world.machines[machine].deadline.is_some() {
                world.power_off(machine);
            }
        });
    }

    fn any_fault(&mut self) {
        let machine = self.rng.usize(..2);
        match self.rng.u8(..7) {
            0 => self.kill_controller(),
            1 => self.kill_agent(machine),
            2 => {
                trace!(self, "agent {machine} is gone for good");
                self.machines[machine].agent = None;
            }
            3 | 4 => {
                trace!(self, "the notice of machine {machine} is cancelled");
                self.machines[machine].deadline = None;
                self.send_warnings(machine);
            }
            5 => self.power_off(machine),
            _ => {
                let deployment = self.rng.usize(..self.deployments.len());
                self.deployments[deployment].replicas = self.rng.usize(..=3);
                trace!(self, "scaled: {:?}", self.deployments[deployment]);
                self.publish_deployment(deployment);
                self.wake_control_plane();
            }
        }
    }

    pub fn kill_controller(&mut self) {
        if self.controller.take().is_some() {
            trace!(self, "the controller is gone");
            let longest = self.rng.choice([200, 6000, 60_000]).unwrap();
            self.within(longest, Self::start_controller);
        }
    }

    fn kill_agent(&mut self, machine: usize) {
        if self.machines[machine].agent.take().is_some() {
            trace!(self, "agent {machine} is gone");
            self.within(5000, move |world| world.start_agent(machine));
        }
    }

    /// The Node turns NotReady or is deleted. Kubernetes later removes the pods, but here it spares the
    /// released ones, so that the controller has to.
    fn power_off(&mut self, machine: usize) {
        trace!(self, "machine {machine} is off");
        self.machines[machine].is_off = true;
        self.machines[machine].agent = None;
        self.within(50_000, move |world| {
            if world.rng.bool() {
                world.change_node(machine, |node| node.ready = false);
            } else if let Some(node) = world.machines[machine].node.take() {
                world.watch_agent(machine, Input::NodeListed(None));
                world.watch_controller(None, ToController::NodeDeleted(node));
            }
        });
        self.at(self.now + 100_000, move |world| {
            let is_collected = |pod: &&Pod| {
                pod.machine == Some(machine) && pod.is_active() && pod.released_for.is_none()
            };
            for uid in Vec::from_iter(
                world
                    .pods
                    .values()
                    .filter(is_collected)
                    .map(|pod| pod.uid.clone()),
            ) {
                world.delete_pod(&uid);
            }
        });
    }
}
