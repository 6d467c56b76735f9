//! Holds logind's delay lock, and reports shutdowns, through restarts of the bus and of logind.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use zbus::OwnedFd;
use zbus::proxy::CacheProperties;

use super::bus::{self, Bus, CALL_TIMEOUT};
use super::units::Units;
use super::{manager as systemd, shutdown_hold};
use crate::os::facts::{LockStatus, LogindState};

/// logind's limit changes with no signal, so it is read again at a shutdown. If logind takes longer
/// than this to answer, the drain starts with the last limit that was read.
const LIMIT_TIMEOUT: Duration = Duration::from_millis(300);
const DEFAULT_LIMIT: Duration = Duration::from_secs(5);
/// logind reports `infinity` as the largest number.
const LONGEST_LIMIT: Duration = Duration::from_hours(24);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How often logind's state is read again while nothing happens.
const REFRESH: Duration = Duration::from_secs(60);
/// From systemd 257 a shutdown can be cancelled with no signal, so a pending one is asked about this often.
const CANCEL_CHECK: Duration = Duration::from_secs(1);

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

/// Makes a proxy for logind's manager object.
pub async fn manager(bus: &Bus) -> zbus::Result<ManagerProxy<'static>> {
    // logind's properties change with no signal, so a cache would go stale.
    let builder = ManagerProxy::builder(bus).cache_properties(CacheProperties::No);
    builder.build().await
}

/// Reads logind's state, and takes no lock.
pub async fn state(bus: &Bus) -> Result<LogindState, String> {
    let read = async {
        let manager = manager(bus).await?;
        let locks: Vec<(String, String, String, String, u32, u32)> =
            manager.inner().call("ListInhibitors", &()).await?;
        zbus::Result::Ok(LogindState {
            limit: Duration::from_micros(manager.inhibit_delay_max_usec().await?),
            shutting_down: manager.preparing_for_shutdown().await?,
            lock_holders: locks
                .into_iter()
                .filter(|(what, _who, _why, mode, ..)| what.contains("shutdown") && mode == "delay")
                .map(|(_what, who, ..)| who)
                .collect(),
        })
    };
    read.await
        .map_err(|error| format!("logind does not answer: {error}"))
}

#[derive(Default)]
struct Lock {
    fd: Option<OwnedFd>,
    shutting_down: bool,
}

/// A handle on the delay lock. Clones share the lock, which `run` takes and keeps.
#[derive(Clone, Default)]
pub struct Logind {
    lock: Arc<Mutex<Lock>>,
    status: watch::Sender<LockStatus>,
    bus: watch::Sender<Option<Bus>>,
}

impl Logind {
    /// Subscribes to changes of the lock.
    pub fn status(&self) -> watch::Receiver<LockStatus> {
        self.status.subscribe()
    }

    /// Subscribes to the current connection, for other uses of the bus.
    pub(super) fn bus(&self) -> watch::Receiver<Option<Bus>> {
        self.bus.subscribe()
    }

    /// systemd's units, over the same connection.
    pub fn units(&self) -> Units {
        Units(self.bus())
    }

    pub async fn power_off(&self) -> Result<(), String> {
        let bus = self
            .bus
            .borrow()
            .clone()
            .ok_or("there is no connection to the system bus")?;
        let call = async { manager(&bus).await?.power_off(false).await };
        call.await.map_err(|error| error.to_string())
    }

    /// Removes what the agent has added to the system to hold shutdowns.
    pub async fn close(&self) {
        let bus = self.bus.borrow().clone();
        if let Some(bus) = bus {
            shutdown_hold::remove(&bus).await;
        }
    }

    /// Lets the pending shutdown go on. Returns whether a lock was held.
    pub fn release(&self) -> bool {
        let mut lock = self.lock();
        // If the shutdown has been cancelled meanwhile, the lock is for the next one.
        let released = lock.shutting_down && lock.fd.take().is_some();
        self.status.send_modify(|s| s.held = lock.fd.is_some());
        released
    }

    /// Follows logind for ever. `emit` gets the instant at which logind stops waiting, or `None`
    /// when no shutdown is pending. If `hold` is false, no lock is taken.
    pub async fn run(self, hold: bool, emit: impl Fn(Option<Instant>)) {
        let mut retry = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let error = match bus::connect().await {
                Ok(bus) => {
                    self.bus.send_replace(Some(bus.clone()));
                    tokio::select! {
                        error = self.follow(&bus, hold, &emit) => format!("cannot follow logind: {error}"),
                        () = bus.closed() => "the system bus went away".to_owned(),
                    }
                }
                Err(error) => error,
            };
            self.bus.send_replace(None);
            self.report(Some(error));
            if began.elapsed() > LONGEST_RETRY {
                retry = FIRST_RETRY;
            }
            sleep(retry).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    /// Follows logind on one connection. Returns only if its signals cannot be subscribed to.
    async fn follow(&self, bus: &Bus, hold: bool, emit: &impl Fn(Option<Instant>)) -> zbus::Error {
        let subscribe = async {
            let manager = manager(bus).await?;
            // These streams take signals only from the name's current owner.
            let signals = manager.receive_prepare_for_shutdown().await?;
            let owners = manager.inner().receive_owner_changed().await?;
            let jobs = systemd::shutdown_jobs(bus).await?;
            Ok((manager, signals, owners, jobs))
        };
        let (manager, mut signals, mut owners, mut jobs) = match subscribe.await {
            Ok(subscribed) => subscribed,
            Err(error) => return error,
        };
        // A lock from before a restart may or may not count any more, so it is replaced.
        let mut wants_lock = hold;
        loop {
            wants_lock |= hold && self.lock().fd.is_none();
            let synced = self.sync(&manager, &mut wants_lock, emit).await;
            let error = synced.err().map(|error| {
                format!("logind does not grant a delay lock: {error}; run as root, on a host with systemd-logind")
            });
            if let Some(message) = &error
                && self.status.borrow().error != error
            {
                tracing::warn!("{message}");
            }
            let pause = if error.is_some() {
                LONGEST_RETRY
            } else {
                REFRESH
            };
            self.report(error);
            let pause = sleep(pause);
            tokio::pin!(pause);
            loop {
                let shutting_down = self.lock().shutting_down;
                tokio::select! {
                    Some(()) = jobs.next() => if !shutting_down && systemd::is_stopping(bus).await {
                        self.on_shutdown(&manager, shutdown_hold::LONGEST, emit).await;
                    },
                    () = sleep(CANCEL_CHECK), if shutting_down => {
                        if manager.preparing_for_shutdown().await.is_ok_and(|pending| !pending)
                            && !systemd::is_stopping(bus).await
                        {
                            wants_lock = hold;
                            break;
                        }
                    }
                    Some(signal) = signals.next() => match signal.args().map(|args| args.start) {
                        Ok(true) => self.on_shutdown(&manager, LONGEST_LIMIT, emit).await,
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
        // logind knows nothing of a shutdown that went round it, and would grant a released lock again.
        if systemd::is_stopping(manager.inner().connection()).await {
            self.on_shutdown(manager, shutdown_hold::LONGEST, emit)
                .await;
            return Ok(());
        }
        if *wants_lock {
            let why = "Stopping workloads before the machine goes away";
            match manager.inhibit("shutdown", "lastcall", why, "delay").await {
                Ok(fd) => {
                    self.lock().fd = Some(fd);
                    *wants_lock = false;
                }
                Err(error) => refusal = Some(error),
            }
        }
        if manager.preparing_for_shutdown().await? {
            // logind grants no lock during a shutdown, so a refusal is no error.
            self.on_shutdown(manager, LONGEST_LIMIT, emit).await;
            return Ok(());
        }
        self.lock().shutting_down = false;
        emit(None);
        self.read_limit(manager).await?;
        refusal.map_or(Ok(()), Err)
    }

    /// The shutdown is held for logind's limit, but no longer than `longest`.
    async fn on_shutdown(
        &self,
        manager: &ManagerProxy<'_>,
        longest: Duration,
        emit: &impl Fn(Option<Instant>),
    ) {
        let began = Instant::now();
        let heard_before = std::mem::replace(&mut self.lock().shutting_down, true);
        let limit = || self.status.borrow().limit.map(|limit| limit.min(longest));
        let mut reading = std::pin::pin!(self.read_limit(manager));
        // If no limit is known yet, wait for the answer: a guess could release the lock early.
        let patience = limit().map_or(CALL_TIMEOUT, |_| LIMIT_TIMEOUT);
        let late = timeout(patience, &mut reading).await.is_err();
        let assumed = limit().unwrap_or(DEFAULT_LIMIT);
        emit(Some(began + assumed));
        if late
            && !heard_before
            && reading.await.is_ok()
            && let Some(real) = limit().filter(|real| *real != assumed)
        {
            // The agent keeps the first deadline of a shutdown, so cancel it to set the real one.
            emit(None);
            emit(Some(began + real));
        }
    }

    async fn read_limit(&self, manager: &ManagerProxy<'_>) -> zbus::Result<()> {
        let limit = Duration::from_micros(manager.inhibit_delay_max_usec().await?);
        self.note_limit(limit);
        Ok(())
    }

    /// Records logind's limit. Code that changes the limit calls this, so that the status shows it
    /// at once.
    pub fn note_limit(&self, limit: Duration) {
        let limit = Some(limit.min(LONGEST_LIMIT));
        self.status
            .send_if_modified(|status| std::mem::replace(&mut status.limit, limit) != limit);
    }

    fn report(&self, error: Option<String>) {
        let held = self.lock().fd.is_some();
        self.status.send_if_modified(|status| {
            let before = status.clone();
            status.tried = true;
            status.held = held;
            status.error = error;
            *status != before
        });
    }

    fn lock(&self) -> MutexGuard<'_, Lock> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
