//! One event or shutdown: its deadline, and whether it calls for a drain yet.

use std::time::Duration;

use super::Live;
use crate::config::{EventAction, Settings};
use crate::drain::{Event, EventStatus, Moment, Now, Step};
use crate::protocol::{Reason, Source};

/// `Date` has whole seconds, so a smaller difference between two replies means nothing.
const CLOCK_NOISE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Tracked {
    pub live: Live,
    pub standing: Standing,
    /// The last sighting. Absent while it is known only from the Node.
    pub event: Option<Event>,
    /// When to send the approval, or `None` while one is in flight or done.
    pub approve_at: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Not yet within its `lead`, or ignored.
    Waiting,
    Draining,
    /// Known only from a notice of this boot. It is believed from this moment, or without one only
    /// once its source confirms it.
    Recalled(Option<Moment>),
    /// It calls for no drain, but keeps the Node marked while it lasts.
    Past,
    /// A person restored the Node after its drain.
    Dismissed,
    /// Of a type or status that this release does not know.
    Unknown,
}

impl Tracked {
    pub fn new(
        source: Source,
        reason: Reason,
        deadline: Now,
        now: Now,
        standing: Standing,
    ) -> Self {
        Self {
            live: Live {
                source,
                reason,
                event_id: None,
                deadline,
                since: now.mono,
            },
            standing,
            event: None,
            approve_at: Some(Moment(0)),
        }
    }

    /// When its drain starts, unless the settings ignore it.
    pub fn start(&self, settings: &Settings) -> Option<Moment> {
        let policy = settings.events.policy(self.live.reason);
        let lasts = self.event.as_ref().and_then(|event| event.duration);
        let brief = lasts
            .zip(policy.min_duration)
            .is_some_and(|(d, least)| d < least);
        let lead = policy.lead.unwrap_or(Duration::MAX);
        (policy.action == EventAction::Drain && !brief).then(|| self.live.deadline.mono - lead)
    }

    pub fn is_due(&mut self, step: &mut Step, settings: &Settings) -> bool {
        if self.standing == Standing::Waiting
            && self
                .start(settings)
                .is_some_and(|start| step.reached(start))
        {
            self.standing = Standing::Draining;
            self.live.since = step.now.mono;
        }
        match self.standing {
            Standing::Recalled(from) => from.is_some_and(|from| step.reached(from)),
            standing => standing == Standing::Draining,
        }
    }

    /// Follows the deadline of `event`. `azure` is now, by Azure's clock if `dated`.
    pub fn update_deadline(&mut self, event: &Event, azure: Now, dated: bool) {
        let known = self.live.deadline;
        let deadline = match (&event.status, event.not_before) {
            (EventStatus::Started, _) if azure.mono < known.mono => azure,
            (EventStatus::Scheduled, Some(wall)) => {
                let mono = azure.moment_of(wall);
                // The first reply may have been slow, or the VM paused since. Only `Date` shows it.
                let lost_time = dated && mono + CLOCK_NOISE < known.mono;
                if wall == known.wall && !lost_time {
                    return;
                }
                Now { mono, wall }
            }
            _ => return,
        };
        self.live.deadline = deadline;
        self.live.since = azure.mono;
    }
}
