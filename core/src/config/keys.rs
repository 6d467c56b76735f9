//! Every key of the config. Parsing, `lastcall config`, the schema and the docs all follow this.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::codec::{Codec, Field, List, Optional, field, fill, record_schema, show_record};
use super::error::Result;
use super::labels::{LabelMap, PodSelector};
use super::node::{Data, Node};
use super::phases::Phases;
use super::scalars::*;
use super::settings::*;
use super::turns::DrainOrIgnore;
use crate::maintenance_window::MaintenanceWindow;

/// Another name for `phases`, so that the kubelet's list can be pasted in with its key.
pub(super) const KUBELET_KEY: &str = "shutdownGracePeriodByPodPriority";

macro_rules! event {
    ($kind:ident) => {
        [
            field!(event!($kind, "action"), events.$kind.action: DrainOrIgnore, "Whether this event starts a drain."),
            field!(event!($kind, "lead"), events.$kind.lead: Optional<Time<{ 168 * HOUR }>>, "How long before the deadline the drain starts. Without one it starts at once."),
            field!(event!($kind, "approve"), events.$kind.approve: Approve, "Whether to tell Azure to go ahead after a clean drain. `user` does so for events that a person started. `turn` drains and approves early, a few nodes at a time."),
            field!(event!($kind, "disruptionBudgets"), events.$kind.disruption_budgets: Budgets, "Whether to delete a pod whose PodDisruptionBudget refuses its eviction, in time for its grace period."),
            field!(event!($kind, "selector"), events.$kind.selector: PodSelector, "Drain only these pods."),
            field!(event!($kind, "minDuration"), events.$kind.min_duration: Optional<Time<{ 24 * HOUR }>>, "Ignore an event whose interruption is known to be shorter."),
            field!(event!($kind, "maxHold"), events.$kind.max_hold: Optional<Time<{ 168 * HOUR }>>, "The longest that a pod waits for its replacement, or because it asks to stop late. Without one it is 2m for an event that would be approved, and otherwise the pod's last moment. `0s` turns these holds off."),
            field!(event!($kind, "window"), events.$kind.window: Optional<MaintenanceWindow>, "When a turn may start, such as `Sat,Sun 02:00-05:00 Europe/Berlin`. Without one it is at any time."),
        ]
    };
    ($kind:ident, $key:literal) => {
        concat!("events.", stringify!($kind), ".", $key)
    };
}

/// Every key that is not inside a list. Each name is a whole path, such as `ack.holdFor`.
pub(super) static KEYS: LazyLock<Vec<Field<Settings>>> = LazyLock::new(|| {
    let mut keys: Vec<Field<Settings>> = vec![
        field!("phases", phases: Phases, "The steps of a drain, started first to last."),
        field!("skip", skip: PodSelector, "Pods that are never evicted."),
        field!("daemonSets", daemon_sets: DaemonSets, "Whether DaemonSet pods are stopped too. `system-node-critical` ones never are."),
        field!("taint", taint: Flag, "Also taint a draining Node, `NoSchedule`, with the draining label's key and value."),
        field!("extraLabels", extra_labels: LabelMap, "More labels to put on a draining Node."),
        field!("margin", margin: Time<{ 10 * MINUTE }>, "How long before the deadline the drain must end."),
        field!("ack.required", ack.required: Flag, "Whether to wait for the controller to take the node out of its load balancers."),
        field!("ack.holdPods", ack.hold_pods: HoldPods, "Which pods are not evicted until the controller has done so. `serving` means those behind a `LoadBalancer` Service with `externalTrafficPolicy: Local`."),
        field!("ack.holdFor", ack.hold_for: Time<HOUR>, "The longest that those pods wait, counted from the start of the drain."),
        field!("shutdownDelay", shutdown_delay: Optional<Time<HOUR, 1000>>, "Raise logind's limit on delaying a shutdown (`InhibitDelayMaxSec`) to this."),
        field!("powerOff", power_off: Flag, "Power off through logind after a Preempt drain."),
        field!("replace", replace: Replace, "Whether the controller starts a replacement for a Deployment's pod before that pod is evicted."),
        field!("withdraw", withdraw: Time<{ 10 * MINUTE }>, "How long before its SIGTERM each pod behind a Service leaves the endpoints."),
        field!("podAnnotations", pod_annotations: List<PodAnnotation, 16>, "The `lastcall/*` annotations that the owners of pods may use."),
    ];
    let events: [[Field<Settings>; 8]; 6] = [
        event!(preempt),
        event!(terminate),
        event!(reboot),
        event!(redeploy),
        event!(shutdown),
        event!(freeze),
    ];
    keys.extend(events.into_iter().flatten());
    let notices: [Field<Settings>; 2] = [
        field!("events.preempt.notice", events.preempt_notice: Time<HOUR, 1000>, "How long a preemption leaves, where the cloud names no time. On Google Cloud, set it to the VM's `preemptionNoticeDuration`, if it has one."),
        field!("events.terminate.notice", events.terminate_notice: Time<{ 48 * HOUR }, 1000>, "How long a termination leaves, where the cloud names no time. On AWS, set it to the timeout of the Auto Scaling group's lifecycle hook."),
    ];
    keys.extend(notices);
    let going_early: [Field<Settings>; 6] = [
        field!("events.rebalance.action", events.rebalance.action: EventAction, "What to do about an advisory that the VM is at risk. `prepare` does only what can be undone."),
        field!("events.rebalance.selector", events.rebalance.selector: PodSelector, "For an advisory, move only these pods."),
        field!("events.rebalance.expireAfter", events.advisory_expires_after: Time<{ 24 * HOUR }, 10_000>, "How long after an advisory the node goes back into service, if the VM is still there."),
        field!("turns.maxNodes", turns.max_nodes: NodeCount, "How many nodes may have a turn at once. `0` gives no new turns."),
        field!("turns.timeout", turns.timeout: Time<{ 24 * HOUR }, 5000>, "How long a node may take to drain before it gives its turn up."),
        field!("turns.maxAtRisk", turns.max_at_risk: NodeCount, "How many nodes of one pool may act on an advisory at once."),
    ];
    keys.extend(going_early);
    let cluster_wide: [Field<Settings>; 10] = [
        field!("loadBalancer.mode", load_balancer.mode: LoadBalancerMode, "`adminState` sets a draining node's backend addresses `Down` in Azure. `excludeLabel` gives it the label that takes it out on any cloud."),
        field!("loadBalancer.holdFor", load_balancer.hold_for: Time<HOUR>, "In mode `excludeLabel`, how long serving pods keep running after the label is set, if the notice allows."),
        field!("loadBalancer.subscription", load_balancer.subscription: Optional<AzureName>, "The load balancers' subscription, if not that of the Nodes' `providerID`."),
        field!("loadBalancer.resourceGroup", load_balancer.resource_group: Optional<AzureName>, "The load balancers' resource group, if not that of the Nodes' `providerID`."),
        field!("loadBalancer.endpoint", load_balancer.endpoint: Optional<Endpoint>, "The base URL of Azure Resource Manager, if not that of `AZURE_AUTHORITY_HOST`'s cloud, or else the public one."),
        field!("loadBalancer.pools", load_balancer.pools: List<Pool, 256>, "The only backend pools to touch, as `pool` or `loadBalancer/pool`. Empty allows all that have load-balancing rules."),
        field!("loadBalancer.restoreAfter", load_balancer.restore_after: Time<{ 24 * HOUR }>, "How long a node must be unmarked and Ready before it gets traffic again."),
        field!("loadBalancer.downOnTaints", load_balancer.down_on_taints: List<LabelKey, 32>, "Taint keys that also take a node out."),
        field!("recovery.mode", recovery.mode: RecoveryMode, "`fence` frees the pods and disks of a node whose VM is proven off. It asks Resource Manager at `loadBalancer.endpoint`."),
        field!("webhooks", webhooks: List<Webhook, 16>, "Where to report the start and end of each drain."),
    ];
    keys.extend(cluster_wide);
    let history: [Field<Settings>; 2] = [
        field!("history.keep", history.keep: Count<5000>, "How many records `lastcall history` keeps. 0 keeps none."),
        field!("history.maxAge", history.max_age: Time<{ 8760 * HOUR }, 1000>, "How long it keeps each of them."),
    ];
    keys.extend(history);
    keys
});

/// A webhook as it is written, before the check that it has exactly one target.
pub(super) struct Hook {
    url: Option<String>,
    url_file: Option<PathBuf>,
    format: WebhookFormat,
}

pub(super) const WEBHOOK: &[Field<Hook>] = &[
    field!("url", url: Optional<SecretUrl>, "Where to post. It is never shown or logged."),
    field!("urlFile", url_file: Optional<File>, "A file that holds the URL, such as a mounted Secret."),
    field!("format", format: WebhookFormat, "The shape of the message. `json` if not given."),
];

impl Codec for Webhook {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        let mut hook = Hook {
            url: None,
            url_file: None,
            format: WebhookFormat::Json,
        };
        match node.data {
            Data::Text(_) => hook.url = Some(SecretUrl::read(node)?),
            _ => hook = fill(hook, WEBHOOK, node)?,
        }
        let target = match (hook.url, hook.url_file) {
            (Some(url), None) => WebhookTarget::Url(url),
            (None, Some(path)) => WebhookTarget::UrlFile(path),
            _ => return Err(node.error("needs exactly one of `url` and `urlFile`")),
        };
        let format = hook.format;
        Ok(Self { target, format })
    }

    fn show(webhook: &Self) -> Value {
        let (url, url_file) = match webhook.target.clone() {
            WebhookTarget::Url(url) => (Some(url), None),
            WebhookTarget::UrlFile(path) => (None, Some(path)),
        };
        let hook = Hook {
            url,
            url_file,
            format: webhook.format,
        };
        show_record(&hook, WEBHOOK)
    }

    fn schema() -> Value {
        let mut schema = record_schema(WEBHOOK);
        schema["oneOf"] = json!([{"required": ["url"]}, {"required": ["urlFile"]}]);
        schema
    }
}
