//! Keeps a drain from evicting a workload again and again when its replacements return to this node.

use std::collections::BTreeSet;

use crate::pod::Pod;

#[derive(Clone, Debug, Default)]
pub struct LoopGuard {
    /// The UIDs of the controllers whose further pods are left alone.
    stopped_once: BTreeSet<String>,
}

impl LoopGuard {
    pub fn on_evicted(&mut self, pod: &Pod) {
        if pod.ignores_cordon {
            self.stopped_once.extend(pod.owner.clone());
        }
    }

    /// Whether this new pod replaces one that the drain has already stopped.
    pub fn came_back(&self, pod: &Pod) -> bool {
        let owner = pod.owner.as_ref();
        owner.is_some_and(|owner| self.stopped_once.contains(owner))
    }

    /// What goes in the notice, for the next agent.
    pub fn saved(&self) -> Vec<String> {
        self.stopped_once.iter().cloned().collect()
    }

    pub fn resume(&mut self, saved: &[String]) {
        self.stopped_once.extend(saved.iter().cloned());
    }
}
