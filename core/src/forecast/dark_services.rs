//! Which Services a drain leaves with no ready endpoint: those that are served from this node alone,
//! unless one of their pods lasts until a replacement is Ready.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::index::{Index, Resident};
use super::refusals::RefusedEviction;
use crate::replace::Verdict;
use crate::report::{Report, Row};
use crate::text::span;

#[derive(Clone, Debug, PartialEq)]
pub struct DarkService {
    pub namespace: String,
    pub name: String,
    /// All of the Service's ready endpoints.
    pub pods: Vec<String>,
    pub cause: Cause,
}

/// Why a pod does not last until its replacement is Ready. The later variants come closer to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    NotReplacedFirst(String),
    /// The drain does not stop the pod, so it goes with the VM.
    LeftAlone,
    NoOtherNode,
    SlowStart {
        takes: Duration,
        waits: Duration,
    },
    /// A budget keeps the pod for this long, and another pod's replacement may be Ready by then.
    Race {
        waits: Duration,
    },
}

impl Cause {
    pub fn is_certain(&self) -> bool {
        !matches!(self, Self::Race { .. })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotReplacedFirst(why) => write!(f, "the pod is not replaced first, as {why}"),
            Self::LeftAlone => write!(f, "the pod is left alone, and goes with the VM"),
            Self::NoOtherNode => write!(f, "no other node is Ready and schedulable"),
            Self::SlowStart { takes, waits } => write!(
                f,
                "a replacement takes about {}, and the pod can wait {}",
                span(*takes),
                span(*waits)
            ),
            Self::Race { waits } => write!(
                f,
                "a budget keeps the last pod until +{} only, and a replacement may take longer",
                span(*waits)
            ),
        }
    }
}

/// What is foreseen for each of the node's pods.
pub struct Fates<'a> {
    pub report: &'a Report,
    pub replacements: &'a BTreeMap<String, Verdict>,
    pub refusals: &'a BTreeMap<String, RefusedEviction>,
}

/// The Services that have a ready endpoint among these pods.
pub fn served(residents: &[Resident]) -> Vec<(String, String)> {
    let specs = residents.iter().flat_map(Resident::serves);
    let names = specs.map(|spec| (spec.namespace.to_string(), spec.name.to_string()));
    BTreeSet::from_iter(names).into_iter().collect()
}

pub fn find<'a>(residents: &[Resident<'a>], fates: &Fates, index: &Index<'a>) -> Vec<DarkService> {
    let mut served_here_only = BTreeMap::<_, Vec<_>>::new();
    for resident in residents {
        let node = &resident.facts.pod.node;
        for spec in resident
            .serves()
            .filter(|it| !index.is_served_off(it, node))
        {
            let pods = served_here_only.entry((&spec.namespace, &spec.name));
            pods.or_default().push(resident);
        }
    }
    let rows = fates.report.pod_rows();
    let dark = served_here_only
        .into_iter()
        .filter_map(|((namespace, name), pods)| {
            let row = |pod: &Resident| rows.get(pod.name.as_str()).copied();
            let causes = pods.iter().map(|pod| cause(pod, row(pod), fates, index));
            Some(DarkService {
                cause: causes.collect::<Option<Vec<_>>>()?.into_iter().max()?,
                namespace: namespace.to_string(),
                name: name.to_string(),
                pods: pods.iter().map(|pod| pod.name.clone()).collect(),
            })
        });
    dark.collect()
}

/// There is no cause if the pod keeps its Services up, or if that cannot be told.
fn cause(resident: &Resident, row: Option<&Row>, fates: &Fates, index: &Index) -> Option<Cause> {
    let pod = &resident.facts.pod;
    let Some((row, verdict)) = row.zip(fates.replacements.get(&resident.name)) else {
        // A Freeze ends no pod that the drain leaves alone.
        let ends_the_vm = fates.report.notice.reason.ends_the_vm();
        return ends_the_vm.then_some(Cause::LeftAlone);
    };
    if row.stopped_after.is_none() && !fates.report.notice.reason.ends_the_vm() {
        return None;
    }
    let waits = row.stopped_after.unwrap_or(fates.report.usable);
    let takes = index.startup_of(pod);
    match (verdict, fates.refusals.get(&resident.name)) {
        (Verdict::Unknown, _) => None,
        _ if !index.has_node_other_than(&pod.node) => Some(Cause::NoOtherNode),
        (Verdict::Released(_), _) => (takes > waits).then_some(Cause::SlowStart { takes, waits }),
        (_, Some(refusal)) if refusal.relents_in_time => None,
        (_, Some(refusal)) if refusal.relents_after.is_some() => Some(Cause::Race { waits }),
        _ => Some(Cause::NotReplacedFirst(verdict.why())),
    }
}
