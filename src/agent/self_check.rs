//! Runs the checks of `lastcall doctor` inside the agent, and reports the findings as a gauge and
//! in the log.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::config::Settings;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;
use tokio::sync::watch::{self, Receiver, Sender};
use tokio::time::{Instant, sleep, sleep_until};

use super::health::{Dependency, Health};
use crate::doctor::{self, ClusterFacts, DoctorFinding, Facts, FindingKind, ImdsFacts, Severity};
use crate::kubernetes::Kube;
use crate::os::facts::HostFacts;
use crate::os::{HostKeeper, ShutdownLock};

const HOST_EVERY: Duration = Duration::from_secs(30);
/// IMDS drops a poll now and then, so an error is a finding only once it has lasted this long.
const IMDS_TOLERANCE: Duration = Duration::from_secs(3);
/// The interval between checks of the cluster is this times the number of Nodes, so that the API
/// server's load does not grow with the cluster.
const CLUSTER_EVERY_PER_NODE: Duration = Duration::from_secs(30);
const CLUSTER_AT_MOST_EVERY: Duration = Duration::from_mins(5);
/// The number of Nodes to assume when they cannot be counted, as with a kubelet's identity.
const ASSUMED_NODES: u64 = 500;
const FIRST_RECHECK: Duration = Duration::from_secs(5);

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;

/// One check of the host, and the settings that it was made with.
#[derive(Clone)]
struct HostCheck {
    facts: HostFacts,
    settings: Arc<Settings>,
}

/// What the self-check needs from the agent.
pub struct SelfCheck {
    pub node: String,
    /// A plain VM has no API server.
    pub kube: Option<Kube>,
    /// Whether to keep checking the cluster while all is well. If not, an idle agent sends the API
    /// server no requests but its watches.
    pub recheck_cluster: bool,
    pub host_root: PathBuf,
    pub state_directory: PathBuf,
    pub settings: Receiver<Arc<Settings>>,
    pub health: Receiver<Health>,
    pub lock: ShutdownLock,
}

impl SelfCheck {
    /// Registers the gauge `doctor_findings`, and starts the checks in the background.
    pub fn start(self, registry: &mut Registry) {
        let gauges = Gauges::default();
        let help = "1 while `lastcall doctor` would report this finding";
        registry.register("doctor_findings", help, gauges.clone());
        let nothing_yet = self
            .kube
            .as_ref()
            .map(|_| ClusterFacts::Reached(Box::default()));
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

    async fn follow_host(&self, seen: &Sender<Option<HostCheck>>) {
        let mut settings = self.settings.clone();
        let mut status = self.lock.status();
        let state = self.kube.is_none().then_some(&*self.state_directory);
        let mut keeper = HostKeeper::default();
        let _ = status.wait_for(|status| status.tried).await;
        loop {
            let now = settings.borrow_and_update().clone();
            status.mark_unchanged();
            let facts = keeper.apply(&self.lock, &self.host_root, state, &now).await;
            seen.send_replace(Some(HostCheck {
                facts,
                settings: now,
            }));
            tokio::select! {
                () = sleep(HOST_EVERY) => {}
                Ok(()) = settings.changed() => {}
                Ok(()) = status.changed() => {}
            }
        }
    }

    async fn follow_cluster(&self, seen: &Sender<Option<ClusterFacts>>) {
        let Some(kube) = &self.kube else {
            return;
        };
        let namespace = std::env::var("POD_NAMESPACE").unwrap_or_else(|_| "lastcall".into());
        let mut settings = self.settings.clone();
        let mut health = self.health.clone();
        // The Node's labels choose the settings, so wait until the Node has been read.
        let _ = health
            .wait_for(|health| health.has_tried(Dependency::Node))
            .await;
        let mut failures = 0;
        loop {
            let now = settings.borrow_and_update().clone();
            let cluster = doctor::cluster::gather(kube, &self.node, &namespace, &now).await;
            let fine = doctor::cluster_is_fine(
                &cluster,
                &now,
                self.health.borrow().cloud.unwrap_or_default(),
            );
            seen.send_replace(Some(cluster));

            failures = if fine { 0 } else { failures + 1 };
            let nodes = doctor::cluster::size(kube);
            let pause = until_recheck(failures, self.recheck_cluster, nodes).await;
            // Jitter spreads out the agents that started together.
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
        mut host: Receiver<Option<HostCheck>>,
        mut cluster: Receiver<Option<ClusterFacts>>,
        gauges: &Gauges,
    ) {
        let mut health = self.health.clone();
        let mut reported = Vec::new();
        let mut imds_counts_from = None;
        loop {
            let mut imds = imds_facts(&health.borrow_and_update());
            if imds.events_error.is_some() {
                imds_counts_from.get_or_insert(Instant::now() + IMDS_TOLERANCE);
            } else {
                imds_counts_from = None;
            }
            let waiting = imds_counts_from.filter(|from| *from > Instant::now());
            if waiting.is_some() {
                imds.events_error = None;
            }

            let host_check = host.borrow_and_update().clone();
            let cluster_facts = cluster.borrow_and_update().clone();
            if let Some(HostCheck { facts, settings }) = host_check {
                let facts = Facts {
                    imds,
                    host: facts,
                    cluster: cluster_facts,
                    config_error: health.borrow().error(Dependency::Config).map(str::to_owned),
                    on_request: Default::default(),
                };
                let findings = doctor::judge(&facts, &settings);
                for kind in FindingKind::VARIANTS {
                    let present = findings.iter().any(|finding| finding.kind == *kind);
                    gauges
                        .get_or_create(&[("finding", kind.name())])
                        .set(present.into());
                }
                log_changes(&reported, &findings);
                reported = findings;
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

/// The pause before the next check of the cluster, or `None` for no further check. `failures`
/// counts the checks in a row that found a problem. `nodes` costs a request, so it is awaited only
/// if needed.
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

fn imds_facts(health: &Health) -> ImdsFacts {
    ImdsFacts {
        cloud: health.cloud.unwrap_or_default(),
        events_error: health.error(Dependency::Imds).map(str::to_owned),
        vm_name: match (health.error(Dependency::Instance), &health.vm_name) {
            (_, Some(name)) => Some(Ok(name.clone())),
            (Some(why), None) => Some(Err(why.to_owned())),
            _ => None,
        },
        ignored_tags: health.ignored_tags.clone(),
    }
}

/// Logs each finding once when it appears, and once when it clears.
fn log_changes(before: &[DoctorFinding], now: &[DoctorFinding]) {
    // These kinds have one finding for each name, so their text tells them apart. The text of any
    // other kind may change between checks while it is still the same finding.
    let per_name = [
        FindingKind::UnitMissing,
        FindingKind::CommandUnrunnable,
        FindingKind::TagIgnored,
    ];
    let is_in = |list: &[DoctorFinding], a: &DoctorFinding| {
        list.iter()
            .any(|b| a.kind == b.kind && (!per_name.contains(&a.kind) || a == b))
    };
    for DoctorFinding { kind, detail, fix } in now.iter().filter(|new| !is_in(before, new)) {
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
