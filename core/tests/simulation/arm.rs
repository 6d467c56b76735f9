//! ARM's load balancers. All pools of one share an ETag, and an accepted PUT is not yet in force.

use std::time::Duration;

use fastrand::Rng;
use lastcall_core::balancer::{
    AdminState, ArmError, ArmErrorKind, Entry, ListedBalancer, Pool, Provisioning,
};
use lastcall_core::controller::{Call, Input, Reply, Ticket};

use crate::network::Link;
use crate::nodes::address;
use crate::world::{World, trace};

#[derive(Default)]
pub struct Balancer {
    pub pools: Vec<Backends>,
    etag: u64,
    pub fault: Option<(ArmErrorKind, u64)>,
}

pub struct Backends {
    pub members: Vec<Backend>,
    state: Provisioning,
}

pub struct Backend {
    pub vm: usize,
    /// A read shows the backend as `Down`.
    pub shown_down: bool,
    /// The backend really gets no new traffic.
    pub down: bool,
    /// When the backend was last really `Down`, as of the last operation.
    pub last_down: Option<u64>,
}

impl Balancer {
    pub fn any(vms: usize, rng: &mut Rng) -> Vec<Self> {
        let backend = |vm| Backend {
            vm,
            shown_down: false,
            down: false,
            last_down: None,
        };
        let layout: &[usize] = [&[1][..], &[1], &[2], &[1, 1]][rng.usize(..4)];
        let mut pool = |_| Backends {
            members: (0..vms).filter(|_| rng.u8(..8) > 0).map(backend).collect(),
            state: Provisioning::Succeeded,
        };
        let balancer = |&pools| Self {
            pools: (0..pools).map(&mut pool).collect(),
            ..Self::default()
        };
        layout.iter().map(balancer).collect()
    }

    fn read(&self) -> Vec<Pool> {
        let entry = |backend: &Backend| Entry {
            ip: Some(address(backend.vm)),
            down: backend.shown_down,
            ..Entry::default()
        };
        let pool = |(index, pool): (usize, &Backends)| Pool {
            name: index.to_string(),
            etag: self.etag.to_string(),
            provisioning: pool.state,
            has_rules: true,
            entries: pool.members.iter().map(entry).collect(),
            ..Pool::default()
        };
        self.pools.iter().enumerate().map(pool).collect()
    }
}

impl World {
    pub fn backends(&self, vm: usize) -> impl Iterator<Item = &Backend> {
        let pools = self.balancers.iter().flat_map(|balancer| &balancer.pools);
        pools
            .flat_map(|pool| &pool.members)
            .filter(move |backend| backend.vm == vm)
    }

    pub fn call_arm(&mut self, replica: usize, epoch: u64, ticket: Ticket, call: Call) {
        let tell =
            move |w: &mut Self, reply| w.tell_replica(replica, epoch, Input::Azure(ticket, reply));
        fn or_lost<T>(reply: Option<Result<T, ArmError>>) -> Result<T, ArmError> {
            reply.unwrap_or_else(|| Err(ArmError::new(ArmErrorKind::Unavailable, "timed out")))
        }
        match call {
            Call::List(_) => {
                let list =
                    |w: &mut Self| Ok((0..w.balancers.len()).map(ListedBalancer::named).collect());
                let reply = move |w: &mut Self, names| tell(w, Reply::Listed(or_lost(names)));
                self.request(Link::default(), list, reply);
            }
            Call::Read { balancer, .. } => {
                let index: usize = balancer.name.parse().unwrap();
                let read = move |w: &mut Self| w.admit(index).map(|()| w.balancers[index].read());
                let reply = move |w: &mut Self, pools| tell(w, Reply::Read(or_lost(pools)));
                self.request(Link::default(), read, reply);
            }
            Call::Write {
                balancer,
                pool,
                changes,
            } => {
                let place = (balancer.name.parse().unwrap(), pool.name.parse().unwrap());
                let mut wanted: Vec<_> = pool.entries.iter().map(|entry| entry.down).collect();
                for (index, state) in changes {
                    wanted[index] = state == AdminState::Down;
                }
                self.check_pool_write(replica, place, &pool, &wanted);
                let put = move |world: &mut Self| {
                    world.admit(place.0)?;
                    let balancer = &world.balancers[place.0];
                    let busy = balancer
                        .pools
                        .iter()
                        .any(|p| p.state == Provisioning::Updating);
                    if busy || balancer.etag.to_string() != pool.etag {
                        return Err(ArmError::new(
                            ArmErrorKind::Busy,
                            "another operation, or a stale ETag",
                        ));
                    }
                    world.count("pool written");
                    Ok(world.put(place, &wanted))
                };
                // The client follows the operation to its end, if it may read it.
                self.request(Link::default(), put, move |world, reply| {
                    let (end, result) = or_lost(reply).unwrap_or_else(|fault| (0, Err(fault)));
                    let (end, result) = if world.unlucky() && end > 0 {
                        (0, Ok(()))
                    } else {
                        (end, result)
                    };
                    world.at(end, move |world| tell(world, Reply::Written(result)));
                });
            }
        }
    }

    fn admit(&self, balancer: usize) -> Result<(), ArmError> {
        match self.balancers[balancer].fault {
            Some((ArmErrorKind::Throttled(_), until)) if self.now < until => {
                let wait = Duration::from_millis(until - self.now);
                Err(ArmError::new(ArmErrorKind::Throttled(wait), "throttled"))
            }
            Some((kind, until)) if self.now < until => Err(ArmError::new(kind, "an outage")),
            _ => Ok(()),
        }
    }

    /// Starts an operation, and returns its end and its result. A later operation supersedes it.
    fn put(&mut self, (index, pool): (usize, usize), down: &[bool]) -> (u64, Result<(), ArmError>) {
        trace!(self, "arm accepts {down:?} for {index}/{pool}");
        let fails = self.unlucky();
        let end = self.now + self.rng.u64(50..2500);
        let balancer = &mut self.balancers[index];
        balancer.etag += 1;
        let etag = balancer.etag;
        let backends = &mut balancer.pools[pool];
        backends.state = Provisioning::Updating;
        for (member, down) in backends.members.iter_mut().zip(down) {
            member.shown_down = *down;
        }
        self.at(end, move |world| {
            let balancer = &mut world.balancers[index];
            if balancer.etag != etag {
                return;
            }
            balancer.etag += 1;
            for backends in balancer
                .pools
                .iter_mut()
                .filter(|p| p.state == Provisioning::Updating)
            {
                backends.state = if fails {
                    Provisioning::Failed
                } else {
                    Provisioning::Succeeded
                };
                for member in backends.members.iter_mut().filter(|_| !fails) {
                    if std::mem::replace(&mut member.down, member.shown_down) {
                        member.last_down = Some(world.now);
                    }
                }
            }
            trace!(world, "arm ends the operation on {index}, failed: {fails}");
            world.check_pools();
        });
        let failure =
            fails.then(|| ArmError::new(ArmErrorKind::Unavailable, "the operation failed"));
        (end, failure.map_or(Ok(()), Err))
    }

    /// The cloud provider writes a pool from its cache, with no `If-Match`.
    pub fn overwrite_pool(&mut self) {
        let index = self.rng.usize(..self.balancers.len());
        let pool = self.rng.usize(..self.balancers[index].pools.len());
        // The cloud provider would retry an operation that failed, so this one does not fail.
        let loss = std::mem::take(&mut self.loss);
        let _ = self.put((index, pool), &[false; 3]);
        self.loss = loss;
    }
}
