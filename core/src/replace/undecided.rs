//! Holds a node's pods while the controller is still reading their workloads.
//!
//! That takes three rounds of lists. On a slow API server they outlast the agent's wait for a first
//! answer, and a pod that has been evicted cannot be held any more.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::{HoldReason, Holds, Offer, PodAdvice};

/// Past this time the lists have probably failed, and waiting would only cost the pods their grace.
pub const LONGEST: Duration = Duration::from_secs(10);

/// Holds each pod that might be replaced first, unless it has a better reason already.
pub fn hold(pods: &mut BTreeMap<String, PodAdvice>, offer: &Offer) {
    for (uid, _) in offer.iter().filter(|(_, offer)| offer.replace) {
        let advice = pods.entry(uid.clone()).or_default();
        advice.hold.get_or_insert(HoldReason::Undecided);
    }
}

/// Takes these holds away again. Advice that is carried over from the Node may have some.
pub fn lift(pods: &mut BTreeMap<String, PodAdvice>) {
    pods.retain(|_, advice| {
        advice.hold.take_if(|hold| *hold == HoldReason::Undecided);
        *advice != PodAdvice::default()
    });
}

pub fn is_in(holds: &Holds) -> bool {
    let mut pods = holds.pods.values();
    pods.any(|advice| advice.hold == Some(HoldReason::Undecided))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::PodOffer;

    #[test]
    fn only_pods_that_may_be_replaced_are_held_and_other_advice_stays() {
        let offered = |uid: &str, replace| {
            let offer = PodOffer {
                replace,
                ..PodOffer::default()
            };
            (uid.to_owned(), offer)
        };
        let offer = [("job", false), ("known", true), ("unread", true)];
        let offer = Offer::from(offer.map(|(uid, replace)| offered(uid, replace)));
        let known = PodAdvice {
            hold: Some(HoldReason::Budget),
            ..PodAdvice::default()
        };
        let before = BTreeMap::from([("known".to_owned(), known)]);

        let mut pods = before.clone();
        hold(&mut pods, &offer);
        let holds: Vec<_> = pods.values().filter_map(|advice| advice.hold).collect();
        assert_eq!(holds, [HoldReason::Budget, HoldReason::Undecided]);
        lift(&mut pods);
        assert_eq!(pods, before);
    }
}
