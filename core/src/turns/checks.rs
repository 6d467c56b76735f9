//! Puts turns to the topology rules, one at a time. Those run on a thread of their own, so each
//! answer comes as an input.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::time::Moment;
use crate::topology::{Objection, TurnCheck};

/// An answer that takes longer than this describes a cluster that may have changed.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// How long an objection stands before the question is put again.
const OBJECTION_STANDS: Duration = Duration::from_secs(10);
/// Each further objection stands this much longer, so that the queue behind them gets its questions in.
const PER_OBJECTION: Duration = Duration::from_secs(2);

pub enum Answer {
    Clear,
    Objection(Objection),
    Pending,
}

#[derive(Default)]
pub struct Checks {
    now: Moment,
    asked: Option<(TurnCheck, Moment)>,
    unsent: Option<TurnCheck>,
    /// The turn that has just been cleared. The answer holds for one pass.
    cleared: Option<TurnCheck>,
    /// The objections that stand, by the nodes that they concern, and until when.
    objections: BTreeMap<Vec<String>, (Objection, Moment)>,
}

impl Checks {
    pub fn begin_pass(&mut self, now: Moment) {
        self.now = now;
        self.asked.take_if(|(_, at)| *at + ANSWER_WITHIN <= now);
        self.objections.retain(|_, (_, until)| now < *until);
    }

    pub fn ask(&mut self, check: TurnCheck) -> Answer {
        if let Some((objection, _)) = self.objections.get(&check.going) {
            return Answer::Objection(objection.clone());
        }
        if self.cleared.as_ref() == Some(&check) {
            return Answer::Clear;
        }
        if self.asked.is_none() {
            self.asked = Some((check.clone(), self.now));
            self.unsent = Some(check);
        }
        Answer::Pending
    }

    /// Ends the pass, and gives the question that it has raised.
    pub fn take_question(&mut self) -> Option<TurnCheck> {
        self.cleared = None;
        self.unsent.take()
    }

    pub fn on_answer(&mut self, now: Moment, check: &TurnCheck, objection: Option<Objection>) {
        let is_awaited =
            |(asked, at): &mut (TurnCheck, Moment)| asked == check && now < *at + ANSWER_WITHIN;
        let Some((check, _)) = self.asked.take_if(is_awaited) else {
            return;
        };
        match objection {
            Some(objection) => {
                let others = u32::try_from(self.objections.len()).unwrap_or(u32::MAX);
                let until = now + OBJECTION_STANDS + PER_OBJECTION * others;
                self.objections.insert(check.going, (objection, until));
            }
            None => self.cleared = Some(check),
        }
    }
}
