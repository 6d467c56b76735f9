//! Runs the topology rules beside the controller: a gauge for each rule, Events for a drain, and the
//! verdict on each turn.
//!
//! The rules run on a thread of their own, so that a large cluster cannot delay an ack.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use lastcall_core::controller::Input;
use lastcall_core::topology::{
    self, Cluster, Finding, Node, Rule, Service, ServiceRef, Status, TurnCheck,
};
use lastcall_core::turns;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::topology_cache::TopologyCache;
use crate::balancer::driver::Driver;
use crate::kubernetes::events::{Event, Recorder, Subject};
use crate::kubernetes::topology::Slice;
use crate::kubernetes::watch::Change;

/// The number of findings, by `rule` and `status`.
pub type Findings = Family<[(&'static str, &'static str); 2], Gauge>;

const TICK: Duration = Duration::from_millis(500);
/// The pause after a count, as a multiple of the time it took. That keeps it to 2% of a core.
const REST: u32 = 50;
/// Nodes that are marked together share this many Events. Losing a zone could name every Service.
const MAX_EVENTS: usize = 50;
/// A leader whose own node is marked resigns, so its successor may have to send the Events.
const HANDOVER: Duration = Duration::from_secs(10);

/// A change from one of the controller's watches, or a question that follows those changes.
pub enum Update {
    Node(Change<Node>),
    Service(Change<Service>),
    Slice(Change<Slice>),
    Turn(TurnCheck),
}

/// A handle on the thread that runs the rules. The thread ends when the last is dropped.
#[derive(Clone)]
pub struct TopologyMonitor(Sender<Update>);

impl TopologyMonitor {
    pub fn start(driver: Driver, events: Recorder, findings: Findings) -> Self {
        let (sender, updates) = channel();
        let thread = std::thread::Builder::new().name("topology".into());
        if let Err(error) = thread.spawn(move || monitor(&updates, &driver, &events, &findings)) {
            tracing::warn!("there will be no topology advice: {error}");
        }
        Self(sender)
    }

    pub fn check_turn(&self, check: TurnCheck) {
        self.send(Update::Turn(check));
    }

    pub fn send(&self, update: Update) {
        // The update is dropped if the thread could not be started.
        let _ = self.0.send(update);
    }
}

fn monitor(updates: &Receiver<Update>, driver: &Driver, events: &Recorder, findings: &Findings) {
    let mut cache = TopologyCache::default();
    let mut unsent = Vec::new();
    let mut changed = false;
    let mut next_count = Instant::now();
    loop {
        let batch: Vec<_> = match updates.recv_timeout(TICK) {
            Ok(first) => std::iter::once(first).chain(updates.try_iter()).collect(),
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // Risks are judged before the batch is applied, since it may already hold the drain's effects.
        let risks = risks(&cache, &batch).into_iter();
        unsent.extend(risks.map(|event| (Instant::now(), event)));
        unsent.retain(|(since, _)| since.elapsed() < HANDOVER);
        if !unsent.is_empty() && driver.is_leading() {
            unsent.drain(..).for_each(|(_, event)| events.record(event));
        }
        for update in batch {
            match update {
                Update::Node(change) => changed |= cache.node(change),
                Update::Service(change) => changed |= cache.service(change),
                Update::Slice(change) => changed |= cache.slice(change),
                Update::Turn(check) => {
                    let objection = check.objection(cache.cluster());
                    driver.feed(Input::Turns(turns::Input::Checked(check, objection)));
                }
            }
        }
        let start = Instant::now();
        if changed && start >= next_count && cache.has_nodes() {
            count(cache.cluster(), findings);
            changed = false;
            next_count = start + TICK.max(start.elapsed() * REST);
        }
    }
}

fn count(cluster: &Cluster, findings: &Findings) {
    let report = topology::check(cluster, &[]);
    for &rule in &report.checked {
        for status in [Status::Fail, Status::Warn, Status::Unknown] {
            let labels = [("rule", rule.as_str()), ("status", status.as_str())];
            findings
                .get_or_create(&labels)
                .set(report.count(rule, status) as i64);
        }
    }
}

/// The Events about the risks of the drains that begin in `batch`.
fn risks(cache: &TopologyCache, batch: &[Update]) -> Vec<Event> {
    let nodes = batch.iter().flat_map(|update| match update {
        Update::Node(Change::Listed(nodes)) => nodes.as_slice(),
        Update::Node(Change::Applied(node)) => std::slice::from_ref(node),
        _ => &[],
    });
    let mut marked: Vec<_> = nodes
        .filter(|node| node.draining && cache.known(node).is_some_and(|was| !was.draining))
        .collect();
    if marked.is_empty() {
        return Vec::new();
    }
    marked.sort_by_key(|node| &node.name);
    marked.dedup_by_key(|node| &node.name);
    let names: Vec<_> = marked.iter().map(|node| &*node.name).collect();
    let cause = format!("Draining {}", topology::some_of(&names));
    let findings = topology::losing_all(cache.cluster(), &HashSet::from_iter(names));
    let events = findings.into_iter().map(|f| event(&cause, &marked, f));
    events.flatten().take(MAX_EVENTS).collect()
}

fn event(cause: &str, marked: &[&Node], finding: Finding) -> Option<Event> {
    let about = match finding.service {
        Some(ServiceRef {
            namespace,
            name,
            uid,
        }) => Subject::Service {
            namespace,
            name,
            uid,
        },
        None => {
            let has_role = |node: &&&Node| node.is_worker() == (finding.rule == Rule::WorkerZones);
            let node = marked.iter().find(has_role).or(marked.first())?;
            Subject::Node {
                name: node.name.clone(),
                uid: node.uid.clone(),
            }
        }
    };
    Some(Event {
        about,
        warning: true,
        reason: "DrainRisk",
        message: format!("{cause}: {} ({})", finding.message, finding.rule.as_str()),
    })
}
