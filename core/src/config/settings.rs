//! The settings in force, after every layer has been applied and checked.

use std::path::PathBuf;
use std::time::Duration;

use crate::protocol::{DRAINING, Reason};
use crate::selector::{Labels, Selector};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Started first to last. Never empty, and the names differ.
    pub phases: Vec<Phase>,
    pub skip: Option<Selector>,
    pub daemon_sets: DaemonSets,
    pub taint: bool,
    pub extra_labels: Labels,
    pub margin: Duration,
    pub ack: AckSettings,
    pub shutdown_delay: Option<Duration>,
    pub power_off: bool,
    pub events: Events,
    pub load_balancer: LoadBalancer,
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phase {
    pub name: String,
    /// Without one, the phase takes only the pods that its other keys choose.
    pub min_priority: Option<i32>,
    /// Its weight when the time left is split. Above zero.
    pub time: Duration,
    /// A pod that meets all that are given of these three joins this phase, whatever its priority.
    pub priority_classes: Vec<String>,
    pub namespaces: Vec<String>,
    pub selector: Option<Selector>,
    /// Full names, with their suffix.
    pub units: Vec<String>,
    pub commands: Vec<Command>,
    /// The earliest start, from the mark.
    pub after: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// An argv, never empty.
    pub run: Vec<String>,
    /// An argv, or empty for none.
    pub undo: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DaemonSets {
    Keep,
    Stop,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AckSettings {
    pub required: bool,
    pub hold_pods: HoldPods,
    pub hold_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldPods {
    Serving,
    All,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Events {
    pub preempt: EventPolicy,
    pub terminate: EventPolicy,
    pub reboot: EventPolicy,
    pub redeploy: EventPolicy,
    pub shutdown: EventPolicy,
    pub freeze: EventPolicy,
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
        }
    }
}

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventAction {
    Drain,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approve {
    Never,
    User,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budgets {
    Respect,
    OverrideAtDeadline,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    pub mode: LoadBalancerMode,
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    /// The base URL of Azure Resource Manager.
    pub endpoint: Option<String>,
    /// An allow-list of `pool` or `loadBalancer/pool` names. Empty allows all.
    pub pools: Vec<String>,
    pub restore_after: Duration,
    pub down_on_taints: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadBalancerMode {
    None,
    AdminState,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Webhook {
    pub target: WebhookTarget,
    pub format: WebhookFormat,
}

#[derive(Clone, PartialEq)]
pub enum WebhookTarget {
    Url(String),
    UrlFile(PathBuf),
}

/// A webhook's URL is its password.
impl std::fmt::Debug for WebhookTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url(_) => f.write_str("Url(hidden)"),
            Self::UrlFile(path) => write!(f, "UrlFile({path:?})"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebhookFormat {
    Json,
    Slack,
    Teams,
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
            events: Events::default(),
            load_balancer: LoadBalancer::default(),
            webhooks: Vec::new(),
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
            restore_after: Duration::from_secs(30),
            down_on_taints: vec![
                DRAINING.into(),
                "node.kubernetes.io/out-of-service".into(),
                "node.cloudprovider.kubernetes.io/shutdown".into(),
            ],
        }
    }
}
