//! Finds when one workload has made up for the pods that it had on the node.

use super::scene::Scene;
use crate::time::Moment;
use crate::workloads::{Workload, WorkloadId, WorkloadKind, WorkloadPod};

#[derive(Default)]
pub(super) struct Recovery {
    /// How many of its pods were on the node.
    pub lost: usize,
    /// How many Ready pods it had on other nodes when it was first seen.
    elsewhere: Option<usize>,
    was_short: bool,
    pub whole_since: Option<Moment>,
}

impl Recovery {
    /// A replica that was broken before the notice is not waited for, nor one that is scaled away.
    pub fn sample(
        &mut self,
        now: Moment,
        node: &str,
        workload: &Workload,
        ready: &[&WorkloadPod],
        scene: &Scene,
    ) {
        let elsewhere = || ready.iter().filter(|pod| pod.node != *node).count();
        let before = *self.elsewhere.get_or_insert_with(elsewhere) + self.lost;
        let safe = ready.iter().filter(|pod| scene.is_safe(pod)).count();
        let is_whole = safe >= before.min(workload.replicas as usize);
        self.was_short |= !is_whole;
        self.whole_since = is_whole.then(|| self.whole_since.unwrap_or(now));
    }

    pub fn was_seen_short(&self) -> bool {
        self.was_short
    }

    pub fn was_seen(&self) -> bool {
        self.elsewhere.is_some()
    }
}

/// The workloads that would give a pod this `namespace/name`. A pod that stops at once can be gone
/// before it is listed, and then its name is all that is left.
pub(super) fn possible_owners(pod: &str) -> Vec<WorkloadId> {
    let parts = pod.split_once('/').and_then(|(namespace, name)| {
        let (rest, suffix) = name.rsplit_once('-')?;
        Some((namespace, rest, suffix))
    });
    let Some((namespace, rest, suffix)) = parts else {
        return Vec::new();
    };
    let stateful_set = suffix.parse::<u32>().is_ok().then_some(rest);
    let deployment = rest.rsplit_once('-').filter(|_| suffix.len() == 5);
    let owners = [
        (WorkloadKind::StatefulSet, stateful_set),
        (WorkloadKind::Deployment, deployment.map(|(name, _)| name)),
    ];
    let id = |(kind, name): (_, Option<&str>)| {
        Some(WorkloadId {
            namespace: namespace.into(),
            kind,
            name: name?.into(),
        })
    };
    owners.into_iter().filter_map(id).collect()
}
