//! Reads AKS's `PreemptScheduled` Events.

use jiff::Timestamp;
use lastcall_core::controller::Preemption;
use serde::Deserialize;

use crate::kubernetes::watch::Wire;

/// Anyone may create Events in a namespace of their own, but a Node's are here.
pub const NAMESPACE: &str = "default";
/// The field selector for these Events.
pub const SELECTOR: &str = "reason=PreemptScheduled,involvedObject.kind=Node";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WireEvent {
    involved_object: Involved,
    message: String,
    last_timestamp: Option<String>,
    event_time: Option<String>,
    series: Option<Series>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Involved {
    name: String,
    uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<String>,
}

/// The eviction that an Event announces, if it announces one.
pub struct Announced(pub Option<Preemption>);

impl Wire for WireEvent {
    type Api = k8s_openapi::api::core::v1::Event;
    type View = Announced;
}

impl From<WireEvent> for Announced {
    fn from(event: WireEvent) -> Self {
        let repeated = event.series.and_then(|series| series.last_observed_time);
        let times = [repeated, event.last_timestamp, event.event_time];
        let seen = times
            .iter()
            .flatten()
            .filter_map(|time| time.parse::<Timestamp>().ok())
            .max();
        let Involved { name, uid } = &event.involved_object;
        Self(seen.and_then(|seen| Preemption::from_event(name, uid, &event.message, seen)))
    }
}
