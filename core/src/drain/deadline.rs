//! Which warning's deadline a drain works to when there are several.

use std::time::Duration;

use super::grace::Grace;
use super::max_hold::MaxHold;
use super::pdb_override::PdbOverride;
use super::scope::Scope;
use super::window::{LONG_NOTICE, START_ALL_PHASES_BEFORE, Window};
use crate::config::Settings;
use crate::pod::Pod;
use crate::protocol::Reason;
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
    pub max_hold: MaxHold,
    /// The Freezes that overlap a warning which ends the VM.
    freezes: Vec<(Scope, Window)>,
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
                margin: Duration::ZERO,
            },
            scope: Scope::Pods(Vec::new()),
            pdb_override: PdbOverride::default(),
            verdict_at: Moment(0),
            event_ids: Vec::new(),
            max_hold: MaxHold::default(),
            freezes: Vec::new(),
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
        // A Freeze sets the drain's deadline only while no warning ends the VM.
        let rank = |w: &&ActiveWarning| (!w.reason.ends_the_vm(), w.deadline.mono);
        let soonest = open.iter().copied().min_by_key(rank);
        let Some(earliest) = soonest.or(warnings.iter().max_by_key(|w| verdict_at(w))) else {
            return Revision::default();
        };

        let scope = Scope::of(warnings, settings);
        let another_warning =
            earliest.source != self.earliest.source || earliest.event_id != self.earliest.event_id;
        // The time that was spent on an advisory must not count against the phases and the holds.
        let follows_advisory = self.is_advisory() && earliest.reason != Reason::Rebalance;
        let revision = Revision {
            wider: scope.adds_to(&self.scope) || follows_advisory,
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
            margin: settings.margin,
        };
        let freezes = open
            .iter()
            .filter(|w| earliest.reason.ends_the_vm() && !w.reason.ends_the_vm())
            .map(|w| (Scope::of(std::slice::from_ref(w), settings), window(w)))
            .collect();
        let in_force = open.into_iter().chain([earliest]);
        let event_ids = warnings.iter().filter_map(|w| w.event_id.clone());
        *self = Self {
            earliest: earliest.clone(),
            window: window(earliest),
            scope,
            pdb_override: PdbOverride::new(in_force.map(|w| (w, window(w))), settings),
            verdict_at: verdict_at(earliest),
            event_ids: event_ids.take(MAX_EVENT_IDS).collect(),
            max_hold: MaxHold::new(warnings, settings),
            freezes,
        };
        revision
    }

    /// By when paced workloads should have moved, if there is time for pacing at all.
    pub fn pace_until(&self) -> Option<Moment> {
        let window = self.window;
        let given = window.stop_by.since(window.start.max(self.earliest.since));
        let longest = self.max_hold.longest();
        (given >= LONG_NOTICE && !longest.is_zero())
            .then(|| window.halfway().min(window.start + longest))
    }

    /// Whether the VM is only at risk. No pod then has a last moment.
    pub fn is_advisory(&self) -> bool {
        self.earliest.reason == Reason::Rebalance
    }

    /// The grace period for a request that is sent at `now`. A Freeze never cuts it.
    pub fn granted(&self, grace: Grace, now: Moment) -> Duration {
        if self.earliest.reason.ends_the_vm() {
            grace.granted(self.window, now)
        } else {
            grace.own()
        }
    }

    /// When a pod has to go, whatever its phase, to have stopped before a Freeze that selects it.
    pub fn due_for_freeze(&self, pod: &Pod, grace: Grace) -> Option<Moment> {
        let selecting = self.freezes.iter().filter(|(scope, _)| scope.covers(pod));
        selecting
            .map(|(_, window)| grace.last_moment(*window))
            .min()
    }
}

/// A warning that came too late for any phases still gives its pods time to stop before the verdict.
fn verdict_at(warning: &ActiveWarning, margin: Duration) -> Moment {
    (warning.deadline.mono - margin).max(warning.since + START_ALL_PHASES_BEFORE)
}
