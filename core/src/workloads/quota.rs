//! A ResourceQuota, and whether it has room for one more copy of a pod.

use crate::selector::{Labels, Requirement, Selector};

/// Amounts in thousandths, under a quota's names: `pods`, `requests.cpu` or `limits.memory`.
pub type Resources = Vec<(String, u64)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quota {
    pub name: String,
    /// What is left of each limited resource.
    pub room: Resources,
    /// The quota counts only the pods that are in all of these scopes.
    pub scopes: Vec<QuotaScope>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum QuotaScope {
    BestEffort,
    NotBestEffort,
    /// The scope has the pods with `activeDeadlineSeconds`, which a Deployment's pod cannot have.
    Terminating,
    /// The requirement is about the name of the pod's PriorityClass.
    PriorityClass(Requirement),
    /// Any other scope is taken to include every pod.
    Other,
}

impl Quota {
    /// Whether the quota counts a Deployment's pod that has this usage and PriorityClass.
    pub fn counts(&self, usage: &Resources, priority_class: &str) -> bool {
        let is_best_effort = !usage
            .iter()
            .any(|(name, _)| name.ends_with(".cpu") || name.ends_with(".memory"));
        self.scopes.iter().all(|scope| match scope {
            QuotaScope::BestEffort => is_best_effort,
            QuotaScope::NotBestEffort => !is_best_effort,
            QuotaScope::Terminating => false,
            QuotaScope::PriorityClass(wanted) => {
                let class = (wanted.key.clone(), priority_class.to_owned());
                let labels = Labels::from_iter((!priority_class.is_empty()).then_some(class));
                Selector(vec![wanted.clone()]).matches(&labels)
            }
            QuotaScope::Other => true,
        })
    }

    pub fn has_room_for(&self, usage: &Resources) -> bool {
        self.room
            .iter()
            .all(|(name, room)| amount(usage, name) <= *room)
    }

    /// Sets aside the room for a pod that is about to be created.
    pub fn reserve(&mut self, usage: &Resources) {
        for (name, room) in &mut self.room {
            *room = room.saturating_sub(amount(usage, name));
        }
    }
}

fn amount(usage: &Resources, name: &str) -> u64 {
    let found = usage.iter().find(|(used, _)| used == name);
    found.map_or(0, |(_, amount)| *amount)
}
