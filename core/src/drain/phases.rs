//! When each phase starts, and when it hands over to the next.
//!
//! Phases decide when a pod is evicted, never when it is killed: a slow pod goes on stopping while
//! the next phase starts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::item::Item;
use super::requests::EvictionState;
use super::window::Window;
use crate::action::{Observation, Step};
use crate::config::{Phase, Settings};
use crate::protocol::{Progress, StoppedBy};
use crate::time::Moment;

#[derive(Clone, Debug)]
pub struct Phases {
    settings: Arc<Settings>,
    standalone: bool,
    current: Position,
    /// The latest phase that had anything to stop.
    last_started: Position,
    /// Where an earlier agent had got to.
    inherited: Position,
}

#[derive(Clone, Copy, Debug, Default)]
struct Position {
    index: usize,
    /// The phase has no start while it waits for its `after`.
    began: Option<Moment>,
}

impl Phases {
    pub fn new(settings: Arc<Settings>, standalone: bool) -> Self {
        Self {
            settings,
            standalone,
            current: Position::default(),
            last_started: Position::default(),
            inherited: Position::default(),
        }
    }

    /// Goes through the phases again, for items that they have not seen.
    pub fn rewind(&mut self) {
        self.current = Position::default();
    }

    /// Goes back to the phase that an earlier agent had reached.
    pub fn rewind_to_inherited(&mut self) {
        self.current = self.inherited;
    }

    pub fn resume(&mut self, start: Moment, progress: &Progress) {
        let is_recorded = |phase: &Phase| Some(&phase.name) == progress.phase.as_ref();
        let index = self.settings.phases.iter().position(is_recorded);
        if let Some((index, ms)) = index.zip(progress.phase_ms) {
            let began = Some(start + Duration::from_millis(ms));
            self.current = Position { index, began };
            self.last_started = self.current;
        }
        self.inherited = self.current;
    }

    pub fn has_started(&self, index: usize) -> bool {
        index < self.current.index + usize::from(self.current.began.is_some())
    }

    /// The name and the start of the latest phase that had anything to stop.
    pub fn last_started(&self) -> Option<(&str, Moment)> {
        let phase = self.settings.phases.get(self.last_started.index)?;
        Some((&phase.name, self.last_started.began?))
    }

    /// Starts the phases whose time has come. `alive` are the items that still have processes, and
    /// `start` is when the drain began.
    pub fn advance(&mut self, step: &mut Step, alive: &[&Item], start: Moment, window: Window) {
        let settings = self.settings.clone();
        while let Some(phase) = settings.phases.get(self.current.index) {
            let index = self.current.index;
            let own: Vec<_> = alive.iter().filter(|item| item.phase == index).collect();
            // On a plain VM, a phase that lists nothing can only be there for its `after`.
            let is_pause = self.standalone && phase.units.is_empty() && phase.commands.is_empty();
            let waits = self.current.began.is_none() && (is_pause || !own.is_empty());
            if waits && !step.reached((start + phase.after).min(window.latest_start())) {
                return;
            }
            if !own.is_empty() {
                let began = self.begin(step, phase, own.len());
                let in_grace = own.iter().filter_map(|item| in_grace_until(item, began));
                let in_grace_until = in_grace.max().unwrap_or(began);
                let later = Later::of(alive, index, &settings);
                if !step.reached(handover(window, began, phase.time, later, in_grace_until)) {
                    return;
                }
            }
            self.current = Position {
                index: index + 1,
                began: None,
            };
        }
    }

    /// Starts the current phase if it has not started, and gives its start.
    fn begin(&mut self, step: &mut Step, phase: &Phase, items: usize) -> Moment {
        if let Some(began) = self.current.began {
            return began;
        }
        self.current.began = Some(step.now.mono);
        self.last_started = self.current;
        let name = phase.name.clone();
        step.emit(Observation::PhaseStarted { name, items });
        step.now.mono
    }
}

/// The phases after the current one that still have work.
#[derive(Clone, Copy, Debug, Default)]
struct Later {
    /// The sum of their `time`s.
    weight: Duration,
    /// The sum of each one's longest grace period.
    needed: Duration,
}

impl Later {
    fn of(alive: &[&Item], current: usize, settings: &Settings) -> Self {
        let mut longest = BTreeMap::<usize, Duration>::new();
        for item in alive.iter().filter(|item| item.phase > current) {
            let needed = longest.entry(item.phase).or_default();
            *needed = item.grace.with_unmount().max(*needed);
        }
        let mut later = Self::default();
        for (index, needed) in longest {
            let phase = settings.phases.get(index);
            later.weight += phase.map_or(Duration::ZERO, |phase| phase.time);
            later.needed = later.needed.saturating_add(needed);
        }
        later
    }
}

/// When a phase gives way to the next, if it has not finished by then.
///
/// The phase has a share of the time that is left, by `weight`. It may run over that share while its
/// items are within their grace, as long as the later phases' own grace periods still fit.
fn handover(
    window: Window,
    began: Moment,
    weight: Duration,
    later: Later,
    in_grace_until: Moment,
) -> Moment {
    let total = weight.saturating_add(later.weight).as_millis().max(1);
    let share = window.phases_end().since(began).as_millis() * weight.as_millis() / total;
    let share = Duration::from_millis(share.try_into().unwrap_or(u64::MAX));
    let overrun = in_grace_until.min(window.stop_by - later.needed);
    (began + share).max(overrun).min(window.last_handover())
}

/// Until when an item may make its phase run over. A pod that could not be evicted never may.
///
/// A held pod counts as evicted when its phase began, so that its hold delays no other pod.
fn in_grace_until(item: &Item, began: Moment) -> Option<Moment> {
    let obstructed = match item.requests.state {
        EvictionState::Unobstructed => false,
        // A slow API server must not cost the phases their order.
        EvictionState::Stalled => item.stopped_by() != Some(StoppedBy::Request),
        EvictionState::Refused => true,
    };
    match (item.stop(), item.first_request()) {
        _ if obstructed => None,
        (Some(stop), Some(requested)) if requested < began => Some(requested + stop.grace),
        (Some(stop), None) => Some(stop.at + stop.grace),
        _ => Some(began + item.grace.own()),
    }
}
