//! Spaces out the evictions that may share a budget. They collide on its status in the API server,
//! which then holds the loser for half a second.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::drain::{Moment, Step};

/// The next eviction goes when the last has been answered, or after as long as the group's fastest
/// answer took, within these bounds. One that takes longer has most likely collided.
const PACE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(20));

#[derive(Clone, Debug, Default)]
pub struct Pacing {
    groups: BTreeMap<String, Group>,
    /// For each pod whose eviction is in flight, its group and when it was sent.
    flying: BTreeMap<String, (String, Moment)>,
}

#[derive(Clone, Debug, Default)]
struct Group {
    /// The last eviction's pod and time, until it is answered.
    last: Option<(String, Moment)>,
    progress: Moment,
    fastest: Option<Duration>,
}

impl Pacing {
    /// Whether this pod's eviction may go now. If so, it counts as sent.
    pub fn admit(&mut self, step: &mut Step, group: Option<String>, uid: &str) -> bool {
        let Some(name) = group else { return true };
        let group = self.groups.entry(name.clone()).or_default();
        let pace = group.fastest.unwrap_or(PACE.1).clamp(PACE.0, PACE.1);
        if (group.last.as_ref()).is_some_and(|(_, at)| !step.reached(*at + pace)) {
            return false;
        }
        group.last = Some((uid.into(), step.now.mono));
        self.flying.insert(uid.into(), (name, step.now.mono));
        true
    }

    pub fn on_answer(&mut self, now: Moment, uid: &str, is_progress: bool) {
        if let Some((name, sent)) = self.flying.remove(uid)
            && let Some(group) = self.groups.get_mut(&name)
        {
            group.last.take_if(|(last, _)| last == uid);
            if is_progress {
                let took = now.since(sent);
                group.progress = now;
                group.fastest = Some(group.fastest.map_or(took, |best| best.min(took)));
            }
        }
    }

    /// When the group of this pod's eviction last got one through.
    pub fn progress(&self, uid: &str) -> Moment {
        let group = self
            .flying
            .get(uid)
            .and_then(|(name, _)| self.groups.get(name));
        group.map(|group| group.progress).unwrap_or_default()
    }
}
