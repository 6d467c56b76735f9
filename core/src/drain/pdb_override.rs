//! When a PodDisruptionBudget is overridden: a pod that cannot be evicted is deleted at the last
//! moment that still leaves it a clean stop.

use std::time::Duration;

use super::grace::Grace;
use super::scope::Scope;
use super::window::Window;
use super::wishes::{Replacement, Wishes};
use crate::config::{Budgets, Settings};
use crate::pod::Pod;
use crate::time::Moment;
use crate::warning::ActiveWarning;

/// After a replacement has become Ready, the budget's status gets this long to count it. A busy
/// controller manager needs more than 3 s.
const BUDGET_CATCHES_UP: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PdbOverride {
    /// The pods and the window of each warning that allows an override.
    allowed: Vec<(Scope, Window)>,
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
        let allowed = warnings
            .filter(|(warning, _)| allows(warning))
            .map(|(warning, window)| (Scope::of(std::slice::from_ref(warning), settings), window))
            .collect();
        Self { allowed }
    }

    /// When the pod is deleted, if it has not been evicted by then. `None` means that its budget is never overridden.
    ///
    /// While a replacement is starting the budget will soon allow the eviction, so the delete comes later.
    pub fn delete_at(&self, pod: &Pod, wishes: Option<&Wishes>) -> Option<Moment> {
        let moment = |window: Window| {
            let usual = Grace::of_pod(pod).override_time(window);
            let Some(wishes) = wishes else { return usual };
            let latest = wishes.stop_time.budget_holds_until(window);
            match wishes.replacement {
                Replacement::None => usual,
                Replacement::Starting => usual.max(latest),
                Replacement::Settled(at) => usual.max(latest.min(at + BUDGET_CATCHES_UP)),
            }
        };
        self.allowed
            .iter()
            .filter(|(scope, _)| scope.covers(pod))
            .map(|(_, window)| moment(*window))
            .min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Reason, Source};

    fn delete_at(source: Source, reason: Reason, grace: u64) -> Option<Moment> {
        let warning = ActiveWarning {
            source,
            reason,
            ..ActiveWarning::preempt()
        };
        let pod = Pod {
            grace: Duration::from_secs(grace),
            ..Pod::default()
        };
        let warnings = [(&warning, Window::of(28))].into_iter();
        PdbOverride::new(warnings, &Settings::default()).delete_at(&pod, None)
    }

    #[test]
    fn a_pod_is_deleted_in_time_for_its_grace_but_not_in_the_first_quarter() {
        assert_eq!(
            delete_at(Source::Imds, Reason::SpotEviction, 10),
            Some(Moment(15_000))
        );
        assert_eq!(
            delete_at(Source::Imds, Reason::SpotEviction, 60),
            Some(Moment(7000))
        );
    }

    #[test]
    fn a_rehearsal_and_a_freeze_respect_budgets() {
        assert_eq!(delete_at(Source::Rehearsal, Reason::SpotEviction, 10), None);
        assert_eq!(delete_at(Source::Imds, Reason::Freeze, 10), None);
    }
}
