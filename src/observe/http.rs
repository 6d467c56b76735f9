//! The read-only HTTP server for probes, metrics and status.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// When this many connections are open the oldest is closed, so that idle clients cannot shut out a
/// probe.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the reply for a path, or `None` for 404. The function must not block.
pub type Routes = Arc<dyn Fn(&str) -> Option<Reply> + Send + Sync>;

/// A route's response.
pub struct Reply {
    status: StatusCode,
    content_type: &'static str,
    body: String,
}

impl Reply {
    /// Answers a probe with 200, or with 503 and the reason.
    pub fn probe(state: Result<(), &str>) -> Self {
        match state {
            Ok(()) => Self::text(StatusCode::OK, "ok"),
            Err(reason) => Self::text(StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: "application/json",
            body: format!("{value:#}\n"),
        }
    }

    /// Encodes the registry in the OpenMetrics text format.
    pub fn metrics(registry: &Registry) -> Self {
        let mut body = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut body, registry);
        Self {
            status: StatusCode::OK,
            content_type: "application/openmetrics-text; version=1.0.0; charset=utf-8",
            body,
        }
    }

    fn text(status: StatusCode, line: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n"),
        }
    }
}

/// Parses `--listen`: an address and a port. `:PORT` or a bare port stands for every address.
pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    let everywhere = port.map(|port| SocketAddr::from(([0, 0, 0, 0], port)));
    everywhere
        .or_else(|_| text.replacen("localhost", "127.0.0.1", 1).parse())
        .map_err(|_| "give an address and port, such as 127.0.0.1:19730, or just a port".into())
}

/// Serves for ever. If the port is taken, binding is retried, so that the rest of the process runs
/// on.
pub async fn serve(address: SocketAddr, routes: Routes) {
    let listener = bind(address).await;
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        open.push_back(tokio::spawn(serve_connection(stream, routes.clone())));
        // Yielding keeps a flood of connections from starving the other tasks.
        tokio::task::yield_now().await;
    }
}

async fn bind(address: SocketAddr) -> TcpListener {
    let mut reported = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                let address = listener.local_addr().unwrap_or(address);
                tracing::info!(%address, "listening");
                return listener;
            }
            Err(error) if !reported => {
                tracing::error!("cannot listen on {address}: {error}; free it or change --listen");
                reported = true;
            }
            Err(_) => {}
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn serve_connection(stream: TcpStream, routes: Routes) {
    let service = hyper::service::service_fn(move |request| {
        std::future::ready(Ok::<_, Infallible>(respond(&request, &routes)))
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

fn respond(request: &Request<Incoming>, routes: &Routes) -> Response<Full<Bytes>> {
    let reply = match *request.method() {
        // HAProxy probes with OPTIONS unless told otherwise.
        Method::GET | Method::HEAD | Method::OPTIONS => routes(request.uri().path())
            .unwrap_or_else(|| Reply::text(StatusCode::NOT_FOUND, "no such route")),
        _ => Reply::text(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only"),
    };
    let mut response = Response::new(Full::from(reply.body));
    *response.status_mut() = reply.status;
    let content_type = header::HeaderValue::from_static(reply.content_type);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    response
}
