//! How lastcall shows what it does: logs, metrics, the HTTP port and webhooks.

pub mod http;
pub mod logging;
pub mod webhooks;
