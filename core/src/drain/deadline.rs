//! Which warning's deadline a drain works to when there are several, and which pods it covers.

use std::time::Duration;

use super::pdb_override::PdbOverride;
use super::window::{START_ALL_PHASES_BEFORE, Window};
use crate::config::Settings;
use crate::pod::Pod;
use crate::selector::Selector;
use crate::time::{Alarm, Moment};
use crate::warning::ActiveWarning;

/// A notice that grew past its size limit could not be read back.
const MAX_EVENT_IDS: usize = 32;

/// What the active warnings together ask of a drain.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// The warning whose deadline counts.
    pub earliest: ActiveWarning,
    pub window: Window,
    pub scope: Scope,
    pub pdb_override: PdbOverride,
    /// When the drain is judged, whatever is still running.
    pub verdict_at: Moment,
    pub event_ids: Vec<String>,
}

/// What a drain stops.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Everything,
    /// Only the pods that match one of these selectors, and no units or commands.
    Pods(Vec<Selector>),
}

impl Scope {
    fn of(warnings: &[ActiveWarning], settings: &Settings) -> Self {
        let selector = |w: &ActiveWarning| settings.events.policy(w.reason).selector.clone();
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

    fn adds_to(&self, before: &Self) -> bool {
        match (self, before) {
            (_, Self::Everything) => false,
            (Self::Everything, _) => true,
            (Self::Pods(now), Self::Pods(before)) => now.iter().any(|s| !before.contains(s)),
        }
    }
}

/// How new terms differ from the ones before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Revision {
    /// The drain covers pods or tasks that it did not cover before.
    pub wider: bool,
    /// The last warning's time was spent, and another brings more.
    pub more_time: bool,
    pub new_deadline: bool,
}

impl Terms {
    /// The terms of a drain that has not been planned yet: no time, and nothing to stop.
    pub fn empty(first: &ActiveWarning, start: Moment) -> Self {
        Self {
            earliest: first.clone(),
            window: Window {
                start,
                stop_by: start,
            },
            scope: Scope::Pods(Vec::new()),
            pdb_override: PdbOverride::default(),
            verdict_at: Moment(0),
            event_ids: Vec::new(),
        }
    }

    /// Fits the terms to the warnings that are active now.
    pub fn revise(
        &mut self,
        alarm: &mut Alarm,
        warnings: &[ActiveWarning],
        settings: &Settings,
    ) -> Revision {
        let now = alarm.now();
        let verdict_at = |warning: &ActiveWarning| verdict_at(warning, settings.margin);
        // A warning that has had its time gives way, since a Freeze stays listed for minutes.
        let open: Vec<_> = warnings
            .iter()
            .filter(|warning| !alarm.reached(verdict_at(warning)))
            .collect();
        let soonest = open.iter().copied().min_by_key(|w| w.deadline.mono);
        let Some(earliest) = soonest.or(warnings.iter().max_by_key(|w| verdict_at(w))) else {
            return Revision::default();
        };

        let scope = Scope::of(warnings, settings);
        let another_warning =
            earliest.source != self.earliest.source || earliest.event_id != self.earliest.event_id;
        let revision = Revision {
            wider: scope.adds_to(&self.scope),
            more_time: another_warning && self.verdict_at <= now && now < verdict_at(earliest),
            new_deadline: another_warning || earliest.deadline != self.earliest.deadline,
        };
        let start = if revision.wider || revision.more_time {
            now
        } else {
            self.window.start
        };
        let window = |warning: &ActiveWarning| Window {
            start,
            stop_by: warning.deadline.mono - settings.margin,
        };
        let in_force = open.into_iter().chain([earliest]);
        let event_ids = warnings.iter().filter_map(|w| w.event_id.clone());
        *self = Self {
            earliest: earliest.clone(),
            window: window(earliest),
            scope,
            pdb_override: PdbOverride::new(in_force.map(|w| (w, window(w))), settings),
            verdict_at: verdict_at(earliest),
            event_ids: event_ids.take(MAX_EVENT_IDS).collect(),
        };
        revision
    }
}

/// A warning that came too late for any phases still gives its pods time to stop before the verdict.
fn verdict_at(warning: &ActiveWarning, margin: Duration) -> Moment {
    (warning.deadline.mono - margin).max(warning.since + START_ALL_PHASES_BEFORE)
}
