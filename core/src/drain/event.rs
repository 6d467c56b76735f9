//! Azure's Scheduled Events, as the decisions see them.

use std::time::Duration;

use jiff::Timestamp;

use crate::protocol::Reason;

/// One good reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Events {
    pub events: Vec<Event>,
    /// Some entry could not be read, so the reply does not prove that an event is gone.
    pub incomplete: bool,
    /// The reply's `Date` header.
    pub date: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub id: String,
    /// As Azure spells it, known or not.
    pub kind: String,
    pub status: EventStatus,
    pub resources: Vec<String>,
    pub not_before: Option<Timestamp>,
    pub by_user: bool,
    /// The expected interruption, where Azure knows it.
    pub duration: Option<Duration>,
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum EventStatus {
    #[default]
    Scheduled,
    Started,
    Other(String),
}

impl EventStatus {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Scheduled => "Scheduled",
            Self::Started => "Started",
            Self::Other(text) => text,
        }
    }
}

impl Event {
    pub fn reason(&self) -> Option<Reason> {
        Some(match self.kind.to_ascii_lowercase().as_str() {
            "preempt" => Reason::SpotEviction,
            "terminate" => Reason::Terminate,
            "reboot" => Reason::Reboot,
            "redeploy" => Reason::Redeploy,
            "freeze" => Reason::Freeze,
            _ => return None,
        })
    }

    pub fn names(&self, vm: &str) -> bool {
        self.resources.iter().any(|r| r.eq_ignore_ascii_case(vm))
    }

    /// One VM's approval starts the event for every VM that it names.
    pub fn names_only(&self, vm: &str) -> bool {
        self.names(vm) && self.resources.iter().all(|r| r.eq_ignore_ascii_case(vm))
    }

    /// Whether the VM ends up on another host.
    pub fn moves_the_vm(&self) -> bool {
        let migration = self.description.to_ascii_lowercase().contains("migration");
        migration || self.reason() == Some(Reason::Redeploy)
    }
}

/// The least notice that Azure documents. It stands in for a `NotBefore` that cannot be read.
pub fn least_notice(reason: Reason) -> Duration {
    match reason {
        Reason::Freeze | Reason::Reboot => Duration::from_mins(15),
        Reason::Redeploy => Duration::from_mins(10),
        Reason::Terminate => Duration::from_mins(5),
        Reason::SpotEviction | Reason::Shutdown | Reason::Unknown => Duration::from_secs(30),
    }
}

/// The name under which events list the VM with this `providerID`.
pub fn vm_name_in(provider_id: &str) -> Option<String> {
    let mut parts = provider_id.trim_end_matches('/').rsplit('/');
    let name = parts.next().filter(|name| !name.is_empty())?;
    parts
        .next()
        .filter(|kind| kind.eq_ignore_ascii_case("virtualMachines"))?;
    Some(match (parts.next(), parts.next()) {
        (Some(set), Some(kind)) if kind.eq_ignore_ascii_case("virtualMachineScaleSets") => {
            format!("{set}_{name}")
        }
        _ => name.to_owned(),
    })
}
