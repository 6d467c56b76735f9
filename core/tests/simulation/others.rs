//! What people and rival drainers do to a Node.

use lastcall_core::protocol::{self, DRAINING, Marks, Node, Notice, Reason, Source, Stored, Taint};

use crate::world::{World, wall};

/// The value of every label and taint that is not lastcall's.
pub const THEIRS: &str = "theirs";
/// The taints by which another tool says that it needs the node to stay cordoned.
const RIVAL_TAINTS: [&str; 2] = [
    "ToBeDeletedByClusterAutoscaler",
    "node.kubernetes.io/out-of-service",
];

/// The marks that a person or a rival drainer has on a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ForeignMarks {
    /// The Node was schedulable until they cordoned it. A cordon on top of lastcall's changes
    /// nothing on the Node, and so does not count.
    pub cordon: bool,
    pub labels: Vec<&'static str>,
    pub taints: Vec<&'static str>,
}

impl ForeignMarks {
    pub fn has_rival_taint(&self) -> bool {
        self.taints.iter().any(|key| RIVAL_TAINTS.contains(key))
    }
}

impl World {
    pub fn cordon(&mut self, vm: usize) {
        let node = self.vms[vm].node.as_ref();
        if node.is_some_and(|node| !node.unschedulable && !lists_cordon(node)) {
            self.vms[vm].foreign.cordon = true;
            self.change_node(vm, |node| node.unschedulable = true);
        }
    }

    pub fn label(&mut self, vm: usize) {
        let key = self.pick(&[DRAINING, "extra"]);
        if self.vms[vm].node.is_some() {
            self.vms[vm].foreign.labels.push(key);
            self.change_node(vm, |node| {
                node.labels.insert(key.into(), THEIRS.into());
                node.own_marks.labels.remove(key);
            });
            self.adopt_unmarked_taint(vm);
        }
    }

    /// Adds a rival drainer's taint, often with a cordon, or a person's taint with lastcall's key.
    pub fn taint(&mut self, vm: usize) {
        let key = self.pick(&[RIVAL_TAINTS[0], RIVAL_TAINTS[0], RIVAL_TAINTS[1], DRAINING]);
        let Some(node) = &self.vms[vm].node else {
            return;
        };
        let is_listed = key == DRAINING && node.notice.get().is_some_and(|n| n.added.taint);
        if node.has_taint(key) || is_listed {
            return;
        }
        self.vms[vm].foreign.taints.push(key);
        self.change_node(vm, |node| {
            node.taints.push(Taint {
                key: key.into(),
                value: THEIRS.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        });
        if key != DRAINING && self.rng.bool() {
            self.cordon(vm);
        }
    }

    /// The others remove their own marks, and leave lastcall's cordon where it is.
    pub fn withdraw(&mut self, vm: usize) {
        let foreign = std::mem::take(&mut self.vms[vm].foreign);
        if foreign == ForeignMarks::default() {
            return;
        }
        let node = self.change_node(vm, |node| {
            node.unschedulable &= !foreign.cordon;
            node.labels.retain(|_, value| value != THEIRS);
            node.taints.retain(|taint| taint.value != THEIRS);
        });
        if foreign.has_rival_taint() && node.is_some_and(|node| node.unschedulable) {
            self.count("rival left lastcall's cordon");
        }
    }

    /// A person uncordons the node, whoever cordoned it.
    pub fn uncordon(&mut self, vm: usize) {
        self.vms[vm].foreign.cordon = false;
        self.change_node(vm, |node| {
            node.unschedulable = false;
            node.own_marks.cordon = false;
        });
    }

    /// A person runs `lastcall restore`, or on a plain VM deletes the state file.
    pub fn restore_by_hand(&mut self, vm: usize) {
        if self.vms[vm].is_plain() {
            self.vms[vm].restored_by_hand = true;
            self.delete_state_file(vm);
        } else if let Some(edit) = self.vms[vm].node.as_ref().and_then(protocol::restore) {
            self.vms[vm].restored_by_hand = true;
            let _ = self.edit_node(vm, &edit);
        }
    }

    /// A person removes the annotation with kubectl, and leaves the marks.
    pub fn remove_notice(&mut self, vm: usize) {
        let node = self.vms[vm].node.as_ref();
        if node.is_some_and(|node| !node.notice.is_absent()) {
            self.count("notice removed by hand");
            self.vms[vm].restored_by_hand = true;
            self.change_node(vm, |node| node.notice = Stored::Absent);
            self.adopt_unmarked_taint(vm);
        }
    }

    /// Without a notice, only lastcall's label shows that the taint beside it is lastcall's. A person
    /// who has removed both has made the taint their own.
    fn adopt_unmarked_taint(&mut self, vm: usize) {
        let Some(node) = &self.vms[vm].node else {
            return;
        };
        let is_ours = |taint: &Taint| taint.value != THEIRS;
        let has_no_proof = node.notice.is_absent() && !node.own_marks.labels.contains_key(DRAINING);
        if has_no_proof && node.taints.iter().any(is_ours) {
            self.vms[vm].foreign.taints.push(DRAINING);
            self.change_node(vm, |node| {
                for taint in &mut node.taints {
                    taint.value = THEIRS.into();
                }
            });
        }
    }

    /// A person runs `lastcall rehearse` on a laptop, and then shuts the laptop.
    pub fn rehearse(&mut self, vm: usize) {
        let Some(node) = self.vms[vm].node.as_ref().filter(|n| n.notice.is_absent()) else {
            return;
        };
        let id = protocol::new_id(&mut self.rng);
        let deadline = wall(self.now + 15_000);
        let mut notice = Notice::new(id, Source::Rehearsal, Reason::SpotEviction, deadline);
        notice.expires = Some(wall(self.now + 25_000));
        if let Some(edit) = protocol::mark(node, notice, &Marks::default()) {
            let _ = self.edit_node(vm, &edit);
        }
    }
}

fn lists_cordon(node: &Node) -> bool {
    node.notice.get().is_some_and(|notice| notice.added.cordon)
}
