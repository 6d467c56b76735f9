//! What one pool should look like, given the Nodes and the time.

use std::collections::HashMap;
use std::net::IpAddr;

use jiff::Timestamp;

use super::member::{Member, Members};
use super::timing::Alarm;
use super::{Role, Services};
use crate::balancer::{AdminState, Entry, Group, Owner, Pool};
use crate::config::LoadBalancer;

pub struct World<'a> {
    pub members: &'a Members,
    pub services: &'a Services,
    pub settings: &'a LoadBalancer,
    pub role: Role,
    by_vm: HashMap<&'a str, &'a Member>,
    by_ip: HashMap<IpAddr, &'a Member>,
}

impl<'a> World<'a> {
    pub fn new(
        members: &'a Members,
        services: &'a Services,
        settings: &'a LoadBalancer,
        role: Role,
    ) -> Self {
        let (mut by_vm, mut by_ip) = (HashMap::new(), HashMap::new());
        // A dead VM's Node can linger while a new one has its address or its name.
        let claim = |holder: &mut &'a Member, member: &'a Member| {
            let rank = |m: &Member| (m.node.ready, !m.node.deleting, m.mark.is_none());
            if rank(member) > rank(holder) {
                *holder = member;
            }
        };
        for member in members.values().map(Box::as_ref) {
            if let Some(vm) = &member.vm {
                claim(by_vm.entry(vm.as_str()).or_insert(member), member);
            }
            for address in &member.node.addresses {
                claim(by_ip.entry(*address).or_insert(member), member);
            }
        }
        Self {
            members,
            services,
            settings,
            role,
            by_vm,
            by_ip,
        }
    }

    fn owner(&self, entry: &Entry) -> Option<&'a Member> {
        match &entry.owner {
            Some(Owner::Vm(vm)) => self.by_vm.get(&**vm).copied(),
            _ => self.by_ip.get(&entry.ip?).copied(),
        }
    }
}

#[derive(Default)]
pub struct Plan<'a> {
    pub changes: Vec<Change<'a>>,
    /// Whether any entry is one of the Nodes.
    pub is_ours: bool,
    /// The entries of marked nodes.
    pub marked: Vec<(&'a Member, Standing)>,
}

pub struct Change<'a> {
    pub index: usize,
    pub state: AdminState,
    pub member: &'a Member,
}

pub enum Standing {
    Down,
    GoingDown,
    /// With the reason.
    Spared(String),
}

struct Seat<'a> {
    member: Option<&'a Member>,
    is_down: bool,
    will_be_down: bool,
    spared_for: Option<String>,
}

impl Seat<'_> {
    fn is_marked(&self) -> bool {
        self.member.is_some_and(|member| member.mark.is_some())
    }

    /// In a cluster, an entry that is no Node is most likely left over from a deleted one.
    fn will_serve(&self, role: Role) -> bool {
        !self.will_be_down && (self.member).map_or(role == Role::Solo, |member| member.node.ready)
    }
}

/// `siblings` are the names of all pools of the same load balancer.
pub fn decide<'a>(
    world: &World<'a>,
    pool: &Pool,
    siblings: &[&str],
    alarm: &mut Alarm,
) -> Plan<'a> {
    let seat = |entry: &Entry| {
        let member = world.owner(entry);
        let will_be_down = match member {
            Some(member) if member.mark.is_some() => true,
            Some(member) if entry.down && member.may_return() => (member.healthy_since)
                .is_none_or(|since| !alarm.reached(since + world.settings.restore_after)),
            _ => entry.down,
        };
        Seat {
            member,
            is_down: entry.down,
            will_be_down,
            spared_for: None,
        }
    };
    let mut seats: Vec<_> = pool.entries.iter().map(seat).collect();
    if seats.iter().any(|s| s.will_be_down && s.member.is_some()) {
        guard_services(world, &pool.name, siblings, &mut seats);
        let all: Vec<_> = (0..seats.len()).collect();
        keep_one(world.role, &mut seats, &all, || {
            format!("pool {}", pool.name)
        });
    }

    let mut plan = Plan::default();
    for (index, seat) in seats.into_iter().enumerate() {
        let Some(member) = seat.member else { continue };
        plan.is_ours = true;
        if seat.will_be_down != seat.is_down {
            let state = match seat.will_be_down {
                true => AdminState::Down,
                false => AdminState::None,
            };
            plan.changes.push(Change {
                index,
                state,
                member,
            });
        }
        let standing = match seat.spared_for {
            _ if member.mark.is_none() => continue,
            Some(what) => Standing::Spared(format!("it is the last usable backend of {what}")),
            None if seat.is_down => Standing::Down,
            None => Standing::GoingDown,
        };
        plan.marked.push((member, standing));
    }
    plan
}

fn guard_services(world: &World, pool: &str, siblings: &[&str], seats: &mut [Seat]) {
    if world.services.is_empty() {
        return;
    }
    let mut by_node = HashMap::<&str, Vec<usize>>::new();
    for (index, seat) in seats.iter().enumerate() {
        if let Some(member) = seat.member {
            by_node.entry(&member.node.name).or_default().push(index);
        }
    }
    let is_private = world.services.keys().any(|name| is_pool_of(pool, name));
    for (name, nodes) in world.services {
        // A Service with a pool of its own uses no other, and shares that one with no one.
        let uses_pool = match is_private {
            true => is_pool_of(pool, name),
            false => !siblings.iter().any(|sibling| is_pool_of(sibling, name)),
        };
        if uses_pool {
            let hosts = nodes.iter().filter_map(|node| by_node.get(node.as_str()));
            let hosts: Vec<_> = hosts.flatten().copied().collect();
            keep_one(world.role, seats, &hosts, || format!("Service {name}"));
        }
    }
}

/// The cloud provider names a Service's own pools `namespace-name` and `namespace-name-ipv6`.
fn is_pool_of(pool: &str, service: &str) -> bool {
    let (namespace, name) = service.split_once('/').unwrap_or_default();
    let suffix =
        (pool.strip_prefix(namespace)).and_then(|p| p.strip_prefix('-')?.strip_prefix(name));
    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.eq_ignore_ascii_case("-ipv6"))
}

/// Sees to it that one of `group` goes on serving. With every backend down, Azure accepts nothing.
fn keep_one(role: Role, seats: &mut [Seat], group: &[usize], what: impl FnOnce() -> String) {
    let serves = |seats: &[Seat], marked: bool| {
        (group.iter()).any(|&i| seats[i].is_marked() == marked && seats[i].will_serve(role))
    };
    if serves(seats, false) {
        return;
    }
    // Nodes that are only waiting out `restoreAfter` are a better bet than one that is going away.
    for &index in group {
        seats[index].will_be_down &= !seats[index].member.is_some_and(Member::may_return);
    }
    if serves(seats, false) || serves(seats, true) {
        return;
    }
    let candidates = group.iter().filter_map(|&index| {
        let seat = &seats[index];
        let node = &seat
            .member
            .filter(|_| seat.will_be_down && !seat.is_down)?
            .node;
        let lasts_until = node.notice.get().map_or(Timestamp::MAX, |n| n.deadline);
        Some((node.ready, lasts_until, &node.name, index))
    });
    let Some((ready, .., index)) = candidates.max() else {
        return;
    };
    // NotReady can be the control plane's fault, so even such a node is better than none.
    if ready || group.iter().all(|&index| seats[index].will_be_down) {
        seats[index].will_be_down = false;
        seats[index].spared_for = Some(what());
    }
}

/// Whether the allow-list lets this pool be touched, or with `None` any pool of the load balancer.
pub fn allows(settings: &LoadBalancer, balancer: &str, pool: Option<&str>) -> bool {
    let allowed = |entry: &String| {
        let (its_balancer, its_pool) = entry.split_once('/').unwrap_or((balancer, entry));
        its_balancer.eq_ignore_ascii_case(balancer)
            && pool.is_none_or(|pool| pool.eq_ignore_ascii_case(its_pool))
    };
    settings.pools.is_empty() || settings.pools.iter().any(allowed)
}

/// Where the load balancers of a VM are looked for.
pub fn home_group(settings: &LoadBalancer, vm: Option<&str>) -> Option<Group> {
    let own = vm.and_then(Group::of);
    let subscription = (settings.subscription.as_deref()).or(own.as_ref().map(Group::subscription));
    let name = (settings.resource_group.as_deref()).or(own.as_ref().map(Group::name));
    Group::new(subscription?, name?)
}
