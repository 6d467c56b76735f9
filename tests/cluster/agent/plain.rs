//! A plain VM: a standalone agent, whose commands leave notes for the test.

use std::path::PathBuf;

use lab::imds::{Announced, Event};
use lab::lastcall::Running;
use lab::{Imds, Lastcall, Logind, eventually, secs, until};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::rig::{BINARY, SOON, status_where};

pub const VM: &str = "web-1";

pub struct Plain {
    pub imds: Imds,
    pub logind: Logind,
    dir: TempDir,
}

impl Plain {
    pub async fn new() -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::create_dir(dir.path().join("state")).unwrap();
        Self {
            imds: Imds::start(VM),
            logind: Logind::start(secs(120)).await,
            dir,
        }
    }

    /// Commands know this directory as `$OUT`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn surround(&self, agent: Lastcall, config: &Value) -> Lastcall {
        agent
            .args(&["--standalone"])
            .env("OUT", self.dir.path())
            .env("STATE_DIRECTORY", self.path("state"))
            .imds(&self.imds)
            .logind(&self.logind)
            .config(&config.to_string())
    }

    pub fn command(&self, config: &Value) -> Lastcall {
        self.surround(Lastcall::new(BINARY, &["agent"]), config)
    }

    pub async fn agent(&self, config: &Value) -> Running {
        self.command(config).start().await
    }

    pub fn announce(&self, kind: &str, seconds: u64) -> Announced {
        self.imds.announce(Event::new(kind, secs(seconds)))
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = std::fs::read_to_string(self.path("notes")).unwrap_or_default();
        notes.lines().map(String::from).collect()
    }

    pub async fn noted(&self, count: usize) -> Vec<String> {
        let enough = async || Some(self.notes()).filter(|notes| notes.len() >= count);
        eventually(&format!("{count} notes"), SOON, enough).await
    }

    /// Lets a command that is in `WAIT` go on.
    pub fn open_gate(&self) {
        std::fs::write(self.path("gate"), "").unwrap();
    }

    pub async fn saved(&self, what: &str, wanted: impl Fn(&Value) -> bool) {
        until(what, SOON, async || {
            let bytes = std::fs::read(self.path("state/state.json")).unwrap_or_default();
            serde_json::from_slice(&bytes).is_ok_and(|state| wanted(&state))
        })
        .await;
    }
}

pub const WAIT: &str = r#"until [ -e "$OUT/gate" ]; do sleep 0.2; done"#;

/// An argv for a script, in which `note TEXT` leaves a note.
pub fn sh(script: &str) -> Value {
    let script = format!(r#"note() {{ echo "$*" >>"$OUT/notes"; }}; {script}"#);
    json!(["sh", "-c", script])
}

/// A command that notes `stop NAME`, and when undone `start NAME`.
pub fn service(name: &str) -> Value {
    json!({"run": sh(&format!("note stop {name}")), "undo": sh(&format!("note start {name}"))})
}

/// A config with one phase for each command.
pub fn in_turn(commands: &[Value]) -> Value {
    let phase = |(n, command)| json!({"name": format!("p{n}"), "commands": [command]});
    json!({"phases": commands.iter().enumerate().map(phase).collect::<Vec<_>>()})
}

pub fn with(mut config: Value, more: Value) -> Value {
    lab::objects::merge(&mut config, more);
    config
}

/// The drain's `progress`, once it is over.
pub async fn drained(agent: &Running) -> Value {
    let over = |status: &Value| status["state"] == "drained";
    status_where(agent, "the drain", over).await["notice"]["progress"].take()
}

pub async fn idle(agent: &Running) {
    status_where(agent, "the restore", |status| status["state"] == "idle").await;
}
