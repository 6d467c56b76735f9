//! Tells a pod with `lastcall/notify` why and when its node goes, and takes that back afterwards.

use super::case::Case;
use super::messages::{PodChange, PodWrite};
use crate::workloads::Notification;

pub fn write(case: &Case) -> Option<PodWrite> {
    let wanted = match case.notice {
        Some(notice) if case.offer.is_some_and(|offer| offer.notify) => Notification {
            reason: Some(notice.reason.to_string().into()),
            deadline: Some(format!("{:.0}", notice.deadline).into()),
        },
        Some(_) => return None,
        None => Notification::default(),
    };
    let is_needed = case.node.is_some() && case.pod.is_active() && case.pod.notification != wanted;
    is_needed.then(|| PodWrite::new(case.pod, PodChange::Notify(wanted)))
}
