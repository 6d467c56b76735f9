//! Leader election: which replica should hold the Lease. No two machines' clocks are compared.

use std::time::Duration;

use crate::time::Moment;

/// The name of the Lease, in the controller's namespace.
pub const LEASE_NAME: &str = "lastcall-controller";
/// A Lease that has not changed for this long is free.
pub const DURATION: Duration = Duration::from_secs(5);
/// The holder acts for this long from sending a renewal, so it stops before anyone else starts.
pub const TERM: Duration = Duration::from_secs(4);
const RENEW: Duration = Duration::from_secs(1);
/// A replica on a marked node leaves a free Lease to the others for this long.
const DEFERENCE: Duration = Duration::from_secs(1);

/// The fields of the Lease that the election reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The holder's identity, which is empty while the Lease is free.
    pub holder: String,
    /// The time of the last renewal. This is only ever compared with its earlier value.
    pub renewed: String,
    /// The holder's node is marked. The holder leads until a successor offers, since a leader on
    /// a doomed node is better than none.
    pub leaving: bool,
    pub successor: String,
}

/// What a replica should do with the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    /// Take the Lease or renew it.
    Hold,
    /// Offer to succeed a holder that is leaving.
    Offer,
    Release,
}

/// One replica's part in the election.
pub struct Election {
    me: String,
    seen: Option<Seen>,
}

/// The last renewal that this replica saw, and when it first saw it.
struct Seen {
    holder: String,
    renewed: String,
    since: Moment,
}

impl Election {
    pub fn new(me: String) -> Self {
        Self { me, seen: None }
    }

    /// Decides what to do with a Lease that has just been read. `marked` is about this replica's node.
    pub fn step(&mut self, now: Moment, lease: &Lease, marked: bool) -> Step {
        let since = match &self.seen {
            Some(seen) if seen.holder == lease.holder && seen.renewed == lease.renewed => {
                seen.since
            }
            _ => now,
        };
        self.seen = Some(Seen {
            holder: lease.holder.clone(),
            renewed: lease.renewed.clone(),
            since,
        });
        let unchanged_for = now.since(since);
        if lease.holder == self.me {
            if marked && !lease.successor.is_empty() {
                return Step::Release;
            }
            // The first look at our own renewal already comes some time after it.
            let is_due = lease.leaving != marked || unchanged_for >= RENEW / 2;
            return if is_due { Step::Hold } else { Step::Wait };
        }
        let held_for = if lease.holder.is_empty() {
            Duration::ZERO
        } else {
            DURATION
        };
        let deference = if marked { DEFERENCE } else { Duration::ZERO };
        if unchanged_for >= held_for + deference {
            Step::Hold
        } else if lease.leaving && !marked && lease.successor.is_empty() {
            Step::Offer
        } else {
            Step::Wait
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str, renewed: &str) -> Lease {
        Lease {
            holder: holder.into(),
            renewed: renewed.into(),
            ..Lease::default()
        }
    }

    #[test]
    fn a_lease_is_taken_only_after_its_holder_must_have_stopped() {
        let mut election = Election::new("b".into());
        let mut at = |ms, renewed| election.step(Moment(ms), &held_by("a", renewed), false);
        assert_eq!(at(0, "1"), Step::Wait);
        assert_eq!(at(4_900, "2"), Step::Wait);
        assert_eq!(at(9_800, "2"), Step::Wait);
        assert_eq!(at(9_900, "2"), Step::Hold);
        assert!(TERM < DURATION);
    }

    #[test]
    fn a_marked_leader_leads_until_an_unmarked_replica_offers() {
        let step = |me: &str, lease: &Lease, marked| {
            Election::new(me.into()).step(Moment(0), lease, marked)
        };
        let mut lease = held_by("a", "1");
        assert_eq!(step("a", &lease, true), Step::Hold);
        lease.leaving = true;
        assert_eq!(step("b", &lease, true), Step::Wait);
        assert_eq!(step("b", &lease, false), Step::Offer);
        lease.successor = "b".into();
        assert_eq!(step("a", &lease, true), Step::Release);
        assert_eq!(step("a", &Lease::default(), true), Step::Wait);
        assert_eq!(step("b", &Lease::default(), false), Step::Hold);
    }
}
