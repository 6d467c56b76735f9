//! The calls to systemd's manager that are not about stopping and starting a drain's units.

use futures_util::{Stream, StreamExt};
use zbus::proxy::CacheProperties;
use zbus::{Connection, OwnedObjectPath, Variant};

type Properties<'a> = Vec<(&'a str, Variant<'a>)>;
/// The first field is the unit's name.
type ListedUnit = (
    String,
    String,
    String,
    String,
    String,
    String,
    OwnedObjectPath,
    u32,
    String,
    OwnedObjectPath,
);

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Systemd {
    fn subscribe(&self) -> zbus::Result<()>;

    fn get_unit(&self, name: &str) -> zbus::Result<OwnedObjectPath>;

    fn list_units_by_patterns(
        &self,
        states: &[&str],
        patterns: &[&str],
    ) -> zbus::Result<Vec<ListedUnit>>;

    fn stop_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;

    fn kill_unit(&self, name: &str, whom: &str, signal: i32) -> zbus::Result<()>;

    #[zbus(property)]
    fn version(&self) -> zbus::Result<String>;

    #[zbus(property)]
    fn system_state(&self) -> zbus::Result<String>;
}

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Unit",
    default_service = "org.freedesktop.systemd1"
)]
trait UnitState {
    #[zbus(property)]
    fn active_state(&self) -> zbus::Result<String>;

    #[zbus(property)]
    fn before(&self) -> zbus::Result<Vec<String>>;

    #[zbus(property)]
    fn job(&self) -> zbus::Result<(u32, OwnedObjectPath)>;
}

/// systemd's version as the distribution writes it, or `None` if systemd does not answer.
pub async fn version(bus: &Connection) -> Option<String> {
    proxy(bus).await.ok()?.version().await.ok()
}

/// Whether systemd has begun to stop the system's units.
pub(super) async fn is_stopping(bus: &Connection) -> bool {
    let state = async { proxy(bus).await?.system_state().await };
    state.await.is_ok_and(|state| state == "stopping")
}

/// Yields whenever systemd queues a job for `shutdown.target`, as every orderly shutdown makes it do.
pub(super) async fn shutdown_jobs(
    bus: &Connection,
) -> zbus::Result<impl Stream<Item = ()> + Unpin + use<>> {
    let systemd = proxy(bus).await?;
    let unit = [(2, "shutdown.target")];
    let jobs = systemd.inner().receive_signal_with_args("JobNew", &unit);
    let jobs = jobs.await?;
    // systemd signals only while someone has subscribed. logind has too, so a failure costs nothing.
    let _ = systemd.subscribe().await;
    Ok(jobs.map(drop))
}

pub(super) async fn is_loaded(bus: &Connection, unit: &str) -> bool {
    async { proxy(bus).await?.get_unit(unit).await }
        .await
        .is_ok()
}

/// Whether the unit is active, or is waiting for its turn to start.
pub(super) async fn is_up(bus: &Connection, unit: &str) -> bool {
    let read = async {
        let unit = unit_state(bus, unit).await?;
        zbus::Result::Ok(unit.job().await?.0 != 0 || unit.active_state().await? == "active")
    };
    read.await.unwrap_or(false)
}

pub(super) async fn is_before(bus: &Connection, unit: &str, other: &str) -> bool {
    let later = async { unit_state(bus, unit).await?.before().await };
    later
        .await
        .is_ok_and(|later| later.iter().any(|name| name == other))
}

/// The names of the active units that match any of these globs.
pub(super) async fn active_units(bus: &Connection, patterns: &[&str]) -> zbus::Result<Vec<String>> {
    let units = proxy(bus)
        .await?
        .list_units_by_patterns(&["active"], patterns)
        .await?;
    Ok(units.into_iter().map(|unit| unit.0).collect())
}

async fn unit_state<'a>(bus: &'a Connection, unit: &str) -> zbus::Result<UnitStateProxy<'a>> {
    let path = proxy(bus).await?.get_unit(unit).await?;
    let builder = UnitStateProxy::builder(bus).path(path);
    builder.cache_properties(CacheProperties::No).build().await
}

pub(super) async fn start_transient(
    bus: &Connection,
    unit: &str,
    properties: Properties<'_>,
) -> zbus::Result<()> {
    let other_units = Vec::<(&str, Properties)>::new();
    let body = (unit, "fail", properties, other_units);
    let systemd = proxy(bus).await?;
    let _job: OwnedObjectPath = systemd.inner().call("StartTransientUnit", &body).await?;
    Ok(())
}

pub(super) async fn stop(bus: &Connection, unit: &str) -> zbus::Result<()> {
    proxy(bus).await?.stop_unit(unit, "replace").await.map(drop)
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
