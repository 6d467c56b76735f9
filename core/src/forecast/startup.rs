//! How long a replacement takes to become Ready, going by the pods that its workload has now.

use std::time::Duration;

use super::objects::PodFacts;

/// The time for the controller to release a pod, and for the new one to be created and scheduled.
const UNTIL_SCHEDULED: Duration = Duration::from_secs(1);
/// A pod's status has whole seconds, so a start that shows as none may have taken this long.
const SHORTEST: Duration = Duration::from_secs(1);
/// A pod that became Ready later than this has most likely been unready in between.
const LONGEST_CREDIBLE: Duration = Duration::from_mins(5);

/// The quickest start among a workload's pods, since a spell of unreadiness only makes one look slow.
pub fn shown_by(pods: &[&PodFacts]) -> Option<Duration> {
    let starts = pods.iter().filter_map(|facts| facts.ready_after);
    starts.min().filter(|start| *start <= LONGEST_CREDIBLE)
}

/// A workload that shows nothing is taken to start quickly, so that a guess raises no warning.
pub fn expected(shown: Option<Duration>) -> Duration {
    UNTIL_SCHEDULED + shown.unwrap_or_default().max(SHORTEST)
}
