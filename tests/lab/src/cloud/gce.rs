//! Compute Engine's metadata server, with its long polls.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Shared, page};
use crate::http::{Request, Response, reply};
use crate::wait::secs;

pub const INSTANCE: &str = "lab-spot-1";
pub const PREEMPTED: &str = "instance/preempted";
pub const UPCOMING: &str = "instance/upcoming-maintenance";
pub const ON_MAINTENANCE: &str = "instance/scheduling/on-host-maintenance";
pub const IDLE: &[(&str, &str)] = &[
    ("instance/name", INSTANCE),
    ("instance/attributes/kube-env", "KUBELET_KEY: a secret"),
    ("instance/maintenance-event", "NONE"),
    (PREEMPTED, "FALSE"),
    (ON_MAINTENANCE, "MIGRATE"),
    (
        UPCOMING,
        r#"{ "error": "no notifications have been received yet, try again later" }"#,
    ),
];

/// Google's pages show two spellings, and this takes one of them at random.
pub fn upcoming(start: Timestamp) -> String {
    let time = |at: Timestamp, zone: &str| format!("{}{zone}", at.strftime("%Y-%m-%dT%H:%M:%S"));
    let end = start + secs(4 * 3600);
    let reply = if fastrand::bool() {
        json!({
            "canReschedule": true, "maintenanceStatus": "PENDING", "type": "SCHEDULED",
            "windowStartTime": time(start, "Z"), "latestWindowStartTime": time(start, "Z"), "windowEndTime": time(end, "Z"),
        })
    } else {
        json!({
            "can_reschedule": "true", "maintenance_status": "PENDING", "type": "SCHEDULED",
            "window_start_time": time(start, "+00:00"), "window_end_time": time(end, "+00:00"),
        })
    };
    reply.to_string()
}

pub async fn answer(shared: &Shared, request: &Request) -> Response {
    let headers = request.headers();
    if headers
        .get("metadata-flavor")
        .is_none_or(|value| value != "Google")
        || headers.contains_key("x-forwarded-for")
    {
        return page(403);
    }
    let Some(path) = request.uri().path().strip_prefix("/computeMetadata/v1/") else {
        return page(404);
    };
    let url = reqwest::Url::parse(&format!("http://metadata{}", request.uri())).unwrap();
    let query: HashMap<_, _> = url.query_pairs().into_owned().collect();
    let mut waits = query
        .get("wait_for_change")
        .is_some_and(|value| value == "true");
    let Ok(limit) = query
        .get("timeout_sec")
        .map_or(Ok(3600), |seconds| seconds.parse())
    else {
        return page(400);
    };
    let until = Instant::now() + secs(limit);
    let mut known = query.get("last_etag").cloned();
    let mut changes = shared.changed.subscribe();
    loop {
        let value = match shared.lock() {
            state if state.faults.contains_key(path) => return page(state.faults[path]),
            state => state.read(path),
        };
        let Some(value) = value else { return page(404) };
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        let etag = format!("{:016x}", hasher.finish());
        if !waits || *known.get_or_insert(etag.clone()) != etag {
            let mut response = reply(200, value);
            response.headers_mut().insert("etag", etag.parse().unwrap());
            return response;
        }
        waits = timeout_at(until, changes.changed()).await.is_ok();
    }
}
