//! Azure's Scheduled Events: how they come, change, start and go, and the warnings that an agent's
//! adapter makes of them.

use std::time::Duration;

use lastcall_core::config::EventAction;
use lastcall_core::protocol::Reason;
use lastcall_core::warning::{Timing, Warning, Warnings};

use crate::vm::Threat;
use crate::world::{World, ms, trace, wall};

/// An event with this much notice is outside every `lead` for the whole of a run.
pub const THREE_DAYS: u64 = 3 * 86_400_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: String,
    /// [`Reason::Unknown`] stands for a type that lastcall does not know.
    pub reason: Reason,
    /// The indexes of the VMs that the event names.
    pub vms: Vec<usize>,
    pub deadline: u64,
    pub started: bool,
    pub by_user: bool,
    /// Azure has changed the event's time, type or VMs since it announced the event.
    pub amended: bool,
}

impl Event {
    /// Whether Azure goes on listing the event after the restart that it causes.
    pub fn lingers(&self) -> bool {
        self.started && matches!(self.reason, Reason::Reboot | Reason::Redeploy)
    }

    fn to_warning(&self) -> Warning {
        let timing = if self.started {
            Timing::Started
        } else {
            Timing::At(wall(self.deadline))
        };
        let mut warning = Warning::new(&self.id, self.reason, timing);
        warning.lingers_for = self.lingers().then_some(Duration::from_mins(15));
        warning.can_approve = self.vms.len() == 1;
        warning.shared_by = Some(self.vms.len()).filter(|count| *count > 1);
        warning.by_user = self.by_user;
        warning.wording.kind = self.reason.event_type().into();
        warning
    }
}

/// One reply of the metadata service. Every VM gets the same events.
#[derive(Clone, Debug)]
pub struct Document {
    pub events: Vec<Event>,
    /// An event could not be read, and is missing from the list.
    pub incomplete: bool,
    pub written_at: u64,
}

impl Document {
    pub fn events_of(&self, vm: usize) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(move |e| e.vms.contains(&vm))
    }

    pub fn to_warnings(&self, vm: usize) -> Warnings {
        Warnings {
            scope: "",
            list: self.events_of(vm).map(Event::to_warning).collect(),
            incomplete: self.incomplete,
            server_time: Some(wall(self.written_at / 1000 * 1000)),
        }
    }
}

impl World {
    pub fn document(&self) -> Document {
        Document {
            events: self.events.values().cloned().collect(),
            incomplete: false,
            written_at: self.now,
        }
    }

    /// Lists a new event, and returns its id.
    pub fn announce(&mut self, vms: &[usize], reason: Reason, notice: u64) -> String {
        let id = format!("event-{}", self.next_number());
        let event = Event {
            id: id.clone(),
            reason,
            vms: vms.to_vec(),
            deadline: self.deadline_in(notice),
            started: false,
            by_user: self.rng.bool(),
            amended: false,
        };
        self.publish(event);
        // A hardware failure has no notice at all.
        if notice == 0 {
            self.start_event(&id);
        }
        id
    }

    /// When the settings call for a drain for `event`, unless they ignore it.
    pub fn drain_start(&self, event: &Event) -> Option<u64> {
        let policy = self.settings.events.policy(event.reason);
        let drains = policy.action == EventAction::Drain && event.reason != Reason::Unknown;
        let lead = policy.lead.map_or(u64::MAX, ms);
        drains.then(|| event.deadline.saturating_sub(lead))
    }

    /// `NotBefore` has whole seconds.
    pub fn deadline_in(&self, notice: u64) -> u64 {
        (self.now + notice).div_ceil(1000) * 1000
    }

    /// Changes an event that has not started, and keeps its id.
    pub fn amend_event(&mut self, id: &str, change: impl FnOnce(&mut Event)) {
        let Some(mut event) = self.scheduled_event(id) else {
            return;
        };
        change(&mut event);
        if self.events[id] != event {
            event.amended = true;
            self.publish(event);
        }
    }

    pub fn start_event(&mut self, id: &str) {
        let Some(mut event) = self.scheduled_event(id) else {
            return;
        };
        event.started = true;
        event.deadline = event.deadline.min(self.now);
        if !matches!(event.reason, Reason::Freeze | Reason::Unknown) {
            for &vm in &event.vms {
                if self.rng.bool() {
                    self.within(1500, move |world| world.begin_shutdown(vm));
                } else {
                    self.within(5000, move |world| world.power_off(vm));
                }
            }
        }
        self.publish(event);
        let id = id.to_owned();
        let lasts = self.rng.u64(2000..20_000);
        self.after(lasts, move |world| world.end_event(&id));
    }

    pub fn end_event(&mut self, id: &str) {
        if self.events.remove(id).is_some() {
            trace!(self, "azure drops {id}");
            self.close_threats(id);
            self.on_document_changed();
        }
    }

    fn scheduled_event(&self, id: &str) -> Option<Event> {
        self.events.get(id).filter(|event| !event.started).cloned()
    }

    /// Lists `event` in place of its earlier state, and starts it when its time comes.
    fn publish(&mut self, event: Event) {
        trace!(self, "azure lists {event:?}");
        self.close_threats(&event.id);
        for &vm in &event.vms {
            self.vms[vm].threats.push(Threat {
                event: Some(event.clone()),
                reason: event.reason,
                since: self.now,
                deadline: event.deadline,
                over: None,
            });
        }
        self.events.insert(event.id.clone(), event.clone());
        self.on_document_changed();
        self.at(event.deadline, move |world| {
            if world.events.get(&event.id) == Some(&event) {
                world.start_event(&event.id);
            }
        });
    }

    fn close_threats(&mut self, id: &str) {
        for threat in self.vms.iter_mut().flat_map(|vm| &mut vm.threats) {
            if threat.event.as_ref().is_some_and(|event| event.id == id) {
                threat.over.get_or_insert(self.now);
            }
        }
    }
}
