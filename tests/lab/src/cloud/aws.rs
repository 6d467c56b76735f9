//! EC2's instance metadata service. It requires tokens, and like Amazon's own mock it moves the time of
//! a Spot notice with each request.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::json;

use super::{Shared, page};
use crate::http::{Request, Response, reply};
use crate::wait::secs;

pub const INSTANCE: &str = "i-0123456789abcdef0";
pub const SPOT: &str = "spot/instance-action";
pub const MAINTENANCE: &str = "events/maintenance/scheduled";
pub const IDLE: &[(&str, &str)] = &[
    ("instance-id", INSTANCE),
    ("autoscaling/target-lifecycle-state", "InService"),
];
/// In a value, this stands for two minutes after each request.
const IN_TWO_MINUTES: &str = "IN_TWO_MINUTES";

#[derive(Default)]
pub struct Tokens {
    pub issued: HashSet<String>,
    pub are_lost: bool,
    pub are_optional: bool,
}

pub fn spot_action(action: &str) -> String {
    json!({"action": action, "time": IN_TWO_MINUTES}).to_string()
}

/// The date has no weekday, and its day may have one digit.
pub fn maintenance(at: Timestamp, state: &str) -> String {
    json!([{
        "NotBefore": at.strftime("%-d %b %Y %H:%M:%S GMT").to_string(), "Code": "instance-stop", "State": state,
        "Description": "The instance is running on degraded hardware", "EventId": "instance-event-0d59937288b749b32",
    }])
    .to_string()
}

pub async fn answer(shared: &Shared, request: &Request) -> Response {
    let header = |name| request.headers().get(name)?.to_str().ok();
    let path = request.uri().path();
    if (request.method().as_str(), path) == ("PUT", "/latest/api/token") {
        let life =
            header("x-aws-ec2-metadata-token-ttl-seconds").and_then(|ttl| ttl.parse::<u32>().ok());
        if !life.is_some_and(|life| (1..=21600).contains(&life))
            || header("x-forwarded-for").is_some()
        {
            return page(400);
        }
        if shared.lock().tokens.are_lost {
            std::future::pending::<()>().await;
        }
        let token = format!("AQAE{:032x}==", fastrand::u128(..));
        shared.lock().tokens.issued.insert(token.clone());
        return reply(200, token);
    }
    let state = shared.lock();
    let token = header("x-aws-ec2-metadata-token");
    if !token.map_or(state.tokens.are_optional, |token| {
        state.tokens.issued.contains(token)
    }) {
        return page(401);
    }
    let Some(path) = path.strip_prefix("/latest/meta-data/") else {
        return page(404);
    };
    match (state.faults.get(path), state.read(path)) {
        (Some(status), _) => page(*status),
        (None, None) => page(404),
        (None, Some(value)) => reply(
            200,
            value.replace(
                IN_TWO_MINUTES,
                &format!("{:.0}", Timestamp::now() + secs(120)),
            ),
        ),
    }
}
