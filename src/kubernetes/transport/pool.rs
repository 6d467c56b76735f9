//! Chooses the connection for each request, and opens one when none has room.
//!
//! An API server allows 100 streams on a connection by default. That is enough for an agent, but a
//! controller has a watch for each draining node, and its acks must not queue behind those.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use http::Request;
use hyper_util::client::legacy::connect::Connection as _;
use lastcall_core::text::causes;
use tokio::time::Instant;
use tower::BoxError;

use super::connection::{self, Connection, Opened, Slot};
use super::dialer::{Dialer, within};
use super::http1::Http1;
use super::{Response, first_of_attempts, pings};

/// A load balancer may have sent an attempt to a dead API server, so another starts after this long.
const DIAL_AGAIN_AFTER: Duration = Duration::from_secs(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a request is sent that is safe to repeat, and that has lost its connection.
const TRIES: u32 = 3;

pub struct Pool {
    dialer: Dialer,
    connections: Mutex<Vec<Arc<Connection>>>,
    /// The lock is held while dialling, so that a burst of requests opens one connection.
    last_dial: tokio::sync::Mutex<Option<Dial>>,
    only_http1: AtomicBool,
    http1: Http1,
}

struct Dial {
    ended: Instant,
    result: Result<(), String>,
}

impl Pool {
    pub fn new(dialer: Dialer, allows_http2: bool) -> Self {
        Self {
            connections: Mutex::default(),
            last_dial: tokio::sync::Mutex::default(),
            only_http1: AtomicBool::new(!allows_http2 || !dialer.uses_tls()),
            http1: Http1::new(dialer.http1()),
            dialer,
        }
    }

    pub async fn send(
        self: Arc<Self>,
        request: Request<kube::client::Body>,
    ) -> Result<Response, BoxError> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let mut tries = 1;
        while let Some(slot) = self.slot().await? {
            match slot.send(&request).await {
                Ok(response) => return Ok(response),
                Err(error) if tries < TRIES && connection::may_repeat(&request, &error) => {
                    tries += 1
                }
                Err(error) => return Err(connection::explain(error)),
            }
        }
        // The boxes here and in `slot` keep the state of each HTTP/2 request small.
        Box::pin(self.http1.send(request)).await
    }

    /// Room for one request, or `None` if the server speaks only HTTP/1.1.
    async fn slot(self: &Arc<Self>) -> Result<Option<Slot>, String> {
        let free = || self.connections().iter().find_map(Connection::free_slot);
        while !self.only_http1.load(Ordering::Relaxed) {
            if let Some(slot) = free() {
                return Ok(Some(slot));
            }
            // Whoever dials uses the new connection whatever becomes of it, which bounds this loop.
            if let Some(connection) = Box::pin(self.dial()).await? {
                return Ok(Some(connection.slot()));
            }
        }
        Ok(None)
    }

    /// Opens a connection. If another caller's attempt ends meanwhile, its result counts instead.
    async fn dial(self: &Arc<Self>) -> Result<Option<Arc<Connection>>, String> {
        let asked = Instant::now();
        let mut last = self.last_dial.lock().await;
        if let Some(dial) = last.as_ref().filter(|dial| dial.ended > asked) {
            return dial.result.clone().map(|()| None);
        }
        let opened = within(
            DIAL_TIMEOUT,
            first_of_attempts(DIAL_AGAIN_AFTER, || self.open()),
        )
        .await;
        let opened = opened.map_err(|error| causes(&*error));
        *last = Some(Dial {
            ended: Instant::now(),
            result: opened.as_ref().map(drop).map_err(String::clone),
        });
        let opened = opened?;
        self.only_http1.store(opened.is_none(), Ordering::Relaxed);
        Ok(opened.map(|opened| self.adopt(opened)))
    }

    async fn open(&self) -> Result<Option<Opened>, BoxError> {
        let stream = self.dialer.dial().await?;
        if !stream.connected().is_negotiated_h2() {
            return Ok(None);
        }
        Ok(Some(connection::open(stream).await?))
    }

    fn adopt(self: &Arc<Self>, opened: Opened) -> Arc<Connection> {
        let connection = Arc::clone(&opened.connection);
        self.connections().push(Arc::clone(&connection));
        tokio::spawn(look_after(Arc::downgrade(self), opened));
        connection
    }

    fn connections(&self) -> MutexGuard<'_, Vec<Arc<Connection>>> {
        let connections = self.connections.lock();
        connections.unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs a connection until it closes, dies or falls out of use. Its requests then fail.
///
/// The pool goes when the credentials are renewed, and the watches on its connections carry on.
fn look_after(pool: Weak<Pool>, opened: Opened) -> impl Future<Output = ()> + Send {
    let Opened {
        connection,
        io,
        pinger,
    } = opened;
    async move {
        let replace = || {
            let pool = pool.upgrade();
            async move {
                let Some(pool) = pool else { return false };
                pool.dial().await.is_ok()
            }
        };
        tokio::select! {
            biased;
            _ = io => {}
            () = pings::until_dead_or_unused(&connection, pinger, replace) => {}
        }
        if let Some(pool) = pool.upgrade() {
            pool.connections()
                .retain(|other| !Arc::ptr_eq(other, &connection));
        }
    }
}
