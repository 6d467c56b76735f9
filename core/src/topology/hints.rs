//! Predicts whether Kubernetes gives a Service topology hints. The rule is that of the
//! EndpointSlice controller's topologycache.go.

use std::collections::BTreeMap;
use std::fmt;

use super::cluster::Node;
use super::wording::{count, some_of};

/// No endpoint may get more than this much above its even share.
pub(super) const OVERLOAD: f64 = 0.2;

/// The CPU that Kubernetes counts: that of Ready nodes outside the control plane, cordoned or not.
#[derive(Clone)]
pub(super) struct Capacity<'a> {
    zones: BTreeMap<&'a str, u64>,
    /// A counted node that lacks a zone or CPU. One is enough to end all hints.
    unreadable: Option<&'a Node>,
}

/// Why Kubernetes gives a Service no hints.
pub(super) enum NoHints<'a> {
    NodeUnreadable(&'a Node),
    TooFewZones,
    TooFewEndpoints {
        endpoints: usize,
        zones: usize,
    },
    Overloaded {
        endpoints: usize,
        needs: Vec<Need<'a>>,
    },
    EndpointWithoutZone,
    ForeignSlices,
}

/// One zone's claim on a Service's endpoints.
pub(super) struct Need<'a> {
    pub zone: &'a str,
    /// The zone's share of the counted CPU.
    pub share: f64,
    /// The fewest endpoints that keep the zone within the overload.
    pub endpoints: usize,
}

fn is_counted(node: &Node) -> bool {
    node.ready && !node.control_plane
}

impl<'a> Capacity<'a> {
    pub fn of(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut zones = BTreeMap::<_, u64>::new();
        let mut unreadable = None;
        for node in nodes.filter(|node| is_counted(node)) {
            match node.zone.as_deref() {
                Some(zone) if node.cpu_millis > 0 => {
                    let cpu = zones.entry(zone).or_default();
                    *cpu = cpu.saturating_add(node.cpu_millis);
                }
                _ => unreadable = unreadable.or(Some(node)),
            }
        }
        Self { zones, unreadable }
    }

    /// The capacity after the loss of `node`, which must be one of those that were counted.
    pub fn without(&self, node: &Node) -> Self {
        let mut rest = self.clone();
        let zone = node.zone.as_deref().filter(|_| is_counted(node));
        if let Some(cpu) = zone.and_then(|zone| rest.zones.get_mut(zone)) {
            *cpu = cpu.saturating_sub(node.cpu_millis);
        }
        rest.zones.retain(|_, cpu| *cpu > 0);
        rest
    }

    /// Divides a Service's ready endpoints among the zones, or says why it gets no hints.
    pub fn needs(&self, endpoints: usize) -> Result<Vec<Need<'a>>, NoHints<'a>> {
        let zones = self.zones.len();
        match self.unreadable {
            Some(node) => return Err(NoHints::NodeUnreadable(node)),
            None if zones < 2 => return Err(NoHints::TooFewZones),
            None if endpoints < zones => return Err(NoHints::TooFewEndpoints { endpoints, zones }),
            None => {}
        }
        let total: f64 = self.zones.values().map(|cpu| *cpu as f64).sum();
        let need = |(zone, cpu): (&&'a str, &u64)| {
            let share = *cpu as f64 / total;
            // The order of operations is Kubernetes' own, since rounding decides the edge cases.
            let least = share * endpoints as f64 * (1.0 / (1.0 + OVERLOAD));
            Need {
                zone,
                share,
                endpoints: least.ceil() as usize,
            }
        };
        let needs: Vec<_> = self.zones.iter().map(need).collect();
        if needs.iter().map(|need| need.endpoints).sum::<usize>() > endpoints {
            return Err(NoHints::Overloaded { endpoints, needs });
        }
        Ok(needs)
    }
}

impl fmt::Display for NoHints<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeUnreadable(node) => match node.zone {
                None => write!(f, "node {} has no zone label", node.name),
                Some(_) => write!(f, "node {} has no allocatable CPU", node.name),
            },
            Self::TooFewZones => f.write_str("fewer than two zones have a Ready worker"),
            Self::TooFewEndpoints { endpoints, zones } => {
                write!(
                    f,
                    "{} for {zones} zones",
                    count(*endpoints, "ready endpoint")
                )
            }
            Self::Overloaded { endpoints, needs } => {
                let sum: usize = needs.iter().map(|need| need.endpoints).sum();
                let each = |need: &Need| format!("{} for {}", need.endpoints, need.zone);
                let each = some_of(&needs.iter().map(each).collect::<Vec<_>>());
                write!(
                    f,
                    "{endpoints} ready endpoints, where the zones' CPU shares need {sum} ({each})"
                )
            }
            Self::EndpointWithoutZone => f.write_str("an endpoint has no zone"),
            Self::ForeignSlices => {
                f.write_str("the EndpointSlice controller does not write its endpoints")
            }
        }
    }
}
