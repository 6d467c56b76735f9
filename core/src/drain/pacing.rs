//! Spaces out the evictions that may share a PodDisruptionBudget.
//!
//! Each of them updates the budget's status. When two collide, the API server holds the loser for
//! half a second.

use std::collections::BTreeMap;
use std::time::Duration;

use super::observed::Observed;
use crate::pod::Pod;
use crate::time::{Alarm, Moment};

/// An eviction waits for the answer to the last one of its group, but no longer than the group's
/// fastest answer took, within these bounds. A slower one has most likely collided.
const SHORTEST_GAP: Duration = Duration::from_millis(10);
const LONGEST_GAP: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default)]
pub struct Pacing {
    groups: BTreeMap<String, Group>,
    /// Each pod's latest eviction, by the pod's UID.
    sent: BTreeMap<String, Sent>,
}

#[derive(Clone, Debug)]
struct Sent {
    group: String,
    at: Moment,
}

#[derive(Clone, Debug, Default)]
struct Group {
    /// The UID and the time of the latest eviction, until it is answered.
    latest: Option<(String, Moment)>,
    last_success: Moment,
    fastest: Option<Duration>,
}

impl Pacing {
    /// Whether this pod's eviction may go now. If it may, it counts as sent.
    pub fn admit(&mut self, alarm: &mut Alarm, pod: &Pod, seen: &Observed) -> bool {
        let Some(name) = group_of(pod, seen) else {
            return true;
        };
        let group = self.groups.entry(name.clone()).or_default();
        let fastest = group.fastest.unwrap_or(LONGEST_GAP);
        if let Some((_, at)) = group.latest
            && !alarm.reached(at + fastest.clamp(SHORTEST_GAP, LONGEST_GAP))
        {
            return false;
        }
        let at = alarm.now();
        group.latest = Some((pod.uid.clone(), at));
        let sent = Sent { group: name, at };
        self.sent.insert(pod.uid.clone(), sent);
        true
    }

    pub fn on_answer(&mut self, now: Moment, uid: &str, succeeded: bool) {
        if let Some(sent) = self.sent.get(uid)
            && let Some(group) = self.groups.get_mut(&sent.group)
        {
            group.latest.take_if(|(latest, _)| latest == uid);
            if succeeded {
                let took = now.since(sent.at);
                group.last_success = now;
                group.fastest = Some(group.fastest.map_or(took, |best| best.min(took)));
            }
        }
    }

    /// When an eviction last succeeded in the group of this pod's own.
    pub fn last_success(&self, uid: &str) -> Moment {
        let sent = self.sent.get(uid);
        let group = sent.and_then(|sent| self.groups.get(&sent.group));
        group.map(|group| group.last_success).unwrap_or_default()
    }
}

/// A name that is shared by the pods whose evictions may collide. Until the budgets have been read,
/// each workload is taken to have one.
fn group_of(pod: &Pod, seen: &Observed) -> Option<String> {
    let name = match &seen.pdbs {
        Some(pdbs) => &pdbs.iter().find(|pdb| pdb.pods.covers(pod))?.name,
        None => &pod.workload,
    };
    Some(format!("{}/{name}", pod.namespace))
}
