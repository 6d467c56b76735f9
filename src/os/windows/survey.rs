//! Asks the service whether a shutdown would be held.

use std::io;
use std::path::Path;

use lastcall_core::config::Settings;
use lastcall_core::task::tasks;
use tokio::time::timeout;

use super::pipe::{self, Request};
use super::shutdown_lock::ShutdownLock;
use super::unsupported::NO_TASKS;
use crate::os::facts::{HostFacts, ServiceState, ShutdownFacts};

/// Looks at the host, and changes nothing.
pub async fn survey(
    _root: &Path,
    _state_directory: Option<&Path>,
    settings: &Settings,
) -> HostFacts {
    HostFacts {
        shutdown: ShutdownFacts::Service(state().await.map_err(|error| pipe::describe(&error))),
        tasks_ignored: NO_TASKS.filter(|_| !tasks(settings).is_empty()),
        bad_units: Vec::new(),
        bad_commands: Vec::new(),
        state_error: None,
    }
}

async fn state() -> io::Result<ServiceState> {
    let mut connection = pipe::connect().await?;
    connection.send(&Request::default()).await?;
    timeout(pipe::TIMEOUT, connection.receive()).await?
}

/// Applies what the settings ask of the host.
#[derive(Default)]
pub struct HostKeeper(());

impl HostKeeper {
    /// As [`survey`], but first has the service take its timeout from `shutdownDelay`.
    pub async fn apply(
        &mut self,
        lock: &ShutdownLock,
        root: &Path,
        state_directory: Option<&Path>,
        settings: &Settings,
    ) -> HostFacts {
        lock.set_limit(settings.shutdown_delay);
        HostFacts {
            // The agent warns of those itself, when it takes them out of its settings.
            tasks_ignored: None,
            ..survey(root, state_directory, settings).await
        }
    }
}
