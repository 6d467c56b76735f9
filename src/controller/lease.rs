//! Runs the election on a Lease, which also carries the ledger from one leader to the next.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::coordination::v1::Lease as LeaseObject;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use lastcall_core::controller::election::{DURATION, Election, LEASE_NAME, Lease, Step, TERM};
use lastcall_core::controller::{Input, Ledger};
use lastcall_core::text::{clip, segment};
use lastcall_core::time::Moment;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::balancer::driver::Driver;
use crate::kubernetes::{ApiError, Kube};

const LEDGER: &str = "lastcall/reported";
const LEAVING: &str = "lastcall/leaving";
const SUCCESSOR: &str = "lastcall/successor";
/// This is half of what an object's annotations may hold, and room for about 1,000 open notices.
const MAX_LEDGER_BYTES: usize = 128 * 1024;
const LOOK: Duration = Duration::from_millis(500);
/// A replica looks this often while it expects the Lease or its caches at any moment.
const LOOK_SOON: Duration = Duration::from_millis(100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads and writes the Lease for one replica, and tells its reconcilers when they lead.
pub struct Elector {
    kube: Kube,
    driver: Driver,
    namespace: String,
    me: String,
    own_node: Option<String>,
    election: Election,
    holding: bool,
    /// The ledger as last read or written.
    ledger: String,
    /// The leader shows these on the Lease, each list under its key, where `lastcall doctor` can read them.
    pub problems: Vec<(&'static str, watch::Receiver<Vec<String>>)>,
}

impl Elector {
    pub fn new(
        kube: &Kube,
        driver: Driver,
        namespace: &str,
        me: String,
        own_node: Option<String>,
    ) -> Self {
        Self {
            kube: kube.with_timeout(REQUEST_TIMEOUT),
            driver,
            namespace: namespace.into(),
            election: Election::new(me.clone()),
            me,
            own_node,
            holding: false,
            ledger: String::new(),
            problems: Vec::new(),
        }
    }

    pub async fn run(&mut self) -> ! {
        let mut failing = false;
        loop {
            // A 409 is the election at work.
            let result = self
                .look()
                .await
                .or_else(|e| if e.is(409) { Ok(LOOK_SOON) } else { Err(e) });
            if let Err(error) = &result
                && !failing
            {
                tracing::error!(
                    "cannot use the Lease {}/{LEASE_NAME}: {error}",
                    self.namespace
                );
            }
            failing = result.is_err();
            sleep(result.unwrap_or(LOOK)).await;
        }
    }

    /// Stops leading and frees the Lease, so that the other replica need not wait for it to expire.
    pub async fn resign(&mut self) {
        self.driver.feed(Input::LeadUntil(Moment(0)));
        for _ in 0..3 {
            let Ok(object) = self.kube.get::<LeaseObject>(&self.path()).await else {
                return;
            };
            if view(&object).holder != self.me || self.release(object).await.is_ok() {
                return;
            }
        }
    }

    /// Reads the Lease and acts on it. Returns the time until the next look.
    async fn look(&mut self) -> Result<Duration, ApiError> {
        if !self.driver.state().is_ready() {
            return Ok(LOOK_SOON);
        }
        let mut object = match self.kube.get::<LeaseObject>(&self.path()).await {
            Ok(object) => object,
            Err(error) if error.is_not_found() => {
                let mut new = LeaseObject::default();
                new.metadata.name = Some(LEASE_NAME.into());
                new
            }
            Err(error) => return Err(error),
        };
        let lease = view(&object);
        self.adopt(&object);
        if lease.holder != self.me && self.holding {
            self.stop("another replica has the Lease");
        }
        let marked = self
            .own_node
            .as_ref()
            .is_some_and(|node| self.driver.state().is_marked(node));
        let step = self.election.step(self.driver.now().mono, &lease, marked);
        let needs_write = || !self.driver.is_leading() || self.own_ledger() != self.ledger;
        match step {
            Step::Wait if lease.holder == self.me && needs_write() => {
                self.hold(object, marked).await?
            }
            Step::Wait if lease.successor == self.me => return Ok(LOOK_SOON),
            Step::Wait => {}
            Step::Hold => self.hold(object, marked).await?,
            Step::Offer => {
                annotate(&mut object, SUCCESSOR, Some(&self.me));
                self.write(&object).await?;
                return Ok(LOOK_SOON);
            }
            Step::Release => {
                self.stop("this replica's node is marked");
                self.release(object).await?;
            }
        }
        Ok(LOOK)
    }

    fn adopt(&mut self, object: &LeaseObject) {
        let text = annotation(object, LEDGER);
        if text != self.ledger {
            self.ledger = text.into();
            let ledger = serde_json::from_str(text).unwrap_or_default();
            self.driver.feed(Input::Ledger(ledger));
        }
    }

    fn own_ledger(&self) -> String {
        let mut bytes = 0;
        let mut ledger: Ledger = self.driver.state().ledger();
        ledger.retain(|key, summary| {
            bytes += key.len() + summary.map_or(8, |_| 72);
            bytes <= MAX_LEDGER_BYTES
        });
        json!(ledger).to_string()
    }

    async fn hold(&mut self, mut object: LeaseObject, marked: bool) -> Result<(), ApiError> {
        let sent = self.driver.now();
        let time = MicroTime(sent.wall);
        let is_new = view(&object).holder != self.me;
        let spec = object.spec.get_or_insert_default();
        if is_new {
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
            spec.acquire_time = Some(time.clone());
        }
        spec.holder_identity = Some(self.me.clone());
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(time);
        let ledger = self.own_ledger();
        annotate(&mut object, LEDGER, Some(&ledger));
        for (key, problems) in &self.problems {
            let text = clip(&problems.borrow().join("\n"), 4096);
            annotate(
                &mut object,
                key,
                Some(&*text).filter(|text| !text.is_empty()),
            );
        }
        annotate(&mut object, LEAVING, marked.then_some("true"));
        annotate(&mut object, SUCCESSOR, None);
        self.write(&object).await?;
        self.ledger = ledger;
        self.driver.feed(Input::LeadUntil(sent.mono + TERM));
        if !std::mem::replace(&mut self.holding, true) {
            tracing::info!(identity = self.me, "leading");
        }
        Ok(())
    }

    fn stop(&mut self, why: &str) {
        self.driver.feed(Input::LeadUntil(Moment(0)));
        if std::mem::take(&mut self.holding) {
            tracing::info!("standing by: {why}");
        }
    }

    async fn release(&mut self, mut object: LeaseObject) -> Result<(), ApiError> {
        self.adopt(&object);
        object.spec.get_or_insert_default().holder_identity = None;
        annotate(&mut object, LEDGER, Some(&self.own_ledger()));
        annotate(&mut object, LEAVING, None);
        annotate(&mut object, SUCCESSOR, None);
        self.write(&object).await
    }

    /// Fails with 409 if anyone has written since `object` was read.
    async fn write(&self, object: &LeaseObject) -> Result<(), ApiError> {
        let (method, path) = match object.metadata.resource_version {
            None => (Method::POST, self.collection()),
            _ => (Method::PUT, self.path()),
        };
        let body = json!(object);
        let written =
            self.kube
                .send::<serde::de::IgnoredAny>(method, &path, "application/json", Some(&body));
        written.await.map(drop)
    }

    fn collection(&self) -> String {
        let namespace = segment(&self.namespace);
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    }

    fn path(&self) -> String {
        format!("{}/{LEASE_NAME}", self.collection())
    }
}

fn view(object: &LeaseObject) -> Lease {
    let spec = object.spec.clone().unwrap_or_default();
    Lease {
        holder: spec.holder_identity.unwrap_or_default(),
        renewed: spec
            .renew_time
            .map(|time| time.0.to_string())
            .unwrap_or_default(),
        leaving: annotation(object, LEAVING) == "true",
        successor: annotation(object, SUCCESSOR).into(),
    }
}

fn annotation<'a>(object: &'a LeaseObject, key: &str) -> &'a str {
    object.annotations().get(key).map_or("", String::as_str)
}

fn annotate(object: &mut LeaseObject, key: &str, value: Option<&str>) {
    match value {
        Some(value) => object.annotations_mut().insert(key.into(), value.into()),
        None => object.annotations_mut().remove(key),
    };
}
