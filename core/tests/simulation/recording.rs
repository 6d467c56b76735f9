//! Records each request and its time, so that a refactoring can be shown to change none of them.
//!
//! `RECORD=DIR cargo test --test simulation` writes one file for each seed. Compare two with `diff -r`.

use std::sync::LazyLock;

use lastcall_core::action::Action;
use lastcall_core::controller::{self, Call, Patch};

use crate::world::World;

static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("RECORD").is_some());

impl World {
    pub fn record_agent(&mut self, vm: usize, action: &Action) {
        if !*IS_ON {
            return;
        }
        let request = match action {
            Action::Write(edit) => format!("write {}", edit.to_patch()),
            Action::Evict(pod) => format!("evict {} {:?}", pod.name, pod.grace),
            Action::Delete(pod) => format!("delete {} {:?}", pod.name, pod.grace),
            Action::Approve(id) => format!("approve {id}"),
            Action::ReleaseLock => "release".into(),
            Action::Exit(exit) => format!("exit {exit:?}"),
            _ => return,
        };
        self.recording += &format!("{} agent {vm} {request}\n", self.now);
    }

    pub fn record_replica(&mut self, replica: usize, action: &controller::Action) {
        if !*IS_ON {
            return;
        }
        let request = match action {
            controller::Action::Patch { node, patch, .. } => match patch {
                Patch::Edit(edit) => format!("edit {node} {}", edit.to_patch()),
                Patch::Ack { ack, .. } => format!("ack {node} {}", serde_json::json!(ack)),
            },
            controller::Action::Azure(_, call) => match call {
                Call::List(group) => format!("list {group}"),
                Call::Read { balancer, .. } => format!("read {}", balancer.name),
                Call::Write { pool, changes, .. } => format!("put {} {changes:?}", pool.name),
            },
            _ => return,
        };
        self.recording += &format!("{} replica {replica} {request}\n", self.now);
    }

    pub fn save_recording(&self) {
        if let Ok(directory) = std::env::var("RECORD") {
            std::fs::create_dir_all(&directory).unwrap();
            std::fs::write(format!("{directory}/{}", self.seed), &self.recording).unwrap();
        }
    }
}
