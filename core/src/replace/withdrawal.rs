//! Which pods may leave their endpoints before SIGTERM. Never a last endpoint, never a pod that its
//! budget would refuse, and never a `Local` Service's pod before the ack.

use std::collections::BTreeMap;

use super::survey::{Case, Fleet};
use crate::time::Alarm;
use crate::workloads::Service;

/// The grants of one pass. A withdrawn pod is not Ready, and so spends its budget with no eviction.
#[derive(Default)]
pub struct Withdrawals<'a> {
    /// How many Ready pods have a grant, by their budget's namespace and name.
    spent: BTreeMap<(&'a str, &'a str), u32>,
}

impl<'a> Withdrawals<'a> {
    /// Pods that already have a grant must be asked about first, so that they keep it.
    pub fn grant(
        &mut self,
        case: &Case<'a>,
        has_grant: bool,
        fleet: &Fleet,
        alarm: &mut Alarm,
    ) -> bool {
        let is_wanted = case.pod.is_active() && case.offer.is_some_and(|offer| offer.withdraw);
        let mut services = case.services.iter();
        if !is_wanted
            || case.services.is_empty()
            || !services.all(|service| can_spare(service, case, fleet, alarm))
        {
            return false;
        }
        if !case.pod.is_ready() {
            return has_grant;
        }
        let namespace = case.pod.namespace.as_str();
        let budgets = || case.budgets.iter().map(|covering| covering.budget);
        let has_room = budgets().all(|budget| {
            let spent = self.spent.get(&(namespace, &budget.name));
            spent.copied().unwrap_or(0) < budget.allowed
        });
        for budget in budgets().filter(|_| has_room) {
            *self.spent.entry((namespace, &budget.name)).or_default() += 1;
        }
        has_room
    }
}

fn can_spare(service: &Service, case: &Case, fleet: &Fleet, alarm: &mut Alarm) -> bool {
    let acked = case.node.and_then(|node| node.ack.get());
    let is_acked = acked.zip(case.notice).is_some_and(|(a, n)| a.id == n.id);
    match service.spec() {
        // Such a Service keeps the pod as an endpoint, so it loses nothing.
        Some(spec) if spec.publishes_unready => true,
        Some(spec) if spec.is_local && !is_acked => false,
        _ => service
            .ready_endpoints()
            .any(|endpoint| fleet.can_count_on(endpoint, alarm)),
    }
}
