//! Lists load balancers, and reads and writes their backend pools.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::StatusCode;
use http::header::{CONTENT_TYPE, IF_MATCH, LOCATION};
use hyper::body::Bytes;
use lastcall_core::balancer::{
    AdminState, ArmError, ArmErrorKind, BalancerId, Group, ListedBalancer, Pool, Scope, ids,
};
use lastcall_core::text::segment;
use reqwest::Url;
use tokio::time::{Instant, sleep, timeout};

use super::actions::{self, advise};
use super::client::{Answer, Client, NETWORK_VERSION, Requests};
use super::cloud::Access;
use super::nics::Nics;
use super::reply::{self, Operation};

/// A hung PUT is given up early, and the pool is read again. The timeout grows with each PUT in a
/// row that gets no reply, so that a server that is only slow gets the time that it needs.
const WRITE_TIMEOUTS_MS: [u64; 5] = [1500, 1500, 3000, 6000, 10_000];
/// The pool's own state shows how an operation went, so a hung poll is not waited for.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
/// `Retry-After` suggests a third of a Spot notice, so it is ignored on a poll that succeeds.
const QUICKEST_POLL: Duration = Duration::from_millis(200);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const FOLLOW_LIMIT: Duration = Duration::from_secs(60);

/// The calls that lastcall makes to Resource Manager.
pub struct Arm {
    client: Client,
    nics: Nics,
    /// The index of the next PUT's timeout in `WRITE_TIMEOUTS_MS`.
    write_patience: AtomicUsize,
}

impl Arm {
    /// Takes the identity from the `AZURE_*` variables. Nothing is sent yet.
    pub fn new(
        endpoint: Option<&str>,
        access: &Access,
        requests: Requests,
    ) -> Result<Self, ArmError> {
        let client = Client::new(endpoint, access, requests);
        Ok(Self {
            client: client.map_err(|why| ArmError::new(ArmErrorKind::Refused, why))?,
            nics: Nics::default(),
            write_patience: AtomicUsize::new(0),
        })
    }

    /// One sentence for each action that lastcall needs in `scope` and that no role grants.
    pub async fn missing_rights(&self, scope: &Scope) -> Result<Vec<String>, ArmError> {
        self.client.missing_rights(scope).await
    }

    /// Renews the token if it is near its end. Regular calls mean that no request waits for one.
    pub async fn renew_token(&self) -> Result<(), ArmError> {
        self.client.tokens.renew().await
    }

    /// The group's load balancers that have an admin state.
    pub async fn balancers(&self, group: &Group) -> Result<Vec<ListedBalancer>, ArmError> {
        let url = self
            .client
            .url(&group.network("loadBalancers"), NETWORK_VERSION);
        let all = self.client.list("list", url, reply::balancers).await;
        let all = all.map_err(|error| advise(error, actions::LIST))?;
        let usable = all.into_iter().filter(reply::Balancer::is_usable);
        Ok(usable.map(ListedBalancer::from).collect())
    }

    /// The pools that have load-balancing rules. A `leisurely` read also checks known NICs again.
    pub async fn pools(
        &self,
        balancer: &BalancerId,
        leisurely: bool,
    ) -> Result<Vec<Pool>, ArmError> {
        let url = self.client.url(&balancer.pools_path(), NETWORK_VERSION);
        let pools = self.client.list("read", url, reply::pools).await;
        let mut pools = pools.map_err(|error| advise(error, actions::READ))?;
        pools.retain(|pool| pool.has_rules && ids::is_name(&pool.name));
        self.nics.trace(&self.client, &mut pools, leisurely).await;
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
        let url = self.client.url(&path, NETWORK_VERSION);
        let body = Bytes::from(pool.body_with(changes));
        let patience = self.write_patience.load(Ordering::Relaxed);
        let limit = Duration::from_millis(WRITE_TIMEOUTS_MS[patience]);
        let put = || {
            self.client
                .web
                .put(url.clone())
                .timeout(limit)
                .header(IF_MATCH, &pool.etag)
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone())
        };
        let sent = Instant::now();
        let answer = self.client.send("write", put).await;
        if answer.is_err() && sent.elapsed() >= limit {
            let longer = (patience + 1).min(WRITE_TIMEOUTS_MS.len() - 1);
            self.write_patience.store(longer, Ordering::Relaxed);
        } else if sent.elapsed() < Duration::from_millis(WRITE_TIMEOUTS_MS[0]) {
            self.write_patience.store(0, Ordering::Relaxed);
        }
        let Answer { headers, .. } = answer.map_err(|error| advise(error, actions::WRITE))?;
        drop(body);
        let operation = headers.get("azure-asyncoperation");
        let link = operation.or(headers.get(LOCATION));
        match link.and_then(|link| self.client.cloud.own_url(link.to_str().ok()?)) {
            Some(url) => self.follow(url, operation.is_some()).await,
            None => Ok(()),
        }
    }

    async fn follow(&self, url: Url, has_status: bool) -> Result<(), ArmError> {
        let start = Instant::now();
        while start.elapsed() < FOLLOW_LIMIT {
            sleep((start.elapsed() / 10).clamp(QUICKEST_POLL, SLOWEST_POLL)).await;
            let Ok(answer) = timeout(POLL_TIMEOUT, self.client.get("poll", url.clone())).await
            else {
                break;
            };
            let state = match answer {
                Ok(answer) if has_status => reply::operation(&answer.body),
                Ok(answer) if answer.status == StatusCode::ACCEPTED => Ok(Operation::Running),
                Ok(_) => Ok(Operation::Succeeded),
                Err(error) => Err(error),
            };
            match state {
                Ok(Operation::Running) => {}
                Ok(Operation::Failed(error)) => {
                    return Err(advise(error, actions::WRITE));
                }
                Err(error) if matches!(error.kind, ArmErrorKind::Throttled(_)) => {
                    return Err(error);
                }
                // Where the operation cannot be read, the pool's own state tells how it went.
                Ok(Operation::Succeeded) | Err(_) => break,
            }
        }
        Ok(())
    }
}
