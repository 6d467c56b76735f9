//! The console events and the service control that ask a process to stop.

use std::sync::LazyLock;

use tokio::signal::windows::{
    CtrlBreak, CtrlC, CtrlClose, CtrlShutdown, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown,
};
use tokio::sync::watch;

use crate::os::Signal;

static SERVICE_STOP: LazyLock<watch::Sender<bool>> = LazyLock::new(watch::Sender::default);

/// Asks the agent that runs inside the service to stop, as SIGTERM would.
pub(super) fn terminate() {
    SERVICE_STOP.send_replace(true);
}

pub struct Listener {
    interrupt: CtrlC,
    hard_interrupt: CtrlBreak,
    close: CtrlClose,
    /// A HostProcess container is stopped with this event.
    shutdown: CtrlShutdown,
    service_stop: watch::Receiver<bool>,
}

impl Listener {
    pub fn new() -> std::io::Result<Self> {
        let mut service_stop = SERVICE_STOP.subscribe();
        if *service_stop.borrow() {
            service_stop.mark_changed();
        }
        Ok(Self {
            interrupt: ctrl_c()?,
            hard_interrupt: ctrl_break()?,
            close: ctrl_close()?,
            shutdown: ctrl_shutdown()?,
            service_stop,
        })
    }

    /// Waits for the next request. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::Interrupt,
            _ = self.hard_interrupt.recv() => Signal::Interrupt,
            _ = self.close.recv() => Signal::Terminate,
            _ = self.shutdown.recv() => Signal::Terminate,
            _ = self.service_stop.changed() => Signal::Terminate,
        }
    }
}
