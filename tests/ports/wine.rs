//! A Windows of its own for each test.

use std::path::{Path, PathBuf};
use std::process::Command;

use lab::{Lastcall, Process, secs};
use tempfile::TempDir;

pub struct Wine {
    /// Services inherit this process's standard error, where Wine prints the event log.
    pub boot: Process,
    prefix: TempDir,
}

impl Wine {
    pub async fn start() -> Self {
        let prefix = TempDir::new().unwrap();
        let run = |program: &str, args: &[&str]| {
            let mut command = Command::new(program);
            command
                .args(args)
                .envs(variables(prefix.path()))
                .env("WINEDEBUG", "-all,+eventlog");
            Process::spawn(program, &mut command).show_on_panic(40)
        };
        run("wine", &["wineboot", "--init"])
            .succeed(secs(300))
            .await;
        run("wineserver", &["--wait"]).succeed(secs(120)).await;
        let library = prefix
            .path()
            .join("drive_c/windows/system32/bcryptprimitives.dll");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ports/prng.c");
        run(
            "x86_64-w64-mingw32-gcc",
            &[
                "-shared",
                "-o",
                library.to_str().unwrap(),
                source,
                "-ladvapi32",
            ],
        )
        .succeed(secs(60))
        .await;
        // Services end with the last client, so one client stays.
        let boot = run(
            "wine",
            &["cmd", "/c", "echo booted && ping -n 3600 127.0.0.1 >NUL"],
        );
        boot.wait_for_log("booted", secs(120)).await;
        Self { boot, prefix }
    }

    pub fn drive_c(&self, path: &str) -> PathBuf {
        self.prefix.path().join("drive_c").join(path)
    }

    pub fn command(&self, args: &[&str]) -> Lastcall {
        let variables = variables(self.prefix.path()).into_iter();
        variables.fold(Lastcall::new("wine", args), |command, (name, value)| {
            command.env(name, value)
        })
    }

    /// Runs a program that must succeed, and gives what it printed.
    pub async fn run(&self, args: &[&str]) -> String {
        self.command(args).spawn().succeed(secs(120)).await
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        let _ = Command::new("wineserver")
            .arg("--kill")
            .envs(variables(self.prefix.path()))
            .status();
    }
}

fn variables(prefix: &Path) -> [(&str, &str); 5] {
    [
        // Debian's Wine keeps its server's socket here, so all programs of one Windows must agree on it.
        ("TMPDIR", prefix.to_str().unwrap()),
        ("WINEPREFIX", prefix.to_str().unwrap()),
        ("WINEDEBUG", "-all"),
        ("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe="),
        ("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/nonexistent"),
    ]
}

/// A path of the lab's, as Windows programs see it.
pub fn on_drive_z(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}
