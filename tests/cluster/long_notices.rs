//! What lastcall does with minutes or hours of notice, among real workloads.

mod advisories;
mod pacing;
mod turns;

use lab::estate::Estate;
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");

/// Waits for an Event with this reason whose message has these words.
async fn wait_for_event(estate: &Estate, reason: &str, words: &str) {
    let path = format!("/api/v1/events?fieldSelector=reason={reason}");
    let says_it = |event: &Value| {
        event["message"]
            .as_str()
            .is_some_and(|text| text.contains(words))
    };
    lab::until(
        &format!("the Event {reason}: {words}"),
        lab::secs(30),
        async || estate.list(&path).await.iter().any(says_it),
    )
    .await;
}
