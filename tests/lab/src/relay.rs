//! The network between a client and the API server. It passes TCP on, so both ends are the real ones.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;

use crate::Cluster;
use crate::cluster::write_kubeconfig;
use crate::task::{self, Task};

/// What a client says to the relay before its bytes are passed on.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// The client takes the relay for the API server.
    Direct,
    /// The relay is a proxy that expects `CONNECT`.
    HttpProxy,
    HttpsProxy,
}

#[derive(Default)]
struct State {
    latency: Duration,
    /// Connections are numbered as they come.
    accepted: usize,
    /// The connections with lower numbers pass nothing.
    dead_below: usize,
    connects: Vec<String>,
}

pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    ca_file: PathBuf,
    dir: TempDir,
    _task: Task,
}

impl Relay {
    pub fn start(cluster: &Cluster, entry: Entry) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("bind a port");
        listener.set_nonblocking(true).unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::default());
        let link = Link {
            number: 0,
            state: Arc::clone(&state),
            port: cluster.port(),
            entry,
            tls: cluster.serving.acceptor(&[]),
        };
        Self {
            address,
            state,
            ca_file: cluster.ca_file().into(),
            dir: TempDir::new().unwrap(),
            _task: task::spawn(accept(listener, link)),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn kubeconfig_for_token(&self, token: &str) -> PathBuf {
        let user = json!({"token": token});
        write_kubeconfig(self.dir.path(), &self.url(), &self.ca_file, user)
    }

    /// Delays all that clients send, which adds this much to each round trip.
    pub fn set_latency(&self, latency: Duration) {
        self.state.lock().unwrap().latency = latency;
    }

    /// The connections so far stay open and pass nothing more, as behind a NAT that has forgotten them.
    pub fn silence_connections(&self) {
        let mut state = self.state.lock().unwrap();
        state.dead_below = state.accepted;
    }

    /// The next connection is accepted and passes nothing, as when a load balancer picks a dead server.
    pub fn silence_next_connection_too(&self) {
        let mut state = self.state.lock().unwrap();
        state.dead_below = state.accepted + 1;
    }

    /// How many connections clients have opened.
    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    /// The head of each `CONNECT` request.
    pub fn connects(&self) -> Vec<String> {
        self.state.lock().unwrap().connects.clone()
    }
}

#[derive(Clone)]
struct Link {
    number: usize,
    state: Arc<Mutex<State>>,
    port: u16,
    entry: Entry,
    tls: TlsAcceptor,
}

async fn accept(listener: TcpListener, mut link: Link) {
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(link.clone().serve(client));
        link.number += 1;
        link.state.lock().unwrap().accepted = link.number;
    }
}

impl Link {
    async fn serve(self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        match self.entry {
            Entry::Direct => self.join(client).await,
            Entry::HttpProxy => self.tunnel(client).await,
            Entry::HttpsProxy => self.tunnel(self.tls.accept(client).await?).await,
        }
    }

    /// The tunnel leads to the lab's API server, whichever host the client names.
    async fn tunnel(&self, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while client.read_line(&mut head).await? > "\r\n".len() {}
        self.state.lock().unwrap().connects.push(head);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        self.join(client).await
    }

    async fn join(&self, client: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let server = TcpStream::connect(("127.0.0.1", self.port)).await?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = tokio::io::split(client);
        let (from_server, to_server) = server.into_split();
        tokio::select! {
            result = self.pass(from_client, to_server, |state| state.latency) => result,
            result = self.pass(from_server, to_client, |_| Duration::ZERO) => result,
        }
    }

    /// Reading goes on while earlier bytes wait, so the delay does not limit the bandwidth.
    async fn pass(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        delay: fn(&State) -> Duration,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let due = Instant::now() + delay(&self.state.lock().unwrap());
                let _ = queue.send((due, buffer[..length].to_vec()));
            }
            Ok(())
        };
        let write = async {
            while let Some((due, bytes)) = queued.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.hang_if_dead().await;
                to.write_all(&bytes).await?;
                to.flush().await?;
            }
            self.hang_if_dead().await;
            Ok(())
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn hang_if_dead(&self) {
        if self.number < self.state.lock().unwrap().dead_below {
            std::future::pending().await
        }
    }
}
