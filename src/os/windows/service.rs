//! The Windows service: it holds shutdowns for any agent, and may run one itself.

mod holder;
mod install;
mod preshutdown;

use std::ffi::OsString;
use std::io::Write;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, interval, timeout};
use windows_service::service::{
    ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{
    self, ServiceControlHandlerResult, ServiceStatusHandle,
};
use windows_service::{define_windows_service, service_dispatcher};

use self::holder::Holder;
pub use self::install::{install, uninstall};
use super::{NAME, log, signals};

pub const IS_SUPPORTED: bool = true;
/// Once a shutdown may go on, the agent gets this long to send its last Events.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// Windows takes a stopping service for hung unless it reports progress this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

type Work = Box<dyn FnOnce() -> u8 + Send>;

#[derive(Clone, Copy, Default)]
struct Controls {
    stop: bool,
    preshutdown: Option<Instant>,
}

// Windows calls the service and its handler with no argument of ours.
static AGENT: Mutex<Option<Work>> = Mutex::new(None);
static CONTROLS: LazyLock<watch::Sender<Controls>> = LazyLock::new(watch::Sender::default);

define_windows_service!(entry, service_main);

/// Runs as the service until that has stopped. `agent` gives its exit status.
pub fn run(agent: Option<Work>) -> anyhow::Result<()> {
    if let Ok(mut slot) = AGENT.lock() {
        *slot = agent;
    }
    service_dispatcher::start(NAME, entry)
        .context("only Windows can start the service; use `lastcall service install`")
}

/// Takes a control from Windows. This must return at once, so the work is left to the service's thread.
pub fn handle(control: ServiceControl) -> ServiceControlHandlerResult {
    match control {
        ServiceControl::Interrogate => {}
        ServiceControl::Stop => CONTROLS.send_modify(|controls| controls.stop = true),
        ServiceControl::Preshutdown => CONTROLS.send_modify(|controls| {
            controls.preshutdown.get_or_insert_with(Instant::now);
        }),
        _ => return ServiceControlHandlerResult::NotImplemented,
    }
    ServiceControlHandlerResult::NoError
}

fn service_main(_arguments: Vec<OsString>) {
    log::use_event_log();
    let Ok(status) = service_control_handler::register(NAME, handle) else {
        return;
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let code = runtime
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(serve(status)));
    let code = code.unwrap_or_else(|error| {
        let _ = log::output().write_all(format!("error: {error:#}").as_bytes());
        2
    });
    if code != 0 {
        // Windows restarts a service only if it ends without having reported that it stopped.
        std::process::exit(code.into());
    }
    report(status, ServiceState::Stopped, 0);
}

async fn serve(status: ServiceStatusHandle) -> anyhow::Result<u8> {
    preshutdown::go_first();
    let holder = Holder::start().context("cannot create the service's pipe")?;
    let (exited, mut exit) = oneshot::channel();
    let agent = AGENT.lock().ok().and_then(|mut slot| slot.take());
    let has_agent = agent.is_some();
    if let Some(agent) = agent {
        std::thread::Builder::new()
            .stack_size(8 << 20)
            .spawn(move || exited.send(agent()))?;
    }
    report(status, ServiceState::Running, 0);

    let mut controls = CONTROLS.subscribe();
    let asked = tokio::select! {
        asked = controls.wait_for(|it| it.stop || it.preshutdown.is_some()) => *asked?,
        code = &mut exit, if has_agent => return Ok(code.unwrap_or(2)),
    };
    let finish = async {
        if let Some(began) = asked.preshutdown {
            holder.hold_shutdown(began).await;
        }
        signals::terminate();
        match asked.preshutdown {
            _ if !has_agent => {}
            Some(_) => drop(timeout(LAST_WORDS, exit).await),
            // A draining agent finishes first, which its deadline bounds.
            None => drop(exit.await),
        }
    };
    tokio::select! {
        () = finish => {}
        () = report_stopping(status) => {}
    }
    Ok(0)
}

async fn report_stopping(status: ServiceStatusHandle) {
    let mut ticks = interval(PROGRESS_EVERY);
    for checkpoint in 1.. {
        ticks.tick().await;
        report(status, ServiceState::StopPending, checkpoint);
    }
}

fn report(status: ServiceStatusHandle, state: ServiceState, checkpoint: u32) {
    let _ = status.set_service_status(ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state: state,
        controls_accepted: match state {
            ServiceState::Running => ServiceControlAccept::STOP | ServiceControlAccept::PRESHUTDOWN,
            _ => ServiceControlAccept::empty(),
        },
        exit_code: ServiceExitCode::NO_ERROR,
        checkpoint,
        wait_hint: PROGRESS_EVERY * 5,
        process_id: None,
    });
}
