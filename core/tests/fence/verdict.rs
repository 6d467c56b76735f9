//! Judges what the replicas do against the truth.

use std::collections::BTreeMap;

use lastcall_core::fence::{FENCES_A_MINUTE, Power, known_vm};
use lastcall_core::protocol::{Edit, Fence, Node, OUT_OF_SERVICE};

use crate::MINUTE;
use crate::cluster::providers_taint;
use crate::world::World;

#[derive(Default)]
pub struct Verdict {
    /// When each fence was begun.
    pub fences: Vec<u64>,
    pub records: Vec<Fence>,
    /// When each of the cloud's token buckets is full again. `None` is the one that all VMs share.
    buckets: BTreeMap<Option<usize>, u64>,
    /// No answer so far has been stale.
    pub is_cloud_current: bool,
}

impl World {
    /// Called as a write that takes something from the node comes into force.
    pub fn check_is_off(&self, index: usize, what: &str) {
        let Some(boot) = self.machines[index].boot(self.time) else {
            return;
        };
        // A stale answer can hide a new boot. That does no harm until the boot has pods.
        let has_writers = self.cluster.nodes[index].has_writers(self.time, boot);
        assert!(
            !has_writers && !self.verdict.is_cloud_current,
            "at {} ms: {what} on node-{index}, while {boot:?} runs",
            self.time
        );
    }

    pub fn check_edit(&self, index: usize, node: &Node, edit: &Edit) {
        let Some(taints) = &edit.taints else { return };
        if taints.iter().any(|taint| !node.taints.contains(taint)) {
            self.check_is_off(index, "a taint");
            assert!(!node.ready && node.volumes_in_use.is_empty());
        }
        let theirs = providers_taint();
        assert_eq!(node.taints.contains(&theirs), taints.contains(&theirs));
        if taints.len() < node.taints.len() {
            assert!(node.ready && node.fence.get().is_some_and(|f| f.boot_id != node.boot_id));
        }
    }

    /// Once the faults have ended, each dead VM that was known is cleared, and no live one has a fence.
    pub fn check_settled(&self) {
        for (state, machine) in self.cluster.nodes.iter().zip(&self.machines) {
            let Some(node) = &state.node else { continue };
            if machine.boot(self.time).is_some() {
                assert!(node.fence.is_absent(), "{node:?}");
                assert!(!node.has_taint(OUT_OF_SERVICE) && known_vm(node).is_some());
            } else if let Some(known) = known_vm(node)
                && (machine.report(self.time))
                    .is_none_or(|vm| vm.id == known.id && vm.power != Power::Running)
            {
                let is_cleared = node.fence.get().is_some_and(|f| f.cleared.is_some());
                assert!(is_cleared && state.pods.is_empty(), "{node:?}");
            }
        }
    }
}

impl Verdict {
    pub fn fence_begun(&mut self, time: u64) {
        self.fences.push(time);
        // A write takes effect a little after it was decided.
        let recent = self.fences.iter().filter(|at| **at + MINUTE - 5000 > time);
        assert!(recent.count() <= FENCES_A_MINUTE);
    }

    /// Each VM allows 36 reads and then 12 a minute. All together get 250, and then 25 a second.
    pub fn read(&mut self, time: u64, index: usize) {
        for (key, burst, refill) in [(Some(index), 36, 5000), (None, 250, 40)] {
            let full_at = self.buckets.entry(key).or_default();
            *full_at = time.max(*full_at) + refill;
            assert!(*full_at - time <= burst * refill, "too many reads: {key:?}");
        }
    }

    /// A new leader does not know what the last one has spent, and may be throttled once.
    pub fn new_leader(&mut self) {
        self.buckets.clear();
    }
}
