//! What a restarted agent believes of the warnings in the notice that it finds on the Node.

use std::time::Duration;

use super::WarningChange;
use super::set::{FIRST_REPLY_WAIT, WarningSet};
use super::tracked::{TrackedWarning, WarningState};
use crate::protocol::{ComingEvents, Notice, Reason, Source};
use crate::time::{Moment, Now};

/// A warning may have been cancelled while no agent ran. Its source gets this long to say so.
const CONFIRMATION: Duration = Duration::from_secs(1);

/// Adds the warnings of a real notice that an earlier agent wrote.
pub fn recall(set: &mut WarningSet, now: Now, notice: &Notice, same_boot: bool) {
    if same_boot {
        recall_events(set, now, notice);
        recall_shutdown(set, now, notice);
    } else {
        recall_earlier_boot(set, now, notice);
    }
}

/// An event with no time of its own keeps the deadline that an earlier agent showed for it. One that
/// has passed may be that of an earlier event with the same id.
pub fn recall_coming(set: &mut WarningSet, now: Now, shown: &ComingEvents) {
    for (id, tracked) in set.events.iter_mut().filter(|(_, it)| it.has_no_time()) {
        let known = &mut tracked.facts.deadline;
        if let Some(event) = shown.find(id)
            && now.wall < event.deadline
            && event.deadline < known.wall
        {
            *known = Now {
                mono: now.moment_of(event.deadline),
                wall: event.deadline,
            };
        }
    }
}

/// The notice's deadline. Its monotonic times mean something only during the boot that wrote them.
pub fn recorded_deadline(now: Now, notice: &Notice, same_boot: bool) -> Now {
    let mono = match notice.monotonic {
        Some(times) if same_boot => Moment(times.deadline_ms),
        _ => now.moment_of(notice.deadline),
    };
    Now {
        mono,
        wall: notice.deadline,
    }
}

/// Once its deadline has passed, a recalled warning stops nothing more unless its source confirms it.
fn believed_from(now: Now, deadline: Now) -> Option<Moment> {
    (now.mono < deadline.mono).then_some(now.mono + CONFIRMATION)
}

fn recall_events(set: &mut WarningSet, now: Now, notice: &Notice) {
    let deadline = recorded_deadline(now, notice, true);
    for id in &notice.event_ids {
        // An event is not believed if the cloud has already answered without it. Nor is it believed if
        // the notice's deadline is a shutdown's, since its own is then unknown.
        let credible = !set.has_heard_of(id) && notice.source == Source::Imds;
        let state = WarningState::Recalled {
            believed_from: believed_from(now, deadline).filter(|_| credible),
        };
        let recalled = TrackedWarning::new(Source::Imds, notice.reason, deadline, now.mono, state);
        let entry = set.events.entry(id.to_ascii_lowercase());
        let tracked = entry.or_insert_with(|| recalled.clone());
        // This boot cannot be the result of an event that it was drained for.
        if tracked.state == WarningState::Past {
            match tracked.last_seen {
                Some(_) => tracked.state = WarningState::Waiting,
                None => *tracked = recalled.clone(),
            }
        }
        // The drain has begun, so only a real postponement calls it off.
        if tracked.state == WarningState::Waiting {
            tracked.state = WarningState::Draining;
            tracked.facts.since = now.mono;
        }
        tracked.facts.event_id.get_or_insert_with(|| id.clone());
        let was_timed_here = tracked.has_no_time() && tracked.facts.reason == notice.reason;
        let known = &mut tracked.facts.deadline;
        if was_timed_here {
            *known = deadline;
        } else if known.wall == deadline.wall {
            known.mono = known.mono.min(deadline.mono);
        }
    }
}

fn recall_shutdown(set: &mut WarningSet, now: Now, notice: &Notice) {
    let recorded = notice.monotonic.and_then(|times| times.shutdown_ms);
    let Some(due) = recorded.filter(|_| !set.earlier_shutdown_is_over) else {
        return;
    };
    let mut deadline = recorded_deadline(now, notice, true);
    if deadline.mono != Moment(due) {
        deadline = now.at(Moment(due));
    }
    let tracked = set.shutdown.get_or_insert_with(|| {
        let believed_from = believed_from(now, deadline);
        let state = WarningState::Recalled { believed_from };
        TrackedWarning::new(Source::Logind, Reason::Shutdown, deadline, now.mono, state)
    });
    if deadline.mono < tracked.facts.deadline.mono {
        tracked.facts.deadline = deadline;
    }
}

fn recall_earlier_boot(set: &mut WarningSet, now: Now, notice: &Notice) {
    let deadline = recorded_deadline(now, notice, false);
    for id in &notice.event_ids {
        let entry = set.events.entry(id.to_ascii_lowercase());
        let tracked = entry.or_insert_with(|| {
            let state = WarningState::Past;
            TrackedWarning::new(Source::Imds, notice.reason, deadline, now.mono, state)
        });
        tracked.facts.event_id.get_or_insert_with(|| id.clone());
    }
    set.awaiting_cloud_until = Some(now.mono + FIRST_REPLY_WAIT);
    set.changes.push(WarningChange::Rebooted(notice.reason));
}
