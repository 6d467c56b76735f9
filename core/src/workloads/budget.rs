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
