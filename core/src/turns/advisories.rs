//! Advisories come in storms, so only `turns.maxAtRisk` of a node pool may act on one at a time.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::seat::{Seat, is_advisory};
use crate::config::TurnSettings;
use crate::protocol::{Node, Reason, TurnState, TurnWait};

/// After an advisory has expired, its agent has this long to restore the node before it stops counting.
const RESTORE_TIME: SignedDuration = SignedDuration::from_mins(1);

pub fn share_out(seats: &mut [Seat], nodes: &[&Node], settings: &TurnSettings) {
    let mut used = BTreeMap::<_, usize>::new();
    for seat in seats.iter_mut() {
        if !seat
            .granted()
            .is_some_and(|turn| is_advisory(&turn.event_id))
        {
            continue;
        }
        if let Some(event) = seat.request() {
            seat.enter(TurnState::Draining, Some(event.deadline));
        } else if !is_restoring(seat) {
            seat.turn = None;
            continue;
        }
        *used.entry(&seat.node.pool).or_default() += 1;
    }
    let asks = |seat: &&mut Seat| {
        seat.granted().is_none() && seat.request().is_some_and(|event| is_advisory(&event.id))
    };
    let mut asking: Vec<_> = seats.iter_mut().filter(asks).collect();
    if asking.is_empty() {
        return;
    }
    let mut sizes = BTreeMap::<_, usize>::new();
    for node in nodes.iter().filter(|node| node.ready) {
        *sizes.entry(&node.pool).or_default() += 1;
    }
    asking.sort_by_key(|seat| seat.request().map(|event| event.deadline));
    for seat in asking {
        let pool = &seat.node.pool;
        let used = used.entry(pool).or_default();
        if !seat.node.ready {
            seat.wait(TurnWait::NotReady, "the node is not Ready");
        } else if *used
            < settings
                .max_at_risk
                .of(sizes.get(pool).copied().unwrap_or(0))
        {
            *used += 1;
            let expires = seat.request().map(|event| event.deadline);
            seat.enter(TurnState::Draining, expires);
        } else {
            let message =
                "as many nodes of its pool as `turns.maxAtRisk` allows are acting on an advisory";
            seat.wait(TurnWait::OtherNodes, message);
        }
    }
}

fn is_restoring(seat: &Seat) -> bool {
    seat.node.notice.get().is_some_and(|notice| {
        notice.reason == Reason::Rebalance
            && seat.now.duration_since(notice.deadline) < RESTORE_TIME
    })
}
