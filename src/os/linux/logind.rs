//! Holds logind's delay lock, and reports shutdowns, through restarts of the bus and of logind.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use zbus::proxy::CacheProperties;
use zbus::{Connection, OwnedFd};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// At a shutdown the limit is read again, since it changes with no signal. Past this wait, the
/// drain begins by the last one read.
const LIMIT_TIMEOUT: Duration = Duration::from_millis(300);
const DEFAULT_LIMIT: Duration = Duration::from_secs(5);
/// logind reports `infinity` as the largest number.
const LONGEST_LIMIT: Duration = Duration::from_hours(24);
const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
const REFRESH: Duration = Duration::from_secs(60);

#[zbus::proxy(
    interface = "org.freedesktop.login1.Manager",
    default_service = "org.freedesktop.login1",
    default_path = "/org/freedesktop/login1"
)]
pub trait Manager {
    fn inhibit(&self, what: &str, who: &str, why: &str, mode: &str) -> zbus::Result<OwnedFd>;

    fn power_off(&self, interactive: bool) -> zbus::Result<()>;

    #[zbus(signal)]
    fn prepare_for_shutdown(&self, start: bool) -> zbus::Result<()>;

    #[zbus(property)]
    fn preparing_for_shutdown(&self) -> zbus::Result<bool>;

    #[zbus(property, name = "InhibitDelayMaxUSec")]
    fn inhibit_delay_max_usec(&self) -> zbus::Result<u64>;
}

/// Connects to the system bus, or to `DBUS_SYSTEM_BUS_ADDRESS`. Every call on it has a timeout.
pub async fn connect() -> Result<Connection, String> {
    let builder = zbus::connection::Builder::system().method_timeout(CALL_TIMEOUT);
    let failed = |why: String| {
        let fix = match why.contains("AppArmor") {
            true => "run the container with the AppArmor profile `Unconfined`",
            false => "run as root with the host's /run/dbus mounted, and check that dbus is up",
        };
        format!("cannot connect to the system bus: {why}; {fix}")
    };
    match timeout(CALL_TIMEOUT, builder.build()).await {
        Ok(bus) => bus.map_err(|error| failed(error.to_string())),
        Err(_) => Err(failed("no answer".into())),
    }
}

pub async fn manager(bus: &Connection) -> zbus::Result<ManagerProxy<'static>> {
    // logind's properties change with no signal, so a cache would go stale.
    let builder = ManagerProxy::builder(bus).cache_properties(CacheProperties::No);
    builder.build().await
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The first attempt to reach logind has ended, one way or the other.
    pub tried: bool,
    pub held: bool,
    /// logind's `InhibitDelayMaxSec`.
    pub limit: Option<Duration>,
    /// Why a shutdown would go unheard, or not be held up.
    pub fault: Option<String>,
}

#[derive(Default)]
struct Lock {
    fd: Option<OwnedFd>,
    shutting_down: bool,
}

#[derive(Clone, Default)]
pub struct Logind {
    lock: Arc<Mutex<Lock>>,
    status: watch::Sender<Status>,
    bus: watch::Sender<Option<Connection>>,
}

impl Logind {
    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// The current connection, for other uses of the bus.
    pub fn bus(&self) -> watch::Receiver<Option<Connection>> {
        self.bus.subscribe()
    }

    /// Lets the pending shutdown go on. Returns whether a lock was held.
    pub fn release(&self) -> bool {
        let mut lock = self.lock();
        // If the shutdown has been cancelled meanwhile, the lock is for the next one.
        let released = lock.shutting_down && lock.fd.take().is_some();
        self.status.send_modify(|s| s.held = lock.fd.is_some());
        released
    }

    /// Runs for ever. `emit` gets the instant at which logind stops waiting, or `None` when no
    /// shutdown is pending. Without `hold` it only listens.
    pub async fn run(self, hold: bool, emit: impl Fn(Option<Instant>)) {
        let mut retry = RETRY.0;
        loop {
            let began = Instant::now();
            let fault = match connect().await {
                Ok(bus) => {
                    self.bus.send_replace(Some(bus.clone()));
                    tokio::select! {
                        error = self.follow(&bus, hold, &emit) => format!("cannot follow logind: {error}"),
                        () = bus.closed() => "the system bus went away".to_owned(),
                    }
                }
                Err(fault) => fault,
            };
            self.bus.send_replace(None);
            self.report(Some(fault));
            if began.elapsed() > RETRY.1 {
                retry = RETRY.0;
            }
            sleep(retry).await;
            retry = (retry * 2).min(RETRY.1);
        }
    }

    async fn follow(
        &self,
        bus: &Connection,
        hold: bool,
        emit: &impl Fn(Option<Instant>),
    ) -> zbus::Error {
        let subscribe = async {
            let manager = manager(bus).await?;
            // These take signals only from the name's current owner.
            let signals = manager.receive_prepare_for_shutdown().await?;
            let owners = manager.inner().receive_owner_changed().await?;
            Ok((manager, signals, owners))
        };
        let (manager, mut signals, mut owners) = match subscribe.await {
            Ok(subscribed) => subscribed,
            Err(error) => return error,
        };
        // A lock from before a restart may or may not count any more, so it is replaced.
        let mut wants_lock = hold;
        loop {
            wants_lock |= hold && self.lock().fd.is_none();
            let fault = self.sync(&manager, &mut wants_lock, emit).await.err();
            let pause = if fault.is_some() { RETRY.1 } else { REFRESH };
            let fault = fault.map(|error| {
                format!("logind does not grant a delay lock: {error}; run as root, on a host with systemd-logind")
            });
            if let Some(fault) = fault
                .as_ref()
                .filter(|_| self.status.borrow().fault != fault)
            {
                tracing::warn!("{fault}");
            }
            self.report(fault);
            let pause = sleep(pause);
            tokio::pin!(pause);
            loop {
                tokio::select! {
                    Some(signal) = signals.next() => match signal.args().map(|args| args.start) {
                        Ok(true) => self.on_shutdown(&manager, emit).await,
                        Ok(false) => {
                            self.lock().shutting_down = false;
                            emit(None);
                            wants_lock = hold;
                            break;
                        }
                        Err(_) => tracing::debug!("ignoring a malformed shutdown signal"),
                    },
                    Some(owner) = owners.next() => if owner.is_some() {
                        wants_lock = hold;
                        break;
                    },
                    () = &mut pause => break,
                }
            }
        }
    }

    /// Takes the lock and then asks about a shutdown, so that one that began earlier is not missed.
    async fn sync(
        &self,
        manager: &ManagerProxy<'_>,
        wants_lock: &mut bool,
        emit: &impl Fn(Option<Instant>),
    ) -> zbus::Result<()> {
        let mut refusal = None;
        if *wants_lock {
            let why = "Stopping workloads before the machine goes away";
            match manager.inhibit("shutdown", "lastcall", why, "delay").await {
                Ok(fd) => (self.lock().fd, *wants_lock) = (Some(fd), false),
                Err(error) => refusal = Some(error),
            }
        }
        if manager.preparing_for_shutdown().await? {
            // logind grants no lock now, and that is no fault.
            self.on_shutdown(manager, emit).await;
            return Ok(());
        }
        self.lock().shutting_down = false;
        emit(None);
        self.read_limit(manager).await?;
        refusal.map_or(Ok(()), Err)
    }

    async fn on_shutdown(&self, manager: &ManagerProxy<'_>, emit: &impl Fn(Option<Instant>)) {
        let began = Instant::now();
        let heard_before = std::mem::replace(&mut self.lock().shutting_down, true);
        let limit = || self.status.borrow().limit;
        let mut reading = std::pin::pin!(self.read_limit(manager));
        // A guess would let go of the lock early, so with no limit known the answer is waited for.
        let patience = limit().map_or(CALL_TIMEOUT, |_| LIMIT_TIMEOUT);
        let late = timeout(patience, &mut reading).await.is_err();
        let assumed = limit().unwrap_or(DEFAULT_LIMIT);
        emit(Some(began + assumed));
        if late
            && !heard_before
            && reading.await.is_ok()
            && let Some(real) = limit().filter(|real| *real != assumed)
        {
            // Hearing of a shutdown again moves no deadline, so the first word is taken back.
            emit(None);
            emit(Some(began + real));
        }
    }

    async fn read_limit(&self, manager: &ManagerProxy<'_>) -> zbus::Result<()> {
        let limit = Duration::from_micros(manager.inhibit_delay_max_usec().await?);
        self.note_limit(limit);
        Ok(())
    }

    /// For whoever changes the limit, so that it shows at once.
    pub fn note_limit(&self, limit: Duration) {
        let limit = Some(limit.min(LONGEST_LIMIT));
        (self.status)
            .send_if_modified(|status| std::mem::replace(&mut status.limit, limit) != limit);
    }

    fn report(&self, fault: Option<String>) {
        let held = self.lock().fd.is_some();
        self.status.send_if_modified(|status| {
            let before = status.clone();
            (status.tried, status.held, status.fault) = (true, held, fault);
            *status != before
        });
    }

    fn lock(&self) -> MutexGuard<'_, Lock> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
