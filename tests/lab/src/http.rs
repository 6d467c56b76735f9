//! The HTTP server under the stand-ins, and a client that ignores proxy settings.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::task::{self, Task};
use crate::wait::secs;

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Dropping it closes the port and every connection.
pub struct Server {
    address: SocketAddr,
    reachable: watch::Sender<bool>,
    _task: Task,
}

impl Server {
    /// Serves on a free port of `ip`. A handler's `None` ends the request with no reply.
    pub fn start<F>(
        ip: &str,
        tls: Option<TlsAcceptor>,
        handler: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Response>> + Send + 'static,
    {
        let listener = TcpListener::bind((ip, 0)).expect("bind a port");
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let (reachable, mut changes) = watch::channel(true);
        let task = task::spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = changes.changed() => connections.abort_all(),
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept() => {
                        if let (Ok((stream, _)), true) = (accepted, *changes.borrow()) {
                            connections.spawn(serve(stream, tls.clone(), handler.clone()));
                        }
                    }
                }
            }
        });
        Self {
            address,
            reachable,
            _task: task,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// While unreachable, it closes every connection, old or new.
    pub fn set_reachable(&self, reachable: bool) {
        self.reachable
            .send_if_modified(|now| std::mem::replace(now, reachable) != reachable);
    }
}

async fn serve<F>(
    stream: tokio::net::TcpStream,
    tls: Option<TlsAcceptor>,
    handler: impl Fn(Request) -> F + Clone + Send + 'static,
) -> io::Result<()>
where
    F: Future<Output = Option<Response>> + Send + 'static,
{
    stream.set_nodelay(true)?;
    let service = service_fn(move |request: http::Request<Incoming>| {
        let handler = handler.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            handler(Request::from_parts(head, body))
                .await
                .ok_or(io::Error::other("closed on purpose"))
        }
    });
    // A stand-in's clock is its own, so neither protocol adds a date.
    let mut http1 = http1::Builder::new();
    http1.auto_date_header(false);
    match tls {
        Some(tls) => {
            let stream = tls.accept(stream).await?;
            if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                let mut http2 = http2::Builder::new(TokioExecutor::new());
                // The limit is the API server's.
                http2.auto_date_header(false).max_concurrent_streams(100);
                http2.serve_connection(TokioIo::new(stream), service).await
            } else {
                http1.serve_connection(TokioIo::new(stream), service).await
            }
        }
        None => http1.serve_connection(TokioIo::new(stream), service).await,
    }
    .map_err(io::Error::other)
}

/// A reply labelled as JSON, whatever `body` holds.
pub fn reply(status: u16, body: impl Into<Bytes>) -> Response {
    http::Response::builder()
        .status(status)
        .header("content-type", "application/json; charset=utf-8")
        .body(
            Full::new(body.into())
                .map_err(|never| match never {})
                .boxed_unsync(),
        )
        .unwrap()
}

/// A client that trusts only the authority in `ca_file`.
pub fn client(ca_file: Option<&Path>) -> reqwest::Client {
    let ca =
        ca_file.map(|path| reqwest::Certificate::from_pem(&std::fs::read(path).unwrap()).unwrap());
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(ca)
        .build()
        .unwrap()
}

/// The status and body of a GET on a new connection, or `None` if none comes within 5 s.
pub async fn get(url: &str) -> Option<(u16, String)> {
    let response = client(None).get(url).timeout(secs(5)).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}
