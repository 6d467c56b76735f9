//! The wait for the stopped pods' disks to be unmounted.
//!
//! `status.volumesInUse` names volumes, not pods. At first the wait is for every volume except those of
//! the pods that stay, which are few, and usually have none to look up. If a volume outlasts the stopped
//! pods, their claims are looked up too, since it may have been stuck before the notice.

use std::collections::BTreeSet;

use super::item::{Item, ItemKey};
use super::items::Items;
use super::observed::Observed;
use crate::action::{Action, Step};
use crate::pod::{Pod, PodState};

#[derive(Clone, Debug, Default)]
pub struct Volumes {
    /// The claims that have been looked up, as `namespace/name`.
    requested: BTreeSet<String>,
}

impl Volumes {
    /// How many volumes of the stopped pods are still in use.
    pub fn mounted(&mut self, step: &mut Step, items: &Items, seen: &Observed) -> usize {
        // Nothing says what a pod that went unwatched had mounted.
        let any_unwatched = items
            .iter()
            .any(|(key, _)| matches!(key, ItemKey::GonePod(_)));
        // A DaemonSet pod waits for the others' unmounts, so its own volumes count only once it stops.
        let is_leaving = |item: &&Item| !(item.is_daemon_set && item.is_running());
        let leaving: Vec<_> = items
            .values()
            .filter(is_leaving)
            .flat_map(|item| &item.claims)
            .collect();
        if leaving.is_empty() && !any_unwatched {
            return 0;
        }
        let in_use = seen.node.iter().flat_map(|node| &node.volumes_in_use);
        let mut in_use: Vec<_> = in_use.map(|name| name.to_ascii_lowercase()).collect();

        let staying: BTreeSet<_> = seen
            .pods
            .values()
            .filter(|pod| !matches!(pod.state, PodState::Ended { .. }))
            .filter(|pod| {
                !items
                    .get(&ItemKey::Pod(pod.uid.clone()))
                    .as_ref()
                    .is_some_and(is_leaving)
            })
            .flat_map(Pod::full_claims)
            .collect();
        let mut unreadable = 0;
        for claim in &staying {
            match self.look_up(step, seen, claim) {
                Lookup::Found(suffix) => in_use.retain(|name| !name.ends_with(&suffix)),
                Lookup::Failed => unreadable += 1,
                Lookup::Pending => {}
            }
        }
        // A claim that cannot be looked up is taken to account for one volume.
        let unaccounted = in_use.len().saturating_sub(unreadable);
        if unaccounted == 0 || any_unwatched || items.values().any(Item::needs_storage_plugin) {
            return unaccounted;
        }

        let lookups: Vec<_> = leaving
            .iter()
            .map(|claim| self.look_up(step, seen, claim))
            .collect();
        let suffixes: Option<Vec<_>> = lookups.into_iter().map(Lookup::found).collect();
        suffixes.map_or(unaccounted, |suffixes| {
            let is_theirs = |name: &&String| suffixes.iter().any(|suffix| name.ends_with(suffix));
            in_use.iter().filter(is_theirs).count()
        })
    }

    fn look_up(&mut self, step: &mut Step, seen: &Observed, claim: &str) -> Lookup {
        match seen.claims.get(claim) {
            Some(Some(handle)) => Lookup::Found(format!("^{}", handle.to_ascii_lowercase())),
            Some(None) => Lookup::Failed,
            None => {
                if self.requested.insert(claim.into()) {
                    step.act(Action::ResolveClaim(claim.into()));
                }
                Lookup::Pending
            }
        }
    }
}

enum Lookup {
    /// The volume's name in `status.volumesInUse` ends with this.
    Found(String),
    Failed,
    Pending,
}

impl Lookup {
    fn found(self) -> Option<String> {
        match self {
            Self::Found(suffix) => Some(suffix),
            Self::Failed | Self::Pending => None,
        }
    }
}
