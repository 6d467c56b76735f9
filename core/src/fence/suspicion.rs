//! When the cloud is asked about a node's VM. Suspicion only starts the asking, and proves nothing.

use std::time::Duration;

use super::heartbeat::LastHeartbeat;
use crate::protocol::Node;
use crate::reconciler::wall_check;
use crate::time::{Alarm, Now};

/// After this long, a VM that has not been proven off is unlikely to be so within seconds.
const LONG: Duration = Duration::from_mins(15);

/// Why a node is suspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    /// The node has a notice, and has missed a heartbeat.
    Quiet,
    /// The node has no notice, and has missed two heartbeats.
    Stale,
    /// The node is past its deadline, and still renews its Lease.
    Overdue,
    LongSilent,
}

impl Suspicion {
    pub fn of(now: Now, node: &Node, last: LastHeartbeat, alarm: &mut Alarm) -> Option<Self> {
        if alarm.reached(last.seen + LONG) {
            return Some(Self::LongSilent);
        }
        let Some(notice) = node.notice.get() else {
            return alarm.reached(last.stale_at()).then_some(Self::Stale);
        };
        if alarm.reached(last.missed_at()) {
            return Some(Self::Quiet);
        }
        let is_recent = now.wall.duration_since(notice.deadline).as_secs_f64() < LONG.as_secs_f64();
        let ends_the_vm = notice.reason.ends_the_vm() && !notice.source.is_synthetic();
        (ends_the_vm && is_recent && alarm.reached(wall_check(now, notice.deadline)))
            .then_some(Self::Overdue)
    }

    /// The time from one question to the next, while the read limit allows it.
    pub fn interval(self) -> Duration {
        Duration::from_secs(match self {
            Self::Quiet | Self::Stale => 2,
            Self::Overdue => 10,
            Self::LongSilent => 60,
        })
    }
}
