//! One HTTP/2 connection, and the requests on it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use futures_util::stream;
use h2::client::SendRequest;
use h2::{Ping, PingPong, Reason, RecvStream};
use http::{Method, Request};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;
use tower::BoxError;

use super::Response;
use super::dialer::Stream;

/// How much the server may send ahead of what has been parsed. More would fill an agent's memory
/// with a list of its pods, and less would slow a large list from a distant cluster.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;

pub struct Connection {
    sender: SendRequest<Bytes>,
    /// The requests whose replies have yet to end.
    open: AtomicUsize,
    /// The requests whose replies have yet to begin.
    waiting: AtomicUsize,
    /// The server has said that it takes no more requests here.
    is_closing: AtomicBool,
    pub sent: Notify,
    pub heard: Notify,
}

pub struct Opened {
    pub connection: Arc<Connection>,
    /// Nothing is read or written unless this is polled, and dropping it closes the connection.
    pub io: Box<h2::client::Connection<TokioIo<Stream>>>,
    pub pinger: Pinger,
}

pub struct Pinger {
    pub pings: PingPong,
    /// How long the latest pong took.
    pub round_trip: Duration,
}

/// Returns once the server has answered a ping, by when its limit on streams is known too.
pub async fn open(stream: Stream) -> Result<Opened, BoxError> {
    let (sender, io) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .enable_push(false)
        // Late frames of cancelled requests count against this limit, and must not end the connection.
        .max_local_error_reset_streams(None)
        .handshake(TokioIo::new(stream))
        .await?;
    let mut io = Box::new(io);
    let mut pings = io.ping_pong().ok_or("the connection cannot be pinged")?;
    let sent = Instant::now();
    let round_trip = tokio::select! {
        pong = pings.ping(Ping::opaque()) => pong.map(|_| sent.elapsed())?,
        result = &mut io => return Err(result.map_or_else(Into::into, |()| "connection closed".into())),
    };
    let connection = Arc::new(Connection {
        sender,
        open: AtomicUsize::new(0),
        waiting: AtomicUsize::new(0),
        is_closing: AtomicBool::new(false),
        sent: Notify::new(),
        heard: Notify::new(),
    });
    Ok(Opened {
        connection,
        io,
        pinger: Pinger { pings, round_trip },
    })
}

/// A read is safe to send again. So is even an eviction if the server promises that it has not acted
/// on it, as when it closes a connection in good order.
pub fn may_repeat(request: &Request<Bytes>, error: &h2::Error) -> bool {
    let is_refusal = is_farewell(error) || error.reason() == Some(Reason::REFUSED_STREAM);
    (error.is_remote() && is_refusal) || (error.is_io() && request.method() == Method::GET)
}

/// h2 reports a broken pipe for every request on a connection that has gone, whatever ended it.
pub fn explain(error: h2::Error) -> BoxError {
    match error.get_io().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => "the connection was lost".into(),
        _ => error.into(),
    }
}

fn is_farewell(error: &h2::Error) -> bool {
    error.is_go_away() && error.reason() == Some(Reason::NO_ERROR)
}

impl Connection {
    pub fn free_slot(self: &Arc<Self>) -> Option<Slot> {
        let is_usable = !self.is_closing.load(Ordering::Relaxed);
        let has_room = self.open.load(Ordering::Relaxed) < self.sender.current_max_send_streams();
        (is_usable && has_room).then(|| self.slot())
    }

    pub fn slot(self: &Arc<Self>) -> Slot {
        self.open.fetch_add(1, Ordering::Relaxed);
        self.waiting.fetch_add(1, Ordering::Relaxed);
        Slot {
            connection: Arc::clone(self),
            is_waiting: true,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.open.load(Ordering::Relaxed) == 0
    }

    pub fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

/// One request's place on a connection, until its reply has ended or been dropped.
pub struct Slot {
    connection: Arc<Connection>,
    is_waiting: bool,
}

impl Slot {
    pub async fn send(mut self, request: &Request<Bytes>) -> Result<Response, h2::Error> {
        self.connection.sent.notify_one();
        let response = self.exchange(request.clone()).await.inspect_err(|error| {
            if error.is_go_away() || error.is_io() {
                self.connection.is_closing.store(true, Ordering::Relaxed);
            }
        })?;
        self.stop_waiting();
        self.connection.heard.notify_one();
        Ok(response.map(|body| StreamBody::new(self.frames(body)).boxed_unsync()))
    }

    async fn exchange(
        &self,
        request: Request<Bytes>,
    ) -> Result<http::Response<RecvStream>, h2::Error> {
        let (head, body) = request.into_parts();
        let mut head = Request::from_parts(head, ());
        if !body.is_empty() {
            let length = body.len().into();
            head.headers_mut()
                .insert(http::header::CONTENT_LENGTH, length);
        }
        let mut sender = self.connection.sender.clone().ready().await?;
        let (response, mut upload) = sender.send_request(head, body.is_empty())?;
        if !body.is_empty() {
            // If this fails the stream has been reset, and the response says why.
            let _ = upload.send_data(body, true);
        }
        response.await
    }

    fn frames(
        self,
        mut body: RecvStream,
    ) -> impl stream::Stream<Item = Result<Frame<Bytes>, BoxError>> {
        stream::poll_fn(move |context| {
            let data = ready!(body.poll_data(context));
            Poll::Ready(data.map(|data| {
                let data = data.map_err(explain)?;
                self.connection.heard.notify_one();
                body.flow_control().release_capacity(data.len())?;
                Ok(Frame::data(data))
            }))
        })
    }

    fn stop_waiting(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.connection.waiting.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.stop_waiting();
        self.connection.open.fetch_sub(1, Ordering::Relaxed);
    }
}
