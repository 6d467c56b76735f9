//! Measures how long each Service has no ready endpoint during a rehearsal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use lastcall_core::time::Moment;
use lastcall_core::workloads::{self, ServiceIndex};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::kubernetes::Kube;
use crate::kubernetes::endpoint_slices::{SERVICE_NAME, WireSlice};
use crate::kubernetes::watch::{self as feed, Change, Scope};

const FIRST_LIST: Duration = Duration::from_secs(10);
/// A pod can be gone a moment before its EndpointSlice says so.
const SLICES_CATCH_UP: Duration = Duration::from_secs(1);
/// How long after the drain a Service is waited for.
const RECOVERY: Duration = Duration::from_secs(30);
/// With more names than this, the URL could be too long for a proxy, so all slices are watched.
const MOST_NAMES: usize = 100;

/// A namespace and a name.
type ServiceName = (String, String);

/// One Service's time with no ready endpoint.
#[derive(Clone, Copy, Default)]
pub struct Gap {
    closed: Duration,
    open_since: Option<Instant>,
}

impl Gap {
    pub fn length(&self) -> Duration {
        self.closed + self.open_since.map_or(Duration::ZERO, |at| at.elapsed())
    }

    pub fn is_open(&self) -> bool {
        self.open_since.is_some()
    }
}

#[derive(Default)]
struct Measured {
    slices: ServiceIndex,
    /// There are no gaps until the slices have been listed.
    gaps: Option<BTreeMap<ServiceName, Gap>>,
    failure: Option<String>,
}

impl Measured {
    fn apply(&mut self, services: &[ServiceName], change: Change<WireSlice>) {
        let change = match change {
            Change::Listed(all) => workloads::Change::Listed(all.iter().map(Into::into).collect()),
            Change::Applied(slice) => workloads::Change::Applied((&slice).into()),
            Change::Deleted(slice) => workloads::Change::Deleted((&slice).into()),
            Change::Failed(error) => {
                self.failure = Some(error.to_string());
                return;
            }
        };
        self.slices.apply_slice(Moment::default(), change);
        let is_served = |(namespace, name): &ServiceName| {
            let service = self.slices.get(namespace, name);
            service.is_some_and(|it| it.ready_endpoints().next().is_some())
        };
        // A Service that is dark already is not the rehearsal's doing.
        let gaps = self.gaps.get_or_insert_with(|| {
            let served = services.iter().filter(|name| is_served(name));
            served.map(|name| (name.clone(), Gap::default())).collect()
        });
        for (name, gap) in gaps {
            if is_served(name) {
                gap.closed = gap.length();
                gap.open_since = None;
            } else {
                gap.open_since.get_or_insert_with(Instant::now);
            }
        }
    }

    fn has_open_gap(&self) -> bool {
        self.gaps.iter().flatten().any(|(_, gap)| gap.is_open())
    }
}

/// Watches EndpointSlices in a task of its own, so that no other request delays a measurement.
pub struct Meter(watch::Receiver<Measured>);

impl Meter {
    /// Returns once the slices have been listed, or that has failed.
    pub async fn start(kube: &Kube, services: Vec<ServiceName>) -> Self {
        let (sender, mut receiver) = watch::channel(Measured::default());
        if services.is_empty() {
            return Self(receiver);
        }
        let names: BTreeSet<_> = services.iter().map(|(_, name)| name.as_str()).collect();
        let names = Vec::from_iter(names);
        let selector = format!("{SERVICE_NAME} in ({})", names.join(","));
        let scope = Scope {
            labels: (names.len() <= MOST_NAMES).then_some(selector),
            ..Scope::default()
        };
        let record = move |change| sender.send_modify(|it| it.apply(&services, change));
        tokio::spawn(feed::run::<WireSlice>(kube.clone(), scope, record));
        drop(timeout(FIRST_LIST, receiver.changed()).await);
        Self(receiver)
    }

    /// Waits until every Service has a ready endpoint again, for [`RECOVERY`] at most.
    pub async fn await_recovery(&mut self) {
        if self.0.borrow().gaps.is_some() {
            sleep(SLICES_CATCH_UP).await;
            drop(timeout(RECOVERY, self.0.wait_for(|it| !it.has_open_gap())).await);
        }
    }

    /// Each gap so far, by `namespace/name`.
    pub fn gaps(&self) -> BTreeMap<String, Gap> {
        let measured = self.0.borrow();
        let gaps = measured.gaps.iter().flatten();
        gaps.map(|((namespace, name), gap)| (format!("{namespace}/{name}"), *gap))
            .collect()
    }

    /// Why the gaps may be missing or wrong.
    pub fn failure(&self) -> Option<String> {
        self.0.borrow().failure.clone()
    }
}
