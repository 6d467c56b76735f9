//! When a PodDisruptionBudget is overridden: a pod that cannot be evicted is deleted at the last
//! moment that still leaves it a clean stop.

use std::time::Duration;

use super::grace::Grace;
use super::window::Window;
use crate::config::{Budgets, Settings};
use crate::time::Moment;
use crate::warning::ActiveWarning;

/// The time for a delete to reach the kubelet, and for its result to come back.
const DELETE_SLACK: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PdbOverride {
    /// The shortest window among the warnings that allow an override. Without one, budgets hold.
    window: Option<Window>,
}

impl PdbOverride {
    /// A simulation or a rehearsal never overrides a budget, since the VM is not really going.
    pub fn new<'a>(
        warnings: impl Iterator<Item = (&'a ActiveWarning, Window)>,
        settings: &Settings,
    ) -> Self {
        let allows = |warning: &ActiveWarning| {
            let policy = settings.events.policy(warning.reason);
            policy.disruption_budgets == Budgets::OverrideAtDeadline
                && !warning.source.is_synthetic()
        };
        let windows = warnings.filter_map(|(warning, window)| allows(warning).then_some(window));
        Self {
            window: windows.min_by_key(|window| window.stop_by),
        }
    }

    /// When a pod with this grace period is deleted, if it has not been evicted by then. Even a pod
    /// whose grace can never fit gives its budget the first quarter of the window.
    pub fn delete_at(&self, grace: Grace) -> Option<Moment> {
        let window = self.window?;
        let first_quarter = window.start + window.length() / 4;
        Some(grace.last_moment(window, DELETE_SLACK).max(first_quarter))
    }
}
