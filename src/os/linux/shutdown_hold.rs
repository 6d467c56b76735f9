//! Holds a shutdown that goes round logind, as root's `reboot` does before systemd 251.
//!
//! Such a shutdown still stops units in the reverse of their order. So a unit that is ordered after
//! everything a drain needs, and whose stop waits for the agent's lock to go, keeps all that running.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use zbus::Variant;

use super::bus::Bus;
use super::container_scopes::{self, ContainerScopes};
use super::manager;

/// The unit that the .deb ships.
const SHIPPED: &str = "lastcall-hold.service";
/// The unit that the agent makes. It has no file, and goes with the next boot.
const TRANSIENT: &str = "lastcall-agent-hold.service";
/// Azure is reported to cut the power about this long after it has asked for a shutdown.
pub const LONGEST: Duration = Duration::from_mins(5);
/// The lock goes with the agent's process, so a dead agent holds nothing up. A stop outside a
/// shutdown, as in an upgrade, does not wait.
const WAIT_FOR_THE_LOCK: &str = "systemctl is-system-running | grep -qx stopping || exit 0; \
    while busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager ListInhibitors \
    | grep -q shutdown...lastcall; do sleep 0.25; done";
/// Every enabled service stops after `multi-user.target`. The others may have been started by hand.
const KEPT_RUNNING: [&str; 10] = [
    "multi-user.target",
    "kubelet.service",
    "containerd.service",
    "crio.service",
    "dbus.service",
    "systemd-logind.service",
    "network.target",
    "network-online.target",
    "remote-fs.target",
    "lastcall.service",
];
const REMOVAL_TIME: Duration = Duration::from_secs(5);

/// Keeps a hold in place that covers the config's units and the pods' containers.
#[derive(Default)]
pub struct ShutdownHold {
    /// The units that the transient unit was ordered after when this process made it.
    covered: Option<BTreeSet<String>>,
    scopes: ContainerScopes,
    error: Option<String>,
}

impl ShutdownHold {
    pub async fn apply(&mut self, bus: &Bus, mut units: BTreeSet<String>) {
        units.extend(self.scopes.unordered(bus).await);
        let is_covered = match &self.covered {
            Some(covered) => covered.is_superset(&units) && manager::is_up(bus, TRANSIENT).await,
            None => units.is_empty() && manager::is_up(bus, SHIPPED).await,
        };
        if is_covered || manager::is_stopping(bus).await {
            return;
        }
        let _ = timeout(REMOVAL_TIME, remove_and_wait(bus)).await;
        let result = start(bus, &units).await;
        self.covered = result.is_ok().then_some(units);
        self.error = result.err().map(|error| error.to_string());
    }

    /// Why the unit could not be made.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// Whether either unit would hold a shutdown now.
pub async fn is_in_place(bus: &Bus) -> bool {
    manager::is_up(bus, TRANSIENT).await || manager::is_up(bus, SHIPPED).await
}

/// Stops the transient unit, which systemd then forgets.
pub async fn remove(bus: &Bus) {
    let _ = manager::stop(bus, TRANSIENT).await;
}

async fn remove_and_wait(bus: &Bus) {
    remove(bus).await;
    while manager::is_loaded(bus, TRANSIENT).await {
        sleep(Duration::from_millis(50)).await;
    }
}

async fn start(bus: &Bus, units: &BTreeSet<String>) -> zbus::Result<()> {
    // Each command is a program, its arguments, and whether a failure is ignored.
    let shell = |script| Variant::from(vec![("/bin/sh", vec!["/bin/sh", "-c", script], true)]);
    let after: Vec<_> = units
        .iter()
        .map(String::as_str)
        .chain(KEPT_RUNNING)
        .collect();
    let properties = vec![
        (
            "Description",
            "Holds a shutdown until lastcall has drained".into(),
        ),
        ("Type", "oneshot".into()),
        ("RemainAfterExit", true.into()),
        ("CollectMode", "inactive-or-failed".into()),
        ("After", after.into()),
        ("ExecStart", shell(container_scopes::ADD_DROP_INS)),
        ("ExecStop", shell(WAIT_FOR_THE_LOCK)),
        ("ExecStopPost", shell(container_scopes::REMOVE_DROP_INS)),
        ("TimeoutStopUSec", (LONGEST.as_micros() as u64).into()),
    ];
    manager::start_transient(bus, TRANSIENT, properties).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_unit_holds_in_the_same_way() {
        let path = format!("{}/systemd/{SHIPPED}", env!("CARGO_MANIFEST_DIR"));
        let unit = std::fs::read_to_string(path).unwrap();
        assert!(unit.contains(&format!("ExecStop=-/bin/sh -c '{WAIT_FOR_THE_LOCK}'\n")));
        assert!(unit.contains(&format!("TimeoutStopSec={}\n", LONGEST.as_secs())));
        let after = unit.lines().filter_map(|line| line.strip_prefix("After="));
        assert_eq!(
            Vec::from_iter(after.flat_map(str::split_whitespace)),
            KEPT_RUNNING
        );
    }
}
