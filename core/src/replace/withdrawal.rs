//! Which pods may leave their endpoints before SIGTERM. Never a last endpoint, never a pod that its
//! budget would refuse, and never a `Local` Service's pod before the ack.

use std::collections::BTreeMap;

use super::case::Case;
use super::fleet::Fleet;
use crate::protocol::HoldReason;
use crate::workloads::Service;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    Given,
    Denied,
    /// Other pods' withdrawals take up the budget. Its status may not show that yet, so evicting this
    /// pod now could break it.
    Queued,
}

/// The grants of one pass. A withdrawn pod is not Ready, and so spends its budget with no eviction.
#[derive(Default)]
pub struct Withdrawals<'a> {
    /// The grants so far, by their budget's namespace and name.
    granted: BTreeMap<(&'a str, &'a str), Granted>,
}

#[derive(Clone, Copy, Default)]
struct Granted {
    still_ready: u32,
    all: u32,
    /// Only these give their place up again before the VM goes.
    to_be_stopped: u32,
}

impl<'a> Withdrawals<'a> {
    /// Pods that already have a grant must be asked about first, so that they keep it.
    pub fn grant(&mut self, case: &Case<'a>, has_grant: bool, fleet: &Fleet) -> Grant {
        let is_wanted = case.pod.is_active() && case.offer.is_some_and(|offer| offer.withdraw);
        let is_ready = case.pod.is_ready();
        let mut services = case.services.iter();
        if !is_wanted
            || !(is_ready || has_grant)
            || case.services.is_empty()
            || !services.all(|service| can_spare(service, case, fleet))
        {
            return Grant::Denied;
        }
        let namespace = case.pod.namespace.as_str();
        let budgets = || case.budgets.iter().map(|covering| covering.budget);
        for budget in budgets().filter(|_| is_ready) {
            let granted = self.granted.get(&(namespace, &budget.name));
            let granted = granted.copied().unwrap_or_default();
            // A budget's status lags behind its pods, so a new grant also counts those that are already out.
            let spent = if has_grant {
                granted.still_ready
            } else {
                granted.all
            };
            if spent >= budget.allowed {
                let is_behind = granted.to_be_stopped > 0 || is_queued(case);
                let takes_turns = is_behind && case.is_to_be_stopped();
                return if takes_turns {
                    Grant::Queued
                } else {
                    Grant::Denied
                };
            }
        }
        for budget in budgets() {
            let granted = self.granted.entry((namespace, &budget.name)).or_default();
            granted.still_ready += u32::from(is_ready);
            granted.all += 1;
            granted.to_be_stopped += u32::from(case.is_to_be_stopped());
        }
        Grant::Given
    }
}

/// A pod keeps its place until its grant. If it were let go when the pod ahead had gone, its eviction
/// and the next pod's withdrawal could both spend the one disruption that the budget then allows.
fn is_queued(case: &Case) -> bool {
    let hold = case.standing_advice().and_then(|advice| advice.hold);
    hold == Some(HoldReason::Budget) && !case.pod.is_released()
}

fn can_spare(service: &Service, case: &Case, fleet: &Fleet) -> bool {
    let acked = case.node.and_then(|node| node.ack.get());
    let is_acked = acked.zip(case.notice).is_some_and(|(a, n)| a.id == n.id);
    match service.spec() {
        // Such a Service keeps the pod as an endpoint, so it loses nothing.
        Some(spec) if spec.publishes_unready => true,
        Some(spec) if spec.is_local && !is_acked => false,
        // The other endpoint need not have settled, since a proxy that lags still reaches this pod.
        _ => service
            .ready_endpoints()
            .any(|endpoint| fleet.stays(endpoint)),
    }
}
