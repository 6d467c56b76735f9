//! What `lastcall doctor` would find, from inside the running agent. Also applies `shutdownDelay`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::config::Settings;
use lastcall_core::text::span;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch::{self, Receiver, Sender};
use tokio::time::{Instant, sleep, sleep_until};
use zbus::Connection;

use super::Health;
use crate::doctor::{self, Azure, Cluster, Facts, Finding, Host, Kind, Severity};
use crate::kubernetes::Kube;
use crate::os::linux::inhibit_delay::{self, Assignment};
use crate::os::linux::logind::Logind;

const HOST_EVERY: Duration = Duration::from_secs(30);
/// IMDS drops a poll now and then. That is no finding until it lasts.
const IMDS_PATIENCE: Duration = Duration::from_secs(3);
/// Times the number of Nodes, so that the API server's load does not grow with the cluster.
const CLUSTER_EVERY_PER_NODE: Duration = Duration::from_secs(30);
const CLUSTER_AT_MOST_EVERY: Duration = Duration::from_mins(5);
/// A kubelet's identity cannot count the Nodes.
const ASSUMED_NODES: u64 = 500;
const FIRST_RECHECK: Duration = Duration::from_secs(5);

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;
/// The host, and the settings that it was looked at with.
type Look = (Host, Arc<Settings>);

pub struct SelfCheck {
    pub node: String,
    /// Absent on a plain VM.
    pub kube: Option<Kube>,
    /// Without it, an idle agent that has found nothing wrong asks the API server nothing.
    pub recheck_cluster: bool,
    pub host_root: PathBuf,
    pub state_directory: PathBuf,
    pub settings: Receiver<Arc<Settings>>,
    pub health: Receiver<Health>,
    pub logind: Logind,
}

/// The last try at `shutdownDelay`. It is not repeated until something has changed, since each
/// try signals logind.
#[derive(Default)]
struct Raised {
    left: Option<(Duration, Duration, Vec<Assignment>)>,
    failure: Option<String>,
}

impl SelfCheck {
    pub fn start(self, registry: &mut Registry) {
        let gauges = Gauges::default();
        let help = "1 while `lastcall doctor` would report this finding";
        registry.register("doctor_findings", help, gauges.clone());
        let nothing_yet = self.kube.as_ref().map(|_| Cluster::Seen(Box::default()));
        let (cluster, seen_cluster) = watch::channel(nothing_yet);
        let (host, seen_host) = watch::channel(None);
        tokio::spawn(async move {
            tokio::join!(
                self.follow_host(&host),
                self.follow_cluster(&cluster),
                self.report(seen_host, seen_cluster, &gauges),
            )
        });
    }

    async fn follow_host(&self, seen: &Sender<Option<Look>>) {
        let (mut settings, mut status) = (self.settings.clone(), self.logind.status());
        let state = self.kube.is_none().then_some(&*self.state_directory);
        let mut raised = Raised::default();
        let _ = status.wait_for(|status| status.tried).await;
        loop {
            let now = settings.borrow_and_update().clone();
            let fault = status.borrow_and_update().fault.clone();
            let bus = self.logind.bus().borrow().clone();
            match (&bus, now.shutdown_delay) {
                (Some(bus), Some(wanted)) => self.raise(bus, wanted, &mut raised).await,
                _ => raised = Raised::default(),
            }
            let bus = bus.as_ref().ok_or(fault.unwrap_or_default());
            let mut host = doctor::host::gather(bus, &self.host_root, state, &now).await;
            host.raise_failure = raised.failure.clone();
            seen.send_replace(Some((host, now)));
            tokio::select! {
                () = sleep(HOST_EVERY) => {}
                Ok(()) = settings.changed() => {}
                Ok(()) = status.changed() => {}
            }
        }
    }

    async fn raise(&self, bus: &Connection, wanted: Duration, raised: &mut Raised) {
        let root = &self.host_root;
        let Ok(before) = inhibit_delay::limit(bus).await else {
            return;
        };
        if raised.left == Some((wanted, before, inhibit_delay::assignments(root).await)) {
            return;
        }
        raised.failure = inhibit_delay::raise(bus, root, wanted).await.err();
        let after = inhibit_delay::limit(bus).await.unwrap_or(before);
        if after != before {
            tracing::info!("logind's limit is now {}", span(after));
        }
        self.logind.note_limit(after);
        raised.left = Some((wanted, after, inhibit_delay::assignments(root).await));
    }

    async fn follow_cluster(&self, seen: &Sender<Option<Cluster>>) {
        let Some(kube) = &self.kube else {
            return;
        };
        let namespace = std::env::var("POD_NAMESPACE").unwrap_or_else(|_| "lastcall".into());
        let (mut settings, mut health) = (self.settings.clone(), self.health.clone());
        // By then the Node's labels have chosen the settings.
        let _ = health.wait_for(|health| health.node.is_some()).await;
        let mut failures = 0;
        loop {
            let now = settings.borrow_and_update().clone();
            let cluster = doctor::cluster::gather(kube, &self.node, &namespace, &now).await;
            let fine = doctor::is_fine(&cluster, &now);
            seen.send_replace(Some(cluster));

            failures = if fine { 0 } else { failures + 1 };
            let nodes = doctor::cluster::size(kube);
            let pause = until_recheck(failures, self.recheck_cluster, nodes).await;
            // Agents that started together drift apart.
            let jitter = 0.75 + fastrand::f64() / 2.0;
            tokio::select! {
                () = sleep(pause.unwrap_or_default().mul_f64(jitter)), if pause.is_some() => {}
                Ok(()) = settings.changed() => {}
                else => return,
            }
        }
    }

    async fn report(
        &self,
        mut host: Receiver<Option<Look>>,
        mut cluster: Receiver<Option<Cluster>>,
        gauges: &Gauges,
    ) {
        let mut health = self.health.clone();
        let (mut standing, mut imds_counts_from) = (Vec::new(), None);
        loop {
            let mut azure = azure(&health.borrow_and_update());
            imds_counts_from = (azure.failure.as_ref())
                .map(|_| imds_counts_from.unwrap_or(Instant::now() + IMDS_PATIENCE));
            let waiting = imds_counts_from.filter(|from| *from > Instant::now());
            azure.failure.take_if(|_| waiting.is_some());

            let seen = (
                host.borrow_and_update().clone(),
                cluster.borrow_and_update().clone(),
            );
            if let (Some((host, settings)), cluster) = seen {
                let facts = Facts {
                    azure,
                    host,
                    cluster,
                };
                let findings = doctor::judge(&facts, &settings);
                for kind in Kind::ALL {
                    let stands = findings.iter().any(|finding| finding.kind == *kind);
                    gauges
                        .get_or_create(&[("finding", kind.name())])
                        .set(stands.into());
                }
                log_changes(&standing, &findings);
                standing = findings;
            }
            tokio::select! {
                Ok(()) = host.changed() => {}
                Ok(()) = cluster.changed() => {}
                Ok(()) = health.changed() => {}
                () = sleep_until(waiting.unwrap_or_else(Instant::now)), if waiting.is_some() => {}
                else => return,
            }
        }
    }
}

/// After this many checks in a row have found a problem. `nodes` costs a request.
async fn until_recheck(
    failures: u32,
    always: bool,
    nodes: impl Future<Output = Option<u64>>,
) -> Option<Duration> {
    if failures == 0 && !always {
        return None;
    }
    let nodes = nodes.await.unwrap_or(ASSUMED_NODES).min(10_000) as u32;
    let longest = (CLUSTER_EVERY_PER_NODE * nodes).max(CLUSTER_AT_MOST_EVERY);
    Some(match failures {
        0 => longest,
        _ => longest.min(FIRST_RECHECK * 2_u32.saturating_pow(failures - 1)),
    })
}

fn azure(health: &Health) -> Azure {
    Azure {
        failure: health.imds.clone().and_then(Result::err),
        name: match (&health.instance, &health.vm_name) {
            (_, Some(name)) => Some(Ok(name.clone())),
            (Some(Err(why)), None) => Some(Err(why.clone())),
            _ => None,
        },
        ignored_tags: health.ignored_tags.clone(),
    }
}

fn log_changes(before: &[Finding], now: &[Finding]) {
    // These come one for each name. The others' wording may change from one look to the next.
    let each = [Kind::UnitMissing, Kind::CommandUnrunnable, Kind::TagIgnored];
    let is_in = |list: &[Finding], a: &Finding| {
        (list.iter()).any(|b| a.kind == b.kind && (!each.contains(&a.kind) || a == b))
    };
    for Finding { kind, detail, fix } in now.iter().filter(|new| !is_in(before, new)) {
        match kind.severity() {
            Severity::Problem => tracing::warn!(finding = kind.name(), fix, "{detail}"),
            Severity::Note => tracing::info!(finding = kind.name(), fix, "{detail}"),
        }
    }
    for old in before.iter().filter(|old| !is_in(now, old)) {
        tracing::info!(finding = old.kind.name(), "cleared");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_cluster_is_checked_again_for_a_problem_or_on_request() {
        let never = async { panic!("an idle agent counted the Nodes") };
        assert_eq!(until_recheck(0, false, never).await, None);
        for (failures, always, nodes, seconds) in [
            (0, true, Some(3), 300),
            (0, true, Some(100), 3000),
            (0, true, None, 15_000),
            (1, false, Some(3), 5),
            (3, true, Some(3), 20),
            (u32::MAX, false, Some(3), 300),
        ] {
            let pause = until_recheck(failures, always, async { nodes }).await;
            assert_eq!(pause, Some(Duration::from_secs(seconds)));
        }
    }
}
