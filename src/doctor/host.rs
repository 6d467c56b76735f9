//! Gathers facts from the bus and the host's files. It changes nothing.

use std::collections::BTreeSet;
use std::path::Path;

use lastcall_core::config::Settings;
use rustix::fs::{Access, access};
use zbus::Connection;

use super::{Host, Logind};
use crate::blocking::with_timeout;
use crate::os::linux::units::{Unit, UnitError};
use crate::os::linux::{inhibit_delay, logind, manager};

const POWEROFF_COMMAND: &str = "proc/sys/kernel/poweroff_cmd";

/// `root` is where the host's files are. Only a standalone agent has a `state_directory`.
pub async fn gather(
    bus: Result<&Connection, String>,
    root: &Path,
    state_directory: Option<&Path>,
    settings: &Settings,
) -> Host {
    let programs: BTreeSet<_> = (settings.phases.iter().flat_map(|phase| &phase.commands))
        .flat_map(|command| [command.run.first(), command.undo.first()])
        .flatten()
        .cloned()
        .collect();
    // A container's own /proc shows the host's value too.
    let sysctl = [root, Path::new("/")].map(|root| root.join(POWEROFF_COMMAND));
    let state_directory = state_directory.map(Path::to_owned);
    let files = with_timeout(move || {
        let bad = |program: String| can_run(&program).err().map(|why| (program, why));
        (
            sysctl
                .iter()
                .find_map(|file| std::fs::read_to_string(file).ok()),
            programs.into_iter().filter_map(bad).collect(),
            state_directory.and_then(|directory| can_write(&directory).err()),
        )
    });
    let (poweroff_command, bad_commands, state_failure) = files.await.unwrap_or_default();
    let mut host = Host {
        logind: Err(String::new()),
        winner: inhibit_delay::assignments(root).await.pop(),
        raise_failure: None,
        systemd_version: None,
        poweroff_command,
        bad_units: Vec::new(),
        bad_commands,
        state_failure,
    };
    match bus {
        Ok(bus) => {
            let version = async { manager::connect(bus).await?.version().await };
            let (logind, version, units) =
                tokio::join!(ask_logind(bus), version, bad_units(bus, settings));
            host.logind = logind.map_err(|error| format!("logind does not answer: {error}"));
            host.systemd_version = version.ok();
            host.bad_units = units;
        }
        Err(why) => host.logind = Err(why),
    }
    host
}

async fn ask_logind(bus: &Connection) -> zbus::Result<Logind> {
    let manager = logind::manager(bus).await?;
    let locks: Vec<(String, String, String, String, u32, u32)> =
        manager.inner().call("ListInhibitors", &()).await?;
    Ok(Logind {
        limit: std::time::Duration::from_micros(manager.inhibit_delay_max_usec().await?),
        shutting_down: manager.preparing_for_shutdown().await?,
        lock_holders: (locks.into_iter())
            .filter(|(what, _, _, mode, ..)| what.contains("shutdown") && mode == "delay")
            .map(|(_, who, ..)| who)
            .collect(),
    })
}

async fn bad_units(bus: &Connection, settings: &Settings) -> Vec<(String, String)> {
    let names = settings.phases.iter().flat_map(|phase| &phase.units);
    let checks = names.map(async |name| {
        let why = match Unit::load(bus, name).await.err()? {
            UnitError::Missing => "systemd has no such unit".into(),
            other => other.to_string(),
        };
        Some((name.clone(), why))
    });
    let checked = futures_util::future::join_all(checks).await;
    checked.into_iter().flatten().collect()
}

/// Looks for `program` as starting it would.
fn can_run(program: &str) -> Result<(), String> {
    let executable = |path: &Path| match access(path, Access::EXEC_OK) {
        Ok(()) if path.is_file() => Ok(()),
        Ok(()) => Err("it is not a file".to_owned()),
        Err(error) => Err(std::io::Error::from(error).to_string()),
    };
    if program.contains('/') {
        return executable(Path::new(program));
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(program));
    match candidates.any(|candidate| executable(&candidate).is_ok()) {
        true => Ok(()),
        false => Err("it is not on PATH".into()),
    }
}

fn can_write(directory: &Path) -> Result<(), String> {
    // The dot makes a plain file fail too.
    access(directory.join("."), Access::WRITE_OK).map_err(|error| {
        let error = std::io::Error::from(error);
        format!("cannot write to {}: {error}", directory.display())
    })
}
