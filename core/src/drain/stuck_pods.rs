//! How long a drain waits for a pod that was already terminating when the notice came.
//!
//! Such a pod is waited for until its own grace period is over. After that, a finalizer or a broken
//! mount is holding it, which no drain can mend.

use std::time::Duration;

use crate::pod::{Pod, PodState};
use crate::time::{Moment, Now};

/// The API's times have whole seconds, and its clock is not the cloud's.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// The time that the kubelet takes to kill a pod and to report it.
const REPORTING: Duration = Duration::from_secs(5);

/// When the wait for `pod` ends, if it was deleted before a drain that began at `started`.
pub fn given_up_at(pod: &Pod, started: Now) -> Option<Moment> {
    let PodState::Stopping(grace) = pod.state else {
        return None;
    };
    let deadline = pod.deletion_deadline?;
    let deleted = deadline.checked_sub(grace).ok()?;
    let predates_the_drain = deleted.checked_add(CLOCK_SLACK).ok()? <= started.wall;
    let reported_by = deadline.checked_add(REPORTING).ok()?;
    predates_the_drain.then(|| started.moment_of(reported_by))
}
