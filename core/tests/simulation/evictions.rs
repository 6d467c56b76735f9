//! The record of the evictions that agents have sent, which several invariants consult.

use std::collections::{BTreeMap, BTreeSet};

use lastcall_core::pod::Pod;

use crate::world::World;

/// What one agent process has done during its present drain.
#[derive(Default)]
pub struct SentInDrain {
    /// The UIDs of the pods that it has tried to evict.
    pub evicted: BTreeSet<String>,
    /// How many pods it has tried to evict of each replica: the first, and its replacements.
    pub per_replica: BTreeMap<u64, usize>,
    /// The UIDs of the pods that may have an eviction in flight which a later one has superseded,
    /// because it was resent or belongs to an earlier drain.
    pub superseded: BTreeSet<String>,
    /// The agent has seen its Node cordoned, or gone.
    pub has_seen_cordon: bool,
    /// How often it has seen the cordon lifted, and whether it last saw it in place.
    pub cordons_lifted: usize,
    saw_cordon_last: bool,
    pub has_begun: bool,
}

/// What has happened to the evictions on one node, over the whole run.
#[derive(Default)]
pub struct EvictionHistory {
    /// The UIDs of the pods whose eviction a budget has refused.
    pub refused: BTreeSet<String>,
    /// The id of the drain that last tried to stop each pod with a volume, by the volume's handle.
    pub drain_of_volume: BTreeMap<String, String>,
    by_owner: BTreeMap<Option<String>, Owner>,
    /// For each owner, the pods that an agent knew of when it died just before an eviction.
    known_when_cut_off: BTreeMap<Option<String>, BTreeSet<String>>,
}

#[derive(Default)]
struct Owner {
    /// The pods that the agent knew of when it first tried to evict one of this owner's.
    known_at_first: BTreeSet<String>,
    evicted: BTreeSet<String>,
}

impl EvictionHistory {
    /// Whether a drain may leave `pod` running, because its workload keeps coming back.
    pub fn came_back(&self, pod: &Pod) -> bool {
        let known = self.known_when_cut_off.get(&pod.owner);
        if pod.ignores_cordon && known.is_some_and(|known| !known.contains(&pod.uid)) {
            return true;
        }
        self.by_owner.get(&pod.owner).is_some_and(|owner| {
            let has_had_its_stops = pod.ignores_cordon || owner.evicted.len() >= 2;
            has_had_its_stops && !owner.known_at_first.contains(&pod.uid)
        })
    }

    /// Whether `pod` arrived after an agent had tried to evict another of its workload.
    pub fn is_newcomer(&self, pod: &Pod) -> bool {
        let owner = self.by_owner.get(&pod.owner);
        owner.is_some_and(|owner| !owner.known_at_first.contains(&pod.uid))
    }
}

impl World {
    pub fn note_eviction(&mut self, vm: usize, uid: &str) {
        let this = &mut self.vms[vm];
        let placed = this.pod(uid).clone();
        let agent = this.agent.as_mut().unwrap();
        let is_first = agent.sent.evicted.insert(uid.into());
        if is_first {
            *agent.sent.per_replica.entry(placed.replica).or_default() += 1;
        }
        let history = &mut this.evictions;
        let owner = history.by_owner.entry(placed.pod.owner.clone());
        let owner = owner.or_insert_with(|| Owner {
            known_at_first: agent.told.pods.clone(),
            evicted: BTreeSet::new(),
        });
        owner.evicted.insert(uid.into());
    }

    pub fn note_eviction_cut_off(&mut self, vm: usize, uid: &str) {
        let this = &mut self.vms[vm];
        let known = this.agent.as_ref().unwrap().told.pods.clone();
        let owner = this.pod(uid).pod.owner.clone();
        let history = &mut this.evictions;
        history.known_when_cut_off.entry(owner).or_insert(known);
    }

    pub fn note_volumes_at_stake(&mut self, vm: usize, uid: &str) {
        let this = &mut self.vms[vm];
        for handle in this.pod(uid).pod.claims.clone() {
            let id = this.agent.as_ref().unwrap().machine.notice().unwrap().id;
            this.evictions.drain_of_volume.insert(handle, id);
        }
    }

    /// Follows the start and the end of the agent's drain.
    pub fn note_poll(&mut self, vm: usize) {
        let agent = self.vms[vm].agent.as_mut().unwrap();
        if agent.machine.deadline().is_some() {
            agent.sent.has_begun = true;
            let sees_cordon = agent.sees_cordon();
            agent.sent.has_seen_cordon |= sees_cordon;
            let saw_cordon = std::mem::replace(&mut agent.sent.saw_cordon_last, sees_cordon);
            agent.sent.cordons_lifted += usize::from(saw_cordon && !sees_cordon);
        } else if agent.sent.has_begun {
            agent.sent = SentInDrain {
                superseded: agent.in_flight.iter().map(|r| r.uid.clone()).collect(),
                ..SentInDrain::default()
            };
        }
    }
}
