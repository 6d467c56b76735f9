//! Starts the real `lastcall` binary so that none of its defaults leads out of the lab.

use std::ffi::OsStr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::wait::{secs, until};
use crate::{Imds, Logind, Process, http, net};

/// A command line in the making.
pub struct Lastcall {
    name: String,
    command: Command,
    dir: TempDir,
    listen: String,
}

impl Lastcall {
    /// `binary` is `env!("CARGO_BIN_EXE_lastcall")`. `LAB_BINARY` replaces it, to try another release.
    /// Until told otherwise, the bus, IMDS and the token authority are addresses where nothing listens.
    pub fn new(binary: impl AsRef<Path>, args: &[&str]) -> Self {
        net::require_isolation();
        let dir = TempDir::new().unwrap();
        let listen = format!("127.0.0.1:{}", net::free_port());
        let chosen = std::env::var_os("LAB_BINARY");
        let mut command = Command::new(chosen.as_deref().map_or(binary.as_ref(), Path::new));
        command
            .args(args)
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("HOME", dir.path())
            .env("STATE_DIRECTORY", dir.path())
            .env(
                "DBUS_SYSTEM_BUS_ADDRESS",
                format!("unix:path={}/no-bus", dir.path().display()),
            )
            .env("LASTCALL_IMDS_URL", "http://127.0.0.1:1")
            .env("AZURE_AUTHORITY_HOST", "https://127.0.0.1:1")
            .env("LASTCALL_LISTEN", &listen);
        Self {
            name: format!("lastcall {}", args.join(" ")),
            command,
            dir,
            listen,
        }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn kubeconfig(self, path: impl AsRef<Path>) -> Self {
        self.env("KUBECONFIG", path.as_ref())
    }

    pub fn imds(self, imds: &Imds) -> Self {
        self.env("LASTCALL_IMDS_URL", imds.url())
    }

    pub fn logind(self, logind: &Logind) -> Self {
        self.env("DBUS_SYSTEM_BUS_ADDRESS", logind.address())
    }

    /// Writes `yaml` to a file and passes it as `--config`.
    pub fn config(mut self, yaml: &str) -> Self {
        let path = self.config_file();
        std::fs::write(&path, yaml).unwrap();
        self.command.arg("--config").arg(path);
        self
    }

    /// Where `config` writes.
    pub fn config_file(&self) -> PathBuf {
        self.dir.path().join("config.yaml")
    }

    pub fn spawn(mut self) -> Running {
        Running {
            process: Process::spawn(&self.name, &mut self.command),
            listen: self.listen,
            _dir: self.dir,
        }
    }

    /// Spawns it and waits until `/readyz` answers 200.
    pub async fn start(self) -> Running {
        let running = self.spawn();
        until("lastcall to be ready", secs(60), async || {
            assert!(running.is_running(), "lastcall exited before it was ready");
            matches!(running.get("/readyz").await, Some((200, _)))
        })
        .await;
        running
    }
}

/// A [`Process`] that also knows its HTTP port.
pub struct Running {
    process: Process,
    listen: String,
    _dir: TempDir,
}

impl Running {
    /// The `host:port` it was told to listen on.
    pub fn listen(&self) -> &str {
        &self.listen
    }

    /// The status and body of a GET, or `None` if nothing answers.
    pub async fn get(&self, path: &str) -> Option<(u16, String)> {
        http::get(&format!("http://{}{path}", self.listen)).await
    }
}

impl Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
