//! Finds the load balancers of one resource group, and keeps the list current.

use std::collections::BTreeMap;
use std::time::Duration;

use super::arm_error::ArmError;
use super::calls::{Call, ListedBalancer, Output, Reply};
use super::ids::{BalancerId, Group, Scope};
use super::load_balancer::LoadBalancer;
use super::pass::Pass;
use super::retry::Retry;
use super::scope::allows;
use crate::config;
use crate::reconciler::Ticket;
use crate::time::Moment;

/// A wave of marks shares its lists.
const LIST_GAP: Duration = Duration::from_millis(500);

pub struct ResourceGroup {
    id: Group,
    /// The load balancers, by lower-case name.
    balancers: BTreeMap<String, LoadBalancer>,
    listed: Option<Listed>,
    in_flight: Option<Ticket>,
    retry: Retry,
}

/// The last list that succeeded.
#[derive(Clone, Copy)]
struct Listed {
    ticket: Ticket,
    at: Moment,
}

impl ResourceGroup {
    pub fn new(id: Group) -> Self {
        Self {
            id,
            balancers: BTreeMap::new(),
            listed: None,
            in_flight: None,
            retry: Retry::default(),
        }
    }

    /// Whether the group or one of its load balancers has this request in flight.
    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.in_flight == Some(ticket) || self.balancers.values().any(|b| b.awaits(ticket))
    }

    pub fn hurry(&mut self) {
        self.retry.hurry();
        self.balancers.values_mut().for_each(LoadBalancer::hurry);
    }

    pub fn refusals(&self) -> usize {
        let of_balancers: usize = self.balancers.values().map(LoadBalancer::refusals).sum();
        of_balancers + usize::from(self.retry.was_refused())
    }

    /// Where the identity needs rights: on the group, and on the networks of its IP-based pools.
    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.balancers
            .values()
            .flat_map(LoadBalancer::pools)
            .filter_map(|pool| pool.virtual_network.clone())
            .map(Scope::VirtualNetwork)
            .chain([Scope::Group(self.id.clone())])
    }

    pub fn receive(
        &mut self,
        now: Moment,
        ticket: Ticket,
        reply: Reply,
        settings: &config::LoadBalancer,
        out: &mut Vec<Output>,
    ) {
        let balancer = self.balancers.values_mut().find(|b| b.awaits(ticket));
        match (reply, balancer) {
            (Reply::Read(result), Some(balancer)) => balancer.read(now, result, settings, out),
            (Reply::Written(result), Some(balancer)) => balancer.written(now, result, out),
            (Reply::Listed(result), None) => {
                self.in_flight = None;
                match result {
                    Ok(list) => {
                        self.adopt(list, settings);
                        self.listed = Some(Listed { ticket, at: now });
                        self.retry = Retry::default();
                    }
                    Err(error) => self.list_failed(now, ticket, error, out),
                }
            }
            _ => {}
        }
    }

    fn list_failed(&mut self, now: Moment, ticket: Ticket, error: ArmError, out: &mut Vec<Output>) {
        if self.retry.fail(now, ticket, &error) {
            let message = format!("cannot list the load balancers of {}: {error}", self.id);
            out.push(Output::problem(message));
        }
    }

    fn adopt(&mut self, list: Vec<ListedBalancer>, settings: &config::LoadBalancer) {
        let mut old = std::mem::take(&mut self.balancers);
        for listed in list
            .into_iter()
            .filter(|listed| allows(settings, &listed.name, None))
        {
            let key = listed.name.to_lowercase();
            let id = BalancerId {
                group: self.id.clone(),
                name: listed.name,
            };
            let mut balancer = old.remove(&key).unwrap_or_else(|| LoadBalancer::new(id));
            balancer.set_rules_without_probe(listed.rules_without_probe);
            self.balancers.entry(key).or_insert(balancer);
        }
        // A list can lag, so a load balancer is dropped only once it cannot be read either.
        self.balancers.extend(
            old.into_iter()
                .filter(|(_, balancer)| balancer.is_readable()),
        );
    }

    pub fn reconcile(&mut self, pass: &mut Pass) {
        for evidence in pass.evidence.values_mut() {
            match self.listed {
                Some(listed) if listed.ticket > evidence.after => {}
                // A group that cannot be listed fails its own nodes, and no others.
                None if evidence.member.group == Some(&self.id) => {
                    evidence.wait_for(&self.retry, &self.id)
                }
                _ => evidence.wait_briefly_for(&self.retry, pass.alarm),
            }
        }
        let has_doubt = self.balancers.values().any(LoadBalancer::may_be_deleted);
        let due = match self.listed {
            Some(listed) if has_doubt || (pass.leading && listed.ticket < pass.latest_mark) => {
                listed.at + LIST_GAP
            }
            Some(listed) => listed.at + pass.cluster.role.idle_list(),
            None => Moment(0),
        };
        if self.in_flight.is_none() && pass.alarm.reached(due.max(self.retry.until())) {
            self.in_flight = Some(pass.call(Call::List(self.id.clone())));
        }
        for balancer in self.balancers.values_mut() {
            balancer.reconcile(pass);
        }
    }
}
