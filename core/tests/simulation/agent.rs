//! Drives an agent's machine as `lastcall agent` does.

use std::collections::BTreeSet;

use lastcall_core::action::Action;
use lastcall_core::agent::{AgentOptions, AgentState, Input, Mode, WriteError};
use lastcall_core::pod::{Answer, Selection, Verb};
use lastcall_core::warning::Shutdown;

use crate::world::{World, has_label, trace};

pub struct Agent {
    pub machine: AgentState,
    /// Tells this process from the earlier ones, whose replies are lost.
    pub epoch: u64,
    pub started: u64,
    pub holds_lock: bool,
    /// What it can know: the pods it was told of or tried to evict, and how old its news is.
    pub pods: BTreeSet<String>,
    pub evicted: BTreeSet<String>,
    pub imds_as_of: u64,
    /// The same for any reply, complete or not.
    newest_reply: u64,
    pub logind_as_of: u64,
    pub alarm: Option<u64>,
    has_instance_metadata: bool,
    polls_owed: u32,
    polling: bool,
    draining: bool,
}

impl World {
    pub fn start_agent(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        if this.off || this.agent.is_some() {
            return;
        }
        let epoch = self.rng.u64(..);
        let me = AgentOptions {
            boot_id: format!("boot-{}", this.boots),
            standalone: false,
            mode: Mode::Live,
            seed: epoch,
        };
        this.agent = Some(Agent {
            machine: AgentState::new(me, self.settings.clone().into()),
            epoch,
            started: self.now,
            holds_lock: false,
            pods: BTreeSet::new(),
            evicted: BTreeSet::new(),
            imds_as_of: 0,
            newest_reply: 0,
            logind_as_of: 0,
            alarm: None,
            has_instance_metadata: false,
            polls_owed: 0,
            polling: false,
            draining: false,
        });
        trace!(self, "agent {vm} starts");
        self.signal_shutdown(vm);
        // Without instance metadata, the name comes from the Node.
        if !self.unlucky() {
            self.agent(vm, epoch).unwrap().has_instance_metadata = true;
            self.set_alarm(vm, epoch, self.now);
        }
        let (namespace, selector) = ("shop".into(), has_label("serving"));
        self.watch_agent(
            vm,
            Input::Serving(vec![Selection {
                namespace,
                selector,
            }]),
        );
        self.list_for_agent(vm);
        self.poll_imds(vm, 0);
    }

    pub fn kill_agent(&mut self, vm: usize) {
        trace!(self, "agent {vm} is gone");
        self.vms[vm].agent = None;
        self.lock_dropped(vm);
        let longest = self.pick(&[100, 2000, 10_000]);
        self.within(longest, move |world| world.start_agent(vm));
    }

    pub fn list_for_agent(&mut self, vm: usize) {
        let pods = self.vms[vm].pods.values().map(|w| w.pod.clone()).collect();
        self.watch_agent(vm, Input::NodeListed(self.vms[vm].node.clone()));
        self.watch_agent(vm, Input::PodsListed(pods));
    }

    pub fn watch_agent(&mut self, vm: usize, input: Input) {
        let Some(epoch) = self.vms[vm].agent.as_ref().map(|agent| agent.epoch) else {
            return;
        };
        if self.unlucky() {
            self.watch_agent(vm, input.clone());
        }
        let arrival = self.in_order(|world| &mut world.vms[vm].api);
        self.at(arrival, move |world| world.tell_agent(vm, epoch, input));
    }

    fn agent(&mut self, vm: usize, epoch: u64) -> Option<&mut Agent> {
        (self.vms[vm].agent.as_mut()).filter(|agent| agent.epoch == epoch)
    }

    pub fn document_changed(&mut self) {
        for vm in 0..self.vms.len() {
            let delay = self.rng.u64(..1000);
            self.poll_imds(vm, delay);
        }
    }

    /// A real agent polls for ever. To save time, this one pauses after two good replies that
    /// follow the last change of the document or of its Node's notice.
    pub fn poll_imds(&mut self, vm: usize, delay: u64) {
        let Some(agent) = &mut self.vms[vm].agent else {
            return;
        };
        agent.polls_owed = 2;
        if !std::mem::replace(&mut agent.polling, true) {
            let epoch = agent.epoch;
            self.after(delay, move |world| world.ask_imds(vm, epoch));
        }
    }

    fn ask_imds(&mut self, vm: usize, epoch: u64) {
        let Some(agent) = self.agent(vm, epoch) else {
            return;
        };
        agent.polling = agent.polls_owed > 0;
        if !agent.polling {
            return;
        }
        self.after(1000, move |world| world.ask_imds(vm, epoch));
        let serve = |world: &mut Self| {
            let mut document = world.document();
            if world.unlucky() {
                document.incomplete = document.events.pop().is_some();
            }
            (world.now, document)
        };
        self.request(self.vms[vm].imds, serve, move |world, reply| {
            let now = world.now;
            let (Some(agent), Some((as_of, document))) = (world.agent(vm, epoch), reply) else {
                return;
            };
            // The poller drops a reply that a later one has overtaken.
            if as_of < agent.newest_reply {
                return;
            }
            agent.newest_reply = as_of;
            let knows_name = agent.has_instance_metadata || agent.machine.node().is_some();
            if !document.incomplete && knows_name {
                agent.imds_as_of = as_of;
                agent.polls_owed = agent.polls_owed.saturating_sub((now - as_of < 50).into());
            }
            if knows_name || document.events.is_empty() {
                let warnings = document.into_warnings(&world.vms[vm].name);
                world.tell_agent(vm, epoch, Input::Warnings(warnings));
            } else {
                world.set_alarm(vm, epoch, now);
            }
        });
    }

    pub fn tell_agent(&mut self, vm: usize, epoch: u64, input: Input) {
        if self.agent(vm, epoch).is_none() {
            return;
        }
        trace!(self, "agent {vm} < {input:?}");
        let (time, now) = (self.now, self.vms[vm].clock(self.now));
        let agent = self.agent(vm, epoch).unwrap();
        match &input {
            Input::Pod(pod) => drop(agent.pods.insert(pod.uid.clone())),
            Input::PodsListed(pods) => agent.pods.extend(pods.iter().map(|pod| pod.uid.clone())),
            Input::Shutdown(Shutdown::NotPending) => agent.logind_as_of = time + 1,
            _ => {}
        }
        let notice_id = |machine: &AgentState| Some(machine.node()?.notice.get()?.id.clone());
        let before = notice_id(&agent.machine);
        agent.machine.handle(now, input);
        if notice_id(&agent.machine) != before {
            self.poll_imds(vm, 500);
        }
        // Inputs that arrive together share a poll.
        self.set_alarm(vm, epoch, time);
    }

    fn set_alarm(&mut self, vm: usize, epoch: u64, time: u64) {
        let Some(agent) = self.agent(vm, epoch) else {
            return;
        };
        if agent.alarm.is_none_or(|alarm| time < alarm) {
            agent.alarm = Some(time);
            self.at(time, move |world| world.poll_agent(vm, epoch));
        }
    }

    fn poll_agent(&mut self, vm: usize, epoch: u64) {
        let time = self.now;
        if self.agent(vm, epoch).is_none_or(|a| a.alarm != Some(time)) {
            return;
        }
        let now = self.vms[vm].clock(time);
        let agent = self.agent(vm, epoch).unwrap();
        agent.alarm = None;
        let step = agent.machine.poll(now);
        // A watch that is silent during a drain is replaced by a new list.
        if !std::mem::replace(&mut agent.draining, agent.machine.is_draining()) && agent.draining {
            self.list_for_agent(vm);
        }
        for action in step.actions {
            trace!(self, "agent {vm} > {action:?}");
            self.record_agent(vm, &action);
            // Observations draw no random number, so that their order cannot change a run.
            if matches!(action, Action::Emit(_)) {
                continue;
            }
            if matches!(action, Action::Exit(_)) || self.crashes() {
                return self.kill_agent(vm);
            }
            self.check_action(vm, &action);
            self.perform(vm, epoch, action);
        }
        if let Some(wake) = step.wake {
            self.set_alarm(vm, epoch, time + wake.ms_since(now.mono));
        }
        self.check_held_lock(vm);
    }

    fn perform(&mut self, vm: usize, epoch: u64, action: Action) {
        let (api, imds) = (self.vms[vm].api, self.vms[vm].imds);
        let tell = move |world: &mut Self, input| world.tell_agent(vm, epoch, input);
        let or_failed = |answer: Option<_>| answer.unwrap_or(Answer::Failed("timed out".into()));
        match action {
            Action::Write(edit) => {
                let uid = edit.uid.clone();
                let serve = move |world: &mut Self| world.edit_node(vm, &edit);
                self.request(api, serve, move |world, reply| {
                    let result = match reply {
                        None => Err(WriteError::Failed("timed out".into())),
                        Some(Ok(node)) => Ok(node),
                        Some(Err(node)) => {
                            tell(
                                world,
                                Input::NodeInPlaceOf {
                                    uid: uid.clone(),
                                    found: node.map(|n| *n),
                                },
                            );
                            Err(WriteError::Conflict)
                        }
                    };
                    tell(world, Input::Written(result));
                });
            }
            Action::Evict(stop) => {
                let uid = stop.uid.clone();
                self.agent(vm, epoch).unwrap().evicted.insert(uid.clone());
                let serve = move |world: &mut Self| world.stop_pod(vm, &stop, false);
                self.request(api, serve, move |world, answer| {
                    tell(
                        world,
                        Input::Answered {
                            uid: uid.clone(),
                            verb: Verb::Evict,
                            answer: or_failed(answer),
                        },
                    );
                });
            }
            Action::Delete(stop) => {
                let uid = stop.uid.clone();
                let serve = move |world: &mut Self| world.stop_pod(vm, &stop, true);
                self.request(api, serve, move |world, answer| {
                    tell(
                        world,
                        Input::Answered {
                            uid: uid.clone(),
                            verb: Verb::Delete,
                            answer: or_failed(answer),
                        },
                    );
                });
            }
            Action::Approve(id) => {
                let approved = id.clone();
                let serve = move |world: &mut Self| world.start_event(&approved);
                self.request(imds, serve, move |world, reply| {
                    tell(
                        world,
                        Input::ApprovalEnded {
                            id: id.clone(),
                            accepted: reply.is_some(),
                        },
                    );
                });
            }
            Action::ReleaseLock if self.vms[vm].shutdown().is_some() => {
                self.agent(vm, epoch).unwrap().holds_lock = false;
                self.lock_dropped(vm);
            }
            _ => {}
        }
    }
}
