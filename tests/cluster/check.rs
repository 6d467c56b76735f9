//! `lastcall check` on a live cluster. The command reads every Node, so each test starts a
//! cluster of its own.

mod hints;
mod live;

use std::path::Path;

use lab::objects::Node;
use lab::{Lastcall, secs};
use serde_json::{Value, json};

const ZONE: &str = "topology.kubernetes.io/zone";

fn node(name: &str, zone: Option<&str>, cpu: &str, ready: bool) -> Node {
    let conditions = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
    let cpu = json!({"cpu": cpu});
    let labels = json!({ZONE: zone, "topology.kubernetes.io/region": "west"});
    Node::new(name).set(json!({
        "metadata": {"labels": labels},
        "status": {"conditions": conditions, "capacity": cpu, "allocatable": cpu},
    }))
}

/// Runs a command, and returns its exit status and the JSON output.
async fn lastcall(kubeconfig: &Path, args: &[&str]) -> (i32, Value) {
    let command = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), args).args(&["-o", "json"]);
    let running = command.kubeconfig(kubeconfig).spawn();
    let code = running.wait(secs(60)).await.code().unwrap();
    let output = serde_json::from_str(&running.stdout());
    (
        code,
        output.unwrap_or_else(|_| panic!("{}", running.output())),
    )
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
