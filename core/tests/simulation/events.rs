//! Azure's Scheduled Events, and the warnings that an agent's adapter makes of them.

use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::protocol::Reason;
use lastcall_core::warning::{Timing, Warning, Warnings};

#[derive(Clone, Debug)]
pub struct Document {
    pub events: Vec<Event>,
    pub incomplete: bool,
    pub date: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: String,
    pub kind: String,
    pub resources: Vec<String>,
    /// An event that has started has no time.
    pub not_before: Option<Timestamp>,
    pub by_user: bool,
}

impl Event {
    pub fn reason(&self) -> Reason {
        Reason::from_event_type(&self.kind).unwrap_or(Reason::Unknown)
    }

    fn into_warning(self) -> Warning {
        let timing = self.not_before.map_or(Timing::Started, Timing::At);
        let mut warning = Warning::new(&self.id, self.reason(), timing);
        let restarts = matches!(warning.reason, Reason::Reboot | Reason::Redeploy);
        warning.lingers_for =
            (restarts && timing == Timing::Started).then_some(Duration::from_mins(15));
        warning.can_approve = self.resources.len() == 1;
        warning.by_user = self.by_user;
        warning.wording.kind = self.kind;
        warning
    }
}

impl Document {
    pub fn into_warnings(self, vm: &String) -> Warnings {
        let own = self.events.into_iter().filter(|e| e.resources.contains(vm));
        Warnings {
            list: own.map(Event::into_warning).collect(),
            incomplete: self.incomplete,
            server_time: Some(self.date),
        }
    }
}
