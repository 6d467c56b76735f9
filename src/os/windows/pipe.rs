//! The named pipe between agents and the service, which carries one JSON message on each line.
//!
//! An agent sends a [`Request`] whenever its wish changes, and the service answers with its state. A hold
//! ends with its connection, so a dead agent delays no shutdown.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::net::windows::named_pipe::{ClientOptions, NamedPipeClient};
use tokio::time::{sleep, timeout};

/// Only an administrator can create a pipe under this prefix, so nobody else can feign a shutdown. By
/// default only an administrator can write to it, too.
pub const PATH: &str = r"\\.\pipe\ProtectedPrefix\Administrators\lastcall";
pub const TIMEOUT: Duration = Duration::from_secs(2);
const ERROR_PIPE_BUSY: i32 = 231;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub hold: bool,
    /// The preshutdown timeout that the service should have.
    pub limit_ms: Option<u32>,
}

pub struct Connection<P>(Lines<BufReader<P>>);

impl<P: AsyncRead + AsyncWrite + Unpin> Connection<P> {
    pub fn new(pipe: P) -> Self {
        Self(BufReader::new(pipe).lines())
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        timeout(TIMEOUT, self.0.get_mut().write_all(line.as_bytes())).await?
    }

    /// Cancelling the wait loses no message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line = self.0.next_line().await?.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(serde_json::from_str(&line)?)
    }
}

pub async fn connect() -> io::Result<Connection<NamedPipeClient>> {
    let open = async {
        loop {
            match ClientOptions::new().open(PATH) {
                Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY) => {
                    sleep(Duration::from_millis(20)).await
                }
                result => return result.map(Connection::new),
            }
        }
    };
    timeout(TIMEOUT, open).await?
}

pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "the lastcall service is not running".into(),
        _ => format!("the lastcall service does not answer: {error}"),
    }
}

/// Windows keeps the timeout in 32 bits.
pub fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
