//! One path of a metadata service that tells of events. AWS and Google Cloud have several, and each
//! fails and clears on its own.

use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::config::Settings;
use lastcall_core::protocol::Reason;
use lastcall_core::text::clip;
use lastcall_core::warning::{Timing, Warning, Warnings, Wording};

use super::json::{MAX_REPLY_BYTES, time};
use super::metadata::Reply;

/// Maintenance can stay listed for about an hour after the restart that it causes.
pub(super) const MAINTENANCE_LINGERS_FOR: Duration = Duration::from_mins(90);

pub struct Feed {
    pub path: &'static str,
    /// The start of the ids of this feed's warnings.
    pub scope: &'static str,
    /// The pause between polls. A feed with none is a long poll.
    pub every: Option<Duration>,
    /// Gives a warning for each entry, or `None` for one that cannot be read.
    pub parse: fn(&[u8], &Context) -> Result<Entries, String>,
}

pub type Entries = Vec<Option<Warning>>;

/// What a parser needs besides the reply.
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// The present on the cloud's clock.
    pub now: Timestamp,
    /// The event may have been listed for any length of time, and no earlier agent left a record of it.
    pub age_is_unknown: bool,
}

/// Turns one feed's replies into warnings.
pub struct Reader {
    pub feed: &'static Feed,
    /// An earlier agent's first sight of a coming event is on the Node. A plain VM has no such record.
    has_node: bool,
    last: Option<Vec<Warning>>,
}

impl Reader {
    pub fn new(feed: &'static Feed, has_node: bool) -> Self {
        Self {
            feed,
            has_node,
            last: None,
        }
    }

    /// `reply` is `None` if the path has nothing to tell. `now` is on the VM's clock.
    pub fn read(
        &mut self,
        reply: Option<&Reply>,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Warnings, String> {
        let server_time = reply.and_then(|reply| time(reply.date.as_deref()?));
        let context = Context {
            settings,
            now: on_cloud_clock(now, server_time),
            age_is_unknown: self.last.is_none() && !self.has_node,
        };
        let entries = match reply {
            Some(reply) if reply.body.len() > MAX_REPLY_BYTES => {
                return Err(format!("it is longer than {} KiB", MAX_REPLY_BYTES / 1024));
            }
            Some(reply) => (self.feed.parse)(&reply.body, &context)?,
            None => Vec::new(),
        };
        let incomplete = entries.iter().any(Option::is_none);
        let list: Vec<_> = entries
            .into_iter()
            .flatten()
            .map(|it| self.adopt(it))
            .collect();
        self.last = Some(list.clone());
        Ok(Warnings {
            list,
            scope: self.feed.scope,
            incomplete,
            server_time,
        })
    }

    /// A notice counts from the first sight, so a later reply must not look like a changed event.
    fn adopt(&self, mut warning: Warning) -> Warning {
        warning.id.insert_str(0, self.feed.scope);
        let before = self.last.iter().flatten().find(|it| it.id == warning.id);
        if let Some(before) = before
            && let (Timing::Within(_), Timing::Within(_)) = (before.timing, warning.timing)
        {
            warning.timing = before.timing;
        }
        warning
    }
}

/// The `Date` header is cut to whole seconds, so a VM clock within that second is the finer measure.
fn on_cloud_clock(now: Timestamp, date: Option<Timestamp>) -> Timestamp {
    let second = date.and_then(|date| Some(date..date.checked_add(Duration::from_secs(1)).ok()?));
    second
        .filter(|second| !second.contains(&now))
        .map_or(now, |second| second.end)
}

/// A warning whose id, and whose name in the log, is the cloud's own word for it.
pub(super) fn warning(word: &str, reason: Reason, timing: Timing) -> Warning {
    let word = clip(word, 64);
    let status = match timing {
        Timing::At(_) | Timing::Within(_) => "Scheduled",
        Timing::Started => "Started",
        Timing::Unknown => "Listed",
    };
    Warning {
        wording: Wording {
            kind: word.clone(),
            status: status.into(),
            description: String::new(),
        },
        ..Warning::new(word, reason, timing)
    }
}

/// A reply that is one word, as a state is. Anything else is some other server's page.
pub(super) fn word(body: &[u8]) -> Result<String, String> {
    let text = String::from_utf8_lossy(body).trim().to_owned();
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_:-.".contains(c);
    if (1..=64).contains(&text.len()) && text.chars().all(is_in_word) {
        Ok(text)
    } else {
        Err(format!("expected one word, and not {:?}", clip(&text, 40)))
    }
}

/// The warnings of one reply, as an agent on a Node reads them at noon on 15 January 2027.
#[cfg(test)]
pub(super) fn read_once(feed: &'static Feed, body: &str) -> Result<Warnings, String> {
    let reply = Reply {
        body: body.into(),
        ..Reply::default()
    };
    let noon = "2027-01-15T12:00:00Z".parse().unwrap();
    Reader::new(feed, true).read(Some(&reply), &Settings::default(), noon)
}
