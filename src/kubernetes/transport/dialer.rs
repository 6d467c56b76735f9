//! Opens TLS connections to the API server, through the kubeconfig's proxy if it has one.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, MaybeHttpsStream,
    ResolveServerName,
};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use kube::client::{ConfigExt, RustlsTlsError};
use lastcall_core::text::{causes, span};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The way to the API server, before its own TLS. It has TLS of its own to an `https://` proxy.
type Route = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Stream = MaybeHttpsStream<Route>;
pub type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

pub struct Dialer {
    server: Uri,
    offering_http2: Connector,
    http1: Connector,
}

impl Dialer {
    pub fn new(config: &kube::Config) -> Result<Self, kube::Error> {
        let mut tls = config.rustls_client_config()?;
        let name = server_name(config)?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        // Small frames of many requests follow each other, and none may wait for an earlier one's ACK.
        tcp.set_nodelay(true);
        let route = match &config.proxy_url {
            Some(url) => {
                let to_proxy = HttpsConnector::new(tcp, tls.clone(), false, name.clone());
                tunnel(url, &config.cluster_url, to_proxy)?
            }
            None => BoxCloneSyncService::new(tcp.map_response(Route::Http).map_err(Into::into)),
        };
        let http1 = HttpsConnector::new(route.clone(), tls.clone(), false, name.clone());
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            server: config.cluster_url.clone(),
            offering_http2: bounded(HttpsConnector::new(route, tls, false, name), config),
            http1: bounded(http1, config),
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.server.scheme() == Some(&http::uri::Scheme::HTTPS)
    }

    /// The server chooses the protocol.
    pub async fn dial(&self) -> Result<Stream, BoxError> {
        let connector = self.offering_http2.clone();
        connector.oneshot(self.server.clone()).await
    }

    pub fn http1(&self) -> Connector {
        self.http1.clone()
    }
}

type RouteConnector = BoxCloneSyncService<Uri, Route, BoxError>;

fn server_name(
    config: &kube::Config,
) -> Result<Arc<dyn ResolveServerName + Send + Sync>, kube::Error> {
    let Some(name) = config.tls_server_name.clone() else {
        return Ok(Arc::new(DefaultServerNameResolver::default()));
    };
    let name = name.try_into().map_err(RustlsTlsError::InvalidServerName);
    let name = name.map_err(kube::Error::RustlsTls)?;
    Ok(Arc::new(FixedServerNameResolver::new(name)))
}

fn tunnel(
    url: &Uri,
    server: &Uri,
    to_proxy: HttpsConnector<HttpConnector>,
) -> Result<RouteConnector, kube::Error> {
    // The matcher turns the URL's user and password into a header. kube has applied `NO_PROXY` already.
    let proxy = Matcher::builder().all(url.to_string()).build();
    let proxy = proxy
        .intercept(server)
        .filter(|_| matches!(url.scheme_str(), Some("http" | "https")))
        .ok_or_else(|| kube::Error::ProxyProtocolUnsupported {
            proxy_url: Box::new(url.clone()),
        })?;
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(header) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(header.clone());
    }
    Ok(BoxCloneSyncService::new(tunnel.map_err(Into::into)))
}

/// Bounds each attempt, and has its error say where it was going.
fn bounded(connector: HttpsConnector<RouteConnector>, config: &kube::Config) -> Connector {
    let mut way = address(&config.cluster_url);
    if let Some(proxy) = &config.proxy_url {
        way += &format!(
            " through the proxy {} (`proxy-url` or HTTPS_PROXY)",
            address(proxy)
        );
    }
    let connector = connector.map_future(|tls| within(CONNECT_TIMEOUT, tls));
    let explain = move |error: BoxError| format!("{way}: {}", causes(&*error)).into();
    BoxCloneSyncService::new(connector.map_err(explain))
}

/// The host and the port, without any user and password.
pub fn address(url: &Uri) -> String {
    let authority = url.authority().map_or("", |it| it.as_str());
    authority.rsplit('@').next().unwrap_or_default().into()
}

/// Bounds a step of opening a connection.
pub async fn within<T>(
    limit: Duration,
    step: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    let result = tokio::time::timeout(limit, step).await;
    result.map_err(|_| format!("no connection within {}", span(limit)))?
}
