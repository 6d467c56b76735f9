//! systemd's own manager object.

use zbus::Connection;
use zbus::proxy::CacheProperties;

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
pub trait Systemd {
    fn kill_unit(&self, name: &str, whom: &str, signal: i32) -> zbus::Result<()>;

    #[zbus(property)]
    fn version(&self) -> zbus::Result<String>;
}

pub async fn connect(bus: &Connection) -> zbus::Result<SystemdProxy<'static>> {
    let builder = SystemdProxy::builder(bus).cache_properties(CacheProperties::No);
    builder.build().await
}
