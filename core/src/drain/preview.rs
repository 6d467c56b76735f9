//! What a drain would do, found by running a copy of the machine against a made-up world.

use std::time::Duration;

use super::{
    Action, Answer, Event, EventStatus, Events, Input, Machine, Mode, Now, Report, Shutdown,
};
use crate::protocol::Reason;

/// Far more polls than any drain takes: a few for each phase and each pod.
const MAX_POLLS: usize = 100_000;

impl Machine {
    /// What a notice for `reason` would do if it came at `now` with this much time.
    /// `None` if the settings ignore such a notice.
    pub fn preview_notice(&self, now: Now, reason: Reason, notice: Duration) -> Option<Report> {
        let mut copy = self.clone();
        let deadline = now.at(now.mono + notice);
        let kind = match reason {
            Reason::Shutdown => {
                copy.handle(now, Input::Shutdown(Shutdown::Pending(deadline.mono)));
                return copy.preview(now);
            }
            Reason::SpotEviction => "preempt",
            other => other.as_str(),
        };
        let event = Event {
            id: "preview".into(),
            kind: kind.into(),
            status: EventStatus::Scheduled,
            resources: vec!["preview".into()],
            not_before: Some(deadline.wall),
            ..Event::default()
        };
        copy.handle(now, Input::VmName("preview".into()));
        let reply = Events {
            events: vec![event],
            ..Events::default()
        };
        copy.handle(now, Input::Events(reply));
        copy.preview(now)
    }

    /// Runs the slowest drain there can be: no ack comes, and nothing ever finishes stopping. So
    /// each start in the report is the latest, but for pacing, provided that no pod comes or goes.
    pub(super) fn preview(&self, mut now: Now) -> Option<Report> {
        let mut copy = self.clone();
        copy.me.mode = Mode::Live;
        // With no Node there is no earlier drain to resume, and no ack.
        (copy.view.node, copy.view.node_gone) = (None, false);
        for _ in 0..MAX_POLLS {
            let step = copy.poll(now);
            let mut answered = false;
            for action in step.actions {
                if let Action::Evict(stop) = action {
                    copy.handle(now, Input::Evicted(stop.uid, Answer::Accepted));
                    answered = true;
                }
            }
            if !answered {
                let over = copy.drain.as_ref().is_some_and(|d| d.finished.is_some());
                match step.wake {
                    Some(wake) if !over => now = now.at(wake),
                    _ => break,
                }
            }
        }
        copy.report()
    }
}
