//! What becomes of a released pod that its drain did not stop. No released pod outlives its drain.
//!
//! The pod is deleted if its replacement is Ready or its VM is gone. Otherwise it is put back, and its
//! ReplicaSet then deletes the replacement, since that is not Ready.

use jiff::SignedDuration;

use super::messages::{PodChange, PodWrite};
use crate::protocol::Node;
use crate::reconciler::wall_check;
use crate::time::{Alarm, Now};
use crate::workloads::{Ownership, WorkloadPod};

/// A dead VM's Node stays Ready for about a minute, and a pod that is put back then would cost its
/// replacement. A Node that is Ready this long after the deadline is alive.
const PROVEN_ALIVE: SignedDuration = SignedDuration::from_mins(2);

/// How far the drain of a released pod has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    UnderWay,
    /// The deadline has passed, and the VM may or may not be gone.
    Overdue,
    /// The pod's node stays in service.
    Abandoned,
    VmGone,
}

impl Drain {
    pub fn of(pod: &WorkloadPod, node: Option<&Node>, now: Now, alarm: &mut Alarm) -> Self {
        let Some(node) = node else {
            return Self::VmGone;
        };
        let Some(notice) = node.notice.get() else {
            return Self::without_notice(node);
        };
        let is_dropped = pod.released_for.as_deref() != Some(&notice.id)
            && notice
                .pods
                .as_ref()
                .is_some_and(|offer| !offer.contains_key(pod.uid.as_str()));
        let proven_alive = notice.deadline.saturating_add(PROVEN_ALIVE);
        if is_dropped {
            Self::without_notice(node)
        } else if !alarm.reached(wall_check(now, notice.deadline)) {
            Self::UnderWay
        } else if !node.ready {
            Self::VmGone
        } else if alarm.reached(wall_check(now, proven_alive.unwrap_or(notice.deadline))) {
            Self::Abandoned
        } else {
            Self::Overdue
        }
    }

    pub fn without_notice(node: &Node) -> Self {
        if node.ready {
            Self::Abandoned
        } else {
            Self::VmGone
        }
    }
}

/// The write that ends the pod's release, if its time has come.
pub fn write(pod: &WorkloadPod, drain: Drain, is_replaced: bool) -> Option<PodWrite> {
    let Ownership::Released(owner) = &pod.ownership else {
        return None;
    };
    let change = match drain {
        Drain::UnderWay => return None,
        Drain::VmGone => PodChange::Delete,
        Drain::Overdue | Drain::Abandoned if is_replaced => PodChange::Delete,
        Drain::Overdue => return None,
        Drain::Abandoned => PodChange::PutBack(owner.clone()),
    };
    pod.is_active().then(|| PodWrite::new(pod, change))
}

/// Whether the workload can do without this released pod. Nothing ties a replacement to one pod, so
/// the Ready replacements are counted, and go to the released pods in a fixed order.
pub fn is_replaced(pod: &WorkloadPod, siblings: &[&WorkloadPod], replicas: u32) -> bool {
    let others = || siblings.iter().filter(|other| other.uid != pod.uid);
    let ready = others().filter(|other| other.is_ready() && !other.is_released());
    let kept = others().filter(|o| o.is_active() && o.is_released() && o.uid > pod.uid);
    ready.count() + kept.count() >= replicas as usize
}
