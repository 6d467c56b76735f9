//! Which notices are live, and the evidence that one is over.

mod tracked;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use self::tracked::{Standing, Tracked};
use super::event::least_notice;
use super::{Action, Event, EventFate, EventStatus, Events, Moment, News, Now, Shutdown, Step};
use crate::config::{Approve, Settings};
use crate::protocol::{Notice, Reason, Source};

/// An event stays `Started` for about ten minutes, so a younger boot may be its result.
const FRESH_BOOT: Moment = Moment(15 * 60 * 1000);
/// A notice found on the Node may have been cancelled since. Its source gets this long to say so.
const CONFIRMATION: Duration = Duration::from_secs(1);
/// After a new boot, how long a silent IMDS keeps the node marked. Its first reply may take 2 min.
const SILENT_BOOT: Duration = Duration::from_secs(130);
const APPROVAL_RETRY: Duration = Duration::from_secs(2);

/// A notice that calls for a drain now.
#[derive(Clone, Debug, PartialEq)]
pub struct Live {
    pub source: Source,
    pub reason: Reason,
    pub event_id: Option<String>,
    /// The deadline, on the monotonic clock and on its source's.
    pub deadline: Now,
    /// When it first called for a drain by this deadline.
    pub since: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Notices {
    /// By lower-case id.
    events: BTreeMap<String, Tracked>,
    shutdown: Option<Tracked>,
    heard_from_logind: bool,
    /// logind has said that none is pending, so a shutdown that the Node tells of is over.
    shutdown_is_new: bool,
    heard_from_imds: bool,
    /// Set when the Node's notice is from an earlier boot, until IMDS has had its say.
    silent_until: Option<Moment>,
    news: Vec<News>,
}

impl Notices {
    pub fn on_events(&mut self, now: Now, reply: Events, vm: Option<&str>, settings: &Settings) {
        if vm.is_none() && !reply.events.is_empty() {
            return;
        }
        let azure = azure_time(now, reply.date);
        let fresh_boot = !self.heard_from_imds && now.mono < FRESH_BOOT;
        self.heard_from_imds = true;
        if !reply.incomplete {
            self.silent_until = None;
            let listed = |id: &str| reply.events.iter().any(|e| e.id.eq_ignore_ascii_case(id));
            for (_, gone) in self.events.extract_if(.., |id, _| !listed(id)) {
                let happened = gone.live.deadline.mono <= now.mono;
                let news = gone
                    .event
                    .map(|event| News::EventGone(event.into(), happened));
                self.news.extend(news);
            }
        }
        for event in reply.events {
            if vm.is_some_and(|vm| event.names(vm)) {
                self.sight(event, azure, reply.date.is_some(), fresh_boot, settings);
            }
        }
    }

    fn sight(&mut self, event: Event, azure: Now, dated: bool, fresh: bool, settings: &Settings) {
        let known = event
            .reason()
            .filter(|_| !matches!(event.status, EventStatus::Other(_)));
        let reason = known.unwrap_or(Reason::Unknown);
        let assumed = azure.at(azure.mono + least_notice(reason));
        let new = || Tracked::new(Source::Imds, reason, assumed, azure, Standing::Unknown);
        let tracked = (self.events.entry(event.id.to_ascii_lowercase())).or_insert_with(new);

        if known.is_some() {
            let restarted = matches!(reason, Reason::Reboot | Reason::Redeploy)
                && event.status == EventStatus::Started;
            let from_node = tracked.event.is_none();
            // Only a notice of this boot has a deadline that no wrong clock can have moved.
            if tracked.standing == Standing::Unknown
                || (from_node && tracked.standing == Standing::Past)
            {
                tracked.live.deadline = assumed;
            }
            tracked.standing = match tracked.standing {
                Standing::Unknown if restarted && fresh => Standing::Past,
                Standing::Unknown => Standing::Waiting,
                Standing::Past if from_node && !restarted => Standing::Waiting,
                Standing::Recalled(_) => Standing::Draining,
                standing => standing,
            };
            tracked.live.reason = reason;
            tracked.live.event_id = Some(event.id.clone());
            tracked.update_deadline(&event, azure, dated);
        }
        let before = tracked.event.replace(event.clone());
        if before.is_none_or(|old| (&old.kind, &old.status) != (&event.kind, &event.status)) {
            let fate = match (tracked.standing, tracked.start(settings)) {
                _ if known.is_none() => EventFate::Unknown,
                (Standing::Past, _) => EventFate::AlreadyHappened,
                (Standing::Dismissed, _) | (_, None) => EventFate::Ignored,
                (_, Some(start)) => EventFate::Drains(start.since(azure.mono)),
            };
            self.news.push(News::Event(event.into(), fate));
        }
    }

    pub fn on_shutdown(&mut self, now: Now, shutdown: Shutdown) {
        self.heard_from_logind = true;
        self.shutdown_is_new |= shutdown == Shutdown::NotPending;
        match (shutdown, &mut self.shutdown) {
            (Shutdown::NotPending, _) => self.shutdown = None,
            // logind has one timer, which hearing of it again does not extend.
            (Shutdown::Pending(_), Some(known)) if known.standing == Standing::Draining => {}
            (Shutdown::Pending(_), Some(known)) => known.standing = Standing::Waiting,
            (Shutdown::Pending(deadline), None) => {
                let (deadline, standing) = (now.at(deadline), Standing::Waiting);
                let new = Tracked::new(Source::Logind, Reason::Shutdown, deadline, now, standing);
                self.shutdown = Some(new);
            }
        }
    }

    /// Takes note of a real notice that an earlier agent left on the Node.
    pub fn recall(&mut self, now: Now, notice: &Notice, same_boot: bool) {
        let clock = notice.monotonic.filter(|_| same_boot);
        let deadline = Now {
            mono: clock.map_or(now.moment_of(notice.deadline), |c| Moment(c.deadline_ms)),
            wall: notice.deadline,
        };
        // Past its deadline, a notice stops nothing more unless its source confirms it.
        let believed = |deadline| (now.mono < deadline).then_some(now.mono + CONFIRMATION);
        // Nor does an event that IMDS has not listed, or whose own deadline the notice lacks.
        let credible = !self.heard_from_imds && notice.source == Source::Imds;
        let standing = match same_boot {
            true => Standing::Recalled(believed(deadline.mono).filter(|_| credible)),
            false => Standing::Past,
        };
        for id in &notice.event_ids {
            let new = || Tracked::new(Source::Imds, notice.reason, deadline, now, standing);
            let tracked = (self.events.entry(id.to_ascii_lowercase())).or_insert_with(new);
            // What an earlier boot's notice said of it may have been another source's deadline.
            if same_boot && tracked.standing == Standing::Past && tracked.event.is_none() {
                *tracked = new();
            }
            tracked.live.event_id.get_or_insert_with(|| id.clone());
            if same_boot && tracked.live.deadline.wall == deadline.wall {
                tracked.live.deadline.mono = tracked.live.deadline.mono.min(deadline.mono);
            }
            // This boot cannot have come from an event that it was drained for.
            if same_boot && tracked.standing == Standing::Past {
                tracked.standing = Standing::Waiting;
            }
        }
        let shutdown = clock.and_then(|clock| clock.shutdown_ms);
        if let Some(due) = shutdown.filter(|_| !self.shutdown_is_new).map(Moment) {
            let exact = (due == deadline.mono).then_some(deadline);
            let due = exact.unwrap_or(now.at(due));
            let standing = Standing::Recalled(believed(due.mono));
            let new = || Tracked::new(Source::Logind, Reason::Shutdown, due, now, standing);
            let known = self.shutdown.get_or_insert_with(new);
            if due.mono < known.live.deadline.mono {
                known.live.deadline = due;
            }
        }
        if !same_boot {
            self.silent_until = Some(now.mono + SILENT_BOOT);
            self.news.push(News::Rebooted(notice.reason));
        }
    }

    /// The notices that call for a drain now.
    pub fn live(&mut self, step: &mut Step, settings: &Settings) -> Vec<Live> {
        step.actions.extend(self.news.drain(..).map(Action::Tell));
        if self.silent_until.is_some_and(|until| step.reached(until)) {
            self.silent_until = None;
            self.events.retain(|_, tracked| tracked.event.is_some());
        }
        (self.events.values_mut().chain(&mut self.shutdown))
            .filter_map(|tracked| tracked.is_due(step, settings).then(|| tracked.live.clone()))
            .collect()
    }

    pub fn shutdown(&self) -> Option<&Live> {
        self.shutdown.as_ref().map(|tracked| &tracked.live)
    }

    /// The deadline that bounds the lock, once logind itself has told of a shutdown.
    pub fn lock_deadline(&self) -> Option<Moment> {
        let shutdown = self.shutdown().filter(|_| self.heard_from_logind)?;
        let draining = (self.events.values()).filter(|t| t.standing == Standing::Draining);
        // One that had passed before it was known, or before the shutdown began, says nothing of
        // this shutdown: asking for one is how Azure starts a reboot.
        let ahead = draining.filter(|t| t.live.deadline.mono > t.live.since.max(shutdown.since));
        let deadlines = ahead.map(|tracked| tracked.live.deadline.mono);
        Some(deadlines.fold(shutdown.deadline.mono, Moment::min))
    }

    /// Whether a shutdown's drain is yet to start, because of its `lead`.
    pub fn shutdown_awaits_lead(&self, settings: &Settings) -> bool {
        (self.shutdown.as_ref())
            .is_some_and(|t| t.standing == Standing::Waiting && t.start(settings).is_some())
    }

    /// Whether there is evidence that a notice for these events is over.
    pub fn are_over(&self, event_ids: &[String]) -> bool {
        let lasts = |id: &String| {
            let tracked = self.events.get(&id.to_ascii_lowercase());
            tracked.is_some_and(|tracked| tracked.standing != Standing::Dismissed)
        };
        self.shutdown.is_none() && self.silent_until.is_none() && !event_ids.iter().any(lasts)
    }

    pub fn dismiss_events(&mut self) {
        for tracked in self.events.values_mut() {
            if matches!(tracked.standing, Standing::Draining | Standing::Recalled(_)) {
                tracked.standing = Standing::Dismissed;
            }
        }
    }

    /// Approves the events whose drain is clean and acked, where that starts them for `vm` alone.
    pub fn approve(&mut self, step: &mut Step, vm: &str, settings: &Settings) {
        for tracked in self.events.values_mut() {
            let Some(event) = &tracked.event else {
                continue;
            };
            let allowed = match settings.events.policy(tracked.live.reason).approve {
                Approve::Never => false,
                Approve::User => event.by_user,
                Approve::Always => true,
            };
            if allowed
                && tracked.standing == Standing::Draining
                && event.status == EventStatus::Scheduled
                && event.names_only(vm)
                && tracked.approve_at.is_some_and(|at| step.reached(at))
            {
                tracked.approve_at = None;
                step.act(Action::Approve(event.id.clone()));
            }
        }
    }

    pub fn on_approval_failed(&mut self, now: Now, id: &str) {
        if let Some(tracked) = self.events.get_mut(&id.to_ascii_lowercase()) {
            tracked.approve_at = Some(now.mono + APPROVAL_RETRY);
        }
    }
}

/// Now, by Azure's clock. `Date` is cut to whole seconds: a VM clock that falls within that second
/// is the finer measure, and otherwise the end of the second is the safe one.
fn azure_time(now: Now, date: Option<Timestamp>) -> Now {
    let second = date.and_then(|date| Some(date..date.checked_add(Duration::from_secs(1)).ok()?));
    match second {
        Some(second) if !second.contains(&now.wall) => Now {
            wall: second.end,
            ..now
        },
        _ => now,
    }
}
