//! Turns, and a controller that cannot be trusted: it gives turns, takes them back and garbles them at
//! any time, and places holds that it never lifts.

use lastcall_core::config::{Approve, Settings};
use lastcall_core::controller::Input;
use lastcall_core::protocol::{HoldReason, Holds, PodAdvice, Reason, Stored, Turn, TurnState};
use lastcall_core::topology::TurnCheck;
use lastcall_core::turns;

use crate::world::{CALM, World, wall};

pub fn take_turns(settings: &mut Settings) {
    settings.events.reboot.approve = Approve::Turn;
    settings.events.terminate.approve = Approve::Turn;
}

impl World {
    pub fn takes_turns(&self) -> bool {
        self.settings.events.reboot.approve == Approve::Turn
    }

    /// The topology rules have no objection, since no node here is in a control plane or a zone.
    pub fn check_turn(&mut self, replica: usize, epoch: u64, check: TurnCheck) {
        self.within(500, move |world| {
            let answer = turns::Input::Checked(check, None);
            world.tell_replica(replica, epoch, Input::Turns(answer));
        });
    }

    /// Announces an event, and has the controller do its worst about it.
    pub fn mislead(&mut self, vm: usize) {
        if self.vms[vm].is_plain() {
            return;
        }
        let (reason, notice) = self.pick(&[
            (Reason::SpotEviction, 15_000),
            (Reason::Reboot, 30_000),
            (Reason::Reboot, 70_000),
        ]);
        let id = self.announce(&[vm], reason, notice);
        for _ in 0..3 {
            let id = id.clone();
            self.within(2000, move |world| world.hold_every_pod(vm));
            self.within(12_000, move |world| world.write_any_turn(vm, id));
        }
    }

    fn hold_every_pod(&mut self, vm: usize) {
        let advice = PodAdvice {
            hold: Some(self.pick(&[HoldReason::Paced, HoldReason::NoRoom, HoldReason::Unknown])),
            ..PodAdvice::default()
        };
        let pods = self.vms[vm]
            .pods
            .values()
            .map(|placed| (placed.pod.uid.clone(), advice));
        let pods = pods.collect();
        self.change_node(vm, |node| {
            let id = node.notice.get().map(|notice| notice.id.clone());
            node.holds = id.map(|id| Holds { id, pods }).into();
        });
    }

    fn write_any_turn(&mut self, vm: usize, event_id: String) {
        let turn = Turn {
            event_id,
            state: self.pick(&[TurnState::Waiting, TurnState::Draining, TurnState::Approved]),
            since: wall(self.now),
            until: Some(wall(CALM)),
            waits_for: None,
            message: None,
            failures: 0,
        };
        let stored = match self.rng.u8(..5) {
            0 => Stored::Absent,
            1 => Stored::Unreadable("garbled".into()),
            _ => Some(turn).into(),
        };
        self.change_node(vm, |node| node.turn = stored);
    }
}
