//! Every change to an event is judged afresh: an agent drains while an event is due, and only then.

use super::deadlines::{DATE, SLOW_REPLY};
use crate::world::World;

/// docs/drain.md lets a drain go on if its start is postponed by less than this.
const SMALL_POSTPONEMENT: u64 = 30_000;

impl World {
    /// A drain ends when its events have gone, are postponed, or have become ones to ignore.
    pub(super) fn check_drain_is_needed(&mut self, vm: usize) {
        let agent = self.running_agent(vm);
        let told = &agent.told;
        let mut events = told.events.values().map(|sighting| &sighting.event);
        if agent.machine.deadline().is_none() {
            if agent.sent.has_begun && events.any(|event| event.amended) {
                self.count("drain called off by a change");
            }
            return;
        }
        let soon = self.now + SMALL_POSTPONEMENT + DATE;
        let is_needed = told.imds_as_of == 0
            || self.vms[vm].shutdown().is_some()
            || events.any(|event| self.drain_start(event).is_some_and(|start| start <= soon))
            || agent.is_rehearsing();
        if !is_needed {
            let granted = &self.vms[vm].turns.granted;
            let has_turn = self.takes_turns() && told.events.keys().any(|id| granted.contains(id));
            assert!(has_turn, "[needless drain] on vm {vm}");
            self.count("drain brought forward by a turn");
        }
    }

    /// An agent drains for each event that is due, and has set its alarm for each that is not.
    pub(super) fn check_due_events(&mut self, vm: usize) {
        let agent = self.running_agent(vm);
        let has_drain = agent.machine.deadline().is_some();
        let mut drains_again = false;
        for (id, sighting) in &agent.told.events {
            let Some(start) = self.drain_start(&sighting.event) else {
                continue;
            };
            // A reboot that has started may be what this boot came from.
            let is_dismissed = self.vms[vm].restored_by_hand && agent.told.dismissed.contains(id);
            if is_dismissed || sighting.event.lingers() {
                continue;
            }
            let due = start + SLOW_REPLY;
            let will_drain = self.now < due && agent.alarm.is_some_and(|alarm| alarm <= due);
            assert!(has_drain || will_drain, "[missed drain] {id} on vm {vm}");
            drains_again |= has_drain && sighting.changed_after_dismissal;
        }
        if drains_again && self.vms[vm].restored_by_hand {
            self.count("drain again after a restore by hand");
        }
    }
}
