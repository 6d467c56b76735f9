//! What the release rule would decide for a node that has no notice yet, for the previews.

use std::collections::BTreeMap;

use super::case::Case;
use super::eligibility::Refusal;
use super::fleet::Fleet;
use super::release::{self, Need};
use crate::workloads::Cache;

/// Whether a pod's replacement would be started before the pod stops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Released(Need),
    /// The agent does not allow it, for this reason.
    NotOffered(&'static str),
    Refused(Refusal),
    /// The pod is evicted at once, and neither its workload nor a budget misses it.
    NotNeeded,
    /// The pod's Deployment could not be read.
    Unknown,
}

impl Verdict {
    pub fn is_released(&self) -> bool {
        matches!(self, Self::Released(_))
    }

    pub fn why(&self) -> String {
        match self {
            Self::Released(Need::Gap) => "its workload has no Ready pod on another node".into(),
            Self::Released(Need::Budget) => "its PodDisruptionBudget cannot spare it".into(),
            Self::Released(Need::Waits) => "it is not evicted at once".into(),
            Self::NotOffered(why) => (*why).into(),
            Self::Refused(refusal) => refusal.to_string(),
            Self::NotNeeded => "its workload can spare it, and it is evicted at once".into(),
            Self::Unknown => "its Deployment could not be read".into(),
        }
    }
}

/// The controller's verdict on each case that needs a replacement, by the pod's UID.
pub(crate) fn verdicts<'a>(
    cases: &[Case<'a>],
    fleet: &Fleet,
    quotas: &Cache,
    now: jiff::Timestamp,
) -> BTreeMap<&'a str, Verdict> {
    let judged = release::judge(cases, fleet, quotas, now).into_iter();
    judged
        .map(|(case, need, result)| {
            let verdict = result.map_or_else(Verdict::Refused, |()| Verdict::Released(need));
            (case.pod.uid.as_str(), verdict)
        })
        .collect()
}
