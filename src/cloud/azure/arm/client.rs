//! Requests to ARM. A rejected token is replaced once. Any other error goes to the caller.

use http::header::RETRY_AFTER;
use http::{HeaderMap, Method, StatusCode};
use lastcall_core::balancer::{ArmError, ArmErrorKind};
use lastcall_core::text::causes;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use reqwest::{RequestBuilder, Url};

use super::cloud::{Access, Cloud};
use super::error_reply;
use super::http::{builder, read, send_repeating, unreachable};
use super::identity::Tokens;
use super::reply::{self, Page};
use crate::files::variable;

pub const NETWORK_VERSION: &str = "2024-03-01";
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 4 * reply::MAX_BYTES;

/// Counts requests by call and outcome.
pub type Requests = Family<[(&'static str, &'static str); 2], Counter>;

pub struct Client {
    pub cloud: Cloud,
    pub web: reqwest::Client,
    pub tokens: Tokens,
    requests: Requests,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(
        endpoint: Option<&str>,
        access: &Access,
        requests: Requests,
    ) -> Result<Self, String> {
        let cloud = Cloud::choose(
            endpoint,
            variable("AZURE_AUTHORITY_HOST").as_deref(),
            &access.environment,
        )?;
        let imds =
            Url::parse(&access.imds_url).map_err(|error| format!("bad --imds-url: {error}"))?;
        let web = builder().build().map_err(|error| {
            let why = causes(&error);
            format!("cannot set up HTTPS: {why}; install CA certificates or set SSL_CERT_FILE")
        })?;
        Ok(Self {
            tokens: Tokens::new(cloud.clone(), imds, web.clone()),
            cloud,
            web,
            requests,
        })
    }

    pub fn url(&self, path: &str, version: &str) -> Url {
        let mut url = self.cloud.endpoint.clone();
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        url.set_query(Some(&format!("api-version={version}")));
        url
    }

    /// Reads every page of a list.
    pub async fn list<T>(
        &self,
        call: &'static str,
        mut url: Url,
        parse: fn(&[u8]) -> Result<Page<T>, ArmError>,
    ) -> Result<Vec<T>, ArmError> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        for _ in 0..MAX_PAGES {
            let body = self.get(call, url).await?.body;
            let page = parse(&body)?;
            all.extend(page.value);
            let Some(next) = page.next.filter(|next| !next.is_empty()) else {
                return Ok(all);
            };
            bytes += body.len();
            if bytes > MAX_LIST_BYTES {
                break;
            }
            url = self.cloud.own_url(&next).ok_or_else(|| {
                let why = "the next page is on another host; check loadBalancer.endpoint";
                ArmError::new(ArmErrorKind::Refused, why)
            })?;
        }
        Err(ArmError::new(
            ArmErrorKind::Refused,
            "the list does not end",
        ))
    }

    pub async fn get(&self, call: &'static str, url: Url) -> Result<Answer, ArmError> {
        self.send(call, || self.web.get(url.clone())).await
    }

    /// As `get`, but sends no copies of a slow request, since each would count against a tight limit.
    pub async fn get_once(&self, call: &'static str, url: Url) -> Result<Answer, ArmError> {
        self.send_as(call, || self.web.get(url.clone()), false)
            .await
    }

    /// Sends a request, and once more with a new token if the first is rejected.
    pub async fn send(
        &self,
        call: &'static str,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Answer, ArmError> {
        self.send_as(call, request, true).await
    }

    async fn send_as(
        &self,
        call: &'static str,
        request: impl Fn() -> RequestBuilder,
        may_repeat: bool,
    ) -> Result<Answer, ArmError> {
        let mut answer = self.exchange(request(), may_repeat).await;
        if matches!(&answer, Ok(answer) if answer.status == StatusCode::UNAUTHORIZED) {
            answer = self.exchange(request(), may_repeat).await;
        }
        let result = answer.and_then(|answer| {
            if answer.status.is_success() {
                return Ok(answer);
            }
            let wait = answer.headers.get(RETRY_AFTER);
            let wait = wait.and_then(|value| value.to_str().ok());
            Err(error_reply::from_reply(
                answer.status.as_u16(),
                wait,
                &answer.body,
            ))
        });
        let outcome = result
            .as_ref()
            .err()
            .map_or("ok", |error| error.kind.as_str());
        let labels = [("call", call), ("outcome", outcome)];
        self.requests.get_or_create(&labels).inc();
        result
    }

    async fn exchange(
        &self,
        request: RequestBuilder,
        may_repeat: bool,
    ) -> Result<Answer, ArmError> {
        let token = self.tokens.get().await?;
        let (web, request) = request.bearer_auth(token.secret()).build_split();
        let request = request.map_err(unreachable)?;
        // A write is never repeated as it is. The caller reads the pool again first.
        let reply = if may_repeat && request.method() == Method::GET {
            send_repeating(RequestBuilder::from_parts(web, request)).await
        } else {
            web.execute(request).await
        };
        let reply = reply.map_err(unreachable)?;
        let status = reply.status();
        let headers = reply.headers().clone();
        if status == StatusCode::UNAUTHORIZED {
            self.tokens.forget(&token);
        }
        let mut body = read(reply).await?;
        if !status.is_success() && !token.secret().is_empty() {
            // An error's text goes to logs and Events, and a gateway may quote the request.
            let text = String::from_utf8_lossy(&body);
            body = text.replace(token.secret(), "(token)").into_bytes();
        }
        Ok(Answer {
            status,
            headers,
            body,
        })
    }
}
