//! An agent's process: its start and end, its watches, and the loop that polls its decisions.

use lastcall_core::action::Action;
use lastcall_core::agent::{AgentOptions, AgentState, Input, Mode};
use lastcall_core::pod::Selection;

use crate::evictions::SentInDrain;
use crate::pod_requests::InFlight;
use crate::poller::Poller;
use crate::settings::has_label;
use crate::told::Told;
use crate::world::{World, trace};

pub struct Agent {
    pub machine: AgentState,
    /// A number that tells this process from the earlier ones, whose replies are lost.
    pub epoch: u64,
    pub started: u64,
    pub holds_lock: bool,
    /// When the decisions are next polled.
    pub alarm: Option<u64>,
    pub poller: Poller,
    pub in_flight: Vec<InFlight>,
    pub told: Told,
    pub sent: SentInDrain,
    was_draining: bool,
}

impl Agent {
    /// Whether, as far as the agent knows, the scheduler can put no pod on its node.
    pub fn sees_cordon(&self) -> bool {
        self.machine.node().is_none_or(|node| node.unschedulable)
    }

    pub fn is_rehearsing(&self) -> bool {
        let notice = self.machine.notice();
        notice.is_some_and(|notice| notice.source.is_synthetic())
    }
}

/// The parts of a notice that say which drain it is for.
struct NoticeIds {
    id: String,
    event_ids: Vec<String>,
}

fn notice_on_node(machine: &AgentState) -> Option<NoticeIds> {
    let notice = machine.node()?.notice.get()?;
    Some(NoticeIds {
        id: notice.id.clone(),
        event_ids: notice.event_ids.clone(),
    })
}

impl World {
    pub fn start_agent(&mut self, vm: usize) {
        let this = &mut self.vms[vm];
        if this.off || this.agent.is_some() {
            return;
        }
        let epoch = self.rng.u64(..);
        let standalone = this.is_plain();
        let options = AgentOptions {
            boot_id: format!("boot-{}", this.boots),
            standalone,
            mode: Mode::Live,
            seed: epoch,
        };
        this.agent = Some(Agent {
            machine: AgentState::new(options, self.settings.clone().into()),
            epoch,
            started: self.now,
            holds_lock: false,
            alarm: None,
            poller: Poller::default(),
            in_flight: Vec::new(),
            told: Told::default(),
            sent: SentInDrain::default(),
            was_draining: false,
        });
        trace!(self, "agent {vm} starts");
        let journal = self.vms[vm].tasks.journal.clone();
        let is_own = true;
        self.tell_agent(vm, epoch, Input::JournalRead { journal, is_own });
        self.signal_shutdown(vm);
        let has_instance_metadata = !self.unlucky();
        let agent = self.agent_mut(vm, epoch).unwrap();
        agent.poller.has_instance_metadata = has_instance_metadata;
        if standalone {
            self.read_state_file(vm);
        } else {
            let serving = Selection {
                namespace: "shop".into(),
                selector: has_label("serving"),
            };
            self.watch_agent(vm, Input::Serving(vec![serving]));
            self.list_for_agent(vm);
        }
        self.resume_polling(vm, 0);
    }

    /// Ends the process, and starts another soon.
    pub fn kill_agent(&mut self, vm: usize) {
        self.end_agent(vm);
        self.lock_dropped(vm);
        let longest = self.pick(&[100, 2000, 10_000]);
        self.within(longest, move |world| world.start_agent(vm));
    }

    pub fn end_agent(&mut self, vm: usize) {
        trace!(self, "agent {vm} is gone");
        self.vms[vm].agent = None;
        self.vms[vm].tasks.on_agent_gone();
    }

    /// The VM's agent, unless the process with this epoch has ended.
    pub fn agent_mut(&mut self, vm: usize, epoch: u64) -> Option<&mut Agent> {
        let agent = self.vms[vm].agent.as_mut();
        agent.filter(|agent| agent.epoch == epoch)
    }

    pub fn list_for_agent(&mut self, vm: usize) {
        let this = &self.vms[vm];
        if this.is_plain() {
            return;
        }
        let pods = this.pods.values().map(|p| p.pod.clone()).collect();
        self.watch_agent(vm, Input::NodeListed(this.node.clone()));
        self.watch_agent(vm, Input::PodsListed(pods));
    }

    /// Sends an input by way of a watch, which may be slow or repeat itself.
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

    /// Hands an input to whichever agent is running now.
    pub fn tell_running_agent(&mut self, vm: usize, input: Input) {
        if let Some(epoch) = self.vms[vm].agent.as_ref().map(|agent| agent.epoch) {
            self.tell_agent(vm, epoch, input);
        }
    }

    pub fn tell_agent(&mut self, vm: usize, epoch: u64, input: Input) {
        if self.agent_mut(vm, epoch).is_none() {
            return;
        }
        trace!(self, "agent {vm} < {input:?}");
        let time = self.now;
        let now = self.vms[vm].clock(time);
        let agent = self.agent_mut(vm, epoch).unwrap();
        agent.told.on_input(time, &input);
        let before = notice_on_node(&agent.machine);
        agent.machine.handle(now, input);
        let after = notice_on_node(&agent.machine);
        if after.as_ref().map(|seen| &seen.id) != before.as_ref().map(|seen| &seen.id) {
            if let (Some(removed), None) = (before, after) {
                agent.told.dismissed.extend(removed.event_ids);
            }
            self.resume_polling(vm, 500);
        }
        // Inputs that arrive together share a poll.
        self.set_alarm(vm, epoch, time);
    }

    pub fn set_alarm(&mut self, vm: usize, epoch: u64, time: u64) {
        let Some(agent) = self.agent_mut(vm, epoch) else {
            return;
        };
        if agent.alarm.is_none_or(|alarm| time < alarm) {
            agent.alarm = Some(time);
            self.at(time, move |world| world.poll_agent(vm, epoch));
        }
    }

    /// An agent records an action before it acts, so the next agent may take this one as done.
    fn note_cut_off(&mut self, vm: usize, action: &Action) {
        match action {
            Action::Run { task, .. } => self.vms[vm].tasks.on_run_cut_off(task),
            Action::Evict(request) => self.note_eviction_cut_off(vm, &request.uid),
            _ => {}
        }
    }

    fn poll_agent(&mut self, vm: usize, epoch: u64) {
        let time = self.now;
        let agent = self.agent_mut(vm, epoch);
        if agent.is_none_or(|agent| agent.alarm != Some(time)) {
            return;
        }
        let now = self.vms[vm].clock(time);
        let agent = self.agent_mut(vm, epoch).unwrap();
        agent.alarm = None;
        let decisions = agent.machine.poll(now);
        // A watch that is silent during a drain is replaced by a new list.
        let is_draining = agent.machine.is_draining();
        if !std::mem::replace(&mut agent.was_draining, is_draining) && is_draining {
            self.list_for_agent(vm);
        }
        self.save_journal(vm);
        let mut actions = decisions.actions.into_iter();
        while let Some(action) = actions.next() {
            trace!(self, "agent {vm} > {action:?}");
            // Observations draw no random number, so that their order cannot change a run.
            let is_observation = matches!(action, Action::Emit(_));
            if matches!(action, Action::Exit(_)) || (!is_observation && self.crashes()) {
                for action in [action].into_iter().chain(actions) {
                    self.note_cut_off(vm, &action);
                }
                return self.kill_agent(vm);
            }
            self.check_action(vm, &action);
            self.perform(vm, epoch, action);
        }
        if let Some(wake) = decisions.wake {
            self.set_alarm(vm, epoch, time + wake.ms_since(now.mono));
        }
        self.check_after_poll(vm);
        self.note_poll(vm);
    }
}
