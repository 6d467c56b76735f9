//! Each test starts from a protected node, breaks one thing, and expects exactly that finding.
//! `unit-missing` needs a real systemd, and is in the VM tier.

mod cluster;
mod delay;
mod host;

use lab::{Imds, Lastcall, Logind, secs};
use serde_json::Value;
use tempfile::TempDir;

const LASTCALL: &str = env!("CARGO_BIN_EXE_lastcall");

struct Machine {
    imds: Imds,
    logind: Logind,
    root: TempDir,
}

impl Machine {
    async fn new(vm: &str) -> Self {
        Self {
            imds: Imds::start(vm),
            logind: Logind::start(secs(90)).await,
            root: TempDir::new().unwrap(),
        }
    }

    async fn lock(&self, who: &str) -> zbus::OwnedFd {
        let bus = self.logind.connect().await;
        let name = Some("org.freedesktop.login1");
        let path = "/org/freedesktop/login1";
        let manager = Some("org.freedesktop.login1.Manager");
        let arguments = ("shutdown", who, "a test", "delay");
        let reply = bus.call_method(name, path, manager, "Inhibit", &arguments);
        reply.await.unwrap().body().deserialize().unwrap()
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.root.path().join(file.trim_start_matches('/'));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn set_delay(&self, file: &str, seconds: u32) {
        self.write(file, &format!("[Login]\nInhibitDelayMaxSec={seconds}\n"));
    }

    fn lastcall(&self, args: &[&str], config: &str) -> Lastcall {
        Lastcall::new(LASTCALL, args)
            .imds(&self.imds)
            .logind(&self.logind)
            .env("LASTCALL_HOST_ROOT", self.root.path())
            .config(config)
    }
}

/// Runs a doctor, and checks its findings, their fixes and its exit status.
async fn expect(doctor: Lastcall, findings: &[&str]) -> Value {
    let doctor = doctor.args(&["-o", "json"]).spawn();
    let status = doctor.wait(secs(60)).await;
    let report: Value = serde_json::from_str(&doctor.stdout()).expect("a report");
    let found = report["findings"].as_array().unwrap();
    let names: Vec<_> = found
        .iter()
        .map(|f| f["finding"].as_str().unwrap())
        .collect();
    assert_eq!(names, findings, "{report:#}");
    assert!(found.iter().all(|f| f["fix"].as_str().unwrap().len() > 10));
    let problem = found.iter().any(|f| f["severity"] == "problem");
    assert_eq!(status.code(), Some(problem.into()));
    report
}

#[track_caller]
fn mentions(report: &Value, text: &str) {
    let findings = report["findings"].to_string();
    assert!(findings.contains(text), "no {text:?} in {findings}");
}
