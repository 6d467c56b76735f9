//! Where log lines go: to the Application event log in a service, and otherwise to standard error.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use windows_registry::LOCAL_MACHINE;
use winsafe::HEVENTLOG;
use winsafe::co::EVENTLOG;

use super::NAME;

const APPLICATION_LOG: &str = r"SYSTEM\CurrentControlSet\Services\EventLog\Application";
/// This program of Windows' has messages that show an event's text as it is, under the ids 1 to 1000.
const MESSAGE_FILE: &str = r"%SystemRoot%\System32\EventCreate.exe";
const EVENT_ID: u32 = 1;

static IS_SERVICE: AtomicBool = AtomicBool::new(false);

pub(super) fn use_event_log() {
    IS_SERVICE.store(true, Ordering::Relaxed);
}

pub fn is_system_log() -> bool {
    IS_SERVICE.load(Ordering::Relaxed)
}

pub fn output() -> Box<dyn Write + Send> {
    if is_system_log() {
        Box::new(EventLog)
    } else {
        Box::new(io::stderr())
    }
}

pub(super) fn add_source() -> windows_registry::Result<()> {
    let source = LOCAL_MACHINE.create(format!(r"{APPLICATION_LOG}\{NAME}"))?;
    source.set_expand_string("EventMessageFile", MESSAGE_FILE)
}

pub(super) fn remove_source() -> windows_registry::Result<()> {
    LOCAL_MACHINE.create(APPLICATION_LOG)?.remove_tree(NAME)
}

/// Takes one line in each write. A line without a syslog priority is the error that ends the process.
struct EventLog;

impl Write for EventLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (kind, text) = match line {
            [b'<', b'3', b'>', text @ ..] => (EVENTLOG::ERROR_TYPE, text),
            [b'<', b'4', b'>', text @ ..] => (EVENTLOG::WARNING_TYPE, text),
            [b'<', _, b'>', text @ ..] => (EVENTLOG::INFORMATION_TYPE, text),
            text => (EVENTLOG::ERROR_TYPE, text),
        };
        let text = String::from_utf8_lossy(text);
        let source = HEVENTLOG::RegisterEventSource(None, NAME).map_err(io::Error::other)?;
        source
            .ReportEvent(kind, 0, EVENT_ID, None, &[text.trim_end()], &[])
            .map_err(io::Error::other)?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
