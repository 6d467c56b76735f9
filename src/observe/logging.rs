//! Log lines, written by a thread of their own so that a full pipe blocks no drain.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lastcall_core::text::printable;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

/// When this many lines are waiting, further ones are dropped and counted.
const QUEUE_LENGTH: usize = 2048;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// The value of `--log-format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

enum LogMessage {
    Line(String),
    /// The writer drops this sender once it has written every earlier line.
    Flush(mpsc::Sender<()>),
}

static SENDER: OnceLock<SyncSender<LogMessage>> = OnceLock::new();

/// Waits, within a bound, for the lines so far to be written.
pub fn flush() {
    let (done, wait) = mpsc::channel();
    if SENDER
        .get()
        .is_some_and(|sender| sender.try_send(LogMessage::Flush(done)).is_ok())
    {
        let _ = wait.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Flushes the log when it is dropped.
pub struct Guard(());

impl Drop for Guard {
    fn drop(&mut self) {
        flush();
    }
}

/// Starts logging, at the level in `LASTCALL_LOG`. `journal` says that `output` is the system's
/// log, which adds each line's time and reads its priority. Libraries stay silent, since their lines can hold URLs and
/// tokens.
pub fn init(format: Format, journal: bool, mut output: Box<dyn Write + Send>) -> Guard {
    let (queue, messages) = mpsc::sync_channel(QUEUE_LENGTH);
    let dropped = Arc::new(AtomicU64::new(0));
    let sink = Sink {
        queue: queue.clone(),
        dropped: dropped.clone(),
        journal,
        format,
    };
    std::thread::spawn(move || {
        for message in messages {
            match message {
                LogMessage::Line(line) => drop(output.write_all(line.as_bytes())),
                LogMessage::Flush(done) => drop(done),
            }
            let lines = dropped.swap(0, Ordering::Relaxed);
            if lines > 0 {
                tracing::warn!(lines, "log lines were dropped: nothing was reading them");
            }
        }
    });

    let level = std::env::var("LASTCALL_LOG").ok();
    let level = level.and_then(|level| level.parse().ok());
    let filter = Targets::new().with_target("lastcall", level.unwrap_or(LevelFilter::INFO));

    let layer = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(sink);
    let layer = match format {
        Format::Json => layer.json().flatten_event(true).boxed(),
        Format::Text if journal => layer.without_time().with_level(false).boxed(),
        Format::Text => layer.boxed(),
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(layer).with(filter),
    );
    SENDER.get_or_init(|| queue);
    Guard(())
}

/// Escapes every control character. JSON itself escapes only those below the space, but terminals
/// obey the others too.
fn printable_json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

struct Sink {
    queue: SyncSender<LogMessage>,
    dropped: Arc<AtomicU64>,
    journal: bool,
    format: Format,
}

struct Line<'a> {
    sink: &'a Sink,
    prefix: &'static str,
}

impl<'a> MakeWriter<'a> for Sink {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line {
            sink: self,
            prefix: "",
        }
    }

    fn make_writer_for(&'a self, meta: &Metadata<'_>) -> Line<'a> {
        // The journal reads a syslog priority from the start of each line.
        let prefix = match *meta.level() {
            _ if !self.journal => "",
            Level::ERROR => "<3>",
            Level::WARN => "<4>",
            Level::INFO => "<6>",
            _ => "<7>",
        };
        Line { sink: self, prefix }
    }
}

impl Write for Line<'_> {
    /// Queues one line. tracing calls this once for each event, with the whole of it.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_end_matches('\n');
        let text = match self.sink.format {
            Format::Json => printable_json(text).into(),
            Format::Text => printable(text),
        };
        let line = format!("{}{text}\n", self.prefix);
        if self.sink.queue.try_send(LogMessage::Line(line)).is_err() {
            self.sink.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
