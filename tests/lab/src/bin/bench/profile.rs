//! Where the time of a burst of evictions goes, by the audit log.

use std::fmt;
use std::time::{Duration, Instant};

use lab::millis;

use crate::audit::Entry;
use crate::figures::{Samples, Unit};
use crate::rig::{Rig, Site, first_accepted, last_accepted};

/// The API server holds an eviction this long each time it loses a race for its budget's status.
const HOLD: Duration = millis(500);

/// One sample of each for a run.
#[derive(Clone)]
pub struct Profile {
    /// Until the last eviction was accepted.
    pub total: Samples,
    /// Until the first one arrived.
    lead: Samples,
    /// Until the last one arrived.
    sent: Samples,
    /// The median time that the API server took for one.
    each: Samples,
    held: Samples,
    /// The client's other requests in that time.
    others: Samples,
}

impl Profile {
    pub fn new() -> Self {
        Self {
            total: Samples::new(Unit::Seconds),
            lead: Samples::new(Unit::Millis),
            sent: Samples::new(Unit::Seconds),
            each: Samples::new(Unit::Millis),
            held: Samples::new(Unit::Count),
            others: Samples::new(Unit::Count),
        }
    }

    pub fn add(&mut self, rig: &Rig, site: &Site, began: Instant, evictions: &[Entry]) {
        let (accepted, end) = (first_accepted(evictions), last_accepted(evictions));
        let arrivals = || accepted.iter().map(|entry| entry.received - began);
        self.total.add_time(end - began);
        self.lead.add_time(arrivals().min().unwrap());
        self.sent.add_time(arrivals().max().unwrap());
        let times = || evictions.iter().map(|e| e.answered - e.received);
        let mut each = Samples::new(Unit::Millis);
        times().for_each(|time| each.add_time(time));
        self.each.add(each.median());
        self.held
            .add(times().filter(|time| *time >= HOLD).count() as f64);
        let other = |entry: &Entry| {
            entry.is_from(&site.node)
                && entry.received < end
                && !entry.is_eviction_in(&site.namespace)
        };
        self.others.add(rig.audit.since(began, other).len() as f64);
    }
}

impl AsRef<Samples> for Profile {
    fn as_ref(&self) -> &Samples {
        &self.total
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}. First arrived after {}, last after {}. Each took {}; {} took over 0.5 s. Other requests: {}",
            self.total, self.lead, self.sent, self.each, self.held, self.others
        )
    }
}
