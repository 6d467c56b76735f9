//! No write of lastcall's removes another's marks, or a notice whose event still calls for it.

use lastcall_core::protocol::{Node, Source};

use crate::events::Event;
use crate::others::{ForeignMarks, THEIRS};
use crate::world::World;

impl World {
    pub fn check_write(&mut self, vm: usize, before: &Node, after: &Node) {
        let this = &self.vms[vm];
        let foreign = &this.foreign;
        let has_label = |key: &&str| after.labels.get(key).is_some_and(|value| value == THEIRS);
        let has_taint = |key: &&str| {
            let mut taints = after.taints.iter();
            taints.any(|taint| taint.key == *key && taint.value == THEIRS)
        };
        let needs_cordon = foreign.cordon || (foreign.has_rival_taint() && before.unschedulable);
        let is_intact = (after.unschedulable || !needs_cordon)
            && foreign.labels.iter().all(has_label)
            && foreign.taints.iter().all(has_taint);
        assert!(is_intact, "[another's mark] {foreign:?} on {after:?}");

        let Some(removed) = before.notice.get().filter(|_| after.notice.is_absent()) else {
            return;
        };
        // The invariants in `events` judge the events that have changed.
        if removed.source == Source::Imds && !this.restored_by_hand {
            let may_have_lost_turn = |event: &Event| {
                let is_early = self
                    .drain_start(event)
                    .is_some_and(|start| self.now < start);
                is_early && this.turns.granted.contains(&event.id)
            };
            let mut listed = removed
                .event_ids
                .iter()
                .filter_map(|id| self.events.get(id));
            if let Some(event) = listed.find(|event| !event.amended && !may_have_lost_turn(event)) {
                panic!("[restore early] vm {vm} still has {event:?}");
            }
        }
        if *foreign != ForeignMarks::default() {
            self.count("restore beside another's mark");
        }
    }
}
