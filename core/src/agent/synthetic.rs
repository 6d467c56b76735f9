//! The warning behind a simulation or a rehearsal, which drains for real although the VM stays.

use std::time::Duration;

use jiff::Timestamp;

use crate::action::Step;
use crate::config::{EventAction, Settings};
use crate::protocol::{Notice, Reason, SYNTHETIC_LINGER, Source};
use crate::time::Now;
use crate::warning::{ActiveWarning, recorded_deadline};

#[derive(Clone, Debug, Default)]
pub struct SyntheticWarning {
    warning: Option<ActiveWarning>,
    /// The notice by which `lastcall rehearse` asked for the warning.
    request: Option<Request>,
}

#[derive(Clone, Debug)]
struct Request {
    notice_id: String,
    expires: Timestamp,
}

impl SyntheticWarning {
    pub fn start_simulation(&mut self, now: Now, reason: Reason, notice: Duration) {
        self.request = None;
        self.start(now, Source::Simulation, reason, now.at(now.mono + notice));
    }

    /// Follows a notice that this agent did not write. It ends any other rehearsal, and may start one.
    pub fn on_foreign_notice(&mut self, now: Now, notice: &Notice, same_boot: bool) {
        if matches!(&self.request, Some(request) if request.notice_id != notice.id) {
            self.end();
        }
        // Without an expiry, a rehearsal could keep the node out of service for good.
        if notice.source == Source::Rehearsal
            && self.warning.is_none()
            && let Some(expires) = notice.expires
        {
            let notice_id = notice.id.clone();
            self.request = Some(Request { notice_id, expires });
            let deadline = recorded_deadline(now, notice, same_boot);
            self.start(now, Source::Rehearsal, notice.reason, deadline);
        }
    }

    fn start(&mut self, now: Now, source: Source, reason: Reason, deadline: Now) {
        self.warning = Some(ActiveWarning::new(source, reason, deadline, now.mono));
    }

    pub fn source(&self) -> Option<Source> {
        self.warning.as_ref().map(|warning| warning.source)
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }

    /// The warning, unless it has expired. One whose kind the settings ignore ends at once, since it
    /// must not show a drain that a real warning would not get.
    pub fn active(&mut self, step: &mut Step, settings: &Settings) -> Option<ActiveWarning> {
        let reason = self.warning.as_ref()?.reason;
        let is_ignored = settings.events.policy(reason).action == EventAction::Ignore;
        let expiry = self.request.as_ref().map(|r| step.now.moment_of(r.expires));
        if is_ignored || expiry.is_some_and(|at| step.reached(at)) {
            self.end();
        }
        self.warning.clone()
    }
}

/// When anyone may clear the notice of a drain for `warning`. A real notice never expires.
pub fn expiry(warning: &ActiveWarning) -> Option<Timestamp> {
    let deadline = warning.deadline;
    let expires = deadline.at(deadline.mono + SYNTHETIC_LINGER).wall;
    warning.source.is_synthetic().then_some(expires)
}
