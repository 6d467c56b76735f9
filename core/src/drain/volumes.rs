//! The wait for the stopped pods' disks to be unmounted.
//!
//! `status.volumesInUse` names volumes, not pods. So the wait is for every volume but those of
//! the pods that stay, which are few, and usually have none to look up.

use std::collections::BTreeSet;

use super::view::View;
use super::{Action, Pod, Step};

#[derive(Clone, Debug, Default)]
pub struct Volumes {
    asked: BTreeSet<String>,
}

impl Volumes {
    /// How many volumes are still in use that no `staying` pod accounts for.
    pub fn pending<'a>(
        &mut self,
        step: &mut Step,
        view: &View,
        staying: impl Iterator<Item = &'a Pod>,
    ) -> usize {
        let in_use = view.node.iter().flat_map(|node| &node.volumes_in_use);
        let mut in_use: Vec<_> = in_use.map(|name| name.to_ascii_lowercase()).collect();
        let claims: BTreeSet<_> = staying
            .flat_map(|pod| (pod.claims.iter()).map(|claim| format!("{}/{claim}", pod.namespace)))
            .collect();
        let mut unreadable = 0;
        for claim in claims {
            match view.claims.get(&claim) {
                Some(Some(handle)) => {
                    let suffix = format!("^{}", handle.to_ascii_lowercase());
                    in_use.retain(|name| !name.ends_with(&suffix));
                }
                Some(None) => unreadable += 1,
                None if self.asked.insert(claim.clone()) => step.act(Action::ResolveClaim(claim)),
                None => {}
            }
        }
        // A claim that cannot be looked up is taken to account for one volume.
        in_use.len().saturating_sub(unreadable)
    }
}
