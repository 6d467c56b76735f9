//! A PodDisruptionBudget, as the controller sees it.

use crate::selector::Selector;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub name: String,
    /// A budget with no selector covers no pod.
    pub selector: Option<Selector>,
    /// `status.disruptionsAllowed`.
    pub allowed: u32,
}

impl Budget {
    /// Whether the budget covers a pod of its namespace that has these labels.
    pub fn covers(&self, labels: &crate::selector::Labels) -> bool {
        self.selector.as_ref().is_some_and(|s| s.matches(labels))
    }
}
