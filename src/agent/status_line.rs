//! What the agent says of its own condition: the line in `systemctl status`, and the advice on an
//! undo that keeps failing.

use lastcall_core::agent::AgentState;
use lastcall_core::text::printable;

use super::health::{Dependency, Health};
use super::options::Options;

pub fn status_line(state: &AgentState, health: &Health) -> String {
    if let Some(reason) = state.reason() {
        let stage = if state.is_draining() {
            "Draining"
        } else {
            "Drained"
        };
        format!("{stage}: {reason}")
    } else if let Some(error) = health.error(Dependency::Undo) {
        format!("Degraded: {}", printable(error))
    } else if state.is_out_of_service() {
        "Marked, and not draining".into()
    } else if let Some(error) = health.error(Dependency::Imds) {
        format!("Degraded: {}", printable(error))
    } else {
        "Watching for notices".into()
    }
}

/// Names each way out of a failed undo.
pub fn undo_advice(options: &Options, standalone: bool) -> String {
    let remove_notice = if standalone {
        let path = options.state_directory.join("state.json");
        format!("delete {}", path.display())
    } else {
        format!("run `lastcall restore {}`", options.node)
    };
    format!(
        "the service retries it, and the node stays out of service until it works. Mend the cause, \
         or correct the `undo` in the config. To give it up, {remove_notice}, or restart the agent \
         if you already have"
    )
}
