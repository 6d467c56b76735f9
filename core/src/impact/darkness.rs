//! Adds up one Service's time with no ready endpoint.

use super::scene::{Doom, Scene};
use crate::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Served,
    /// Every ready endpoint is on a node that is going.
    Doomed(Doom),
    Dark,
}

pub(super) struct Darkness {
    state: State,
    sampled: Moment,
    dark: Stretch,
    /// Endpoints stay ready for most of a minute after their VM has gone. That time was dark too,
    /// which is known only once the node is seen to be dead.
    overdue: Stretch,
    /// When the node went, from a fence until the next sample has counted that.
    node_went: Option<Moment>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Stretch {
    pub ms: u64,
    pub from: Option<Moment>,
}

impl Darkness {
    pub fn served(now: Moment) -> Self {
        Self {
            state: State::Served,
            sampled: now,
            dark: Stretch::default(),
            overdue: Stretch::default(),
            node_went: None,
        }
    }

    pub fn dark_since(moment: Moment) -> Self {
        Self {
            state: State::Dark,
            ..Self::served(moment)
        }
    }

    pub fn node_went_at(&mut self, moment: Moment) {
        self.node_went = Some(moment);
    }

    pub fn sample(&mut self, now: Moment, namespace: &str, name: &str, scene: &Scene) {
        let stretch = match self.state {
            State::Dark => Some(&mut self.dark),
            State::Doomed(Doom::Overdue) => Some(&mut self.overdue),
            State::Served | State::Doomed(Doom::Coming) => None,
        };
        if let Some(stretch) = stretch {
            stretch.ms += now.ms_since(self.sampled);
            stretch.from.get_or_insert(self.sampled);
        }
        self.sampled = now;
        self.state = state(namespace, name, scene);
        let Some(went) = self.node_went.take() else {
            return;
        };
        let since_it_went = now.ms_since(went);
        if self.state == State::Doomed(Doom::Overdue) && self.dark.from.is_none() {
            // The Service has had no other endpoint since the VM went.
            self.overdue = Stretch {
                ms: since_it_went,
                from: Some(went),
            };
        } else if let Some(from) = self.overdue.from.filter(|from| *from < went) {
            // The VM outlived its deadline, and served until it went.
            let ms = self.overdue.ms.saturating_sub(went.ms_since(from));
            self.overdue = Stretch {
                ms,
                from: (ms > 0).then_some(went),
            };
        }
    }

    pub fn is_dark(&self) -> bool {
        self.state == State::Dark
    }

    /// Whether the total is final, given whether it is known yet what became of the node.
    pub fn is_settled(&self, is_fate_known: bool) -> bool {
        self.state == State::Served && (is_fate_known || self.overdue.ms == 0)
    }

    pub fn total(&self, node_died: bool) -> Stretch {
        let overdue = if node_died {
            self.overdue
        } else {
            Stretch::default()
        };
        Stretch {
            ms: self.dark.ms + overdue.ms,
            from: self.dark.from.into_iter().chain(overdue.from).min(),
        }
    }
}

fn state(namespace: &str, name: &str, scene: &Scene) -> State {
    // Nobody misses a Service that has been deleted.
    let service = scene.services.get(namespace, name);
    let Some(service) = service.filter(|service| service.spec().is_some()) else {
        return State::Served;
    };
    let mut best = None;
    for endpoint in service.ready_endpoints() {
        let Some(doom) = scene.doomed.get(&endpoint.node) else {
            return State::Served;
        };
        best = best.into_iter().chain([*doom]).min();
    }
    best.map_or(State::Dark, State::Doomed)
}
