//! Azure's Scheduled Events, and what each one means for this VM.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::protocol::Reason;
use lastcall_core::warning::{Timing, Warning, Warnings, Wording};

/// A reboot stays listed as `Started` for about ten minutes, so a younger boot may be its result.
const STARTED_LINGERS_FOR: Duration = Duration::from_mins(15);

/// The advisory's type, as AKS's node-problem-detector passes it on. No raw reply with it has been seen.
const ADVISORY: &str = "SpotRebalanceRecommendation";

/// One good reply. It lists the events of every VM in the placement group.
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
    /// The `EventType` as Azure spells it, whether or not this release knows it.
    pub kind: String,
    pub status: EventStatus,
    /// The names of the VMs that the event affects. An entry that is not a name is empty.
    pub resources: Vec<String>,
    pub not_before: Option<Timestamp>,
    pub by_user: bool,
    /// The expected interruption, where Azure knows it.
    pub duration: Option<Duration>,
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum EventStatus {
    #[default]
    Scheduled,
    Started,
    #[strum(default)]
    Other(String),
}

impl Events {
    /// The warnings for the VM with this name. Until the name is known, only an empty list says anything.
    pub fn into_warnings(self, vm: Option<&str>) -> Option<Warnings> {
        if vm.is_none() && !self.events.is_empty() {
            return None;
        }
        let vm = vm.unwrap_or_default();
        // An event whose VMs cannot be read does not prove that it has dropped this one.
        let is_unclear = |e: &Event| !e.names(vm) && e.resources.iter().any(String::is_empty);
        let incomplete = self.incomplete || self.events.iter().any(is_unclear);
        let own = self.events.into_iter().filter(|event| event.names(vm));
        Some(Warnings {
            list: own.map(|event| event.into_warning(vm)).collect(),
            scope: "",
            incomplete,
            server_time: self.date,
        })
    }
}

impl Event {
    fn names(&self, vm: &str) -> bool {
        self.resources.iter().any(|r| r.eq_ignore_ascii_case(vm))
    }

    fn into_warning(self, vm: &str) -> Warning {
        let reason = match Reason::from_event_type(&self.kind) {
            _ if self.kind.eq_ignore_ascii_case(ADVISORY) => Reason::Rebalance,
            None | Some(Reason::Shutdown | Reason::Rebalance) => Reason::Unknown,
            Some(reason) => reason,
        };
        let vms: BTreeSet<_> = self
            .resources
            .iter()
            .map(|r| r.to_ascii_lowercase())
            .collect();
        let timing = match (&self.status, self.not_before) {
            (EventStatus::Scheduled, Some(at)) => Timing::At(at),
            (EventStatus::Scheduled, None) => Timing::Within(least_notice(reason)),
            (EventStatus::Started, _) => Timing::Started,
            (EventStatus::Other(_), _) => Timing::Unknown,
        };
        let restarts = matches!(reason, Reason::Reboot | Reason::Redeploy);
        let is_migration = self.description.to_ascii_lowercase().contains("migration");
        Warning {
            id: self.id,
            reason,
            timing,
            // One VM's approval starts the event for every VM that it names.
            can_approve: self.resources.iter().all(|r| r.eq_ignore_ascii_case(vm)),
            shared_by: (vms.len() > 1 && !vms.contains("")).then_some(vms.len()),
            by_user: self.by_user,
            outage: self.duration,
            moves_host: is_migration || reason == Reason::Redeploy,
            lingers_for: (restarts && timing == Timing::Started).then_some(STARTED_LINGERS_FOR),
            wording: Wording {
                kind: self.kind,
                status: self.status.to_string(),
                description: self.description,
            },
        }
    }
}

/// The least notice that Azure documents. It stands in for a `NotBefore` that cannot be read.
fn least_notice(reason: Reason) -> Duration {
    match reason {
        Reason::Freeze | Reason::Reboot => Duration::from_mins(15),
        Reason::Redeploy => Duration::from_mins(10),
        Reason::Terminate => Duration::from_mins(5),
        Reason::SpotEviction | Reason::Shutdown | Reason::Rebalance | Reason::Unknown => {
            Duration::from_secs(30)
        }
    }
}

/// The name under which events list the VM with this `providerID`.
pub fn vm_name_in(provider_id: &str) -> Option<String> {
    let mut parts = provider_id.trim_end_matches('/').rsplit('/');
    let name = parts.next().filter(|name| !name.is_empty())?;
    if !parts.next()?.eq_ignore_ascii_case("virtualMachines") {
        return None;
    }
    Some(match (parts.next(), parts.next()) {
        (Some(set), Some(kind)) if kind.eq_ignore_ascii_case("virtualMachineScaleSets") => {
            format!("{set}_{name}")
        }
        _ => name.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(kind: &str, status: EventStatus, resources: &[&str]) -> Events {
        let event = Event {
            kind: kind.into(),
            status,
            resources: resources.iter().map(|name| name.to_string()).collect(),
            ..Event::default()
        };
        Events {
            events: vec![event],
            ..Events::default()
        }
    }

    fn for_pool_1(resources: &[&str]) -> Warnings {
        let reply = reply("Terminate", EventStatus::Scheduled, resources);
        reply.into_warnings(Some("pool_1")).unwrap()
    }

    #[test]
    fn an_event_is_ours_by_the_whole_name_in_any_case() {
        let count = |name| for_pool_1(&[name]).list.len();
        assert_eq!(["POOL_1", "pool_10", "pool_"].map(count), [1, 0, 0]);
    }

    #[test]
    fn only_an_event_for_this_vm_alone_can_be_approved() {
        assert!(for_pool_1(&["pool_1"]).list[0].can_approve);
        assert!(!for_pool_1(&["pool_1", "pool_2"]).list[0].can_approve);
        assert!(!for_pool_1(&["pool_1", ""]).list[0].can_approve);
        let shared_by = |resources| for_pool_1(resources).list[0].shared_by;
        assert_eq!(shared_by(&["pool_1", "pool_2", "POOL_2"]), Some(2));
        assert_eq!(shared_by(&["pool_1", "pool_2", ""]), None);
    }

    #[test]
    fn an_event_that_may_be_ours_proves_nothing() {
        assert!(for_pool_1(&[""]).incomplete);
        assert!(!for_pool_1(&["pool_2"]).incomplete);
        let unnamed = reply("Preempt", EventStatus::Scheduled, &["pool_1"]).into_warnings(None);
        assert_eq!(unnamed, None);
        assert_eq!(
            Events::default().into_warnings(None),
            Some(Warnings::default())
        );
    }

    #[test]
    fn a_missing_time_is_the_least_notice_and_a_started_reboot_lingers() {
        let warning = |kind, status| {
            let warnings = reply(kind, status, &["vm"]).into_warnings(Some("vm"));
            warnings.unwrap().list.remove(0)
        };
        let preempt = warning("PREEMPT", EventStatus::Scheduled);
        assert_eq!(preempt.timing, Timing::Within(Duration::from_secs(30)));
        assert!(
            warning("Reboot", EventStatus::Started)
                .lingers_for
                .is_some()
        );
        assert!(
            warning("Preempt", EventStatus::Started)
                .lingers_for
                .is_none()
        );
        let advisory = warning("Rebalance", EventStatus::Other("Advisory".into()));
        assert_eq!(
            (advisory.reason, advisory.timing),
            (Reason::Unknown, Timing::Unknown)
        );
        assert_eq!(advisory.wording.status, "Advisory");
    }
}
