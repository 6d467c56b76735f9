//! An item as it is stored in the notice, and as the next agent reads it back.

use std::time::Duration;

use super::{Item, LifeCycle, Stop};
use crate::protocol::{Ending, ItemRecord, StoppedBy, Wait};
use crate::time::Moment;

impl Item {
    /// Carries on from what an earlier agent recorded, in a drain that began at `start`.
    pub fn resume(&mut self, record: &ItemRecord, start: Moment) {
        let moment = |ms| start + Duration::from_millis(ms);
        let requested = record.asked_ms.map(moment);
        self.first_request = requested.or(self.first_request);
        // An unfinished task ended with that agent, so it is run again.
        let still_holds = self.kind.is_pod() || record.ending.is_some();
        let recorded = record.by.filter(|_| still_holds).map(|by| Stop {
            by,
            at: requested.unwrap_or(start),
            grace: Duration::from_secs(record.grace.unwrap_or(0)),
        });
        self.reported.stopping |= recorded.is_some();
        if recorded.is_some_and(|stop| stop.by != StoppedBy::Another) {
            self.given_up_at = None;
        }
        self.outlasted_grace = record.ending == Some(Ending::Killed) && record.ended_ms.is_none();
        let ending = record.ending.filter(|_| !self.outlasted_grace);
        self.reported.ended |= ending.is_some();
        let stop = recorded.or(self.stop());
        self.life_cycle = match (ending, self.life_cycle, stop) {
            (Some(ending), ..) => {
                let at = record.ended_ms.map_or(start, moment);
                LifeCycle::Ended { stop, at, ending }
            }
            (None, LifeCycle::Ended { at, ending, .. }, _) => LifeCycle::Ended { stop, at, ending },
            (None, LifeCycle::Exited { at, .. }, Some(stop)) => LifeCycle::Exited { stop, at },
            (None, _, Some(stop)) => LifeCycle::Stopping(stop),
            (None, _, None) => LifeCycle::Running,
        };
    }

    /// The item as it is stored in the notice, with times counted from `start`.
    pub fn record(&self, phase: &str, start: Moment) -> ItemRecord {
        let stop = self.stop();
        let requested = match stop {
            Some(stop) if stop.by == StoppedBy::Another => None,
            Some(stop) if self.requests.is_obstructed() => Some(stop.at),
            _ => self.first_request,
        };
        let ended = match self.life_cycle {
            LifeCycle::Ended { at, .. } => Some(at),
            _ => None,
        };
        ItemRecord {
            kind: self.kind,
            name: self.name.clone(),
            phase: phase.to_owned(),
            wait: self.wait().map(|(reason, until)| Wait {
                reason,
                until_ms: until.ms_since(start),
            }),
            asked_ms: requested.map(|at| at.ms_since(start)),
            grace: stop.map(|stop| stop.grace.as_secs()),
            by: stop.map(|stop| stop.by),
            ended_ms: ended.map(|at| at.ms_since(start)),
            ending: self.ending(),
            note: self.note().cloned(),
        }
    }
}
