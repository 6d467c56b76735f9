//! Gathers facts from the system bus and the host's files, and keeps the host ready for a shutdown.

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::future::join_all;
use lastcall_core::config::Settings;

use super::bus::{self, Bus};
use super::inhibit_delay::{self, ShutdownDelay};
use super::logind::{self, Logind};
use super::shutdown_hold::{self, ShutdownHold};
use super::units::{Unit, UnitError};
use super::{access, manager};
use crate::blocking::with_timeout;
use crate::os::facts::{HostFacts, ShutdownFacts, SystemdFacts, Unusable};

const POWEROFF_COMMAND: &str = "proc/sys/kernel/poweroff_cmd";

/// Looks at the host, whose files are under `root`, and changes nothing. Only a standalone agent has a
/// `state_directory`.
pub async fn survey(root: &Path, state_directory: Option<&Path>, settings: &Settings) -> HostFacts {
    let bus = bus::connect().await;
    HostKeeper::default()
        .gather(bus, root, state_directory, settings)
        .await
}

/// Applies what the settings ask of the host.
#[derive(Default)]
pub struct HostKeeper {
    delay: ShutdownDelay,
    hold: ShutdownHold,
}

impl HostKeeper {
    /// As [`survey`], but first raises logind's limit and makes the hold unit, so that the result is judged.
    pub async fn apply(
        &mut self,
        lock: &Logind,
        root: &Path,
        state_directory: Option<&Path>,
        settings: &Settings,
    ) -> HostFacts {
        let error = lock.status().borrow().error.clone();
        let bus = lock.bus().borrow().clone().ok_or(error.unwrap_or_default());
        self.delay.apply(lock, root, settings.shutdown_delay).await;
        if let Ok(bus) = &bus {
            let units = settings.phases.iter().flat_map(|phase| &phase.units);
            self.hold.apply(bus, units.cloned().collect()).await;
        }
        self.gather(bus, root, state_directory, settings).await
    }

    async fn gather(
        &self,
        bus: Result<Bus, String>,
        root: &Path,
        state_directory: Option<&Path>,
        settings: &Settings,
    ) -> HostFacts {
        let files = read_files(root, state_directory, settings).await;
        let limit_file = inhibit_delay::assignments(root).await.pop();
        let (logind, systemd_version, has_hold, bad_units) = match &bus {
            Ok(bus) => tokio::join!(
                logind::state(bus),
                manager::version(bus),
                shutdown_hold::is_in_place(bus),
                bad_units(bus, settings)
            ),
            Err(why) => (Err(why.clone()), None, false, Vec::new()),
        };
        HostFacts {
            shutdown: ShutdownFacts::Systemd(Box::new(SystemdFacts {
                logind,
                limit_file,
                raise_error: self.delay.error().map(String::from),
                systemd_version,
                poweroff_command: files.poweroff_command,
                has_hold,
                hold_error: self.hold.error().map(String::from),
            })),
            tasks_ignored: None,
            bad_units,
            bad_commands: files.bad_commands,
            state_error: files.state_error,
        }
    }
}

/// The facts that need the disk. They stay empty if the disk does not answer.
#[derive(Default)]
struct FileFacts {
    poweroff_command: Option<String>,
    bad_commands: Vec<Unusable>,
    state_error: Option<String>,
}

async fn read_files(root: &Path, state_directory: Option<&Path>, settings: &Settings) -> FileFacts {
    let programs: BTreeSet<_> = settings
        .phases
        .iter()
        .flat_map(|phase| &phase.commands)
        .flat_map(|command| [command.run.first(), command.undo.first()])
        .flatten()
        .cloned()
        .collect();
    let unusable = |name: String| {
        let why = access::can_run(&name).err()?;
        Some(Unusable { name, why })
    };
    // A container's own /proc shows the host's value too.
    let sysctl = [root, Path::new("/")].map(|root| root.join(POWEROFF_COMMAND));
    let state_directory = state_directory.map(Path::to_owned);
    let read = move || FileFacts {
        poweroff_command: sysctl
            .iter()
            .find_map(|file| std::fs::read_to_string(file).ok()),
        bad_commands: programs.into_iter().filter_map(unusable).collect(),
        state_error: state_directory.and_then(|directory| access::can_write(&directory).err()),
    };
    with_timeout(read).await.unwrap_or_default()
}

async fn bad_units(bus: &Bus, settings: &Settings) -> Vec<Unusable> {
    let names = settings.phases.iter().flat_map(|phase| &phase.units);
    let checks = names.map(async |name| {
        let why = match Unit::load(bus, name).await.err()? {
            UnitError::Missing => "systemd has no such unit".into(),
            other => other.to_string(),
        };
        let name = name.clone();
        Some(Unusable { name, why })
    });
    join_all(checks).await.into_iter().flatten().collect()
}
