//! Turns the core's observations into log lines, metrics, Events, webhooks and systemd's status line.

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::action::Observation;
use lastcall_core::agent::{AgentState, Mode};
use lastcall_core::config::Webhook;
use lastcall_core::protocol::{AckResult, Ending, ItemRecord, Notice, Outcome, Reason, StoppedBy};
use lastcall_core::record::{Record, Stage};
use lastcall_core::report::Report;
use lastcall_core::text::span;
use lastcall_core::warning::{Response, Timing, Warning, WarningChange};
use prometheus_client::registry::Registry;
use tracing::{error, info, warn};

use super::health::Health;
use super::metrics::Metrics;
use super::options::Options;
use super::status_line::{status_line, undo_advice};
use crate::kubernetes::Kube;
use crate::kubernetes::events::{self, Recorder, Subject};
use crate::observe::webhooks::Webhooks;
use crate::os::Notifier;

pub struct Telemetry {
    node: String,
    metrics: Metrics,
    recorder: Option<Recorder>,
    /// Only a plain VM sends webhooks. In a cluster the controller does, since it outlives the node.
    webhooks: Option<Webhooks>,
    webhook_list: Vec<Webhook>,
    /// The metric label of each event that names this VM, by id.
    listed: BTreeMap<String, &'static str>,
    /// A drain that is reopened finishes again, but is counted and announced once.
    finished: Option<String>,
    systemd: Option<Notifier>,
    /// What a person can do about an undo that keeps failing.
    undo_advice: String,
}

impl Telemetry {
    pub fn new(
        options: &Options,
        kube: Option<&Kube>,
        metrics: Metrics,
        registry: &mut Registry,
    ) -> Self {
        let webhooks = (kube.is_none() && !options.dry_run).then(|| Webhooks::start(&[]));
        if let Some(webhooks) = &webhooks {
            webhooks.register(registry);
        }
        info!(
            version = env!("CARGO_PKG_VERSION"),
            node = options.node,
            "starting"
        );
        Self {
            node: options.node.clone(),
            metrics,
            recorder: kube
                .map(|kube| Recorder::start(kube, "lastcall-agent", options.node.clone())),
            webhooks,
            webhook_list: Vec::new(),
            listed: BTreeMap::new(),
            finished: None,
            undo_advice: undo_advice(options, kube.is_none()),
            systemd: (options.mode() != Mode::Simulation)
                .then(Notifier::start)
                .flatten(),
        }
    }

    /// Reports one observation in each place where it belongs.
    pub fn emit(&mut self, observation: &Observation, state: &AgentState) {
        match observation {
            Observation::Warning(WarningChange::Seen { warning, response }) => {
                self.warning_seen(warning, *response, state)
            }
            Observation::Warning(WarningChange::Gone { warning: event, .. }) => {
                info!(event = event.id, "the {} event is gone", event.wording.kind);
                self.set_listed(event, None);
            }
            Observation::Warning(WarningChange::Rebooted(reason)) => {
                info!(%reason, "found a notice from before this boot")
            }
            Observation::DrainStarted {
                notice,
                left,
                resumed,
            } => {
                let verb = if *resumed {
                    "resuming the drain"
                } else {
                    "draining"
                };
                let line = format!(
                    "{verb}: {} ({}), {} left",
                    notice.reason,
                    notice.source,
                    span(*left)
                );
                info!(id = notice.id, "{line}");
                if !resumed {
                    self.node_event(state, true, "DrainStarted", line);
                    self.announce(Stage::Start, notice, state);
                }
            }
            Observation::DeadlineChanged { reason, left } => {
                info!("new deadline: {reason}, {} left", span(*left))
            }
            Observation::Marked => info!("marked the node"),
            Observation::WriteFailed(why) => error!("cannot write the Node: {why}"),
            Observation::UnreadableNotice(why) => error!(
                "the Node's notice cannot be read ({why}); unless a drain replaces it, remove it with `lastcall restore {}`",
                self.node
            ),
            Observation::PhaseStarted { name, items } => info!(items, "phase {name} starts"),
            Observation::Stopping { item, pod_uid } => {
                self.stopping_item(item, pod_uid.as_deref(), state)
            }
            Observation::EvictionFailed(item) => {
                let why = item.note.as_deref().unwrap_or_default();
                warn!("cannot evict {} yet: {why}", item.name);
            }
            Observation::Held {
                pod_uid,
                pod_name,
                reason,
                left,
            } => {
                let line = format!(
                    "{pod_name} waits for {}, for at most {}",
                    reason.in_words(),
                    span(*left)
                );
                info!("{line}");
                self.pod_event(pod_name, pod_uid, false, "Held", line);
            }
            Observation::Withdrawing { pod_name } => info!("{pod_name} leaves its endpoints"),
            Observation::ReadinessRefused(why) => error!(
                "cannot write a pod's readiness, so pods are not withdrawn and the gate lastcall/serving stays shut; apply this release's role and admission policy: {why}"
            ),
            Observation::BadAnnotation {
                pod_uid,
                pod_name,
                problem,
            } => {
                warn!("{pod_name}: {problem}");
                self.pod_event(pod_name, pod_uid, true, "BadAnnotation", problem.clone());
            }
            Observation::Ended(item) => self.ended(item),
            Observation::Acked {
                result: AckResult::Failed,
                after,
            } => warn!("ack after {}: failed", span(*after)),
            Observation::Acked { result, after } => info!("ack after {}: {result}", span(*after)),
            Observation::DrainFinished(report) => self.finished(report, state),
            Observation::Previewed(report) => {
                info!("dry run: would drain now for {}", report.notice.reason)
            }
            Observation::GaveWay(other) => error!(
                "the node has a notice from {} ({}), so the simulation leaves it alone",
                other.source, other.reason
            ),
            Observation::CannotUndo(task) => error!(
                task,
                "not undone: the config no longer has it in that place, and the state directory has no record of it; undo it by hand"
            ),
            Observation::UndoFailed { name, error } => {
                error!(task = name, "cannot undo: {error}; {}", self.undo_advice);
            }
            Observation::UndoGivenUp(task) => warn!(task, "gave up the undo that had failed"),
            Observation::Restored => {
                info!("restored the node");
                self.node_event(
                    state,
                    false,
                    "Restored",
                    "The node is back in service".into(),
                );
            }
        }
    }

    fn warning_seen(&mut self, event: &Warning, response: Response, state: &AgentState) {
        let kind = event.reason.as_str();
        let status = match event.timing {
            _ if event.reason == Reason::Rebalance => "advisory",
            Timing::At(_) | Timing::Within(_) => "scheduled",
            Timing::Started => "started",
            Timing::Unknown => "unknown",
        };
        let labels = [("reason", kind), ("status", status)];
        self.metrics.events.get_or_create(&labels).inc();
        self.set_listed(event, Some(kind));
        let response = match response {
            Response::DrainsIn(Duration::ZERO) => "it calls for a drain now".into(),
            Response::DrainsIn(wait) => format!("the drain starts in {}", span(wait)),
            Response::AtRisk => "the VM is at risk".into(),
            Response::Ignored => "no drain".into(),
            Response::AlreadyHappened => "no drain, since this boot is its result".into(),
            Response::NotUnderstood => "no drain, since this release does not know it".into(),
        };
        let due = match event.timing {
            Timing::At(at) => format!(" for {at}"),
            _ => String::new(),
        };
        let line = format!(
            "{} {}{due}: {response}",
            event.wording.kind, event.wording.status
        );
        info!(
            event = event.id,
            description = event.wording.description,
            "{line}"
        );
        self.node_event(state, false, "ScheduledEvent", line);
    }

    /// Moves an event to the gauge for `kind`, or with no `kind` takes it off the gauges.
    fn set_listed(&mut self, event: &Warning, kind: Option<&'static str>) {
        let id = event.id.to_ascii_lowercase();
        let gauge = |kind| {
            self.metrics
                .events_listed
                .get_or_create_owned(&[("reason", kind)])
        };
        if let Some(before) = self.listed.remove(&id) {
            gauge(before).dec();
        }
        if let Some(kind) = kind {
            gauge(kind).inc();
            self.listed.insert(id, kind);
        }
    }

    fn stopping_item(&self, item: &ItemRecord, uid: Option<&str>, state: &AgentState) {
        let name = &item.name;
        let grace = item.grace.unwrap_or(0);
        let (warning, reason, line) = match item.by {
            _ if uid.is_none() => {
                return info!(phase = item.phase, "{} {name}: begun", item.kind.as_str());
            }
            Some(StoppedBy::Request) => (
                false,
                "Evicted",
                format!("evicted {name} with {grace}s of grace"),
            ),
            Some(by @ (StoppedBy::Override | StoppedBy::Fallback)) => {
                let why = item.note.as_deref().unwrap_or("its eviction got no answer");
                (
                    true,
                    if by == StoppedBy::Override {
                        "BudgetOverridden"
                    } else {
                        "EvictionFailed"
                    },
                    format!("deleted {name} with {grace}s of grace: {why}"),
                )
            }
            _ => return info!("{name} is already being stopped"),
        };
        if warning {
            warn!(phase = item.phase, "{line}")
        } else {
            info!(phase = item.phase, "{line}")
        }
        if let (Some(recorder), Some(uid), Some((namespace, name))) =
            (&self.recorder, uid, name.split_once('/'))
        {
            let cause = state.reason().map_or("", |reason| reason.as_str());
            recorder.record(events::Event {
                about: Subject::Pod {
                    namespace: namespace.into(),
                    name: name.into(),
                    uid: uid.into(),
                },
                warning,
                reason,
                message: format!(
                    "Node {} is going away ({cause}), phase {}: {line}",
                    self.node, item.phase
                ),
            });
        }
    }

    fn ended(&self, item: &ItemRecord) {
        let by = item.by.unwrap_or(StoppedBy::Unknown).as_str();
        let ending = item.ending.unwrap_or(Ending::Unknown);
        let labels = [
            ("kind", item.kind.as_str()),
            ("by", by),
            ("ending", ending.as_str()),
        ];
        self.metrics.stops.get_or_create(&labels).inc();
        info!(note = item.note, "{} ended: {}", item.name, item.verdict());
    }

    fn finished(&mut self, report: &Report, state: &AgentState) {
        let notice = &report.notice;
        let outcome = report.outcome().unwrap_or(Outcome::Unclean);
        let progress = notice.progress.clone().unwrap_or_default();
        let took = span(Duration::from_millis(progress.finished_ms.unwrap_or(0)));
        let mut line = format!("the drain is over after {took}: {}", outcome.as_str());
        for problem in &progress.problems {
            line += &format!("; {problem}");
        }
        match outcome {
            Outcome::Unclean => warn!(id = notice.id, "{line}"),
            _ => info!(id = notice.id, "{line}"),
        }
        if self.finished.replace(notice.id.clone()).as_ref() != Some(&notice.id) {
            let labels = [
                ("reason", notice.reason.as_str()),
                ("outcome", outcome.as_str()),
            ];
            self.metrics.drains.get_or_create(&labels).inc();
            self.node_event(state, outcome == Outcome::Unclean, "DrainFinished", line);
            self.announce(Stage::End, notice, state);
        }
    }

    fn announce(&mut self, stage: Stage, notice: &Notice, state: &AgentState) {
        if let Some(webhooks) = &mut self.webhooks {
            let ack = state.node().and_then(|node| node.ack.get());
            let record =
                Record::from_notice(&self.node, notice, ack.filter(|ack| ack.id == notice.id));
            crate::observe::webhooks::log_record(stage, &record);
            if self.webhook_list != state.settings().webhooks {
                self.webhook_list = state.settings().webhooks.clone();
                webhooks.replace(&self.webhook_list);
            }
            webhooks.send(stage, &record);
        }
    }

    /// `pod_name` is `namespace/name`.
    fn pod_event(
        &self,
        pod_name: &str,
        uid: &str,
        warning: bool,
        reason: &'static str,
        message: String,
    ) {
        if let Some((recorder, (namespace, name))) =
            self.recorder.as_ref().zip(pod_name.split_once('/'))
        {
            let about = Subject::Pod {
                namespace: namespace.into(),
                name: name.into(),
                uid: uid.into(),
            };
            recorder.record(events::Event {
                about,
                warning,
                reason,
                message,
            });
        }
    }

    fn node_event(&self, state: &AgentState, warning: bool, reason: &'static str, message: String) {
        if let Some(recorder) = &self.recorder {
            let about = Subject::Node {
                name: self.node.clone(),
                uid: state
                    .node()
                    .map(|node| node.uid.clone())
                    .unwrap_or_default(),
            };
            recorder.record(events::Event {
                about,
                warning,
                reason,
                message,
            });
        }
    }

    /// Describes the undos that are failing, if there are any.
    pub fn undo_error(&self, state: &AgentState) -> Option<String> {
        let describe = |(name, error)| format!("cannot undo {name}: {error}; ");
        let errors: String = state.failed_undos().map(describe).collect();
        (!errors.is_empty()).then(|| errors + &self.undo_advice)
    }

    pub fn stopping(&self, after_the_drain: bool) {
        if after_the_drain {
            info!("asked to stop; the drain is seen to first")
        } else {
            info!("stopping")
        }
    }

    /// Tells systemd's watchdog that the loop has turned.
    pub fn heartbeat(&mut self, state: &AgentState, health: &Health) {
        let Some(systemd) = &mut self.systemd else {
            return;
        };
        // The agent is ready at its first turn: no boot should wait for IMDS or the API server.
        systemd.alive(status_line(state, health));
    }

    /// Gives what is queued up to `limit` to go out.
    pub async fn finish(&self, limit: Duration) {
        if let Some(systemd) = &self.systemd {
            systemd.stopping().await;
        }
        if let Some(recorder) = &self.recorder {
            recorder.flush(limit).await;
        }
        if let Some(webhooks) = &self.webhooks {
            webhooks.flush(limit).await;
        }
    }
}
