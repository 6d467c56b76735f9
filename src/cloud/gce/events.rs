//! Google Cloud's three kinds of notice, and what each one means for this VM.

use std::time::Duration;

use lastcall_core::protocol::Reason;
use lastcall_core::warning::{Timing, Warning};

use crate::cloud::feed::{Context, Entries, Feed, MAINTENANCE_LINGERS_FOR, warning, word};
use crate::cloud::json::{json, text, time};

/// Part of one of the two replies that say that no maintenance is planned.
pub(super) const NO_NOTIFICATIONS: &str = "no notifications have been received";
const MIGRATION_NOTICE: Duration = Duration::from_mins(1);
const STOP_NOTICE: Duration = Duration::from_hours(1);
/// The time that is assumed for a stop which may come at any time in the next hours. It is within
/// the default `lead`, so the drain starts at once and need not hurry.
const UNTIMED_STOP: Duration = Duration::from_mins(10);

pub static FEEDS: [Feed; 3] = [
    Feed {
        path: "instance/preempted",
        scope: "preempted/",
        every: None,
        parse: preempted,
    },
    // Google warns of a migration only if this very path has been read since the last one.
    Feed {
        path: "instance/maintenance-event",
        scope: "maintenance-event/",
        every: None,
        parse: maintenance_event,
    },
    Feed {
        path: "instance/upcoming-maintenance?alt=json",
        scope: UPCOMING,
        every: Some(Duration::from_secs(30)),
        parse: upcoming_maintenance,
    },
];
pub const UPCOMING: &str = "upcoming-maintenance/";

fn preempted(body: &[u8], context: &Context) -> Result<Entries, String> {
    let timing = Timing::Within(context.settings.events.preempt_notice);
    match &*word(body)?.to_ascii_uppercase() {
        "TRUE" => Ok(vec![Some(warning(
            "preemption",
            Reason::SpotEviction,
            timing,
        ))]),
        "FALSE" => Ok(Vec::new()),
        other => Err(format!("{other} is neither TRUE nor FALSE")),
    }
}

fn maintenance_event(body: &[u8], context: &Context) -> Result<Entries, String> {
    let event = word(body)?.to_ascii_uppercase();
    let (reason, notice) = match &*event {
        "NONE" => return Ok(Vec::new()),
        "MIGRATE_ON_HOST_MAINTENANCE" => (Reason::Freeze, MIGRATION_NOTICE),
        "TERMINATE_ON_HOST_MAINTENANCE" if context.age_is_unknown => {
            (Reason::Redeploy, UNTIMED_STOP)
        }
        "TERMINATE_ON_HOST_MAINTENANCE" => (Reason::Redeploy, STOP_NOTICE),
        _ => (Reason::Unknown, MIGRATION_NOTICE),
    };
    Ok(vec![Some(Warning {
        moves_host: reason != Reason::Unknown,
        ..warning(&event, reason, Timing::Within(notice))
    })])
}

/// The reply does not say whether the VM will be migrated or stopped. [`as_stop`] corrects that.
fn upcoming_maintenance(body: &[u8], context: &Context) -> Result<Entries, String> {
    let is_none = |text: &str| text.eq_ignore_ascii_case("NONE");
    if word(body).is_ok_and(|word| is_none(&word)) {
        return Ok(Vec::new());
    }
    let document = json(body)?;
    if document.as_str().is_some_and(is_none) || text(&document, "error").contains(NO_NOTIFICATIONS)
    {
        return Ok(Vec::new());
    }
    let either = |names: [&str; 2]| names.map(|name| text(&document, name)).concat();
    let status = either(["maintenanceStatus", "maintenance_status"]).to_ascii_uppercase();
    let timing = match (
        &*status,
        time(&either(["windowStartTime", "window_start_time"])),
    ) {
        ("PENDING", Some(start)) if context.now < start => Timing::At(start),
        ("PENDING", Some(_)) | ("ONGOING", _) => Timing::Within(UNTIMED_STOP),
        ("" | "PENDING", _) => return Err("it has no status, or no start time".into()),
        _ => Timing::Unknown,
    };
    Ok(vec![Some(Warning {
        lingers_for: (status == "ONGOING").then_some(MAINTENANCE_LINGERS_FOR),
        ..warning("host-maintenance", Reason::Freeze, timing)
    })])
}

/// Makes upcoming maintenance that of a VM which cannot be migrated.
pub fn as_stop(upcoming: &mut Warning) {
    upcoming.reason = Reason::Redeploy;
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

    #[test]
    fn each_word_has_its_documented_notice() {
        for (feed, body, reason, seconds) in [
            (0, "TRUE", Reason::SpotEviction, 30),
            (1, "MIGRATE_ON_HOST_MAINTENANCE", Reason::Freeze, 60),
            (1, "TERMINATE_ON_HOST_MAINTENANCE\n", Reason::Redeploy, 3600),
        ] {
            assert_eq!(
                meaning(feed, body),
                [(reason, Timing::Within(Duration::from_secs(seconds)))]
            );
        }
        assert_eq!((meaning(0, "FALSE"), meaning(1, "NONE")), (vec![], vec![]));
    }

    #[test]
    fn a_plain_vm_that_finds_a_stop_already_listed_does_not_count_on_the_whole_hour() {
        let last_timing = |bodies: &[&str]| {
            let mut reader = Reader::new(&FEEDS[1], false);
            let replies = bodies.iter().map(|body| {
                let reply = Reply {
                    body: (*body).into(),
                    ..Reply::default()
                };
                reader.read(
                    Some(&reply),
                    &Settings::default(),
                    jiff::Timestamp::UNIX_EPOCH,
                )
            });
            Vec::from_iter(replies).pop().unwrap().unwrap().list[0].timing
        };
        let stop = "TERMINATE_ON_HOST_MAINTENANCE";
        assert_eq!(last_timing(&[stop, stop]), Timing::Within(UNTIMED_STOP));
        assert_eq!(last_timing(&["NONE", stop]), Timing::Within(STOP_NOTICE));
    }

    #[test]
    fn upcoming_maintenance_is_read_in_both_spellings() {
        let at = Timing::At("2027-01-22T12:00:00Z".parse().unwrap());
        for body in [
            r#"{"maintenanceStatus": "PENDING", "windowStartTime": "2027-01-22T12:00:00Z"}"#,
            r#"{"maintenance_status": "PENDING", "window_start_time": "2027-01-22T12:00:00+00:00"}"#,
        ] {
            assert_eq!(meaning(2, body), [(Reason::Freeze, at)]);
        }
        let error = r#"{ "error": "no notifications have been received yet, try again later" }"#;
        for idle in ["NONE", r#""NONE""#, error] {
            assert_eq!(meaning(2, idle), []);
        }
    }

    #[test]
    fn a_page_or_an_empty_reply_clears_nothing() {
        for feed in &FEEDS {
            for body in ["", "{}", "<html>TRUE</html>"] {
                assert!(
                    read_once(feed, body).is_err(),
                    "{} took {body:?}",
                    feed.path
                );
            }
        }
    }
}
