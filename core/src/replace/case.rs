//! What the rules know of one pod on a draining node.

use std::rc::Rc;

use jiff::Timestamp;

use super::fleet::Fleet;
use crate::protocol::{Node, Notice, PodAdvice, PodOffer};
use crate::time::Alarm;
use crate::workloads::{Budget, Known, Service, Workload, WorkloadPod};

/// One pod that an agent has offered, or that lastcall has changed.
pub struct Case<'a> {
    pub pod: &'a WorkloadPod,
    /// There is no Node once it has been deleted.
    pub node: Option<&'a Node>,
    pub notice: Option<&'a Notice>,
    pub offer: Option<PodOffer>,
    pub workload: Option<&'a Workload>,
    /// Every pod of the workload, on any node.
    pub siblings: Rc<[&'a WorkloadPod]>,
    pub services: Vec<&'a Service>,
    pub budgets: Vec<Rc<CoveringBudget<'a>>>,
    pub knowledge: Known<()>,
}

/// A budget that covers a pod of the survey.
pub struct CoveringBudget<'a> {
    pub budget: &'a Budget,
    /// Every pod that the budget covers, on any node.
    pub pods: Vec<&'a WorkloadPod>,
}

impl<'a> Case<'a> {
    /// The case of a pod that needs one, with none of its surroundings yet.
    pub(super) fn of(pod: &'a WorkloadPod, node: Option<&'a Node>) -> Option<Self> {
        let notice = node.and_then(|node| node.notice.get());
        let offer = notice.and_then(|notice| notice.pods.as_ref()?.get(pod.uid.as_str()).copied());
        let was_changed = pod.is_released() || pod.notification != Default::default();
        // A pod that has been evicted is still surveyed. That keeps its workload's watches open.
        let is_being_stopped = notice.is_some() && !pod.is_active();
        let is_needed = offer.is_some() || is_being_stopped || was_changed && pod.is_active();
        is_needed.then(|| Self {
            pod,
            node,
            notice,
            offer,
            workload: None,
            siblings: Rc::default(),
            services: Vec::new(),
            budgets: Vec::new(),
            knowledge: Known::Yes(()),
        })
    }

    pub fn is_complete(&self) -> bool {
        self.knowledge == Known::Yes(())
    }

    /// Whether the agent means to stop the pod, and has not done so yet.
    pub fn is_to_be_stopped(&self) -> bool {
        self.pod.is_active() && self.offer.is_some_and(|offer| !offer.stays)
    }

    pub fn allows_replacement(&self) -> bool {
        self.is_to_be_stopped() && self.offer.is_some_and(|offer| offer.replace)
    }

    /// By when the pod should have been let go, if its agent says that there is time.
    pub fn pace_until(&self) -> Option<Timestamp> {
        self.notice?.pace_until
    }

    /// What the Node says of the pod now, if its notice has had an answer.
    pub fn standing_advice(&self) -> Option<PodAdvice> {
        let holds = self.node?.holds.get()?;
        let advice = holds
            .pods
            .get(self.pod.uid.as_str())
            .copied()
            .unwrap_or_default();
        (self.notice?.id == holds.id).then_some(advice)
    }

    /// Whether another pod is Ready off the draining nodes, and gets the traffic of this pod's Services.
    pub fn can_take_over(&self, other: &WorkloadPod, fleet: &Fleet, alarm: &mut Alarm) -> bool {
        if !other.is_ready() || fleet.is_leaving(other) {
            return false;
        }
        let id = other.uid.fingerprint();
        let mut shared = self.services.iter().filter(|service| {
            service.has_slices() && service.spec().is_some_and(|s| s.selects(&other.labels))
        });
        shared.all(|service| {
            let endpoint = service.ready_endpoints().find(|e| e.pod == id);
            endpoint.is_some_and(|endpoint| fleet.can_count_on(endpoint, alarm))
        })
    }
}

/// Unwraps what is known, and notes what is not.
pub(super) fn require<T: Default>(knowledge: &mut Known<()>, known: Known<T>) -> T {
    match known {
        Known::Yes(value) => return value,
        Known::NotYet if *knowledge == Known::Forbidden => {}
        Known::NotYet => *knowledge = Known::NotYet,
        Known::Forbidden => *knowledge = Known::Forbidden,
    }
    T::default()
}
