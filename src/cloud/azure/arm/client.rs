//! Requests to ARM. Apart from one fresh token, nothing is retried here: the caller decides.

use std::time::Duration;

use http::header::{CONTENT_TYPE, IF_MATCH, LOCATION, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use hyper::body::Bytes;
use lastcall_core::text::{causes, segment};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use reqwest::{RequestBuilder, Url};
use tokio::time::{Instant, sleep};

use super::identity::Tokens;
use super::reply::{self, Operation, Page};
use super::{
    AdminState, ArmError, ArmErrorKind, BalancerId, Cloud, Group, Pool, nics, permissions,
};
use crate::files::variable;

pub(super) const NETWORK_VERSION: &str = "2024-03-01";
/// A read that hangs must leave time for another inside a Spot notice.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// `Retry-After` suggests a third of a Spot notice, so it is ignored on a poll that succeeds.
const POLL: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(1));
const FOLLOW_LIMIT: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 4 * reply::MAX_BYTES;

/// By call and outcome.
pub type Requests = Family<[(&'static str, &'static str); 2], Counter>;

pub struct Arm {
    cloud: Cloud,
    web: reqwest::Client,
    tokens: Tokens,
    requests: Requests,
    pub(super) nics: nics::Cache,
}

pub(super) struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    pub body: Vec<u8>,
}

pub(super) fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("lastcall/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(3))
        .timeout(READ_TIMEOUT)
}

impl Arm {
    /// The identity comes from the `AZURE_*` variables. Sends nothing yet.
    pub fn new(endpoint: Option<&str>, imds_url: &str, requests: Requests) -> Result<Self, String> {
        let cloud = Cloud::choose(endpoint, variable("AZURE_AUTHORITY_HOST").as_deref())?;
        let imds = Url::parse(imds_url).map_err(|error| format!("bad --imds-url: {error}"))?;
        let web = builder().build().map_err(|error| {
            let why = causes(&error);
            format!("cannot set up HTTPS: {why}; install CA certificates or set SSL_CERT_FILE")
        })?;
        Ok(Self {
            tokens: Tokens::new(cloud.clone(), imds, web.clone()),
            cloud,
            web,
            requests,
            nics: nics::Cache::default(),
        })
    }

    /// Call it now and then, and no request has to wait for a token.
    pub async fn renew_token(&self) -> Result<(), ArmError> {
        self.tokens.renew().await
    }

    /// The names of the group's load balancers that have an admin state.
    pub async fn balancers(&self, group: &Group) -> Result<Vec<String>, ArmError> {
        let url = self.url(&group.network("loadBalancers"), NETWORK_VERSION);
        let all = self.list("list", url, reply::balancers).await;
        let all = all.map_err(|fault| super::fault::advise(fault, permissions::LIST))?;
        let usable = all.into_iter().filter(reply::Balancer::is_usable);
        Ok(usable.map(|balancer| balancer.name).collect())
    }

    /// The pools that have load-balancing rules. A `leisurely` read also checks known NICs again.
    pub async fn pools(
        &self,
        balancer: &BalancerId,
        leisurely: bool,
    ) -> Result<Vec<Pool>, ArmError> {
        let url = self.url(&balancer.pools_path(), NETWORK_VERSION);
        let pools = self.list("read", url, reply::pools).await;
        let mut pools = pools.map_err(|fault| super::fault::advise(fault, permissions::READ))?;
        pools.retain(|pool| pool.has_rules && lastcall_core::balancer::ids::is_name(&pool.name));
        self.trace_nics(&mut pools, leisurely).await;
        Ok(pools)
    }

    /// Writes the pool if it is unchanged since it was read, and follows the operation where it can.
    /// `Ok` proves nothing: only a later read does.
    pub async fn write(
        &self,
        balancer: &BalancerId,
        pool: &Pool,
        changes: &[(usize, AdminState)],
    ) -> Result<(), ArmError> {
        if pool.etag.is_empty() {
            let why = "the pool has no ETag, so a write could undo someone else's";
            return Err(ArmError::new(ArmErrorKind::Refused, why));
        }
        let path = format!("{}/{}", balancer.pools_path(), segment(&pool.name));
        let url = self.url(&path, NETWORK_VERSION);
        let body = Bytes::from(pool.body_with(changes));
        let put = || {
            (self.web.put(url.clone()).timeout(WRITE_TIMEOUT))
                .header(IF_MATCH, &pool.etag)
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone())
        };
        let answer = self.send("write", put).await;
        let Answer { headers, .. } =
            answer.map_err(|fault| super::fault::advise(fault, permissions::WRITE))?;
        drop(body);
        let operation = headers.get("azure-asyncoperation");
        let link = operation.or(headers.get(LOCATION));
        match link.and_then(|link| self.cloud.own_url(link.to_str().ok()?)) {
            Some(url) => self.follow(url, operation.is_some()).await,
            None => Ok(()),
        }
    }

    async fn follow(&self, url: Url, has_status: bool) -> Result<(), ArmError> {
        let start = Instant::now();
        while start.elapsed() < FOLLOW_LIMIT {
            sleep((start.elapsed() / 10).clamp(POLL.0, POLL.1)).await;
            let state = match self.get("poll", url.clone()).await {
                Ok(answer) if has_status => reply::operation(&answer.body),
                Ok(answer) if answer.status == StatusCode::ACCEPTED => Ok(Operation::Running),
                Ok(_) => Ok(Operation::Succeeded),
                Err(fault) => Err(fault),
            };
            match state {
                Ok(Operation::Running) => {}
                Ok(Operation::Failed(fault)) => {
                    return Err(super::fault::advise(fault, permissions::WRITE));
                }
                Err(fault) if matches!(fault.kind, ArmErrorKind::Throttled(_)) => {
                    return Err(fault);
                }
                // Where the operation cannot be read, the pool's own state tells how it went.
                Ok(Operation::Succeeded) | Err(_) => break,
            }
        }
        Ok(())
    }

    pub(super) fn url(&self, path: &str, version: &str) -> Url {
        let mut url = self.cloud.endpoint.clone();
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        url.set_query(Some(&format!("api-version={version}")));
        url
    }

    pub(super) async fn list<T>(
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

    pub(super) async fn get(&self, call: &'static str, url: Url) -> Result<Answer, ArmError> {
        self.send(call, || self.web.get(url.clone())).await
    }

    async fn send(
        &self,
        call: &'static str,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Answer, ArmError> {
        let mut answer = self.exchange(request()).await;
        if matches!(&answer, Ok(answer) if answer.status == StatusCode::UNAUTHORIZED) {
            answer = self.exchange(request()).await;
        }
        let result = answer.and_then(|answer| {
            if answer.status.is_success() {
                return Ok(answer);
            }
            let wait = answer.headers.get(RETRY_AFTER);
            let wait = wait.and_then(|value| value.to_str().ok());
            Err(super::fault::from_reply(
                answer.status.as_u16(),
                wait,
                &answer.body,
            ))
        });
        let outcome = (result.as_ref().err()).map_or("ok", |fault| fault.kind.as_str());
        (self
            .requests
            .get_or_create(&[("call", call), ("outcome", outcome)]))
        .inc();
        result
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Answer, ArmError> {
        let token = self.tokens.get().await?;
        let reply = request.bearer_auth(token.secret()).send().await;
        let reply = reply.map_err(unreachable)?;
        let (status, headers) = (reply.status(), reply.headers().clone());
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

pub(super) async fn read(mut reply: reqwest::Response) -> Result<Vec<u8>, ArmError> {
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > reply::MAX_BYTES {
            return Err(reply::too_long());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn unreachable(error: reqwest::Error) -> ArmError {
    let why = causes(&error.without_url());
    ArmError::new(
        ArmErrorKind::Unavailable,
        format!("cannot reach Azure: {why}"),
    )
}
