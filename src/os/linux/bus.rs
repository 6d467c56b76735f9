//! The connection to the D-Bus system bus, on which logind and systemd answer.

use std::time::Duration;

use tokio::time::timeout;

/// How long connecting may take, and each call after that.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to the system bus. Code outside `os` only passes it on.
pub type Bus = zbus::Connection;

/// Connects to the system bus, or to `DBUS_SYSTEM_BUS_ADDRESS`. The error names the fix.
pub async fn connect() -> Result<Bus, String> {
    let builder = zbus::connection::Builder::system().method_timeout(CALL_TIMEOUT);
    let why = match timeout(CALL_TIMEOUT, builder.build()).await {
        Ok(Ok(bus)) => return Ok(bus),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer".to_owned(),
    };
    let fix = if why.contains("AppArmor") {
        "run the container with the AppArmor profile `Unconfined`"
    } else {
        "run as root with the host's /run/dbus mounted, and check that dbus is up"
    };
    Err(format!("cannot connect to the system bus: {why}; {fix}"))
}
