//! Which pods and tasks a warning's drain covers: everything, or what its `selector` chooses.

use crate::config::{EventAction, Settings};
use crate::pod::Pod;
use crate::selector::Selector;
use crate::warning::ActiveWarning;

/// What a drain stops.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Everything,
    /// Only the pods that match one of these selectors, and no units or commands.
    Pods(Vec<Selector>),
}

impl Scope {
    /// What these warnings cover between them.
    pub fn of(warnings: &[ActiveWarning], settings: &Settings) -> Self {
        let selector = |warning: &ActiveWarning| {
            let policy = settings.events.policy(warning.reason);
            // Preparing stops no unit and runs no command, so it covers every pod and nothing else.
            let every_pod = (policy.action == EventAction::Prepare).then(|| Selector(Vec::new()));
            policy.selector.clone().or(every_pod)
        };
        let selectors: Option<Vec<_>> = warnings.iter().map(selector).collect();
        selectors.map_or(Self::Everything, Self::Pods)
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        match self {
            Self::Everything => true,
            Self::Pods(selectors) => selectors.iter().any(|s| s.matches(&pod.labels)),
        }
    }

    pub fn covers_tasks(&self) -> bool {
        *self == Self::Everything
    }

    pub fn adds_to(&self, before: &Self) -> bool {
        match (self, before) {
            (_, Self::Everything) => false,
            (Self::Everything, _) => true,
            (Self::Pods(now), Self::Pods(before)) => now.iter().any(|s| !before.contains(s)),
        }
    }
}
