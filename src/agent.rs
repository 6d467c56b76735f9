//! The agent: feeds the core's `AgentState` with inputs, and carries out its actions.
//!
//! Start reading at `event_loop`. Background tasks reach the loop through `inbox`, `turn` is one
//! pass of it, and `executor` carries out what the core decides.

mod api_requests;
mod balancer;
mod event_loop;
mod executor;
mod health;
mod host_id_label;
mod inbox;
mod instance_lock;
mod journal_file;
mod metrics;
mod options;
mod poller;
mod reload;
mod routes;
mod self_check;
mod shared;
mod startup;
mod state_file;
mod status_line;
mod tasks;
mod telemetry;
mod turn;
mod watches;

pub use self::event_loop::Starting;
pub use self::options::Options;
pub use self::state_file::format::parse as parse_state;
