//! The findings about shutdowns, units and commands.

use std::path::Path;
use std::time::Duration;

use lastcall_core::config::Settings;
use lastcall_core::text::span;

use super::Findings;
use crate::doctor::finding::FindingKind;
use crate::os::facts::{DROP_IN, HostFacts, LogindState, ShutdownFacts, SystemdFacts, Unusable};

/// If `shutdownDelay` is not set, a shutdown should still get the time that a Spot eviction gives.
const LEAST_DELAY: Duration = Duration::from_secs(30);
/// The first systemd whose `/sbin/poweroff` honours delay locks when root runs it. Azure shuts a VM
/// down with that command.
const HONOURS_LOCK: u32 = 251;

pub(super) fn shutdown(
    found: &mut Findings,
    facts: &ShutdownFacts,
    settings: &Settings,
    is_gke: bool,
) {
    match facts {
        ShutdownFacts::Systemd(facts) => systemd(found, facts, settings, is_gke),
        ShutdownFacts::Service(Err(why)) => found.add(
            FindingKind::ServiceMissing,
            format!("a shutdown will not wait for a drain: {why}"),
            "run `lastcall service install`, or set the chart's windows.holdShutdowns; if the service is installed, no agent may be running at all, and the Application event log says why",
        ),
        ShutdownFacts::Service(Ok(state)) if state.holders == 0 => found.add(
            FindingKind::LockNotHeld,
            "no agent has asked the lastcall service to hold a shutdown",
            "start the agent, as an administrator and without --dry-run",
        ),
        ShutdownFacts::Service(Ok(_)) => {}
    }
}

fn systemd(found: &mut Findings, host: &SystemdFacts, settings: &Settings, is_gke: bool) {
    match &host.logind {
        Ok(logind) => {
            locks(found, logind, is_gke);
            delay(found, host, logind.limit, settings.shutdown_delay);
        }
        Err(why) => found.add(
            FindingKind::BusUnreachable,
            format!("a shutdown will not wait for a drain: {why}"),
            "start dbus and systemd-logind on the host; a pod needs /run/dbus, uid 0 and the AppArmor profile Unconfined",
        ),
    }

    let version = host.systemd_version.as_deref().and_then(major_version);
    let Some(version) = version.filter(|version| *version < HONOURS_LOCK && !host.has_hold) else {
        return;
    };
    let fix = match &host.hold_error {
        Some(why) => format!(
            "let the agent make a unit that holds such a shutdown ({why}), or move to systemd {HONOURS_LOCK} or later"
        ),
        None => "start the agent, as root, which makes a unit that holds such a shutdown".into(),
    };
    if host
        .poweroff_command
        .as_ref()
        .is_some_and(|command| command.contains("systemctl"))
    {
        found.add(
            FindingKind::HostRestartUnheld,
            format!("systemd {version} ignores the lock when Azure restarts the VM; only the Reboot event before it starts a drain"),
            fix,
        );
    } else {
        found.add(
            FindingKind::SystemdTooOld,
            format!("systemd {version} ignores the lock when Azure stops or restarts the VM"),
            fix,
        );
    }
}

fn locks(found: &mut Findings, logind: &LogindState, is_gke: bool) {
    let holds = |who: &str| logind.lock_holders.iter().any(|holder| holder == who);
    if !holds("lastcall") && !logind.shutting_down {
        found.add(
            FindingKind::LockNotHeld,
            "lastcall holds no delay lock, so a shutdown will not wait for it",
            "start the agent, as root and without --dry-run; if it runs, its log says why logind refuses",
        );
    }
    if holds("kubelet") && is_gke {
        found.add(
            FindingKind::GkeGracefulShutdown,
            "when a preempted VM is shut down, GKE's kubelet stops every pod at once, with 15s for ordinary ones, whatever lastcall holds them for",
            "GKE has no switch for that. A VM with a preemptionNoticeDuration of 120s gives lastcall its time first; set `events.preempt.notice` to match",
        );
    } else if holds("kubelet") {
        found.add(
            FindingKind::KubeletGracefulShutdown,
            "in a shutdown the kubelet stops pods too, on its own fixed timetable and before the load balancer knows",
            "remove shutdownGracePeriod, shutdownGracePeriodCriticalPods and shutdownGracePeriodByPodPriority from the kubelet's config",
        );
    }
}

fn delay(found: &mut Findings, host: &SystemdFacts, limit: Duration, configured: Option<Duration>) {
    let wanted = configured.unwrap_or(LEAST_DELAY);
    if limit >= wanted {
        return;
    }
    let in_force = host
        .limit_file
        .as_ref()
        .filter(|winner| winner.limit == limit);
    let source = in_force.map_or(String::new(), |w| format!(", set by {}", w.file.display()));
    let outranks = |file: &Path| {
        let ours = Path::new(DROP_IN);
        file.file_name() >= ours.file_name() && file != ours
    };
    let fix = match (in_force, &host.raise_error) {
        (Some(winner), _) if outranks(&winner.file) => {
            format!(
                "raise or remove InhibitDelayMaxSec in {}",
                winner.file.display()
            )
        }
        (_, Some(why)) => why.clone(),
        _ if configured.is_none() => "set `shutdownDelay: 90s` in the config".into(),
        _ => "start the agent, which raises it; if it runs, its log says why it cannot".into(),
    };
    let detail = format!(
        "a shutdown waits {}{source}, and not {}",
        span(limit),
        span(wanted)
    );
    found.add(FindingKind::DelayTooShort, detail, fix);
}

pub(super) fn tasks(found: &mut Findings, host: &HostFacts) {
    if let Some(why) = host.tasks_ignored {
        found.add(
            FindingKind::TasksIgnored,
            format!("the config's units and commands are left out: {why}"),
            "none is needed, unless they were meant for this node",
        );
    }
    for Unusable { name, why } in &host.bad_units {
        found.add(
            FindingKind::UnitMissing,
            format!("{name} cannot be stopped: {why}"),
            "install the unit, or correct its name in the config",
        );
    }
    for Unusable { name, why } in &host.bad_commands {
        found.add(
            FindingKind::CommandUnrunnable,
            format!("{name} cannot run: {why}"),
            "give the full path of an executable file, and each argument as an item of its own",
        );
    }
    if let Some(why) = &host.state_error {
        found.add(
            FindingKind::StateUnwritable,
            format!("a restarted agent would forget what it had stopped: {why}"),
            "create that directory, or set STATE_DIRECTORY; lastcall.service does both",
        );
    }
}

/// Reads the first number of a version such as `252.22-1~deb12u1`, `v255-25.azl3` or `systemd 219`.
fn major_version(version: &str) -> Option<u32> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    numbers.find(|part| !part.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_distributions_write_them() {
        let versions = ["249.11-0ubuntu3.12", "v255-25.azl3", "systemd 219", "git"];
        let expected = [Some(249), Some(255), Some(219), None];
        assert_eq!(versions.map(major_version), expected);
    }
}
