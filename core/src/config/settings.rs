//! The settings in force, after every layer has been applied and checked.

use std::path::PathBuf;
use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

use crate::maintenance_window::MaintenanceWindow;
use crate::protocol::{DRAINING, EXCLUDE_FROM_BALANCERS, Marks, Reason};
use crate::selector::{Labels, Selector};

/// All settings of one node. docs/configuration.md describes each key.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The phases, in the order in which they start. There is at least one, and their names differ.
    pub phases: Vec<Phase>,
    pub skip: Option<Selector>,
    pub daemon_sets: DaemonSets,
    pub taint: bool,
    pub extra_labels: Labels,
    pub margin: Duration,
    pub ack: AckSettings,
    pub shutdown_delay: Option<Duration>,
    pub power_off: bool,
    pub replace: Replace,
    /// How long before its SIGTERM a pod leaves its Services' endpoints. Zero turns that off.
    pub withdraw: Duration,
    /// The `lastcall/*` annotations that the owners of pods may use.
    pub pod_annotations: Vec<PodAnnotation>,
    pub events: Events,
    pub turns: TurnSettings,
    pub load_balancer: LoadBalancer,
    pub recovery: Recovery,
    pub webhooks: Vec<Webhook>,
    pub history: History,
}

/// How many records the controller keeps, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct History {
    pub keep: usize,
    pub max_age: Duration,
}

impl Default for History {
    fn default() -> Self {
        Self {
            keep: 500,
            max_age: Duration::from_hours(720),
        }
    }
}

/// One step of a drain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phase {
    pub name: String,
    /// A phase with no `min_priority` takes only the pods that its other keys choose.
    pub min_priority: Option<i32>,
    /// The phase's weight when the time left is shared between phases. It is never zero.
    pub time: Duration,
    /// A pod joins this phase, whatever its priority, if it meets each of `priority_classes`,
    /// `namespaces` and `selector` that is set.
    pub priority_classes: Vec<String>,
    pub namespaces: Vec<String>,
    pub selector: Option<Selector>,
    /// The full names of systemd units, with their suffix.
    pub units: Vec<String>,
    pub commands: Vec<Command>,
    /// The earliest that the phase starts, counted from the start of the drain.
    pub after: Duration,
}

/// A program that a phase runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// The program and its arguments. The list is never empty.
    pub run: Vec<String>,
    /// What to run if the VM stays. The list is empty if there is nothing to undo.
    pub undo: Vec<String>,
}

/// Whether the controller may start a pod's replacement before the pod is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum Replace {
    Auto,
    Never,
}

/// An annotation by which a pod speaks for itself. Its key is `lastcall/` and this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum PodAnnotation {
    Phase,
    StopTime,
    Replace,
    Withdraw,
    Notify,
}

/// Whether a drain stops DaemonSet pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum DaemonSets {
    Keep,
    Stop,
}

/// How the agent waits for the ack: the controller's word that the node is out of its load
/// balancers.
#[derive(Clone, Debug, PartialEq)]
pub struct AckSettings {
    pub required: bool,
    pub hold_pods: HoldPods,
    pub hold_for: Duration,
}

/// Which pods are not evicted until the ack has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum HoldPods {
    Serving,
    All,
    None,
}

/// The policy for each kind of event.
#[derive(Clone, Debug, PartialEq)]
pub struct Events {
    pub preempt: EventPolicy,
    pub terminate: EventPolicy,
    pub reboot: EventPolicy,
    pub redeploy: EventPolicy,
    pub shutdown: EventPolicy,
    pub freeze: EventPolicy,
    /// The policy for an advisory. Only its `action` and `selector` can be set.
    pub rebalance: EventPolicy,
    pub advisory_expires_after: Duration,
    /// The notice of a preemption and of a termination, where the cloud names no time.
    pub preempt_notice: Duration,
    pub terminate_notice: Duration,
}

impl Events {
    pub fn policy(&self, reason: Reason) -> &EventPolicy {
        match reason {
            Reason::SpotEviction | Reason::Unknown => &self.preempt,
            Reason::Terminate => &self.terminate,
            Reason::Reboot => &self.reboot,
            Reason::Redeploy => &self.redeploy,
            Reason::Shutdown => &self.shutdown,
            Reason::Freeze => &self.freeze,
            Reason::Rebalance => &self.rebalance,
        }
    }
}

/// What the agent does about one kind of event.
#[derive(Clone, Debug, PartialEq)]
pub struct EventPolicy {
    pub action: EventAction,
    /// How long before the deadline the drain starts. Without one it starts at once.
    pub lead: Option<Duration>,
    pub approve: Approve,
    pub disruption_budgets: Budgets,
    /// Drain only these pods.
    pub selector: Option<Selector>,
    /// Ignore an event whose interruption is known to be shorter.
    pub min_duration: Option<Duration>,
    /// The longest that a pod waits for a replacement or by its own wish.
    pub max_hold: Option<Duration>,
    /// When a turn may start. Without a window, that is at any time.
    pub window: Option<MaintenanceWindow>,
}

/// How many nodes may go early at once, and for how long.
#[derive(Clone, Debug, PartialEq)]
pub struct TurnSettings {
    pub max_nodes: NodeCount,
    /// How long a node may take to drain before it gives its turn up.
    pub timeout: Duration,
    /// How many nodes of one pool may act on an advisory at once.
    pub max_at_risk: NodeCount,
}

impl Default for TurnSettings {
    fn default() -> Self {
        Self {
            max_nodes: NodeCount::Nodes(1),
            timeout: Duration::from_mins(10),
            max_at_risk: NodeCount::Percent(20),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeCount {
    Nodes(u32),
    Percent(u8),
}

impl NodeCount {
    /// A percentage is rounded down, but only 0% allows no node at all.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes as usize,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (total * usize::from(percent) / 100).max(1),
        }
    }
}

/// Whether an event starts a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum EventAction {
    Drain,
    /// Do only what can be undone. This is for advisories alone.
    Prepare,
    Ignore,
}

/// Which events the agent approves after a clean drain, so that they start early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum Approve {
    Never,
    User,
    Always,
    /// Drain and approve when the controller gives this node its turn.
    Turn,
}

/// What happens to a pod whose PodDisruptionBudget refuses its eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum Budgets {
    Respect,
    OverrideAtDeadline,
}

/// Which load balancers a draining node is taken out of, and for how long.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    pub mode: LoadBalancerMode,
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    /// The base URL of Azure Resource Manager.
    pub endpoint: Option<String>,
    /// An allow-list of `pool` or `loadBalancer/pool` names. Empty allows all.
    pub pools: Vec<String>,
    /// How long the load balancers take to act on the exclude label.
    pub hold_for: Duration,
    pub restore_after: Duration,
    pub down_on_taints: Vec<String>,
}

/// How a draining node is taken out of its load balancers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum LoadBalancerMode {
    None,
    AdminState,
    /// The agent labels its Node, and the cluster's own controllers do the rest.
    ExcludeLabel,
}

/// What the controller does about a node whose VM has gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recovery {
    pub mode: RecoveryMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum RecoveryMode {
    #[default]
    None,
    Fence,
}

/// A receiver of the start and end of each drain.
#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub target: WebhookTarget,
    pub format: WebhookFormat,
}

/// Where a webhook's URL comes from.
#[derive(Clone, PartialEq)]
pub enum WebhookTarget {
    Url(String),
    UrlFile(PathBuf),
}

/// A webhook's URL is a credential, so `Debug` hides it.
impl std::fmt::Debug for WebhookTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url(_) => f.write_str("Url(hidden)"),
            Self::UrlFile(path) => write!(f, "UrlFile({path:?})"),
        }
    }
}

/// The shape of a webhook's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum WebhookFormat {
    Json,
    Slack,
    Teams,
}

impl Settings {
    /// What a whole drain puts on the Node.
    pub fn marks(&self) -> Marks {
        let mut extra_labels = self.extra_labels.clone();
        if self.load_balancer.mode == LoadBalancerMode::ExcludeLabel {
            extra_labels.insert(EXCLUDE_FROM_BALANCERS.into(), "lastcall".into());
        }
        Marks {
            cordon: true,
            taint: self.taint,
            extra_labels,
            no_labels: false,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        let phase = |name: &str, min_priority| Phase {
            name: name.into(),
            min_priority: Some(min_priority),
            time: Duration::from_secs(10),
            ..Phase::default()
        };
        Self {
            phases: vec![
                phase("normal", 0),
                phase("high", 1),
                phase("critical", 2_000_000_000),
            ],
            skip: None,
            daemon_sets: DaemonSets::Keep,
            taint: false,
            extra_labels: Labels::new(),
            margin: Duration::from_secs(2),
            ack: AckSettings {
                required: true,
                hold_pods: HoldPods::Serving,
                hold_for: Duration::from_secs(10),
            },
            shutdown_delay: None,
            power_off: false,
            replace: Replace::Auto,
            withdraw: Duration::ZERO,
            pod_annotations: PodAnnotation::VARIANTS.to_vec(),
            events: Events::default(),
            turns: TurnSettings::default(),
            load_balancer: LoadBalancer::default(),
            recovery: Recovery::default(),
            webhooks: Vec::new(),
            history: History::default(),
        }
    }
}

impl Default for Events {
    fn default() -> Self {
        let drain = |approve, lead| EventPolicy {
            action: EventAction::Drain,
            lead,
            approve,
            disruption_budgets: Budgets::OverrideAtDeadline,
            selector: None,
            min_duration: None,
            max_hold: None,
            window: None,
        };
        Self {
            preempt: drain(Approve::Never, None),
            terminate: drain(Approve::Always, None),
            reboot: drain(Approve::User, Some(Duration::from_mins(15))),
            redeploy: drain(Approve::User, Some(Duration::from_mins(15))),
            shutdown: drain(Approve::Never, None),
            freeze: EventPolicy {
                action: EventAction::Ignore,
                disruption_budgets: Budgets::Respect,
                ..drain(Approve::Never, Some(Duration::from_mins(5)))
            },
            rebalance: EventPolicy {
                action: EventAction::Ignore,
                disruption_budgets: Budgets::Respect,
                ..drain(Approve::Never, None)
            },
            advisory_expires_after: Duration::from_mins(10),
            preempt_notice: Duration::from_secs(30),
            terminate_notice: Duration::from_mins(2),
        }
    }
}

impl Default for LoadBalancer {
    fn default() -> Self {
        Self {
            mode: LoadBalancerMode::None,
            subscription: None,
            resource_group: None,
            endpoint: None,
            pools: Vec::new(),
            hold_for: Duration::from_mins(1),
            restore_after: Duration::from_secs(30),
            down_on_taints: vec![
                DRAINING.into(),
                "node.kubernetes.io/out-of-service".into(),
                "node.cloudprovider.kubernetes.io/shutdown".into(),
            ],
        }
    }
}
