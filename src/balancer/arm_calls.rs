//! Performs the reconcilers' ARM calls, keeps the token warm, and checks the identity's rights.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::balancer::{ArmError, ArmErrorKind, Scope};
use lastcall_core::config::LoadBalancer;
use lastcall_core::controller::{Call, Input, Reply, Ticket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::driver::Driver;
use crate::cloud::azure::arm::{Access, Arm, Requests};

const UPKEEP: Duration = Duration::from_secs(30);
const RECHECK_RIGHTS: Duration = Duration::from_mins(10);
/// Each request has its own bound. This one is for a list of very many slow pages.
const CALL_LIMIT: Duration = Duration::from_secs(90);

/// The tasks that talk to Resource Manager. Dropping this ends them.
pub struct ArmCalls {
    /// A client that cannot be built refuses every call, so that acks say why.
    arm: Result<Arc<Arm>, ArmError>,
    scopes: watch::Sender<BTreeSet<Scope>>,
    tasks: JoinSet<()>,
}

impl ArmCalls {
    /// `report` gets the missing rights, or the reason for a missing token, after each check.
    pub fn start(
        settings: &LoadBalancer,
        access: &Access,
        requests: Requests,
        report: impl Fn(Vec<String>) + Send + 'static,
    ) -> Self {
        let arm = Arm::new(settings.endpoint.as_deref(), access, requests);
        let arm = arm.map(Arc::new);
        let (scopes, to_check) = watch::channel(BTreeSet::new());
        let mut tasks = JoinSet::new();
        match &arm {
            Ok(arm) => drop(tasks.spawn(upkeep(arm.clone(), to_check, report))),
            Err(error) => {
                tracing::error!("{error}");
                report(vec![error.to_string()]);
            }
        }
        Self { arm, scopes, tasks }
    }

    pub fn check_rights(&self, scopes: BTreeSet<Scope>) {
        self.scopes.send_replace(scopes);
    }

    pub fn call(&mut self, driver: &Driver, ticket: Ticket, call: Call) {
        while self.tasks.try_join_next().is_some() {}
        let (arm, driver) = (self.arm.clone(), driver.clone());
        self.tasks.spawn(async move {
            let reply = perform(arm, call).await;
            driver.feed(Input::Azure(ticket, reply));
        });
    }
}

async fn perform(arm: Result<Arc<Arm>, ArmError>, call: Call) -> Reply {
    match call {
        Call::List(group) => Reply::Listed(bounded(async { arm?.balancers(&group).await }).await),
        Call::Read {
            balancer,
            leisurely,
        } => Reply::Read(bounded(async { arm?.pools(&balancer, leisurely).await }).await),
        Call::Write {
            balancer,
            pool,
            changes,
        } => Reply::Written(bounded(async { arm?.write(&balancer, &pool, &changes).await }).await),
    }
}

async fn bounded<T>(call: impl Future<Output = Result<T, ArmError>>) -> Result<T, ArmError> {
    let late = |_| ArmError::new(ArmErrorKind::Unavailable, "Azure took too long to answer");
    timeout(CALL_LIMIT, call).await.map_err(late)?
}

/// Renews the token and checks the rights, and logs each problem once.
async fn upkeep(
    arm: Arc<Arm>,
    mut scopes: watch::Receiver<BTreeSet<Scope>>,
    report: impl Fn(Vec<String>),
) {
    let mut passed = BTreeMap::<Scope, Instant>::new();
    let mut logged = BTreeSet::new();
    loop {
        let mut wanted = scopes.borrow_and_update().clone();
        let mut problems = BTreeSet::new();
        // With no scope no node is in Azure, and the token's request would go to another cloud's metadata.
        if !wanted.is_empty()
            && let Err(error) = arm.renew_token().await
        {
            problems.insert(error.message);
            wanted.clear();
        }
        passed.retain(|scope, at| wanted.contains(scope) && at.elapsed() < RECHECK_RIGHTS);
        wanted.retain(|scope| !passed.contains_key(scope));
        for scope in wanted {
            match arm.missing_rights(&scope).await {
                Ok(missing) if !missing.is_empty() => {
                    problems.extend(missing);
                    continue;
                }
                Ok(_) => tracing::debug!(?scope, "the Azure identity has the rights it needs"),
                Err(error) => {
                    tracing::warn!("cannot check the Azure identity's rights: {error}");
                    if !matches!(error.kind, ArmErrorKind::Refused | ArmErrorKind::NotFound) {
                        continue;
                    }
                }
            }
            passed.insert(scope, Instant::now());
        }
        for problem in problems.difference(&logged) {
            tracing::error!("{problem}");
        }
        if problems.is_empty() && !logged.is_empty() {
            tracing::info!("the Azure identity works now");
        }
        report(problems.iter().cloned().collect());
        logged = problems;
        if let Ok(Err(_)) = timeout(UPKEEP, scopes.changed()).await {
            return;
        }
    }
}
