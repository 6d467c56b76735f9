//! The gauges of the nodes that have a turn, and of those that wait for one.

use lastcall_core::protocol::{Turn, TurnState, TurnWait};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;

#[derive(Default)]
pub struct TurnMetrics {
    turns: Gauges,
    waits: Gauges,
    wait_ends: Gauges,
}

impl TurnMetrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("turns", "Nodes that have a turn", self.turns.clone());
        let help = "Nodes that wait for a turn, by reason";
        registry.register("turn_waits", help, self.waits.clone());
        let help = "When the first of those waits ends at the latest, or 0";
        registry.register(
            "turn_wait_ends_timestamp_seconds",
            help,
            self.wait_ends.clone(),
        );
    }

    pub fn set(&self, turns: &[&Turn]) {
        for state in [TurnState::Draining, TurnState::Approved] {
            let count = turns.iter().filter(|turn| turn.state == state).count();
            self.turns
                .get_or_create(&[("state", state.into())])
                .set(count as i64);
        }
        for &reason in TurnWait::VARIANTS {
            let waiting = turns.iter().filter(|turn| turn.waits_for == Some(reason));
            let first_end = waiting.clone().filter_map(|turn| turn.until).min();
            let labels = [("reason", reason.into())];
            self.waits
                .get_or_create(&labels)
                .set(waiting.count() as i64);
            let seconds = first_end.map_or(0, |time| time.as_second());
            self.wait_ends.get_or_create(&labels).set(seconds);
        }
    }
}
