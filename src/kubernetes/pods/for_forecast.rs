//! Turns a pod into what a forecast reads.

use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::forecast::PodFacts;

use super::WirePod;

impl From<WirePod> for PodFacts {
    fn from(pod: WirePod) -> Self {
        Self {
            is_pending: pod.status.phase.eq_ignore_ascii_case("Pending"),
            ready_after: pod.ready_after(),
            pod: pod.into(),
        }
    }
}

impl WirePod {
    /// A pod whose container has restarted became Ready anew, which says nothing of its first start.
    fn ready_after(&self) -> Option<Duration> {
        if self
            .containers()
            .any(|it| it.last_state.terminated.is_some())
        {
            return None;
        }
        let time = |text: &Option<String>| text.as_ref()?.parse::<Timestamp>().ok();
        let mut conditions = self.status.conditions.iter();
        let ready = time(
            &conditions
                .find(|it| it.affirms("Ready"))?
                .last_transition_time,
        )?;
        let took = ready.duration_since(time(&self.status.start_time)?);
        took.try_into().ok()
    }
}
