//! Whether some nodes may go early by lastcall's own choice.

use super::cluster::{Cluster, Node};
use super::distribution::votes;
use super::finding::{Rule, Status};
use super::report::Report;
use super::scenario::Fate;
use crate::protocol::TurnWait;
use crate::text::clip;

/// The nodes of one turn, as the controller asks about them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TurnCheck {
    pub going: Vec<String>,
    /// The nodes that have a turn already. Their Nodes may not show it yet.
    pub away: Vec<String>,
    /// The nodes have drained, so their endpoints are gone and only the quorum is still at stake.
    pub drained: bool,
}

/// Why a turn may not go ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    pub wait: TurnWait,
    pub message: String,
}

impl TurnCheck {
    pub fn objection(&self, cluster: &Cluster) -> Option<Objection> {
        let is_going = |node: &Node| self.going.contains(&node.name);
        let report = |fate| {
            super::evaluate(cluster, |node| {
                if is_going(node) {
                    fate
                } else if self.away.contains(&node.name) {
                    Fate::Removed
                } else {
                    Fate::AsIs
                }
            })
        };
        let after = report(Fate::Drained);
        let mut going = cluster.nodes.iter().filter(|node| is_going(node));
        let votes = votes(&cluster.nodes);
        // A quorum that is lost already counts too, since its lost members may be draining and still vote.
        if going.any(votes)
            && let Some(quorum) = after
                .findings
                .iter()
                .find(|finding| finding.rule == Rule::Quorum && finding.status == Status::Fail)
        {
            return Some(Objection {
                wait: TurnWait::Quorum,
                message: format!("the control plane would have {}", quorum.message),
            });
        }
        if self.drained {
            return None;
        }
        let message = match &cluster.services {
            Ok(_) => emptied_zone(&report(Fate::Spared), &after)?,
            Err(why) => why.clone(),
        };
        Some(Objection {
            wait: TurnWait::ZoneEndpoints,
            message,
        })
    }
}

/// Describes a zone that has a Service's endpoint `before`, and none `after`.
fn emptied_zone(before: &Report, after: &Report) -> Option<String> {
    after.findings.iter().find_map(|finding| {
        let is_new = |zone: &&String| {
            let mut known = before.findings.iter();
            !known.any(|known| known.service == finding.service && known.zones.contains(zone))
        };
        let zone = finding.zones.iter().find(is_new)?;
        let service = finding.service.as_ref()?;
        let (namespace, name) = (&service.namespace, &service.name);
        Some(clip(
            &format!("zone {zone} would lose its last endpoint of {namespace}/{name}"),
            300,
        ))
    })
}
