//! HTTP/1.1, for a server or a gateway that offers nothing else.

use std::pin::pin;
use std::time::Duration;

use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower::BoxError;

use super::Response;
use super::dialer::Connector;

/// A healthy API server answers this many requests at a time as fast as it would more, and each
/// further connection costs a handshake and memory.
const AT_ONCE: usize = 24;
/// A slow request gives up its place after this long, so that it holds up no other.
const PLACE_HELD: Duration = Duration::from_millis(300);

pub struct Http1 {
    client: Client<Connector, Full<Bytes>>,
    places: Semaphore,
}

impl Http1 {
    pub fn new(connector: Connector) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        Self {
            client: builder.pool_timer(TokioTimer::new()).build(connector),
            places: Semaphore::new(AT_ONCE),
        }
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response, BoxError> {
        // The mark or a delete may be queued behind many slow evictions, so this wait is bounded too.
        let place = timeout(PLACE_HELD, self.places.acquire()).await;
        let mut reply = pin!(self.client.request(request.map(Full::new)));
        let early = timeout(PLACE_HELD, &mut reply).await;
        drop(place);
        let response = match early {
            Ok(response) => response?,
            Err(_) => reply.await?,
        };
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}
