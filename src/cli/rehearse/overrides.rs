//! Finds the budgets that a rehearsal respected, and that a real notice would have overridden.

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::protocol::ItemRecord;
use lastcall_core::report::Report;

/// The pods that a budget has refused, by `namespace/name`.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, Refused>);

struct Refused {
    /// The time from the start of the rehearsal until the pod began to stop, if it has.
    stopped: Option<Duration>,
}

impl Refusals {
    pub fn see(&mut self, item: &ItemRecord) {
        let note = item.note.as_deref().unwrap_or_default();
        if item.by.is_none() && note.to_ascii_lowercase().contains("budget") {
            self.0.insert(item.name.clone(), Refused { stopped: None });
        } else if let Some(refused) = self.0.get_mut(&item.name).filter(|_| item.by.is_some()) {
            refused.stopped = item.asked_ms.map(Duration::from_millis);
        }
    }

    /// The pods that were still refused when `real` deletes them, each with that time. The rehearsal
    /// was followed for `elapsed`.
    pub fn overridden(&self, real: &Report, elapsed: Duration) -> Vec<(String, Duration)> {
        let rows = real.pod_rows();
        let overridden = self.0.iter().filter_map(|(name, refused)| {
            let row = rows.get(name.as_str())?;
            let at = row.override_after?;
            (refused.stopped.unwrap_or(elapsed) > at).then(|| (name.clone(), at))
        });
        overridden.collect()
    }
}
