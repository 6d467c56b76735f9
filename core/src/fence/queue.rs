//! Node names in the order of a moment that each has. A name stands in the queue at most once.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Moment;

#[derive(Default)]
pub struct Queue {
    moments: BTreeMap<String, Moment>,
    order: BTreeSet<(Moment, String)>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.moments.is_empty()
    }

    /// Gives a name its place. `None` takes it off the queue.
    pub fn set(&mut self, name: &str, moment: Option<Moment>) {
        if let Some((name, old)) = self.moments.remove_entry(name) {
            self.order.remove(&(old, name));
        }
        if let Some(moment) = moment {
            self.moments.insert(name.into(), moment);
            self.order.insert((moment, name.into()));
        }
    }

    /// Takes the first name, if its moment passes the test.
    pub fn pop_if(&mut self, test: impl FnOnce(Moment) -> bool) -> Option<String> {
        let (_, name) = self.order.first().filter(|(at, _)| test(*at))?.clone();
        self.set(&name, None);
        Some(name)
    }
}
