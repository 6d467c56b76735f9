//! When a drain is over, and what makes it unclean.

use std::collections::BTreeMap;

use super::ack::AckWait;
use super::exemptions::Exemption;
use super::item::Item;
use super::items::Items;
use super::observed::Observed;
use crate::protocol::{AckResult, Ending, Outcome, StoppedBy};
use crate::text::clip;
use crate::time::Moment;

/// How a drain ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Finish {
    pub at: Moment,
    pub outcome: Outcome,
    pub problems: Vec<String>,
}

/// What a drain is judged by.
pub struct Evidence<'a> {
    pub items: &'a Items,
    pub ack: &'a AckWait,
    pub seen: &'a Observed,
    pub mounted_volumes: usize,
    pub standalone: bool,
    /// The drain's notice has been seen on the Node.
    pub marked: bool,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    finish: Option<Finish>,
    /// What an earlier agent had already concluded and reported.
    inherited: Option<Finish>,
    /// News of the pods that is older than this does not show that none is left. While a drain is
    /// under way, the agent's loop lists the pods again whenever its watch is quiet.
    pods_needed_since: Moment,
}

impl Verdict {
    pub fn new(start: Moment) -> Self {
        Self {
            finish: None,
            inherited: None,
            pods_needed_since: start,
        }
    }

    pub fn resume(&mut self, start: Moment, recorded: Option<Finish>) {
        self.inherited = recorded;
        self.pods_needed_since = start;
    }

    pub fn finish(&self) -> Option<&Finish> {
        self.finish.as_ref()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.finish.as_ref().map(|finish| finish.outcome)
    }

    /// Whether an earlier agent has already reported this very finish.
    pub fn is_inherited(&self) -> bool {
        self.finish.is_some() && self.finish == self.inherited
    }

    /// Takes the verdict back, because there is new work or new time.
    pub fn reopen(&mut self, now: Moment) {
        self.inherited = None;
        if self.finish.take().is_some() {
            self.pods_needed_since = now;
        }
    }

    /// Takes the verdict back, so that the same work is judged by a new ack.
    pub fn reconsider(&mut self) {
        self.finish = None;
    }

    pub fn cancel(&mut self, at: Moment) {
        self.finish = Some(Finish {
            at,
            outcome: Outcome::Cancelled,
            problems: Vec::new(),
        });
    }

    /// Ends the drain if its work is done, or whatever is left if `time_is_up`.
    pub fn poll(&mut self, now: Moment, time_is_up: bool, evidence: &Evidence) {
        let Evidence { items, seen, .. } = evidence;
        let mut exempt = items.exempt(seen);
        let done = items.all_ended()
            && evidence.mounted_volumes == 0
            && !evidence.ack.is_pending(seen)
            && !exempt.any(|(_, exemption)| exemption == Exemption::AwaitsCordon);
        if !done && !time_is_up {
            self.finish = None;
            return;
        }
        let doubt = seen.doubt_about_pods(self.pods_needed_since);
        let doubt = doubt.filter(|_| !evidence.standalone);
        if self.finish.is_some() || (doubt.is_some() && !time_is_up) {
            return;
        }
        let problems: Vec<_> = doubt.into_iter().chain(problems(evidence)).collect();
        let outcome = if problems.is_empty() {
            Outcome::Clean
        } else {
            Outcome::Unclean
        };
        let last_request = items.values().filter_map(Item::first_request).max();
        let still_true = |f: &Finish| f.outcome == outcome && last_request <= Some(f.at);
        self.finish = self.inherited.clone().filter(still_true).or(Some(Finish {
            at: now,
            outcome,
            problems,
        }));
    }
}

/// One line for each way in which the drain is unclean.
fn problems(evidence: &Evidence) -> Vec<String> {
    let mut by_problem = BTreeMap::<_, Vec<_>>::new();
    for item in evidence.items.values() {
        if let Some(problem) = item_problem(item) {
            by_problem.entry(problem).or_default().push(item);
        }
    }
    let mut lines: Vec<_> = by_problem
        .into_iter()
        .map(|(problem, items)| describe(problem, items))
        .collect();
    for cause in [Exemption::AwaitsCordon, Exemption::KeepsArriving] {
        let exempt = evidence.items.exempt(evidence.seen);
        let mut pods = exempt.filter(|(_, exemption)| *exemption == cause);
        if let Some((pod, _)) = pods.next() {
            lines.push(format!("left running: {} ({cause})", pod.full_name()));
        }
    }
    let volumes = evidence.mounted_volumes;
    if volumes > 0 {
        lines.push(format!("volumes still mounted at the end: {volumes}"));
    }
    lines.extend(ack_problem(evidence));
    lines
}

/// Why an item makes the drain unclean. A pod's own exit status is its own business.
fn item_problem(item: &Item) -> Option<&'static str> {
    // A pod that was deleted before the notice is not this drain's doing, however it ends.
    if item.given_up_at.is_some() && item.has_ended() {
        return None;
    }
    let Some(ending) = item.ending() else {
        return Some(if item.is_running() {
            "not stopped"
        } else {
            "still stopping at the end"
        });
    };
    match ending {
        Ending::Killed => Some("killed"),
        _ if item.stopped_by() == Some(StoppedBy::Override) => {
            Some("deleted after its eviction was refused")
        }
        _ if item.kind.is_pod() => None,
        Ending::Failed | Ending::Unknown => Some("failed"),
        Ending::Idle if item.note().is_some() => Some("not stopped"),
        Ending::Idle | Ending::Clean => None,
    }
}

fn describe(problem: &str, mut items: Vec<&Item>) -> String {
    items.sort_by_key(|item| &item.name);
    let names: Vec<_> = items.iter().take(3).map(|i| i.name.as_str()).collect();
    let mut line = format!("{problem}: {}", names.join(", "));
    if items.len() > names.len() {
        line += &format!(" and {} more", items.len() - names.len());
    }
    if let Some(note) = items.iter().find_map(|item| item.note()) {
        line += &format!(" ({note})");
    }
    line
}

fn ack_problem(evidence: &Evidence) -> Option<String> {
    let wait = evidence.ack;
    Some(match wait.received() {
        Some((ack, _)) if ack.result == AckResult::Failed && wait.is_required() => {
            let why = clip(ack.message.as_deref().unwrap_or("no reason given"), 300);
            format!("the load balancer was not updated: {why}")
        }
        Some((ack, _)) if ack.result == AckResult::Unknown && wait.is_required() => {
            "the ack has a result that this agent does not know; upgrade the agent".into()
        }
        _ if !wait.is_pending(evidence.seen) => return None,
        _ if evidence.standalone => "the load balancer was not updated in time".into(),
        _ if !evidence.marked => "the Node could not be marked".into(),
        _ => "no ack came; the Node's Events may say why. If no controller runs, run \
              `lastcall controller` or set `ack.required: false`"
            .into(),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::item::Stop;
    use super::*;
    use crate::pod::{Pod, PodState};

    fn problem(by: StoppedBy, ending: Option<Ending>) -> Option<&'static str> {
        let mut pod = Pod::default();
        let mut item = Item::for_pod(&pod, 0);
        item.begin_stopping(Stop {
            by,
            at: Moment(0),
            grace: Duration::from_secs(5),
        });
        if let Some(ending) = ending {
            pod.state = PodState::Ended {
                ending,
                terminated: true,
            };
            item.observe(Moment(1000), &pod);
        }
        item_problem(&item)
    }

    #[test]
    fn a_pod_spoils_a_drain_by_a_kill_an_override_or_not_ending() {
        assert_eq!(
            problem(StoppedBy::Request, Some(Ending::Killed)),
            Some("killed")
        );
        assert!(problem(StoppedBy::Override, Some(Ending::Clean)).is_some());
        assert_eq!(
            problem(StoppedBy::Request, None),
            Some("still stopping at the end")
        );
    }

    #[test]
    fn a_pods_own_exit_status_and_a_delete_that_nothing_refused_spoil_nothing() {
        assert_eq!(problem(StoppedBy::Request, Some(Ending::Failed)), None);
        assert_eq!(problem(StoppedBy::Fallback, Some(Ending::Clean)), None);
    }
}
