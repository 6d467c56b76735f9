//! A private `dbus-daemon` with a stand-in systemd-logind on it. Locks are real file descriptors.

mod service;

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use zbus::Connection;

use crate::Process;
use crate::task::{self, Task};
use crate::wait::{eventually, secs};

const NAME: &str = "org.freedesktop.login1";
const PATH: &str = "/org/freedesktop/login1";
const MANAGER: &str = "org.freedesktop.login1.Manager";

#[derive(Clone, Debug)]
pub struct Lock {
    pub what: String,
    pub who: String,
    pub why: String,
    pub mode: String,
    pub pid: u32,
    pub taken: Instant,
    /// When the last copy of the descriptor was closed.
    pub released: Option<Instant>,
}

/// A method call, such as `Inhibit`, `PowerOff` or `KillUnit`, whether or not it was granted.
#[derive(Clone, Debug)]
pub struct Call {
    pub at: Instant,
    pub member: String,
}

#[derive(Clone, Copy, Debug)]
pub enum BadSignal {
    NoBody,
    WrongType,
    /// Well formed, but from a client that is not logind.
    ForeignSender,
}

#[derive(Default)]
struct State {
    limit: Duration,
    /// The limit that a reload brings, and how long it takes.
    on_reload: Option<(Duration, Duration)>,
    limit_latency: Duration,
    preparing: bool,
    deny: bool,
    systemd_version: Option<String>,
    locks: Vec<Lock>,
    calls: Vec<Call>,
}

type Shared = Arc<Mutex<State>>;

struct Bus {
    connection: Connection,
    _service: Task,
    _daemon: Process,
}

pub struct Logind {
    state: Shared,
    bus: Mutex<Option<Bus>>,
    dir: TempDir,
}

impl Logind {
    /// `limit` is `InhibitDelayMaxUSec`. systemd's default is 5 s.
    pub async fn start(limit: Duration) -> Self {
        let state = Arc::new(Mutex::new(State {
            limit,
            ..State::default()
        }));
        let logind = Self {
            state,
            bus: Mutex::default(),
            dir: TempDir::new().unwrap(),
        };
        let config = format!(
            r#"<busconfig><listen>{}</listen><auth>EXTERNAL</auth><policy context="default">
               <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#,
            logind.address()
        );
        fs::write(logind.dir.path().join("bus.conf"), config).unwrap();
        logind.restart_bus().await;
        logind
    }

    /// The value for `DBUS_SYSTEM_BUS_ADDRESS`.
    pub fn address(&self) -> String {
        format!("unix:path={}/bus", self.dir.path().display())
    }

    /// Kills the bus. Locks survive, as real ones do.
    pub fn stop_bus(&self) {
        self.bus.lock().unwrap().take();
    }

    /// Starts a new bus at the same address, in place of any that runs.
    pub async fn restart_bus(&self) {
        self.stop_bus();
        let mut command = Command::new("dbus-daemon");
        command
            .args(["--nofork", "--print-address", "--config-file"])
            .arg(self.dir.path().join("bus.conf"));
        let daemon = Process::spawn("dbus-daemon", &mut command).show_on_panic(3);
        daemon.wait_for_log("unix:path=", secs(30)).await;
        let (connection, service) =
            task::run(service::start(self.address(), Arc::clone(&self.state))).await;
        *self.bus.lock().unwrap() = Some(Bus {
            connection,
            _service: service,
            _daemon: daemon,
        });
    }

    fn connection(&self) -> Connection {
        self.bus
            .lock()
            .unwrap()
            .as_ref()
            .expect("a running bus")
            .connection
            .clone()
    }

    /// A new client of the bus.
    pub async fn connect(&self) -> Connection {
        let address = self.address();
        task::run(async move {
            service::builder(&address)
                .build()
                .await
                .expect("connect to the bus")
        })
        .await
    }

    pub fn set_limit(&self, limit: Duration) {
        self.state.lock().unwrap().limit = limit;
    }

    /// Delays each answer to a read of the limit, as on a busy machine.
    pub fn set_limit_latency(&self, latency: Duration) {
        self.state.lock().unwrap().limit_latency = latency;
    }

    /// Makes a reload (`KillUnit` with SIGHUP, sent to systemd) set the limit, `after` a delay.
    pub fn set_limit_on_reload(&self, limit: Duration, after: Duration) {
        self.state.lock().unwrap().on_reload = Some((limit, after));
    }

    /// The default is Debian 12's.
    pub fn set_systemd_version(&self, version: &str) {
        self.state.lock().unwrap().systemd_version = Some(version.into());
    }

    /// Answers `Inhibit` with `AccessDenied`, as for a user whom polkit refuses.
    pub fn deny_locks(&self, deny: bool) {
        self.state.lock().unwrap().deny = deny;
    }

    /// Sends `PrepareForShutdown(true)`, and gives the moment just before.
    pub async fn begin_shutdown(&self) -> Instant {
        let at = Instant::now();
        service::prepare(&self.connection(), &self.state, true).await;
        at
    }

    /// Sends `PrepareForShutdown(false)`.
    pub async fn cancel_shutdown(&self) {
        service::prepare(&self.connection(), &self.state, false).await;
    }

    /// Cancels a shutdown with no signal, as systemd does from 257.
    pub fn cancel_shutdown_silently(&self) {
        self.state.lock().unwrap().preparing = false;
    }

    pub async fn send_bad_signal(&self, signal: BadSignal) {
        match signal {
            BadSignal::NoBody => service::emit(&self.connection(), &()).await,
            BadSignal::WrongType => service::emit(&self.connection(), &"true").await,
            BadSignal::ForeignSender => service::emit(&self.connect().await, &true).await,
        }
    }

    /// Every lock ever taken, oldest first.
    pub fn locks(&self) -> Vec<Lock> {
        self.state.lock().unwrap().locks.clone()
    }

    /// How many locks are held now.
    pub fn held(&self) -> usize {
        self.locks()
            .iter()
            .filter(|lock| lock.released.is_none())
            .count()
    }

    pub async fn wait_held(&self, bound: Duration) -> Lock {
        let held = async || {
            self.locks()
                .into_iter()
                .rfind(|lock| lock.released.is_none())
        };
        eventually("a lock to be taken", bound, held).await
    }

    /// Waits until a lock has been taken and none is held, and gives the time of the last release.
    pub async fn wait_released(&self, bound: Duration) -> Instant {
        eventually("every lock to be released", bound, async || {
            let releases: Option<Vec<_>> = self.locks().iter().map(|lock| lock.released).collect();
            releases?.into_iter().max()
        })
        .await
    }

    /// The calls of one method, oldest first.
    pub fn calls(&self, member: &str) -> Vec<Call> {
        self.state
            .lock()
            .unwrap()
            .calls
            .iter()
            .filter(|call| call.member == member)
            .cloned()
            .collect()
    }
}
