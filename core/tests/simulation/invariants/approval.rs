//! An event is approved only where the settings allow it, and only when it can harm nothing.

use lastcall_core::config::Approve;

use crate::world::World;

impl World {
    pub(super) fn check_approval(&mut self, vm: usize, id: &str) {
        let agent = self.running_agent(vm);
        let event = agent.told.events.get(id).map(|sighting| &sighting.event);
        let has_turn = self.takes_turns() && self.vms[vm].turns.approved.contains(id);
        let Some(event) = event.filter(|event| event.vms == [vm] || has_turn) else {
            panic!("[approval for another] {id} by vm {vm}");
        };
        let policy = self.settings.events.policy(event.reason);
        let is_allowed = match policy.approve {
            Approve::Always => true,
            Approve::User => event.by_user,
            Approve::Turn => has_turn,
            Approve::Never => false,
        };
        assert!(is_allowed, "[approval early] the settings leave {id} alone");
        if let Some(left) = self.work_left(vm, policy.selector.as_ref()) {
            panic!("[approval early] {id}: {left}");
        }
        let notice = agent.machine.notice().unwrap();
        let is_acked = !self.needs_ack(vm) || self.vms[vm].acked_well.contains(&notice.id);
        assert!(is_acked, "[approval early] {id} has no good ack");
        self.count(if has_turn {
            "event approved in its turn"
        } else if self.vms[vm].is_plain() {
            "event approved on a plain VM"
        } else {
            "event approved on a node"
        });
    }
}
