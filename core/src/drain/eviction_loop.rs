//! Keeps a drain from evicting a workload again and again when its replacements return to this node.
//!
//! A workload that is known to ignore the cordon is stopped once. Any other may only have been quicker
//! than the cordon, so its replacement is evicted too, once the cordon is there. If it then comes back
//! again, it is left alone, whatever the reason, unless someone had lifted the cordon meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::exemptions::Exemption;
use crate::pod::Pod;
use crate::time::Moment;

/// New pods are taken on at no more than this many different moments after the first eviction. That
/// ends a loop in which nothing links one pod to the next, such as a new Job each time.
const MAX_WAVES: u32 = 16;

#[derive(Clone, Debug, Default)]
pub struct LoopGuard {
    /// The workloads that have had a pod evicted.
    evicted: BTreeSet<String>,
    /// The UIDs of the pods that the drain has taken on. It lets go of some if its scope narrows.
    taken_on: BTreeSet<String>,
    /// The workload of each running pod that the drain has let go of, by the pod's UID.
    let_go: BTreeMap<String, String>,
    /// The UIDs of the pods that arrived after their workload's first eviction.
    replacements: BTreeSet<String>,
    /// The workloads whose further pods are left alone.
    stopped_once: BTreeSet<String>,
    /// Those of them that are known to ignore the cordon.
    pinned: BTreeSet<String>,
    was_cordoned: bool,
    waves: u32,
    last_wave: Option<Moment>,
}

impl LoopGuard {
    /// Why a new, running pod is not taken on at `now`, if it is not.
    pub fn exemption(&self, now: Moment, pod: &Pod, is_cordoned: bool) -> Option<Exemption> {
        let workload = workload_of(pod);
        if self.taken_on.contains(&pod.uid) {
            None
        } else if self.stopped_once.contains(&workload) {
            Some(Exemption::CameBack)
        } else if self.evicted.contains(&workload) && !is_cordoned {
            Some(Exemption::AwaitsCordon)
        } else if self.waves >= MAX_WAVES && self.last_wave != Some(now) {
            Some(Exemption::KeepsArriving)
        } else {
            None
        }
    }

    /// A pod that gets in while the cordon is lifted does not show that its workload ignores cordons.
    pub fn follow_cordon(&mut self, is_cordoned: bool) {
        if std::mem::replace(&mut self.was_cordoned, is_cordoned) && !is_cordoned {
            self.replacements.clear();
            let mut pardoned = self
                .stopped_once
                .extract_if(.., |it| !self.pinned.contains(it))
                .collect();
            self.evicted.append(&mut pardoned);
        }
    }

    pub fn on_taken_on(&mut self, now: Moment, pod: &Pod) {
        self.let_go.remove(&pod.uid);
        if !self.taken_on.insert(pod.uid.clone()) {
            return;
        }
        if !self.evicted.is_empty() && self.last_wave.replace(now) != Some(now) {
            self.waves += 1;
        }
        if self.evicted.contains(&workload_of(pod)) {
            self.replacements.insert(pod.uid.clone());
        }
    }

    pub fn on_evicted(&mut self, pod: &Pod) {
        let workload = workload_of(pod);
        self.pinned
            .extend(pod.ignores_cordon.then(|| workload.clone()));
        if pod.ignores_cordon || self.replacements.contains(&pod.uid) {
            self.stopped_once.insert(workload.clone());
        }
        self.evicted.insert(workload);
    }

    pub fn on_let_go(&mut self, pod: &Pod) {
        self.let_go.insert(pod.uid.clone(), workload_of(pod));
    }

    /// What goes in the notice, for the next agent. The notice does not list a pod that the drain has
    /// let go of, so its workload is left out too, or the pod would pass for its own replacement.
    pub fn saved(&self) -> Vec<String> {
        let unfinished: BTreeSet<_> = self.let_go.values().collect();
        let finished = self.stopped_once.iter().filter(|w| !unfinished.contains(w));
        finished.cloned().collect()
    }

    pub fn resume(&mut self, saved: &[String]) {
        self.stopped_once.extend(saved.iter().cloned());
    }
}

/// The UID of the pod's controller. Whatever recreates a pod with no owner usually gives it the same
/// labels, or else the same name, so a hash of those stands in.
fn workload_of(pod: &Pod) -> String {
    pod.owner.clone().unwrap_or_else(|| {
        let name = pod.labels.is_empty().then_some(&pod.name);
        let mut hasher = DefaultHasher::new();
        (&pod.namespace, &pod.labels, name).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    })
}
