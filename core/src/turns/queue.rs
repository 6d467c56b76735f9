//! The queue of events that may go early: earliest deadline first, drain, approve, and then the next.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::checks::{Answer, Checks};
use super::seat::{Seat, is_advisory};
use crate::maintenance_window::MaintenanceWindow;
use crate::protocol::{Outcome, Turn, TurnState, TurnWait};
use crate::text::span;
use crate::topology::TurnCheck;

/// A node that has given its turn up still counts as away while it is marked, for at most this long.
const RESTORE_TIME: SignedDuration = SignedDuration::from_mins(1);
/// Each failed turn disturbs the node's other pods for nothing. So the next one comes this many
/// timeouts later, and each further one after twice the wait.
const FIRST_RETRY_TIMEOUTS: u32 = 6;
const OTHER_NODES: &str = "other nodes go first, as many at once as `turns.maxNodes` allows";

/// The nodes that ask for a turn for one event. They take it together.
type Group<'s, 'a> = Vec<&'s mut Seat<'a>>;

struct Queue<'c> {
    max_nodes: usize,
    timeout: Duration,
    checks: &'c mut Checks,
    /// The names of the nodes that have a turn, or are not yet back from one.
    away: Vec<String>,
    approved: usize,
    /// An earlier group is waiting for room or for its check, and no later one may overtake it.
    is_blocked: bool,
    /// Whether each window is open, by its text.
    windows: BTreeMap<String, Result<bool, String>>,
}

pub fn advance(seats: &mut [Seat], max_nodes: usize, timeout: Duration, checks: &mut Checks) {
    for seat in seats.iter_mut().filter(|seat| is_finished(seat)) {
        seat.turn = None;
    }
    let away = seats.iter().filter(|seat| is_away(seat));
    let mut queue = Queue {
        max_nodes,
        timeout,
        checks,
        away: away.map(|seat| seat.node.name.clone()).collect(),
        approved: seats
            .iter()
            .filter(|s| s.is_in(TurnState::Approved))
            .count(),
        is_blocked: false,
        windows: BTreeMap::new(),
    };
    let (under_way, waiting): (Vec<_>, Vec<_>) = groups(seats)
        .into_iter()
        .partition(|group| group.iter().any(|seat| seat.granted().is_some()));
    under_way
        .into_iter()
        .for_each(|group| queue.carry_on(group));
    waiting.into_iter().for_each(|group| queue.start(group));
}

/// Whether the node has no more use for its annotation. One that had the turn must be back in service.
fn is_finished(seat: &Seat) -> bool {
    let Some(turn) = seat.granted() else {
        return seat.request().is_none();
    };
    let is_to_come = match turn.state {
        TurnState::Approved => seat.listed(&turn.event_id).is_some(),
        _ => seat.request().is_some(),
    };
    !is_advisory(&turn.event_id) && !is_to_come && seat.node.ready && !seat.node.is_marked()
}

fn is_away(seat: &Seat) -> bool {
    let counts = |turn: &Turn| {
        let is_restoring = turn.waits_for == Some(TurnWait::Retry)
            && seat.node.is_marked()
            && seat.now.duration_since(turn.since) < RESTORE_TIME;
        !is_advisory(&turn.event_id) && (turn.is_granted() || is_restoring)
    };
    // A turn that is being taken back counts until the Node shows that.
    seat.turn.iter().chain(seat.node.turn.get()).any(counts)
}

/// The groups, earliest deadline first.
fn groups<'s, 'a>(seats: &'s mut [Seat<'a>]) -> Vec<Group<'s, 'a>> {
    let mut by_event = BTreeMap::<_, Group>::new();
    for seat in seats {
        if let Some(event) = seat.request().filter(|event| !is_advisory(&event.id)) {
            // An event for one VM joins no group, whatever its id.
            let owner = event.vms.is_none().then_some(&seat.node.name);
            let key = (event.id.to_ascii_lowercase(), owner);
            by_event.entry(key).or_default().push(seat);
        }
    }
    let mut groups: Vec<_> = by_event.into_values().collect();
    groups.sort_by_cached_key(|group| {
        let place = |seat: &&mut Seat<'a>| (seat.request().map(|e| e.deadline), &seat.node.name);
        group.iter().map(place).min()
    });
    groups
}

impl Queue<'_> {
    /// Takes a turn that has begun to its approval, or else gives it up when its time is over.
    fn carry_on(&mut self, mut group: Group) {
        let is_approved = group.iter().any(|seat| seat.is_in(TurnState::Approved));
        let until = group.iter().filter_map(|seat| seat.granted()?.until).min();
        if is_approved || self.may_approve(&group) {
            for seat in group
                .iter_mut()
                .filter(|seat| !seat.is_in(TurnState::Approved))
            {
                self.approved += 1;
                seat.enter(TurnState::Approved, None);
            }
        } else if until.is_none_or(|until| group.iter().any(|seat| until <= seat.now)) {
            group.iter_mut().for_each(|seat| self.give_up(seat));
        } else {
            // The last leader may have told only some of the group.
            self.grant(group, until);
        }
    }

    fn may_approve(&mut self, group: &Group) -> bool {
        missing_vms(group) == 0
            && group.iter().all(|seat| has_drained(seat))
            && self.has_room(self.approved, group)
            && matches!(self.check(group, true), Answer::Clear)
    }

    fn give_up(&self, seat: &mut Seat) {
        let message = format!(
            "its last turn was given up, since it could not be approved within {}",
            span(self.timeout)
        );
        let had_turn = seat.granted().is_some();
        seat.wait(TurnWait::Retry, &message);
        if let Some(turn) = seat.turn.as_mut().filter(|_| had_turn) {
            turn.failures = turn.failures.saturating_add(1);
        }
    }

    fn start(&mut self, mut group: Group) {
        let answer = match self.obstacle(&group) {
            Some(obstacle) => Err(obstacle),
            None if self.is_blocked || !self.has_room(self.away.len(), &group) => {
                self.is_blocked = true;
                Err((TurnWait::OtherNodes, OTHER_NODES.into()))
            }
            None => Ok(self.check(&group, false)),
        };
        let (reason, message) = match answer {
            Ok(Answer::Clear) => {
                let now = group.first().map(|seat| seat.now);
                let until = now.and_then(|now| now.checked_add(self.timeout).ok());
                return self.grant(group, until);
            }
            Ok(Answer::Pending) => return self.is_blocked = true,
            Ok(Answer::Objection(objection)) => (objection.wait, objection.message),
            Err(obstacle) => obstacle,
        };
        for seat in &mut group {
            seat.wait(reason, &message);
        }
    }

    fn grant(&mut self, group: Group, until: Option<Timestamp>) {
        for seat in group.into_iter().filter(|seat| seat.granted().is_none()) {
            self.away.push(seat.node.name.clone());
            seat.enter(TurnState::Draining, until);
        }
    }

    /// A group that is larger than the limit goes alone, since it cannot be split.
    fn has_room(&self, taken: usize, group: &Group) -> bool {
        taken + group.len() <= self.max_nodes || (taken == 0 && self.max_nodes > 0)
    }

    fn check(&mut self, group: &Group, drained: bool) -> Answer {
        let going: Vec<_> = group.iter().map(|seat| seat.node.name.clone()).collect();
        let others = self.away.iter().filter(|name| !going.contains(name));
        let mut away: Vec<_> = others.cloned().collect();
        away.sort();
        self.checks.ask(TurnCheck {
            going,
            away,
            drained,
        })
    }

    /// What keeps the group from going, wherever it stands in the queue.
    fn obstacle(&mut self, group: &Group) -> Option<(TurnWait, String)> {
        if let Some(turn) = group.iter().find_map(|seat| self.resting(seat)) {
            return Some((TurnWait::Retry, turn.message.clone().unwrap_or_default()));
        }
        if let missing @ 1.. = missing_vms(group) {
            let message = format!("its event also names VMs that ask for no turn: {missing}");
            return Some((TurnWait::OtherVms, message));
        }
        if let Some(seat) = group.iter().find(|seat| !seat.node.ready) {
            return Some((
                TurnWait::NotReady,
                format!("{} is not Ready", seat.node.name),
            ));
        }
        let message = group.iter().find_map(|seat| self.closed_window(seat))?;
        Some((TurnWait::Window, message))
    }

    /// The turn that the node has given up, while it is too early for the next.
    fn resting<'s>(&self, seat: &'s Seat) -> Option<&'s Turn> {
        let event = seat.request()?;
        seat.turn.as_ref().filter(|turn| {
            let doublings = turn.failures.saturating_sub(1).min(16);
            let pause = self
                .timeout
                .saturating_mul(FIRST_RETRY_TIMEOUTS << doublings);
            turn.waits_for == Some(TurnWait::Retry)
                && turn.is_for(&event.id)
                && turn
                    .since
                    .checked_add(pause)
                    .is_ok_and(|retry| seat.now < retry)
        })
    }

    fn closed_window(&mut self, seat: &Seat) -> Option<String> {
        let text = seat.request()?.window.as_ref()?;
        let is_open = self.windows.entry(text.clone()).or_insert_with(|| {
            let window = text.parse::<MaintenanceWindow>()?;
            Ok(window.is_open(seat.now))
        });
        match is_open {
            Ok(true) => None,
            Ok(false) => Some(format!("the window {text} is closed")),
            Err(why) => Some(format!("the controller cannot read its window: {why}")),
        }
    }
}

/// How many of the VMs that an approval would release are not in the group.
fn missing_vms(group: &Group) -> usize {
    let named = group.iter().filter_map(|seat| seat.request()?.vms).max();
    named.unwrap_or(1).saturating_sub(group.len())
}

fn has_drained(seat: &Seat) -> bool {
    let (Some(turn), Some(notice)) = (seat.granted(), seat.node.notice.get()) else {
        return false;
    };
    let outcome = notice
        .progress
        .as_ref()
        .and_then(|progress| progress.outcome);
    outcome == Some(Outcome::Clean) && notice.event_ids.iter().any(|id| turn.is_for(id))
}
