//! The agent's metrics. Every label value comes from a fixed list, never from outside.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type Labelled<const N: usize, M> = Family<[(&'static str, &'static str); N], M>;
type Seconds = Gauge<f64, AtomicU64>;

#[derive(Clone, Default)]
pub struct Metrics {
    polls: Labelled<1, Counter>,
    last_poll: Gauge,
    pub up: Labelled<1, Gauge>,
    pub events: Labelled<2, Counter>,
    pub events_listed: Labelled<1, Gauge>,
    pub lock_held: Gauge,
    pub shutdown_limit: Seconds,
    pub draining: Gauge,
    pub marked: Gauge,
    pub deadline: Seconds,
    pub held: Labelled<1, Gauge>,
    pub hold_left: Labelled<1, Seconds>,
    pub drains: Labelled<2, Counter>,
    pub stops: Labelled<3, Counter>,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let metrics = Self::default();
        let mut registry = Registry::with_prefix("lastcall");
        macro_rules! register {
            ($($field:ident $name:literal $help:literal,)*) => {
                $(registry.register($name, $help, metrics.$field.clone());)*
            };
        }
        register! {
            polls "imds_polls" "Polls of the cloud's notices, by outcome",
            last_poll "imds_last_success_timestamp_seconds" "When the last good reply came",
            up "up" "Whether each thing that the agent depends on is working",
            events "events" "The cloud's events for this VM, counted at each change of status",
            events_listed "events_listed" "The cloud's events that name this VM now",
            lock_held "lock_held" "Whether the agent holds logind's delay lock",
            shutdown_limit "shutdown_limit_seconds" "How long logind lets the lock delay a shutdown",
            draining "draining" "Whether a drain is under way",
            marked "marked" "Whether the node is out of service, from the mark until the restore",
            deadline "deadline_seconds" "The time left to the drain's deadline",
            held "held_pods" "Pods that wait although their phase has started, by reason",
            hold_left "hold_seconds" "The longest that any of those pods may still wait",
            drains "drains" "Drains that are over, by reason and outcome",
            stops "stops" "Pods, units and commands that have ended, by who stopped them and how",
        }
        (metrics, registry)
    }

    /// Counts one poll.
    pub fn polled(&self, outcome: &'static str) {
        self.polls.get_or_create(&[("outcome", outcome)]).inc();
        if outcome == "ok" {
            self.last_poll.set(jiff::Timestamp::now().as_second());
        }
    }
}
