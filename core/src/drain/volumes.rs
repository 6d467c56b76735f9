//! The wait for the stopped pods' disks to be unmounted.
//!
//! `status.volumesInUse` names volumes, not pods. So the wait is for every volume except those of
//! the pods that stay, which are few, and usually have none to look up.

use std::collections::BTreeSet;

use super::item::ItemKey;
use super::items::Items;
use super::observed::Observed;
use crate::action::{Action, Step};
use crate::pod::PodState;

#[derive(Clone, Debug, Default)]
pub struct Volumes {
    /// The claims that have been looked up, as `namespace/name`.
    requested: BTreeSet<String>,
}

impl Volumes {
    /// How many volumes are still in use that no staying pod accounts for.
    pub fn mounted(&mut self, step: &mut Step, items: &Items, seen: &Observed) -> usize {
        // Nothing says what a pod that went unwatched had mounted.
        let any_volume = items
            .iter()
            .any(|(key, item)| item.grace.has_volume() || matches!(key, ItemKey::GonePod(_)));
        if !any_volume {
            return 0;
        }
        let in_use = seen.node.iter().flat_map(|node| &node.volumes_in_use);
        let mut in_use: Vec<_> = in_use.map(|name| name.to_ascii_lowercase()).collect();
        let staying_claims: BTreeSet<_> = seen
            .pods
            .values()
            .filter(|pod| pod.state == PodState::Running && !items.has_pod(pod))
            .flat_map(|pod| pod.claims.iter().map(|c| format!("{}/{c}", pod.namespace)))
            .collect();
        let mut unreadable = 0;
        for claim in staying_claims {
            match seen.claims.get(&claim) {
                Some(Some(handle)) => {
                    let suffix = format!("^{}", handle.to_ascii_lowercase());
                    in_use.retain(|name| !name.ends_with(&suffix));
                }
                Some(None) => unreadable += 1,
                None if self.requested.insert(claim.clone()) => {
                    step.act(Action::ResolveClaim(claim));
                }
                None => {}
            }
        }
        // A claim that cannot be looked up is taken to account for one volume.
        in_use.len().saturating_sub(unreadable)
    }
}
