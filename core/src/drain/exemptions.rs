//! Which pods a drain leaves alone, and why.

use crate::config::{DaemonSets, Settings};
use crate::pod::{Pod, PodState, Role};
use crate::pod_preferences::asks_to_be_skipped;

/// The priority of the class `system-node-critical`.
const NODE_CRITICAL: i32 = 2_000_001_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Exemption {
    #[strum(to_string = "lastcall's own agent")]
    Agent,
    #[strum(to_string = "a mirror pod, which only the kubelet can stop")]
    Mirror,
    #[strum(to_string = "already finished")]
    Finished,
    #[strum(to_string = "matches `skip`")]
    Skipped,
    #[strum(to_string = "has the label `cluster.x-k8s.io/drain: skip`")]
    SkippedByLabel,
    #[strum(to_string = "a DaemonSet pod, and `daemonSets` is `keep`")]
    DaemonSet,
    #[strum(to_string = "a system-node-critical DaemonSet pod")]
    NodeCritical,
    #[strum(to_string = "outside the event's `selector`")]
    NotSelected,
    #[strum(to_string = "came back after its workload was stopped once")]
    CameBack,
    #[strum(to_string = "came back, since the Node is not cordoned")]
    AwaitsCordon,
    #[strum(to_string = "new pods keep arriving despite the drain")]
    KeepsArriving,
    #[strum(to_string = "stuck in Terminating since before the notice")]
    StuckTerminating,
}

/// Why no drain with these settings stops `pod`, if none does.
pub fn exemption(pod: &Pod, settings: &Settings) -> Option<Exemption> {
    let skip = settings.skip.as_ref();
    let skipped = skip.is_some_and(|skip| skip.matches(&pod.labels));
    match pod.role {
        Role::Agent => Some(Exemption::Agent),
        Role::Mirror => Some(Exemption::Mirror),
        _ if matches!(pod.state, PodState::Ended { .. }) => Some(Exemption::Finished),
        _ if skipped => Some(Exemption::Skipped),
        _ if asks_to_be_skipped(pod) => Some(Exemption::SkippedByLabel),
        Role::DaemonSet if settings.daemon_sets == DaemonSets::Keep => Some(Exemption::DaemonSet),
        Role::DaemonSet if pod.priority >= NODE_CRITICAL => Some(Exemption::NodeCritical),
        _ => None,
    }
}
