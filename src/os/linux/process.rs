//! Runs one of the user's commands, in a process group of its own.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use lastcall_core::protocol::Ending;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::os::command::{Invocation, Stragglers, TERM_TO_KILL};

/// A longer line of output is split.
const MAX_LINE_BYTES: u64 = 2048;
/// Past this a command's output is read and thrown away, so that it cannot crowd out the drain.
const MAX_LINES: usize = 1000;
const POLL: Duration = Duration::from_millis(100);

/// Calls `report` once, when the command itself has ended. When `end` comes, its whole group gets
/// SIGTERM, and SIGKILL within `TERM_TO_KILL`.
pub async fn run(
    invocation: Invocation<'_>,
    end: impl Future<Output = ()>,
    stragglers: Stragglers,
    report: impl FnOnce((Ending, Option<String>)),
) {
    let mut child = match spawn(invocation) {
        Ok(child) => child,
        Err(error) => {
            let why = format!("cannot run it: {error}; give the full path of an executable");
            return report((Ending::Failed, Some(why)));
        }
    };
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    tokio::pin!(end);
    tokio::select! {
        status = child.wait() => {
            report(status.map_or_else(|error| (Ending::Unknown, Some(error.to_string())), ending));
            if stragglers == Stragglers::Stop {
                tokio::select! {
                    () = group.emptied() => {}
                    () = end => group.stop().await,
                }
            }
            group.0 = None;
        }
        () = &mut end => {
            // The leader counts as a member until it has been waited for.
            let _ = tokio::join!(group.stop(), timeout(TERM_TO_KILL, child.wait()));
            report((Ending::Killed, Some("it was still running at the end".into())));
        }
    }
}

fn spawn(invocation: Invocation<'_>) -> std::io::Result<Child> {
    let Invocation {
        name,
        argv,
        environment,
    } = invocation;
    let (program, arguments) = argv.split_first().ok_or(std::io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    // A command must not speak to systemd in lastcall's name.
    for variable in [
        "NOTIFY_SOCKET",
        "WATCHDOG_USEC",
        "WATCHDOG_PID",
        "JOURNAL_STREAM",
    ] {
        command.env_remove(variable);
    }
    let mut child = command
        .args(arguments)
        .envs(environment)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    if let Some(stdout) = child.stdout.take() {
        tokio::spawn(log_output(name.to_owned(), stdout));
    }
    if let Some(stderr) = child.stderr.take() {
        tokio::spawn(log_output(name.to_owned(), stderr));
    }
    Ok(child)
}

fn ending(status: ExitStatus) -> (Ending, Option<String>) {
    match status.signal() {
        _ if status.success() => (Ending::Clean, None),
        Some(9) => (Ending::Killed, Some(status.to_string())),
        _ => (Ending::Failed, Some(status.to_string())),
    }
}

async fn log_output(command: String, output: impl AsyncRead + Unpin) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    for _ in 0..MAX_LINES {
        line.clear();
        let read = (&mut output)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await;
        if !matches!(read, Ok(1..)) {
            return;
        }
        tracing::info!(command, "{}", String::from_utf8_lossy(&line).trim_end());
    }
    tracing::warn!(command, "output past {MAX_LINES} lines is not logged");
    let _ = tokio::io::copy(&mut output, &mut tokio::io::sink()).await;
}

/// A process group, which is killed when dropped so that nothing outlives the agent.
struct Group(Option<Pid>);

impl Group {
    async fn emptied(&self) {
        while self.0.is_some_and(|id| test_kill_process_group(id).is_ok()) {
            sleep(POLL).await;
        }
    }

    async fn stop(&mut self) {
        self.signal(Signal::TERM);
        // The wait ends just short of the limit, so that the ending is known when the drain is judged.
        if timeout(TERM_TO_KILL - POLL, self.emptied()).await.is_err() {
            self.signal(Signal::KILL);
        }
        self.0 = None;
    }

    fn signal(&self, signal: Signal) {
        if let Some(id) = self.0 {
            let _ = kill_process_group(id, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
