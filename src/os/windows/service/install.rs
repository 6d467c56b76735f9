//! Installs and removes the service.

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use windows_service::service::{
    Service, ServiceAccess, ServiceAction, ServiceActionType, ServiceErrorControl,
    ServiceFailureActions, ServiceFailureResetPeriod, ServiceInfo, ServiceStartType, ServiceState,
    ServiceType,
};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};

use super::preshutdown;
use crate::os::windows::{NAME, log, pipe};

/// The timeout until an agent gives its `shutdownDelay`. It is that of the chart and the .deb.
const FIRST_TIMEOUT: Duration = Duration::from_secs(90);
/// A draining agent finishes before it stops, and notices run to 15 minutes.
const STOP_TIME: Duration = Duration::from_mins(16);
/// An agent that cannot start, as for a bad kubeconfig, has ended by then.
const START_TIME: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);
const ERROR_SERVICE_DOES_NOT_EXIST: i32 = 1060;

/// Installs a copy of this program, since a pod's files go with the pod. Says what was done.
pub fn install(arguments: Vec<OsString>) -> anyhow::Result<String> {
    let manager = manager()?;
    let earlier = open(&manager)?;
    if let Some(service) = &earlier {
        stop(service)?;
    }
    let program = installed_program()?;
    copy_self(&program).with_context(|| format!("cannot write {}", program.display()))?;
    let info = ServiceInfo {
        name: NAME.into(),
        display_name: NAME.into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: program.clone(),
        launch_arguments: arguments,
        dependencies: Vec::new(),
        account_name: None,
        account_password: None,
    };
    let replaced = earlier
        .as_ref()
        .map_or("", |_| " It replaces the earlier one, and its flags.");
    let service = match earlier {
        Some(service) => service.change_config(&info).map(|()| service),
        None => manager.create_service(&info, ServiceAccess::ALL_ACCESS),
    };
    let service = service.context("cannot register the service")?;
    configure(&service).context("cannot configure the service")?;
    log::add_source().context("cannot register with the event log")?;
    service
        .start::<&str>(&[])
        .context("cannot start the service")?;
    sleep(START_TIME);
    let has_no_pipe = fs::File::open(pipe::PATH).is_err_and(|e| e.kind() == ErrorKind::NotFound);
    if has_no_pipe || service.query_status()?.current_state == ServiceState::Stopped {
        bail!(
            "the service is installed, but it stopped at once; the Application event log says why"
        );
    }
    Ok(format!(
        "The service {NAME} is running from {}.{replaced}\n",
        program.display()
    ))
}

pub fn uninstall() -> anyhow::Result<String> {
    // A service that `sc delete` removed has left the rest behind.
    if let Some(service) = open(&manager()?)? {
        stop(&service)?;
        service.delete().context("cannot delete the service")?;
    }
    preshutdown::leave_order().context("cannot change PreshutdownOrder")?;
    let _ = log::remove_source();
    let program = installed_program()?;
    // A program cannot delete the file that it runs from.
    let left = match once_it_has_exited(|| fs::remove_file(&program)) {
        Err(_) if program.exists() => format!(" Delete {} yourself.", program.display()),
        _ => String::new(),
    };
    let _ = program.parent().map(fs::remove_dir);
    Ok(format!(
        "The service {NAME} is removed.{left} If this node is still cordoned, run `lastcall restore NODE`.\n"
    ))
}

fn manager() -> anyhow::Result<ServiceManager> {
    let access = ServiceManagerAccess::CONNECT | ServiceManagerAccess::CREATE_SERVICE;
    ServiceManager::local_computer(None::<&str>, access)
        .context("cannot manage services; run this as an administrator")
}

fn open(manager: &ServiceManager) -> anyhow::Result<Option<Service>> {
    match manager.open_service(NAME, ServiceAccess::ALL_ACCESS) {
        Err(windows_service::Error::Winapi(error))
            if error.raw_os_error() == Some(ERROR_SERVICE_DOES_NOT_EXIST) =>
        {
            Ok(None)
        }
        service => Ok(Some(service.context("cannot open the service")?)),
    }
}

fn configure(service: &Service) -> windows_service::Result<()> {
    service.set_description("Drains this Kubernetes node before its VM goes away")?;
    service.set_preshutdown_timeout(FIRST_TIMEOUT)?;
    // Windows repeats the last action for ever, which suits a kubeconfig that appears minutes after boot.
    service.update_failure_actions(ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::Never,
        reboot_msg: None,
        command: None,
        actions: Some(vec![ServiceAction {
            action_type: ServiceActionType::Restart,
            delay: Duration::from_secs(5),
        }]),
    })
}

fn stop(service: &Service) -> anyhow::Result<()> {
    let began = Instant::now();
    let mut has_said_why = false;
    loop {
        if began.elapsed() > START_TIME && !std::mem::replace(&mut has_said_why, true) {
            let why =
                "Waiting for the service to stop. It first finishes any drain that is under way.";
            let _ = writeln!(std::io::stderr(), "{why}");
        }
        match service.query_status()?.current_state {
            ServiceState::Stopped => return Ok(()),
            _ if began.elapsed() > STOP_TIME => {
                bail!("the service is still stopping; try again when its drain is over")
            }
            ServiceState::Running => drop(service.stop()),
            _ => {}
        }
        sleep(POLL);
    }
}

fn installed_program() -> anyhow::Result<PathBuf> {
    let programs =
        std::env::var_os("ProgramFiles").context("the variable ProgramFiles is not set")?;
    Ok(Path::new(&programs).join(r"lastcall\lastcall.exe"))
}

fn copy_self(to: &Path) -> std::io::Result<()> {
    let this = fs::canonicalize(std::env::current_exe()?)?;
    if fs::canonicalize(to).is_ok_and(|installed| installed == this) {
        return Ok(());
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    once_it_has_exited(|| fs::copy(&this, to).map(drop))
}

/// A service reports that it has stopped a moment before its process lets go of its file.
fn once_it_has_exited(change: impl Fn() -> std::io::Result<()>) -> std::io::Result<()> {
    for _ in 0..30 {
        if change().is_ok() {
            return Ok(());
        }
        sleep(POLL);
    }
    change()
}
