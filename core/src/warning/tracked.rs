//! The life of one warning, and when it calls for a drain: its `action`, `lead` and `minDuration`.

use std::time::Duration;

use super::deadline::CloudClock;
use super::{ActiveWarning, Response, Timing, Warning};
use crate::config::{Approve, EventAction, Settings};
use crate::protocol::{Reason, Source, TurnState};
use crate::time::{Alarm, Moment, Now};

/// A drain is called off only if its start has moved at least this far into the future. A smaller
/// move is not worth returning the node for, and may be no more than clock noise.
const LEAST_POSTPONEMENT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct TrackedWarning {
    pub facts: ActiveWarning,
    pub state: WarningState,
    /// What the cloud last said. A shutdown has none, and nor has an event that is known only from
    /// the Node.
    pub last_seen: Option<Warning>,
    /// How far the turn has got, if the node has one for this event.
    pub turn: Option<TurnState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningState {
    /// The warning is not yet within its `lead`, or the settings ignore it.
    Waiting,
    Draining,
    /// The warning is known only from a notice that an earlier agent wrote during this boot.
    Recalled {
        /// Without a moment, it calls for a drain only once its source has confirmed it.
        believed_from: Option<Moment>,
    },
    /// The event has already happened. It calls for no drain, but keeps the Node marked while the
    /// cloud lists it.
    Past,
    /// A person restored the Node after the drain. That holds until the event changes.
    Dismissed,
    /// The event is an advisory, or has a type or status that this release does not know.
    Unknown,
}

impl TrackedWarning {
    pub fn new(
        source: Source,
        reason: Reason,
        deadline: Now,
        since: Moment,
        state: WarningState,
    ) -> Self {
        Self {
            facts: ActiveWarning::new(source, reason, deadline, since),
            state,
            last_seen: None,
            turn: None,
        }
    }

    pub fn has_no_time(&self) -> bool {
        self.last_seen.as_ref().is_some_and(Warning::has_no_time)
    }

    /// When the drain starts, unless the settings ignore this warning.
    pub fn drain_start(&self, settings: &Settings) -> Option<Moment> {
        let for_turn = self.turn.map(|_| Moment(0));
        for_turn.or(self.lead_start(settings))
    }

    /// When the drain starts if no turn brings it forward.
    pub fn lead_start(&self, settings: &Settings) -> Option<Moment> {
        let policy = settings.events.policy(self.facts.reason);
        let outage = self.last_seen.as_ref().and_then(|warning| warning.outage);
        let too_brief = outage
            .zip(policy.min_duration)
            .is_some_and(|(outage, least)| outage < least);
        let lead = policy.lead.unwrap_or(Duration::MAX);
        (policy.action == EventAction::Drain && !too_brief).then(|| self.facts.deadline.mono - lead)
    }

    /// Whether the event can go early, and the settings leave that to the controller.
    pub fn wants_turn(&self, settings: &Settings) -> bool {
        let can_go_early = self.last_seen.as_ref().is_some_and(|warning| {
            warning.is_scheduled() && (warning.can_approve || warning.shared_by.is_some())
        });
        can_go_early
            && settings.events.policy(self.facts.reason).approve == Approve::Turn
            && matches!(self.state, WarningState::Waiting | WarningState::Draining)
            && self.lead_start(settings).is_some()
    }

    /// Whether the warning calls for a drain now.
    pub fn poll(&mut self, alarm: &mut Alarm, settings: &Settings) -> bool {
        let policy = settings.events.policy(self.facts.reason).approve;
        let sighting = self.last_seen.as_ref();
        let by_itself = sighting.is_some_and(|w| w.allows_approval(policy));
        let wants_turn = self.wants_turn(settings);
        // Nobody waits for the platform's maintenance, so its turn has no need to hurry.
        let is_awaited = sighting.is_some_and(|w| w.by_user || w.reason == Reason::Terminate);
        self.facts.would_be_approved = by_itself || (wants_turn && is_awaited);
        self.facts.may_approve =
            by_itself || (wants_turn && self.turn == Some(TurnState::Approved));
        let is_near = |start| start < alarm.now() + LEAST_POSTPONEMENT;
        if self.state == WarningState::Draining && !self.drain_start(settings).is_some_and(is_near)
        {
            self.state = WarningState::Waiting;
        }
        if self.state == WarningState::Waiting
            && let Some(start) = self.drain_start(settings)
            && alarm.reached(start)
        {
            self.state = WarningState::Draining;
            self.facts.since = alarm.now();
        }
        match self.state {
            WarningState::Recalled { believed_from } => {
                believed_from.is_some_and(|from| alarm.reached(from))
            }
            state => state == WarningState::Draining,
        }
    }

    /// Takes in what the cloud says now. `first_reply` is true for the agent's first good reply.
    pub fn observe(&mut self, warning: Warning, clock: CloudClock, first_reply: bool) {
        if warning.is_understood() {
            self.follow(&warning, clock, first_reply);
        } else if has_no_deadline(&warning) {
            self.state = WarningState::Unknown;
        }
        self.last_seen = Some(warning);
    }

    fn follow(&mut self, warning: &Warning, clock: CloudClock, first_reply: bool) {
        let now = clock.now().mono;
        let from_earlier_boot = self.state == WarningState::Past && self.last_seen.is_none();
        // Only a notice of this boot has a deadline that no wrong clock can have moved.
        if self.state == WarningState::Unknown || from_earlier_boot {
            self.facts.deadline = clock.first_deadline(warning.timing);
        }
        let young_boot = warning.lingers_for.is_some_and(|age| now < Moment(0) + age);
        let before = self.last_seen.as_ref();
        let has_changed =
            before.is_some_and(|w| w.reason != warning.reason || w.timing != warning.timing);
        // An event that was dismissed before the cloud's first reply is known only from its notice.
        let differs_from_notice = before.is_none()
            && (warning.reason != self.facts.reason
                || warning.timing != Timing::At(self.facts.deadline.wall));
        self.state = match self.state {
            // A person's restore was about the event as it stood then.
            WarningState::Dismissed if has_changed => WarningState::Waiting,
            WarningState::Dismissed if differs_from_notice => WarningState::Waiting,
            WarningState::Past if has_changed && warning.lingers_for.is_none() => {
                WarningState::Waiting
            }
            WarningState::Unknown if first_reply && young_boot => WarningState::Past,
            WarningState::Unknown => WarningState::Waiting,
            WarningState::Past if from_earlier_boot && warning.lingers_for.is_none() => {
                WarningState::Waiting
            }
            WarningState::Recalled { .. } => WarningState::Draining,
            state => state,
        };
        self.facts.reason = warning.reason;
        self.facts.event_id = Some(warning.id.clone());
        if let Some(deadline) = clock.revised_deadline(self.facts.deadline, warning.timing) {
            self.facts.deadline = deadline;
            self.facts.since = now;
        }
    }

    /// Whether the warning keeps a marked Node out of service.
    pub fn keeps_the_marks(&self) -> bool {
        match self.state {
            WarningState::Draining | WarningState::Recalled { .. } | WarningState::Past => true,
            WarningState::Waiting | WarningState::Dismissed => false,
            WarningState::Unknown => !self.last_seen.as_ref().is_some_and(has_no_deadline),
        }
    }

    pub fn response(&self, now: Moment, settings: &Settings) -> Response {
        if self.last_seen.as_ref().is_some_and(Warning::is_advisory) {
            return match settings.events.rebalance.action {
                EventAction::Ignore => Response::Ignored,
                EventAction::Prepare | EventAction::Drain => Response::AtRisk,
            };
        }
        if !self.last_seen.as_ref().is_some_and(Warning::is_understood) {
            return Response::NotUnderstood;
        }
        match (self.state, self.drain_start(settings)) {
            (WarningState::Past, _) => Response::AlreadyHappened,
            (WarningState::Dismissed, _) | (_, None) => Response::Ignored,
            (_, Some(start)) => Response::DrainsIn(start.since(now)),
        }
    }
}

/// A type that is named but unknown has no deadline to drain for, and nor has an advisory. A missing
/// type is no news.
fn has_no_deadline(warning: &Warning) -> bool {
    warning.is_advisory() || (warning.reason == Reason::Unknown && !warning.wording.kind.is_empty())
}
