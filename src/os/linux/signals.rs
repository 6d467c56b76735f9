//! The signals that ask a process to stop.

use futures_util::StreamExt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_tokio::Signals;

use crate::os::Signal;

/// Receives the process's signals as a stream.
pub struct Listener(Signals);

impl Listener {
    /// Installs the handlers. After this call, these signals no longer end the process by
    /// themselves.
    pub fn new() -> std::io::Result<Self> {
        Signals::new([SIGTERM, SIGINT, SIGHUP]).map(Self)
    }

    /// Waits for the next signal. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Signal {
        match self.0.next().await {
            Some(SIGINT) => Signal::Interrupt,
            Some(SIGHUP) => Signal::Hangup,
            Some(_) => Signal::Terminate,
            None => std::future::pending().await,
        }
    }
}
