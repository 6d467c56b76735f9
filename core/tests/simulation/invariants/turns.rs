//! No hold makes a drain late, and only a turn lets a node go early. That no turn makes a drain late
//! is `missed drain` in `events`, which makes no allowance for turns.

use std::collections::BTreeSet;
use std::time::Duration;

use lastcall_core::protocol::{Node, TurnState, WaitReason};
use lastcall_core::time::Moment;

use crate::pods::uid_of;
use crate::world::World;

/// The ids of the events for which a VM's Node has ever shown a turn.
#[derive(Default)]
pub struct TurnsSeen {
    pub granted: BTreeSet<String>,
    pub approved: BTreeSet<String>,
}

impl TurnsSeen {
    pub fn note(&mut self, node: &Node) {
        if let Some(turn) = node.turn.get().filter(|turn| turn.is_granted()) {
            self.granted.insert(turn.event_id.clone());
            if turn.state == TurnState::Approved {
                self.approved.insert(turn.event_id.clone());
            }
        }
    }
}

impl World {
    /// A held pod's latest time leaves it its grace period or half of what is left, and the agent
    /// wakes for that time.
    pub(super) fn check_holds(&mut self, vm: usize) {
        let agent = self.running_agent(vm);
        let is_advised = |reason| {
            matches!(
                reason,
                WaitReason::Replacement | WaitReason::Paced | WaitReason::NoRoom
            )
        };
        if !agent.machine.waits().any(|(reason, _)| is_advised(reason)) {
            return;
        }
        let now = self.vms[vm].clock(self.now).mono;
        let end = agent.machine.deadline().unwrap() - self.settings.margin;
        let notice = agent.machine.notice().unwrap();
        let start = Moment(notice.monotonic.unwrap().started_ms);
        for item in notice.progress.unwrap().items {
            let Some(wait) = item.wait.filter(|wait| is_advised(wait.reason)) else {
                continue;
            };
            let until = start + Duration::from_millis(wait.until_ms);
            let needed = self.vms[vm]
                .pod(uid_of(&item.name))
                .pod
                .grace
                .min(end.since(now) / 2);
            let wakes_in_time = agent
                .alarm
                .is_some_and(|at| at <= self.now + until.ms_since(now));
            let is_in_time = now < until && until + needed <= end && wakes_in_time;
            assert!(is_in_time, "[late for a hold] {item:?} on vm {vm}");
        }
        self.count("pod held by a bad controller");
    }
}
