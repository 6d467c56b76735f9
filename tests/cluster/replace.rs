//! Replacing pods first, judged from outside: by the real controller manager and scheduler, and by a
//! watcher of pods and endpoints.
//!
//! Notices are long and replacements wait for the test, so a busy machine changes no outcome.

mod annotations;
mod budgets;
mod cancel;
mod changes;
mod crashes;
mod forbidden;
mod removal;
mod scheduling;
mod services;
mod short_notice;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lab::estate::{Machine, Site, Workload};
use lab::imds::Announced;
use lab::{Estate, marks, secs, stays};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");
const SOON: Duration = secs(90);
/// A hold may last 85 s of this, and it is still under the 2 min from which other rules apply.
const NOTICE: Duration = secs(118);

/// A site with a node that will get a notice, and a spare one.
struct Story {
    site: Site,
    doomed: Arc<Machine>,
    spare: Arc<Machine>,
}

/// An agent waits only about a second for the controller's first answer, which a busy machine can
/// exceed. With this config it evicts nothing for `seconds`.
fn evicting_after(seconds: u64) -> Value {
    json!({"phases": {"normal": {"after": format!("{seconds}s")}}})
}

fn patient() -> Value {
    evicting_after(6)
}

fn web() -> Workload {
    Workload::deployment("web", 1)
}

impl Story {
    async fn new(name: &str, workloads: impl IntoIterator<Item = Workload>) -> Self {
        Self::with(Estate::shared(BINARY).await, name, &patient(), workloads).await
    }

    /// The workloads all run on the doomed node, whose agent has `config`.
    async fn with(
        estate: &Estate,
        name: &str,
        config: &Value,
        workloads: impl IntoIterator<Item = Workload>,
    ) -> Self {
        let site = estate.site(name).await;
        let (doomed, spare) = tokio::join!(site.spare(), site.spare());
        let workloads = workloads.into_iter().map(|each| each.prefer(&doomed));
        tokio::join!(site.run(workloads), doomed.start_agent_with(config));
        Self {
            site,
            doomed,
            spare,
        }
    }

    /// Gives notice, and waits until `web` is held for a replacement that is running but not Ready.
    async fn until_held(&self) -> Announced {
        self.spare.stall_starts(true);
        let notice = self.doomed.preempt(NOTICE);
        self.wait_replacement("web").await;
        self.wait_held("web").await;
        notice
    }

    async fn wait_replacement(&self, workload: &str) {
        let is_new = |pod: &Value| {
            pod["spec"]["nodeName"] == self.spare.name && pod["status"]["phase"] == "Running"
        };
        let both = |pods: &[Value]| pods.iter().any(is_released) && pods.iter().any(is_new);
        (self.site)
            .wait_pods(workload, "a released pod and its replacement", both)
            .await;
    }

    async fn wait_held(&self, workload: &str) {
        let pods = self.site.pods(workload);
        let is_held = |node: &Value| {
            let holds = marks::holds(node);
            (pods.iter()).any(|pod| {
                let reason = &holds["pods"][uid(pod)]["hold"];
                reason == "last-ready" || reason == "budget"
            })
        };
        self.doomed.wait_until("a hold", is_held).await;
    }

    /// Watches `web` keep running until after the time at which only a hold keeps it.
    async fn stays_held(&self, notice: &Announced) {
        let period = secs(8).saturating_sub(notice.at.elapsed()).max(secs(2));
        stays("web to keep running", period, async || {
            self.site.stops("web").is_empty()
        })
        .await;
    }

    /// Lets the replacement become Ready, and checks that `web` has moved with no gap.
    async fn ends_well(&self, notice: &Announced) {
        self.spare.stall_starts(false);
        self.doomed.drained().await;
        assert_moved_with_no_gap(&self.site, "web", 1, notice.at).await;
    }

    /// Checks that `web` is again just the pod that it was at first, which never stopped serving.
    async fn assert_put_back(&self, notice: &Announced) {
        let before = self.site.history("web").remove(0).object;
        let after = settled(&self.site, "web", 1).await.remove(0);
        for field in ["uid", "labels", "annotations", "ownerReferences"] {
            assert_eq!(after["metadata"][field], before["metadata"][field]);
        }
        assert_eq!(self.site.impact("web", notice.at).dark, Duration::ZERO);
    }
}

fn uid(pod: &Value) -> &str {
    pod["metadata"]["uid"].as_str().unwrap()
}

/// Whether the pod has lastcall's record of a release, or nothing controls it.
fn is_released(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    metadata["annotations"]["lastcall/released"].is_string()
        || metadata["ownerReferences"][0]["controller"] != true
}

fn was_released(site: &Site, workload: &str) -> bool {
    (site.history(workload).iter()).any(|change| is_released(&change.object))
}

/// Waits until the workload has just `count` pods, all Ready and none released.
async fn settled(site: &Site, workload: &str, count: usize) -> Vec<Value> {
    let none_released = |pods: &[Value]| !pods.iter().any(is_released);
    (site.wait_pods(workload, "no released pod", none_released)).await;
    site.wait_ready(workload, count).await
}

async fn assert_moved_with_no_gap(site: &Site, workload: &str, replicas: usize, since: Instant) {
    settled(site, workload, replicas).await;
    let impact = site.impact(workload, since);
    let moved = impact.whole_after.is_some() && impact.clean >= replicas && impact.killed == 0;
    assert!(moved && impact.dark.is_zero(), "{workload}: {impact:?}");
}

/// Checks that the workload's one pod stopped cleanly, and had no second copy before its SIGTERM.
async fn assert_moved_with_one_copy(site: &Site, workload: &str, since: Instant) {
    let is_whole = async || site.impact(workload, since).whole_after.is_some();
    lab::until(&format!("{workload} to be whole"), SOON, is_whole).await;
    let impact = site.impact(workload, since);
    assert!(!was_released(site, workload), "{workload} was released");
    let counts = (impact.most_copies, impact.clean, impact.killed);
    assert_eq!(counts, (1, 1, 0), "{workload}: {impact:?}");
}
