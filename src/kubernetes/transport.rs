//! Puts HTTP/2 under kube, which by itself takes a connection for each watch and each request in flight.
//!
//! `dialer` reaches the API server, `pool` chooses a connection for each request, `connection` sends it,
//! and `pings` finds out when a connection has died in silence. `http1` serves where HTTP/2 cannot.

mod connection;
mod dialer;
mod http1;
mod pings;
mod pool;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Bytes;
use kube::client::ConfigExt;
use kube::client::middleware::BaseUriLayer;
use tower::{BoxError, ServiceBuilder};

use self::dialer::Dialer;
use self::pool::Pool;

type Response = http::Response<UnsyncBoxBody<Bytes, BoxError>>;

/// A client with kube's own authentication, and without its retries, which would hold a refused
/// eviction for minutes.
pub fn client(config: &kube::Config) -> Result<kube::Client, kube::Error> {
    // The variable is client-go's, so people who need it have set it for kubectl already.
    let allows_http2 = crate::files::variable("DISABLE_HTTP2").is_none();
    let (authorize, mut for_tls) = (config.auth_layer()?, config.clone());
    if authorize.is_some() {
        // The plugin has given a token. kube would run it again to look for a client certificate.
        for_tls.auth_info.exec = None;
    }
    let pool = Arc::new(Pool::new(Dialer::new(&for_tls)?, allows_http2));
    let service = ServiceBuilder::new()
        .layer(BaseUriLayer::new(without_user(&config.cluster_url)))
        .option_layer(authorize)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| Arc::clone(&pool).send(request));
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// HTTP/2 forbids a user and a password in a request's authority, and HTTP/1.1 never sent them.
fn without_user(server: &http::Uri) -> http::Uri {
    let mut parts = server.clone().into_parts();
    parts.authority = dialer::address(server).parse().ok();
    http::Uri::from_parts(parts).unwrap_or_else(|_| server.clone())
}

/// Starts another attempt each time `every` passes with none finished, and gives the first result.
/// The caller has to bound the time.
pub async fn first_of_attempts<F: Future>(every: Duration, attempt: impl Fn() -> F) -> F::Output {
    let mut open = FuturesUnordered::new();
    loop {
        open.push(attempt());
        if let Ok(Some(result)) = tokio::time::timeout(every, open.next()).await {
            return result;
        }
    }
}
