//! The binary, in the commands that need no root, no bus and no cluster.

mod check;
mod config;
mod credentials;
mod habits;
mod plan;
mod reference;

use std::io::{Seek, Write};
use std::process::Command;

use serde_json::Value;

#[derive(Debug, PartialEq)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Asserts exit status 2, and one line on standard error that has all of `parts`.
    #[track_caller]
    fn refused(&self, parts: &[&str]) {
        let shape = (self.code, &*self.stdout, self.stderr.lines().count());
        assert_eq!(shape, (2, "", 1), "{self:?}");
        assert!(
            parts.iter().all(|part| self.stderr.contains(part)),
            "{parts:?}: {}",
            self.stderr
        );
    }
}

/// Runs in the repository's root, with no default that leads to a cluster or to Azure.
fn run(args: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(stdin.as_ref()).unwrap();
    input.rewind().unwrap();
    finish(command(args).stdin(input))
}

fn command(args: &[&str]) -> Command {
    // `LAB_BINARY` names another release to try, as it does in the lab.
    let binary = std::env::var("LAB_BINARY").unwrap_or(env!("CARGO_BIN_EXE_lastcall").into());
    let mut command = Command::new(binary);
    command
        .args(args)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env_clear()
        .env("KUBECONFIG", "/nonexistent")
        .env("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/nonexistent")
        .env("LASTCALL_IMDS_URL", "http://127.0.0.1:1");
    command
}

fn finish(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        code: output.status.code().expect("an exit, not a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// A file of the repository.
fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_command_takes_the_same_metadata_urls() {
    let commands: [&[&str]; 4] = [
        &["controller"],
        &["restore", "--all", "--uninstall"],
        &["agent", "--node", "n"],
        &["doctor"],
    ];
    for command in commands {
        let start = |url| run(&[command, &["--imds-url", url]].concat(), "");
        // The command gets as far as the kubeconfig. The cluster tier shows that TLS then works.
        start("http://127.0.0.1:1").refused(&["/nonexistent"]);
        start("https://127.0.0.1:1").refused(&["/nonexistent"]);
        assert!(start("ftp://127.0.0.1:1").stderr.contains("http://"));
    }
}
