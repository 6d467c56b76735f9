//! The calls to systemd's manager that are not about stopping and starting a drain's units.

use zbus::Connection;
use zbus::proxy::CacheProperties;

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Systemd {
    fn kill_unit(&self, name: &str, whom: &str, signal: i32) -> zbus::Result<()>;

    #[zbus(property)]
    fn version(&self) -> zbus::Result<String>;
}

/// systemd's version as the distribution writes it, or `None` if systemd does not answer.
pub async fn version(bus: &Connection) -> Option<String> {
    proxy(bus).await.ok()?.version().await.ok()
}

/// Sends SIGHUP to a unit's main process.
pub(super) async fn hang_up(bus: &Connection, unit: &str) -> zbus::Result<()> {
    const SIGHUP: i32 = 1;
    proxy(bus).await?.kill_unit(unit, "main", SIGHUP).await
}

async fn proxy(bus: &Connection) -> zbus::Result<SystemdProxy<'static>> {
    let builder = SystemdProxy::builder(bus).cache_properties(CacheProperties::No);
    builder.build().await
}
