//! The units that systemd stops together with another unit, and does not start again with it.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::{UNIT, Unit, UnitError, Units};

/// The properties along which a stop spreads. The first four are the reverse of `Requires=`,
/// `Requisite=`, `BindsTo=` and `PartOf=`.
const SPREADS_STOP: [&str; 5] = [
    "RequiredBy",
    "RequisiteOf",
    "BoundBy",
    "ConsistsOf",
    "PropagatesStopTo",
];
/// The stop waits for the search for an eighth of its own time, but within these bounds. Only a very
/// busy systemd needs that long.
const LEAST_SEARCH_TIME: Duration = Duration::from_secs(1);
const MOST_SEARCH_TIME: Duration = Duration::from_secs(10);
/// The system bus refuses a connection more than 128 calls in flight, and each unit takes six.
static UNITS_AT_ONCE: Semaphore = Semaphore::const_new(8);

/// What the search needs to know of one unit.
#[derive(Default)]
struct Links {
    is_active: bool,
    stops: Vec<String>,
}

impl Units {
    /// The active units that stopping `name` would also stop, nearest first. `limit` is the time
    /// that the stop has.
    pub async fn active_dependents(&self, name: &str, limit: Duration) -> Vec<String> {
        let search_time = (limit / 8).clamp(LEAST_SEARCH_TIME, MOST_SEARCH_TIME);
        let mut active = Vec::new();
        let search = self.search(name, &mut active);
        if timeout(search_time, search).await.is_err() {
            tracing::warn!(
                unit = name,
                "systemd is slow to say what depends on it, so some of that may stay stopped"
            );
        }
        active
    }

    async fn search(&self, root: &str, active: &mut Vec<String>) {
        let mut found = vec![root.to_owned()];
        let mut visited = 0;
        while visited < found.len() {
            let level = found[visited..].to_vec();
            visited = found.len();
            let links = join_all(level.iter().map(|name| self.links(name))).await;
            for (name, links) in level.into_iter().zip(links) {
                if links.is_active && name != root {
                    active.push(name);
                }
                // A unit that is not active may be stopping, so the search goes through it.
                // Finding too much does no harm: starting an active unit changes nothing.
                for next in links.stops {
                    if !found.contains(&next) {
                        found.push(next);
                    }
                }
            }
        }
    }

    async fn links(&self, name: &str) -> Links {
        let _permit = UNITS_AT_ONCE.acquire().await;
        match self.load(name).await {
            Ok(unit) => unit.links().await,
            Err(_) => Links::default(),
        }
    }

    /// Starts a unit and then each of its `dependents`. Returns the first error.
    pub async fn start_with_dependents(
        &self,
        name: &str,
        dependents: &[String],
        until: Instant,
    ) -> Result<(), String> {
        let started = self.start(name, until).await;
        started.map_err(|error| error.to_string())?;
        let mut result = Ok(());
        for dependent in dependents {
            match self.start(dependent, until).await {
                Ok(()) => {}
                // A transient unit is gone once stopped, and some units refuse a manual start.
                Err(error) if error.cannot_ever_start() => {
                    tracing::warn!(unit = dependent, "left stopped: {error}");
                }
                Err(error) => {
                    result = result.and(Err(format!("{dependent} stopped with it, and {error}")));
                }
            }
        }
        result
    }
}

impl UnitError {
    fn cannot_ever_start(&self) -> bool {
        let names = ["OnlyByDependency", "UnitMasked", "JobTypeNotApplicable"];
        matches!(self, Self::Missing) || names.iter().any(|name| self.is_named(name))
    }
}

impl Unit {
    async fn links(&self) -> Links {
        let lists = SPREADS_STOP.map(|property| self.get::<Vec<String>>(UNIT, property));
        let (state, lists) = join(self.text(UNIT, "ActiveState"), join_all(lists)).await;
        let is_stopped = |state: &str| matches!(state, "inactive" | "failed" | "deactivating");
        Links {
            is_active: state.is_ok_and(|state| !is_stopped(&state)),
            // An older systemd lacks `PropagatesStopTo`.
            stops: lists.into_iter().flatten().flatten().collect(),
        }
    }
}
