//! The rules of a drain: who is stopped in which phase, when, and with how much grace.

use std::fmt;
use std::time::Duration;

use super::{Moment, Pod, PodState, Role};
use crate::config::{AckSettings, DaemonSets, Phase, Settings};

/// Every phase has started this long before the end: the least grace, and time for the kubelet
/// to act on it.
pub const LAST_CALL: Duration = Duration::from_secs(8);
/// A shorter grace than this is of use to few programs, even if the VM may go sooner.
pub const LEAST_GRACE: Duration = Duration::from_secs(5);
/// The time for a disk to be unmounted, which is set aside only when `UNMOUNT_IF_LEFT` is left.
const UNMOUNT: Duration = Duration::from_secs(5);
const UNMOUNT_IF_LEFT: Duration = Duration::from_secs(15);
/// The time for a delete to reach the kubelet, and for its result to come back.
const OVERRIDE_SLACK: Duration = Duration::from_secs(3);
const NODE_CRITICAL: i32 = 2_000_001_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    Agent,
    Mirror,
    Finished,
    Skipped,
    DaemonSet,
    NodeCritical,
    NotSelected,
    StoppedOnce,
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agent => "lastcall's own agent",
            Self::Mirror => "a mirror pod, which only the kubelet can stop",
            Self::Finished => "already finished",
            Self::Skipped => "matches `skip`",
            Self::DaemonSet => "a DaemonSet pod, and `daemonSets` is `keep`",
            Self::NodeCritical => "a system-node-critical DaemonSet pod",
            Self::NotSelected => "outside the event's `selector`",
            Self::StoppedOnce => "came back after its workload was stopped once",
        })
    }
}

/// The index of the phase that stops `pod`, or why none does.
pub fn place(pod: &Pod, settings: &Settings) -> Result<usize, Exemption> {
    let skipped = (settings.skip.as_ref()).is_some_and(|skip| skip.matches(&pod.labels));
    match pod.role {
        Role::Agent => Err(Exemption::Agent),
        Role::Mirror => Err(Exemption::Mirror),
        _ if matches!(pod.state, PodState::Ended { .. }) => Err(Exemption::Finished),
        _ if skipped => Err(Exemption::Skipped),
        Role::DaemonSet if settings.daemon_sets == DaemonSets::Keep => Err(Exemption::DaemonSet),
        Role::DaemonSet if pod.priority >= NODE_CRITICAL => Err(Exemption::NodeCritical),
        _ => Ok(phase_of(pod, &settings.phases)),
    }
}

fn phase_of(pod: &Pod, phases: &[Phase]) -> usize {
    let buckets = || {
        let floors = phases.iter().map(|phase| phase.min_priority).enumerate();
        floors.filter_map(|(index, floor)| Some((i64::from(floor?), index)))
    };
    let fitting = buckets().filter(|(floor, _)| *floor <= i64::from(pod.priority));
    let by_priority = fitting.min_by_key(|(floor, _)| -floor).or(buckets().min());
    (phases.iter().position(|phase| chooses(phase, pod)))
        .or(by_priority.map(|(_, index)| index))
        .unwrap_or(0)
}

fn chooses(phase: &Phase, pod: &Pod) -> bool {
    let among = |list: &[String], value| (!list.is_empty()).then(|| list.contains(value));
    let verdicts = [
        among(&phase.priority_classes, &pod.priority_class),
        among(&phase.namespaces, &pod.namespace),
        phase.selector.as_ref().map(|s| s.matches(&pod.labels)),
    ];
    verdicts.contains(&Some(true)) && !verdicts.contains(&Some(false))
}

/// What the timing rules need to know of a pod, unit or command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    /// Its own grace period. A command has none, and may use all the time there is.
    pub grace: Duration,
    pub volume: bool,
}

impl Needs {
    /// The time that it takes to be stopped with nothing cut.
    pub fn total(self) -> Duration {
        let unmount = if self.volume { UNMOUNT } else { Duration::ZERO };
        self.grace.saturating_add(unmount)
    }
}

/// The time that a drain has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub start: Moment,
    /// The deadline less the margin.
    pub end: Moment,
}

impl Window {
    pub fn last_call(self) -> Moment {
        self.end - LAST_CALL
    }

    /// Half of the time is spent, or the last call has come.
    pub fn halfway(self) -> Moment {
        (self.start + self.end.since(self.start) / 2).min(self.last_call())
    }

    /// The grace for a request sent at `now`. The kubelet never shortens one that has begun.
    pub fn grace(self, needs: Needs, now: Moment) -> Duration {
        let mut left = self.end.since(now);
        if needs.volume && left >= UNMOUNT_IF_LEFT {
            left -= UNMOUNT;
        }
        let seconds = needs.grace.min(left.max(LEAST_GRACE)).as_secs();
        // Zero would remove the Pod object without waiting for its containers.
        Duration::from_secs(seconds.max(1))
    }

    /// When a phase that began at `began` gives way to the next, if it has not finished by then.
    ///
    /// `weight` is its `time`, and `later` sums up the later phases that still have work.
    /// `in_grace_until` is when the last of its stopping items runs out of grace.
    pub fn handover(
        self,
        began: Moment,
        weight: Duration,
        later: Later,
        in_grace_until: Moment,
    ) -> Moment {
        let total = weight.saturating_add(later.weight).as_millis().max(1);
        let share = self.end.since(began).as_millis() * weight.as_millis() / total;
        let share = Duration::from_millis(share.try_into().unwrap_or(u64::MAX));
        let overrun = in_grace_until.min(self.end - later.needs);
        (began + share).max(overrun).min(self.last_call())
    }

    /// When a serving pod stops waiting for the ack.
    pub fn hold_until(self, ack: &AckSettings) -> Moment {
        let longest = ack.hold_for.min(self.end.since(self.start) / 3);
        (self.start + longest).min(self.last_call())
    }

    /// When a pod whose eviction is refused is deleted instead.
    pub fn override_at(self, needs: Needs) -> Moment {
        let mut lead = needs.grace.saturating_add(OVERRIDE_SLACK);
        if needs.volume && lead >= UNMOUNT_IF_LEFT {
            lead = lead.saturating_add(UNMOUNT);
        }
        (self.end - lead).max(self.start + self.end.since(self.start) / 4)
    }
}

/// The phases after the current one that still have work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Later {
    pub weight: Duration,
    /// The sum of each one's longest need.
    pub needs: Duration,
}
