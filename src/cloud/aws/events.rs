//! AWS's four kinds of notice, and what each one means for this instance.

use std::time::Duration;

use lastcall_core::protocol::Reason;
use lastcall_core::text::clip;
use lastcall_core::warning::{Timing, Warning};
use serde_json::Value;

use crate::cloud::feed::{Context, Entries, Feed, MAINTENANCE_LINGERS_FOR, warning, word};
use crate::cloud::json::{MAX_ID_BYTES, json, text, time};

const SPOT_NOTICE: Duration = Duration::from_mins(2);
/// Maintenance is announced days ahead, so an unreadable time must not rush a drain.
const UNTIMED_MAINTENANCE: Duration = Duration::from_mins(15);

pub static FEEDS: [Feed; 4] = [
    Feed {
        path: "spot/instance-action",
        scope: "spot/",
        every: Some(Duration::from_secs(1)),
        parse: spot,
    },
    Feed {
        path: "autoscaling/target-lifecycle-state",
        scope: "autoscaling/",
        every: Some(Duration::from_secs(5)),
        parse: auto_scaling,
    },
    Feed {
        path: "events/recommendations/rebalance",
        scope: "rebalance/",
        every: Some(Duration::from_secs(5)),
        parse: rebalance,
    },
    Feed {
        path: "events/maintenance/scheduled",
        scope: "maintenance/",
        every: Some(Duration::from_secs(10)),
        parse: maintenance,
    },
];

/// `time` is approximate, and may move with each request. So it gives only the length of the notice at
/// the first sight. Whatever the action is called, the instance is being taken back.
fn spot(body: &[u8], context: &Context) -> Result<Entries, String> {
    let notice = json(body)?;
    let action = text(&notice, "action").to_ascii_lowercase();
    if action.is_empty() {
        return Err("it has no `action`".into());
    }
    let left = |at: jiff::Timestamp| {
        at.duration_since(context.now)
            .try_into()
            .unwrap_or_default()
    };
    let timing = match &*action {
        "hibernate" => Timing::Started,
        _ => Timing::Within(
            time(text(&notice, "time"))
                .map_or(SPOT_NOTICE, left)
                .min(SPOT_NOTICE),
        ),
    };
    Ok(vec![Some(warning(&action, Reason::SpotEviction, timing))])
}

/// An instance that is detached or on standby keeps running. One that returns to a warm pool does not.
fn auto_scaling(body: &[u8], context: &Context) -> Result<Entries, String> {
    let state = word(body)?;
    let ends = [
        "Terminated",
        "Warmed:Terminated",
        "Warmed:Stopped",
        "Warmed:Hibernated",
    ];
    let is_ending = ends.iter().any(|end| end.eq_ignore_ascii_case(&state));
    let timing = Timing::Within(context.settings.events.terminate_notice);
    Ok(Vec::from_iter(
        is_ending.then(|| Some(warning(&state, Reason::Terminate, timing))),
    ))
}

/// `noticeTime` is when the recommendation was made, and is no deadline.
fn rebalance(body: &[u8], _: &Context) -> Result<Entries, String> {
    if text(&json(body)?, "noticeTime").is_empty() {
        return Err("it has no `noticeTime`".into());
    }
    Ok(vec![Some(warning(
        "recommendation",
        Reason::Rebalance,
        Timing::Unknown,
    ))])
}

fn maintenance(body: &[u8], context: &Context) -> Result<Entries, String> {
    let document = json(body)?;
    let entries = document.as_array().ok_or("it is no list")?;
    let listed = entries.iter().filter(|entry| !is_over(entry));
    Ok(listed
        .map(|entry| maintenance_event(entry, context))
        .collect())
}

fn is_over(entry: &Value) -> bool {
    let state = text(entry, "State").to_ascii_lowercase();
    ["completed", "canceled", "cancelled"].contains(&&*state)
}

fn maintenance_event(entry: &Value, context: &Context) -> Option<Warning> {
    let (id, code, state) = (
        text(entry, "EventId"),
        text(entry, "Code"),
        text(entry, "State"),
    );
    if id.is_empty() || id.len() > MAX_ID_BYTES || code.is_empty() || state.is_empty() {
        return None;
    }
    let reason = match &*code.to_ascii_lowercase() {
        "instance-reboot" | "system-reboot" | "system-maintenance" => Reason::Reboot,
        "instance-stop" | "instance-retirement" => Reason::Redeploy,
        _ => Reason::Unknown,
    };
    let timing = match time(text(entry, "NotBefore")) {
        _ if !state.eq_ignore_ascii_case("active") => Timing::Unknown,
        Some(at) if at <= context.now => Timing::Started,
        Some(at) => Timing::At(at),
        None => Timing::Within(UNTIMED_MAINTENANCE),
    };
    let mut event = warning(code, reason, timing);
    event.id = id.to_owned();
    event.moves_host = reason == Reason::Redeploy || code.eq_ignore_ascii_case("system-reboot");
    event.lingers_for = (timing == Timing::Started).then_some(MAINTENANCE_LINGERS_FOR);
    event.wording.description = clip(text(entry, "Description"), 300);
    Some(event)
}

#[cfg(test)]
mod tests {
    use lastcall_core::config::Settings;

    use super::*;
    use crate::cloud::feed::{Reader, read_once};
    use crate::cloud::metadata::Reply;

    fn meaning(feed: usize, body: &str) -> Vec<(Reason, Timing)> {
        let list = read_once(&FEEDS[feed], body).unwrap().list;
        list.iter().map(|it| (it.reason, it.timing)).collect()
    }

    fn within(seconds: u64) -> Timing {
        Timing::Within(Duration::from_secs(seconds))
    }

    #[test]
    fn a_spot_action_leaves_at_most_two_minutes_and_hibernation_none() {
        for (action, at, timing) in [
            ("terminate", "2027-01-15T12:01:50Z", within(110)),
            ("stop", "2027-01-15T11:00:00Z", within(0)),
            ("stop", "2027-01-16T12:00:00Z", within(120)),
            ("new-action", "soon", within(120)),
            ("hibernate", "2027-01-15T12:02:00Z", Timing::Started),
        ] {
            let body = format!(r#"{{"action": "{action}", "time": "{at}"}}"#);
            assert_eq!(meaning(0, &body), [(Reason::SpotEviction, timing)]);
        }
    }

    #[test]
    fn the_first_sight_is_timed_on_the_servers_clock_and_stands() {
        let mut reader = Reader::new(&FEEDS[0], true);
        for date in [
            "Fri, 15 Jan 2027 12:00:09 GMT",
            "Fri, 15 Jan 2027 12:00:30 GMT",
        ] {
            let reply = Reply {
                body: br#"{"action": "stop", "time": "2027-01-15T12:02:00Z"}"#.into(),
                date: Some(date.into()),
                etag: None,
            };
            let warnings = reader.read(
                Some(&reply),
                &Settings::default(),
                jiff::Timestamp::UNIX_EPOCH,
            );
            assert_eq!(warnings.unwrap().list[0].timing, within(110));
        }
    }

    #[test]
    fn only_a_state_that_ends_the_instance_is_a_warning() {
        for state in ["InService", "Standby", "Detached", "Warmed:Running"] {
            assert_eq!(meaning(1, state), []);
        }
        for state in ["Terminated\n", "Warmed:Stopped"] {
            assert_eq!(meaning(1, state), [(Reason::Terminate, within(120))]);
        }
    }

    #[test]
    fn maintenance_is_read_by_its_code_state_and_time() {
        let event = |code: &str, state: &str, at: &str| {
            let fields = format!(r#""Code": "{code}", "State": "{state}", "NotBefore": "{at}""#);
            meaning(3, &format!(r#"[{{"EventId": "e", {fields}}}]"#))
        };
        let (day, at) = (
            "2 Feb 2027 09:00:43 GMT",
            Timing::At("2027-02-02T09:00:43Z".parse().unwrap()),
        );
        assert_eq!(
            event("system-reboot", "active", day),
            [(Reason::Reboot, at)]
        );
        assert_eq!(
            event("instance-retirement", "active", day),
            [(Reason::Redeploy, at)]
        );
        assert_eq!(event("new-code", "active", day), [(Reason::Unknown, at)]);
        assert_eq!(event("instance-stop", "canceled", day), []);
        assert_eq!(event("instance-stop", "completed", day), []);
        let past = event("instance-reboot", "active", "15 Jan 2027 11:00:00 GMT");
        assert_eq!(past, [(Reason::Reboot, Timing::Started)]);
        assert!(read_once(&FEEDS[3], "[7]").unwrap().incomplete);
    }

    #[test]
    fn a_page_or_an_empty_reply_clears_nothing() {
        for feed in &FEEDS {
            for body in ["", "{}", "<html>Terminated</html>"] {
                assert!(
                    read_once(feed, body).is_err(),
                    "{} took {body:?}",
                    feed.path
                );
            }
        }
    }
}
