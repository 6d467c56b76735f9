//! An HTTPS proxy in front of the API server, which records requests and breaks them on request.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::Cluster;
use crate::cluster::{ADMIN_TOKEN, write_kubeconfig};
use crate::http::{self, Response, Server};

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// The path and the query.
    pub uri: String,
    pub body: Value,
    pub is_http2: bool,
    /// `None` until there is a reply.
    pub status: Option<u16>,
}

impl Request {
    fn matches(&self, method: &str, uri_part: &str) -> bool {
        (method == "*" || method == self.method) && self.uri.contains(uri_part)
    }
}

struct Rule {
    method: String,
    uri_part: String,
    status: u16,
    body: Value,
    left: usize,
}

#[derive(Default)]
struct State {
    latency: Duration,
    clock_ahead: Option<jiff::SignedDuration>,
    rules: Vec<Rule>,
    requests: Vec<Request>,
}

#[derive(Clone, Copy)]
enum WatchFault {
    Silent,
    Expired,
}

struct Upstream {
    /// A change strikes the watches that are open at the time.
    watch_fault: watch::Sender<WatchFault>,
    url: String,
    client: reqwest::Client,
    silent: watch::Sender<bool>,
    state: Mutex<State>,
}

pub struct ApiProxy {
    upstream: Arc<Upstream>,
    server: Server,
    ca_file: PathBuf,
    dir: TempDir,
}

impl ApiProxy {
    pub fn start(cluster: &Cluster) -> Self {
        Self::speaking(cluster, &["h2", "http/1.1"])
    }

    /// A proxy that offers only these protocols, by their ALPN names.
    pub fn speaking(cluster: &Cluster, protocols: &[&str]) -> Self {
        let upstream = Arc::new(Upstream {
            url: cluster.url(),
            client: http::client(Some(cluster.ca_file())),
            silent: watch::Sender::new(false),
            watch_fault: watch::Sender::new(WatchFault::Silent),
            state: Mutex::default(),
        });
        let shared = Arc::clone(&upstream);
        let tls = Some(cluster.serving.acceptor(protocols));
        let server = Server::start("127.0.0.1", tls, move |request| {
            Arc::clone(&shared).handle(request)
        });
        Self {
            upstream,
            server,
            ca_file: cluster.ca_file().into(),
            dir: TempDir::new().unwrap(),
        }
    }

    /// The administrator's kubeconfig, through the proxy.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_for_token(ADMIN_TOKEN)
    }

    pub fn kubeconfig_for_token(&self, token: &str) -> PathBuf {
        let url = format!("https://{}", self.server.address());
        write_kubeconfig(
            self.dir.path(),
            &url,
            &self.ca_file,
            json!({"token": token}),
        )
    }

    /// Delays each request before it is passed on.
    pub fn set_latency(&self, latency: Duration) {
        self.upstream.state.lock().unwrap().latency = latency;
    }

    /// Dates each reply this far ahead of this machine's clock, as a client with a slow clock sees it.
    pub fn set_clock_ahead(&self, ahead: jiff::SignedDuration) {
        self.upstream.state.lock().unwrap().clock_ahead = Some(ahead);
    }

    /// Closes every connection, old or new, until `heal`.
    pub fn cut_off(&self) {
        self.server.set_reachable(false);
    }

    /// Keeps connections open and passes nothing either way, until `heal`.
    pub fn go_silent(&self) {
        self.upstream.silent.send_replace(true);
    }

    /// The watches that are open now stay open and pass nothing more, although their connection
    /// lives. New requests work.
    pub fn silence_watches(&self) {
        self.upstream.watch_fault.send_replace(WatchFault::Silent);
    }

    /// Ends the watches that are open now with 410 Gone, as a compaction does.
    pub fn expire_watches(&self) {
        self.upstream.watch_fault.send_replace(WatchFault::Expired);
    }

    /// Answers the next `times` matching requests itself, with a Kubernetes `Status`. `method` may
    /// be `*`, and `usize::MAX` lasts until `heal`.
    pub fn fail(&self, method: &str, uri_part: &str, status: u16, times: usize) {
        let reason = match status {
            409 => "Conflict".into(),
            410 => "Expired".into(),
            422 => "Invalid".into(),
            500 => "InternalError".into(),
            _ => ::http::StatusCode::from_u16(status)
                .unwrap()
                .canonical_reason()
                .unwrap_or_default()
                .replace(' ', ""),
        };
        let message = format!("the lab's proxy answered {status}");
        let body = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "reason": reason, "message": message});
        self.answer(method, uri_part, status, body, times);
    }

    /// As `fail`, with a body of the test's own.
    pub fn answer(&self, method: &str, uri_part: &str, status: u16, body: Value, times: usize) {
        let rule = Rule {
            method: method.into(),
            uri_part: uri_part.into(),
            status,
            body,
            left: times,
        };
        self.upstream.state.lock().unwrap().rules.push(rule);
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.set_latency(Duration::ZERO);
        self.upstream.state.lock().unwrap().rules.clear();
        self.upstream.silent.send_replace(false);
        self.server.set_reachable(true);
    }

    /// The matching requests so far, oldest first. `("*", "")` gives all.
    pub fn requests(&self, method: &str, uri_part: &str) -> Vec<Request> {
        let state = self.upstream.state.lock().unwrap();
        state
            .requests
            .iter()
            .filter(|request| request.matches(method, uri_part))
            .cloned()
            .collect()
    }
}

impl Upstream {
    async fn handle(self: Arc<Self>, request: http::Request) -> Option<Response> {
        // A test may strike a watch as soon as its request is on record.
        let faults = self.watch_fault.subscribe();
        let record = Request {
            at: Instant::now(),
            method: request.method().to_string(),
            uri: path_and_query(request.uri()).into(),
            body: serde_json::from_slice(request.body()).unwrap_or_default(),
            is_http2: request.version() == ::http::Version::HTTP_2,
            status: None,
        };
        let (index, latency, canned) = {
            let mut state = self.state.lock().unwrap();
            let rule = state
                .rules
                .iter_mut()
                .find(|rule| rule.left > 0 && record.matches(&rule.method, &rule.uri_part));
            let canned = rule.map(|rule| {
                rule.left -= 1;
                http::reply(rule.status, rule.body.to_string())
            });
            state.requests.push(record);
            (state.requests.len() - 1, state.latency, canned)
        };
        tokio::time::sleep(latency).await;
        self.audible().await;
        let mut response = match canned {
            Some(response) => response,
            None => Arc::clone(&self).forward(request, faults).await?,
        };
        let mut state = self.state.lock().unwrap();
        state.requests[index].status = Some(response.status().as_u16());
        if let Some(ahead) = state.clock_ahead {
            let date = (jiff::Timestamp::now() + ahead).strftime("%a, %d %b %Y %T GMT");
            response
                .headers_mut()
                .insert("date", date.to_string().parse().unwrap());
        }
        Some(response)
    }

    async fn audible(&self) {
        let _ = self.silent.subscribe().wait_for(|silent| !silent).await;
    }

    async fn forward(
        self: Arc<Self>,
        request: http::Request,
        faults: watch::Receiver<WatchFault>,
    ) -> Option<Response> {
        let (head, body) = request.into_parts();
        let is_watch = head.uri.query().is_some_and(|q| q.contains("watch=true"));
        let request = self.client.request(
            head.method,
            format!("{}{}", self.url, path_and_query(&head.uri)),
        );
        let reply = request.headers(head.headers).body(body).send().await.ok()?;
        let mut response = ::http::Response::builder().status(reply.status());
        *response.headers_mut()? = reply.headers().clone();
        // Chunk by chunk, so that a watch flows and can fall silent.
        let chunks = stream::unfold(Some((reply, self, faults)), move |flow| async move {
            let (mut reply, upstream, mut faults) = flow?;
            let chunk = tokio::select! {
                biased;
                Ok(()) = faults.changed(), if is_watch => {
                    let fault = *faults.borrow();
                    return Some((Ok(last_frame(fault).await), None));
                }
                chunk = reply.chunk() => chunk.transpose(),
            };
            upstream.audible().await;
            let frame = chunk?.map(Frame::data).map_err(io::Error::other);
            Some((frame, Some((reply, upstream, faults))))
        });
        response.body(StreamBody::new(chunks).boxed_unsync()).ok()
    }
}

/// Over HTTP/2, a request's URI has the scheme and the host too.
fn path_and_query(uri: &::http::Uri) -> &str {
    uri.path_and_query().map_or("/", |it| it.as_str())
}

async fn last_frame(fault: WatchFault) -> Frame<hyper::body::Bytes> {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": 410, "reason": "Expired", "message": "too old resource version",
    });
    match fault {
        WatchFault::Silent => std::future::pending().await,
        WatchFault::Expired => {
            Frame::data(format!("{}\n", json!({"type": "ERROR", "object": status})).into())
        }
    }
}
