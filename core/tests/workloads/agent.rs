//! An agent's process: what it is told, and how its actions are carried out.

use std::collections::BTreeSet;

use lastcall_core::action::{Action, Observation};
use lastcall_core::agent::{AgentOptions, AgentState, Input, WriteError};
use lastcall_core::config::{Replace, Settings};
use lastcall_core::pod::{Answer, PodTermination, Verb};
use lastcall_core::protocol::{Edit, Reason};
use lastcall_core::warning::{Timing, Warning, Warnings};
use lastcall_core::workloads::Lifecycle;

use crate::world::{World, trace, wall};

pub struct Agent {
    pub state: AgentState,
    /// A number that tells this process from the earlier ones, whose replies are lost.
    pub epoch: u64,
    /// The UIDs of the pods that this process has said that it holds, and of those that it has tried to evict.
    pub held: BTreeSet<String>,
    pub evicted: BTreeSet<String>,
    alarm: Option<u64>,
    /// A watch delivers in order, so nothing arrives before this time.
    busy_until: u64,
}

impl World {
    pub fn start_agent(&mut self, machine: usize) {
        let epoch = self.next_number();
        let this = &mut self.machines[machine];
        if this.is_off {
            return;
        }
        let mut settings = Settings::default();
        if this.opts_out {
            settings.replace = Replace::Never;
        }
        let options = AgentOptions {
            boot_id: "boot".into(),
            seed: epoch,
            ..AgentOptions::default()
        };
        this.agent = Some(Agent {
            state: AgentState::new(options, settings.into()),
            epoch,
            held: BTreeSet::new(),
            evicted: BTreeSet::new(),
            alarm: None,
            busy_until: 0,
        });
        let node = this.node.clone();
        let pods = self
            .pods
            .values()
            .filter(|pod| pod.machine == Some(machine));
        let pods = pods.map(|pod| self.for_agent(pod)).collect();
        self.watch_agent(machine, Input::Serving(Vec::new()));
        self.watch_agent(machine, Input::NodeListed(node));
        self.watch_agent(machine, Input::PodsListed(pods));
        self.send_warnings(machine);
    }

    /// Tells the agent of its notice, or that it has none, in several polls.
    pub fn send_warnings(&mut self, machine: usize) {
        for poll in 0..4 {
            self.at(self.now + poll * 1000, move |world| {
                let preempt =
                    |at| Warning::new("preempt", Reason::SpotEviction, Timing::At(wall(at)));
                let warnings = Warnings {
                    list: Vec::from_iter(world.machines[machine].deadline.map(preempt)),
                    ..Warnings::default()
                };
                world.watch_agent(machine, Input::Warnings(warnings));
            });
        }
    }

    pub fn watch_agent(&mut self, machine: usize, input: Input) {
        let soonest = self.now + self.latency();
        if let Some(agent) = &mut self.machines[machine].agent {
            agent.busy_until = agent.busy_until.max(soonest);
            let (epoch, arrival) = (agent.epoch, agent.busy_until);
            self.at(arrival, move |world| {
                world.tell_agent(machine, epoch, input)
            });
        }
    }

    /// The machine's agent, unless the process with this epoch has ended.
    pub fn agent(&mut self, machine: usize, epoch: u64) -> Option<&mut Agent> {
        let agent = self.machines[machine].agent.as_mut();
        agent.filter(|agent| agent.epoch == epoch)
    }

    fn tell_agent(&mut self, machine: usize, epoch: u64, input: Input) {
        let now = self.clock();
        if let Some(agent) = self.agent(machine, epoch) {
            agent.state.handle(now, input);
            self.poll_agent(machine, epoch);
        }
    }

    fn poll_agent(&mut self, machine: usize, epoch: u64) {
        let now = self.clock();
        let agent = self.agent(machine, epoch).unwrap();
        let decisions = agent.state.poll(now);
        let wake = decisions.wake.map(|wake| wake.0);
        if let Some(wake) = wake.filter(|wake| agent.alarm.is_none_or(|alarm| *wake < alarm)) {
            agent.alarm = Some(wake);
            self.at(wake, move |world| {
                let agent = world.agent(machine, epoch);
                if agent.is_some_and(|agent| agent.alarm.take_if(|at| *at == wake).is_some()) {
                    world.poll_agent(machine, epoch);
                }
            });
        }
        for action in decisions.actions {
            trace!(self, "agent {machine} > {action:?}");
            match action {
                Action::Write(edit) => self.write_node(machine, epoch, *edit),
                Action::Evict(request) => self.stop_pod(machine, epoch, request, Verb::Evict),
                Action::Delete(request) => self.stop_pod(machine, epoch, request, Verb::Delete),
                Action::Emit(Observation::Held { pod_name, .. }) => {
                    self.check_hold(machine, epoch, pod_name.trim_start_matches("shop/"));
                }
                _ => {}
            }
        }
    }

    fn write_node(&mut self, machine: usize, epoch: u64, edit: Edit) {
        self.within(30, move |world| {
            let found = world.machines[machine].node.clone();
            let result = if found
                .as_ref()
                .is_some_and(|it| it.resource_version == edit.resource_version)
            {
                Ok(world.change_node(machine, |node| edit.apply(node)).unwrap())
            } else {
                world.tell_agent(
                    machine,
                    epoch,
                    Input::NodeInPlaceOf {
                        uid: edit.uid,
                        found,
                    },
                );
                Err(WriteError::Conflict)
            };
            world.tell_agent(machine, epoch, Input::Written(result));
        });
    }

    fn stop_pod(&mut self, machine: usize, epoch: u64, request: PodTermination, verb: Verb) {
        self.check_stop(machine, &request, verb);
        self.within(30, move |world| {
            let uid = request.uid;
            let answer = match world.pods.get(&uid) {
                None => Answer::NotFound,
                Some(pod) if !pod.is_active() => Answer::Accepted,
                Some(pod) => {
                    let budget = world.budget(pod.deployment);
                    let is_protected = pod.lifecycle == Lifecycle::Ready && verb == Verb::Evict;
                    if is_protected && budget.is_some_and(|budget| budget.allowed == 0) {
                        Answer::Refused("a budget".into())
                    } else {
                        world.delete_pod(&uid);
                        Answer::Accepted
                    }
                }
            };
            world.tell_agent(machine, epoch, Input::Answered { uid, verb, answer });
        });
    }
}
