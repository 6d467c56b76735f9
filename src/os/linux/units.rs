//! Stops and starts units through systemd's D-Bus API.
//!
//! A unit's state is polled rather than followed by job signals: a job can be merged into another
//! or refused once a shutdown is under way, and the unit stops all the same.

mod dependents;

use std::time::Duration;

use lastcall_core::protocol::Ending;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use zbus::proxy::{Builder, CacheProperties, Proxy};
use zbus::{Connection, OwnedObjectPath};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const UNIT: &str = "org.freedesktop.systemd1.Unit";
const POLL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(250);

/// A unit that systemd has a definition for.
pub struct Unit {
    bus: Connection,
    name: String,
    path: OwnedObjectPath,
}

#[derive(Debug, thiserror::Error)]
pub enum UnitError {
    #[error("there is no such unit; correct its name under `units`")]
    Missing,
    #[error("there is no connection to the system bus")]
    NoBus,
    #[error("it did not come up; see `journalctl -u {0}`")]
    NotUp(String),
    #[error("systemd says: {0}")]
    Bus(#[from] zbus::Error),
}

impl UnitError {
    fn is_named(&self, suffix: &str) -> bool {
        matches!(self, Self::Bus(zbus::Error::MethodError(name, ..)) if name.as_str().ends_with(suffix))
    }

    /// Whether sending the request again would give the same error.
    fn is_lasting(&self) -> bool {
        let lasting = [
            "AccessDenied",
            "InvalidArgs",
            "OnlyByDependency",
            "UnitMasked",
        ];
        matches!(self, Self::Missing)
            || self.is_named("InteractiveAuthorizationRequired")
            || lasting.iter().any(|name| self.is_named(name))
    }
}

impl Unit {
    pub async fn load(bus: &Connection, name: &str) -> Result<Self, UnitError> {
        let unit = Self {
            bus: bus.clone(),
            name: name.to_owned(),
            path: manage(bus, "LoadUnit", &(name,)).await?,
        };
        // A unit whose file has been deleted may still be running.
        if unit.text(UNIT, "LoadState").await? == "not-found" && unit.is_down().await? {
            return Err(UnitError::Missing);
        }
        Ok(unit)
    }

    /// The unit's `TimeoutStopSec`, if its kind of unit has one.
    pub async fn stop_timeout(&self) -> Option<Duration> {
        let micros = self
            .get(&self.own_interface(), "TimeoutStopUSec")
            .await
            .ok()?;
        Some(Duration::from_micros(micros).min(Duration::from_hours(24)))
    }

    async fn is_down(&self) -> zbus::Result<bool> {
        let state = self.text(UNIT, "ActiveState").await?;
        Ok(state == "inactive" || state == "failed")
    }

    async fn enqueue(&self, method: &str, mode: &str) -> Result<(), UnitError> {
        manage(&self.bus, method, &(&self.name, mode)).await?;
        Ok(())
    }

    async fn has_job(&self) -> zbus::Result<bool> {
        let (id, _): (u32, OwnedObjectPath) = self.get(UNIT, "Job").await?;
        Ok(id != 0)
    }

    /// The interface for this kind of unit, such as `org.freedesktop.systemd1.Service`.
    fn own_interface(&self) -> String {
        let mut kind = self.name.rsplit('.').next().unwrap_or_default().chars();
        let initial = kind.next().unwrap_or_default().to_ascii_uppercase();
        format!("{SYSTEMD}.{initial}{}", kind.as_str())
    }

    async fn text(&self, interface: &str, property: &str) -> zbus::Result<String> {
        self.get(interface, property).await
    }

    async fn get<T>(&self, interface: &str, property: &str) -> zbus::Result<T>
    where
        T: serde::de::DeserializeOwned + zbus::Type,
    {
        let proxy = Builder::<Proxy>::new(&self.bus)
            .destination(SYSTEMD)
            .path(&self.path);
        let proxy = proxy
            .interface(interface)
            .cache_properties(CacheProperties::No);
        proxy.build().await?.get_property(property).await
    }
}

async fn manage(
    bus: &Connection,
    method: &str,
    body: &(impl serde::Serialize + zbus::DynamicType),
) -> zbus::Result<OwnedObjectPath> {
    let path = "/org/freedesktop/systemd1";
    let manager = "org.freedesktop.systemd1.Manager";
    let reply = bus.call_method(Some(SYSTEMD), path, Some(manager), method, body);
    reply.await?.body().deserialize()
}

/// systemd's units, reached over whichever connection to the system bus is current.
#[derive(Clone)]
pub struct Units(pub(super) watch::Receiver<Option<Connection>>);

impl Units {
    pub async fn stop_timeout(&self, name: &str) -> Option<Duration> {
        self.load(name).await.ok()?.stop_timeout().await
    }

    /// Waits until the connection has changed. Returns false if it never will.
    pub async fn reconnected(&mut self) -> bool {
        self.0.changed().await.is_ok()
    }

    async fn load(&self, name: &str) -> Result<Unit, UnitError> {
        let bus = self.0.borrow().clone().ok_or(UnitError::NoBus)?;
        Unit::load(&bus, name).await
    }

    /// Stops the unit, and follows it until `until`. Returns how it ended, and why if badly.
    pub async fn stop(&self, name: &str, until: Instant) -> (Ending, Option<String>) {
        let mut requested = false;
        loop {
            match self.try_stop(name, &mut requested, until).await {
                Ok(ending) => return ending,
                // Nothing was stopped, so nothing is to be started again.
                Err(error) if error.is_lasting() || Instant::now() >= until => {
                    let ending = if requested {
                        Ending::Unknown
                    } else {
                        Ending::Idle
                    };
                    return (ending, Some(error.to_string()));
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn try_stop(
        &self,
        name: &str,
        requested: &mut bool,
        until: Instant,
    ) -> Result<(Ending, Option<String>), UnitError> {
        let unit = self.load(name).await?;
        if !*requested && unit.is_down().await? && !unit.has_job().await? {
            return Ok((Ending::Idle, None));
        }
        // In a shutdown that went round logind, the unit's stop is queued behind the hold, which in turn
        // waits for this drain.
        let mode = if super::manager::is_stopping(&unit.bus).await {
            "ignore-dependencies"
        } else {
            "replace"
        };
        match unit.enqueue("StopUnit", mode).await {
            // The shutdown's own transaction is stopping it.
            Err(error) if error.is_named("TransactionIsDestructive") => {}
            result => result?,
        }
        *requested = true;
        while !unit.is_down().await? {
            if Instant::now() >= until {
                return Ok((
                    Ending::Unknown,
                    Some("it had not stopped by the end".into()),
                ));
            }
            sleep(POLL).await;
        }
        let result = unit.text(&unit.own_interface(), "Result").await;
        Ok(match result.as_deref() {
            Ok("success") | Err(_) => (Ending::Clean, None),
            Ok("timeout") => (Ending::Killed, Some("its TimeoutStopSec ran out".into())),
            Ok(other) => (Ending::Failed, Some(format!("systemd's result is {other}"))),
        })
    }

    /// Starts the unit, and waits until `until` for it to be up.
    pub async fn start(&self, name: &str, until: Instant) -> Result<(), UnitError> {
        loop {
            match self.try_start(name, until).await {
                Ok(true) => return Ok(()),
                Ok(false) => return Err(UnitError::NotUp(name.to_owned())),
                Err(error) if error.is_lasting() || Instant::now() >= until => return Err(error),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn try_start(&self, name: &str, until: Instant) -> Result<bool, UnitError> {
        let unit = self.load(name).await?;
        unit.enqueue("StartUnit", "replace").await?;
        while unit.has_job().await? && Instant::now() < until {
            sleep(POLL).await;
        }
        Ok(!unit.has_job().await? && unit.text(UNIT, "ActiveState").await? != "failed")
    }
}
