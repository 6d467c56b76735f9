//! All the warnings that the agent knows of, and the evidence that they are over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::deadline::CloudClock;
use super::tracked::{TrackedWarning, WarningState};
use super::{ActiveWarning, Shutdown, Warning, WarningChange, Warnings};
use crate::config::Settings;
use crate::protocol::{Reason, Source};
use crate::time::{Alarm, Moment, Now};

/// How long a silent cloud keeps a node marked. A metadata service can take two minutes over its
/// first reply.
pub(super) const FIRST_REPLY_WAIT: Duration = Duration::from_secs(130);

#[derive(Clone, Debug, Default)]
pub struct WarningSet {
    /// The cloud's events, by lower-case id.
    pub(super) events: BTreeMap<String, TrackedWarning>,
    pub(super) shutdown: Option<TrackedWarning>,
    /// The system has said that no shutdown is pending, so one that the Node tells of is over.
    pub(super) earlier_shutdown_is_over: bool,
    /// The scopes of the replies so far.
    heard: BTreeSet<&'static str>,
    /// After a new boot, a cloud that does not answer keeps the Node marked until this moment.
    pub(super) awaiting_cloud_until: Option<Moment>,
    /// When the agent first needed to know whether all warnings are over.
    first_asked: Option<Moment>,
    pub(super) changes: Vec<WarningChange>,
}

impl WarningSet {
    pub fn on_reply(&mut self, now: Now, reply: Warnings, settings: &Settings) {
        let clock = CloudClock::new(now, reply.server_time);
        let first_reply = self.heard.insert(reply.scope);
        if !reply.incomplete {
            if self.events.keys().all(|id| self.has_heard_of(id)) {
                self.awaiting_cloud_until = None;
            }
            self.forget_unlisted(now.mono, &reply);
        }
        for warning in reply.list {
            self.observe(warning, clock, first_reply, settings);
        }
    }

    fn forget_unlisted(&mut self, now: Moment, reply: &Warnings) {
        let is_listed = |id: &str| reply.list.iter().any(|w| w.id.eq_ignore_ascii_case(id));
        let is_gone = |id: &str| id.starts_with(reply.scope) && !is_listed(id);
        for (_, gone) in self.events.extract_if(.., |id, _| is_gone(id)) {
            if let Some(warning) = gone.last_seen {
                self.changes.push(WarningChange::Gone {
                    warning: warning.into(),
                    happened: gone.facts.deadline.mono <= now,
                });
            }
        }
    }

    fn observe(&mut self, warning: Warning, clock: CloudClock, first: bool, settings: &Settings) {
        let now = clock.now();
        let id = warning.id.to_ascii_lowercase();
        let tracked = self.events.entry(id).or_insert_with(|| {
            let state = WarningState::Unknown;
            TrackedWarning::new(Source::Imds, Reason::Unknown, now, now.mono, state)
        });
        let is_news = tracked.last_seen.as_ref().is_none_or(|before| {
            before.wording.kind != warning.wording.kind
                || before.wording.status != warning.wording.status
        });
        tracked.observe(warning.clone(), clock, first);
        if is_news {
            self.changes.push(WarningChange::Seen {
                warning: warning.into(),
                response: tracked.response(now.mono, settings),
            });
        }
    }

    pub fn on_shutdown(&mut self, now: Now, shutdown: Shutdown) {
        let Shutdown::Pending(deadline) = shutdown else {
            self.earlier_shutdown_is_over = true;
            self.shutdown = None;
            return;
        };
        // The system has one timer for a shutdown, which hearing of it again does not extend.
        let tracked = self.shutdown.get_or_insert_with(|| {
            let (deadline, state) = (now.at(deadline), WarningState::Waiting);
            TrackedWarning::new(Source::Logind, Reason::Shutdown, deadline, now.mono, state)
        });
        if tracked.state != WarningState::Draining {
            tracked.state = WarningState::Waiting;
        }
    }

    /// The warnings that call for a drain now.
    pub fn active(&mut self, alarm: &mut Alarm, settings: &Settings) -> Vec<ActiveWarning> {
        if self
            .awaiting_cloud_until
            .is_some_and(|at| alarm.reached(at))
        {
            self.awaiting_cloud_until = None;
            self.events.retain(|_, tracked| tracked.last_seen.is_some());
        }
        let mut active = Vec::new();
        for tracked in self.events.values_mut().chain(&mut self.shutdown) {
            if tracked.poll(alarm, settings) {
                active.push(tracked.facts.clone());
            }
        }
        active
    }

    pub fn has_heard_from_cloud(&self) -> bool {
        !self.heard.is_empty()
    }

    /// Whether the cloud has given a reply that would have listed this event.
    pub fn has_heard_of(&self, id: &str) -> bool {
        self.heard.iter().any(|scope| id.starts_with(scope))
    }

    pub fn has_advisory(&self) -> bool {
        let mut listed = self
            .events
            .values()
            .filter_map(|tracked| tracked.last_seen.as_ref());
        listed.any(Warning::is_advisory)
    }

    /// The changes since the last call.
    pub fn take_changes(&mut self) -> Vec<WarningChange> {
        std::mem::take(&mut self.changes)
    }

    pub fn shutdown(&self) -> Option<&ActiveWarning> {
        self.shutdown.as_ref().map(|tracked| &tracked.facts)
    }

    /// Whether a shutdown's drain is yet to start, because of its `lead`.
    pub fn shutdown_awaits_lead(&self, settings: &Settings) -> bool {
        self.shutdown.as_ref().is_some_and(|tracked| {
            tracked.state == WarningState::Waiting && tracked.drain_start(settings).is_some()
        })
    }

    /// The events that the cloud has confirmed and that call for a drain, each with its last sighting.
    pub fn draining_events(&self) -> impl Iterator<Item = (&ActiveWarning, &Warning)> {
        self.events
            .values()
            .filter(|tracked| tracked.state == WarningState::Draining)
            .filter_map(|tracked| Some((&tracked.facts, tracked.last_seen.as_ref()?)))
    }

    /// Whether there is evidence that a notice for these events is over.
    pub fn are_over(&self, event_ids: &[String]) -> bool {
        let lasts = |id: &String| {
            let tracked = self.events.get(&id.to_ascii_lowercase());
            tracked.is_some_and(TrackedWarning::keeps_the_marks)
        };
        self.shutdown.is_none()
            && self.awaiting_cloud_until.is_none()
            && !event_ids.iter().any(lasts)
    }

    /// Whether nothing calls for marks that have no notice to say what they were for. The cloud must
    /// have answered, or have had its time to.
    pub fn are_all_over(&mut self, alarm: &mut Alarm) -> bool {
        let since = *self.first_asked.get_or_insert(alarm.now());
        let ids: Vec<_> = self.events.keys().cloned().collect();
        self.are_over(&ids)
            && (self.has_heard_from_cloud() || alarm.reached(since + FIRST_REPLY_WAIT))
    }

    /// Stops these events from calling for a drain, since a person has removed their notice.
    pub fn dismiss_events(&mut self, event_ids: &[String]) {
        for id in event_ids {
            if let Some(tracked) = self.events.get_mut(&id.to_ascii_lowercase())
                && let WarningState::Draining | WarningState::Recalled { .. } = tracked.state
            {
                tracked.state = WarningState::Dismissed;
            }
        }
    }
}
