//! The controller's side of turns: which nodes may go early, and why the others wait.
//!
//! Each pass starts from the Nodes' annotations, so a new leader carries on where the last one stopped.
//! Events with a deadline are in `queue`, and advisories in `advisories`.

mod advisories;
mod checks;
mod queue;
mod seat;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use self::checks::Checks;
use self::seat::Seat;
use crate::config::TurnSettings;
use crate::protocol::{Edit, Node, Stored, Turn};
use crate::time::{Moment, Now};
use crate::topology::{Objection, TurnCheck};

/// A pass reads every Node, so a storm of updates shares one.
const BETWEEN_PASSES: Duration = Duration::from_millis(200);
/// Windows and timeouts are on the wall clock, which is looked at this often while any node waits.
const CLOCK_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub enum Input {
    Settings(TurnSettings),
    /// The answer to a [`TurnCheck`].
    Checked(TurnCheck, Option<Objection>),
}

/// What a pass leaves to do.
#[derive(Debug, Default)]
pub struct Pass {
    /// The names of the Nodes for which [`Turns::edit`] has something new.
    pub to_write: Vec<String>,
    pub check: Option<TurnCheck>,
}

#[derive(Default)]
pub struct Turns {
    settings: TurnSettings,
    /// The decisions that are not on their Nodes yet, by the Node's UID.
    unwritten: BTreeMap<String, Decision>,
    checks: Checks,
    due: Option<Moment>,
    rests_until: Moment,
}

struct Decision {
    /// What the Node had. If it has anything else, another leader's write came first and stands.
    replaces: Stored<Turn>,
    turn: Option<Turn>,
}

impl Turns {
    pub fn handle(&mut self, now: Moment, input: Input) {
        match input {
            Input::Settings(settings) => self.settings = settings,
            Input::Checked(check, objection) => self.checks.on_answer(now, &check, objection),
        }
        self.request_pass(now);
    }

    /// Notes a Node that has changed or gone.
    pub fn on_node(&mut self, now: Moment, node: &Node) {
        if takes_part(node) {
            self.request_pass(now);
        }
    }

    pub fn start_leading(&mut self, now: Moment) {
        self.unwritten.clear();
        self.checks = Checks::default();
        self.request_pass(now);
    }

    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    pub fn reconcile(&mut self, now: Now, nodes: &[&Node]) -> Pass {
        let involved = nodes.iter().filter(|node| takes_part(node));
        let seat = |node: &&'_ Node| match self.decision_for(node) {
            Some(decision) => decision.turn.clone(),
            None => node.turn.get().cloned(),
        };
        let mut seats: Vec<_> = involved
            .map(|node| Seat::new(node, seat(node), now.wall))
            .collect();
        advisories::share_out(&mut seats, nodes, &self.settings);
        let max_nodes = self.settings.max_nodes.of(nodes.len());
        self.checks.begin_pass(now.mono);
        queue::advance(
            &mut seats,
            max_nodes,
            self.settings.timeout,
            &mut self.checks,
        );

        self.rests_until = now.mono + BETWEEN_PASSES;
        let is_idle = seats
            .iter()
            .all(|seat| seat.turn.is_none() && seat.request().is_none());
        self.due = (!is_idle).then(|| now.mono + CLOCK_CHECK);
        let mut pass = Pass {
            check: self.checks.take_question(),
            ..Pass::default()
        };
        self.unwritten.clear();
        for Seat { node, turn, .. } in seats {
            if node.turn != turn.clone().into() {
                let replaces = node.turn.clone();
                self.unwritten
                    .insert(node.uid.clone(), Decision { replaces, turn });
                pass.to_write.push(node.name.clone());
            }
        }
        pass
    }

    /// The write that this Node is waiting for, if any.
    pub fn edit(&self, node: &Node) -> Option<Edit> {
        Some(Edit {
            turn: Some(self.decision_for(node)?.turn.clone()),
            ..Edit::of(node)
        })
    }

    fn decision_for(&self, node: &Node) -> Option<&Decision> {
        let decision = self.unwritten.get(&node.uid);
        decision.filter(|decision| decision.replaces == node.turn)
    }

    fn request_pass(&mut self, now: Moment) {
        self.due = Some(now.max(self.rests_until));
    }
}

fn takes_part(node: &Node) -> bool {
    let mut events = node.events.get().into_iter().flat_map(|list| &list.events);
    !node.turn.is_absent() || events.any(|event| event.wants_turn)
}
