//! The simulated API server and ARM. They check the controller's promises at every write.

use super::world::{SimPool, Step, World, address, ms};
use crate::balancer::{
    AdminState, ArmError, ArmErrorKind, Entry, ListedBalancer, Pool, Provisioning,
};
use crate::controller::{Call, Patch, Patched, Reply, Ticket};
use crate::protocol::{Ack, AckResult, Node};

impl World {
    fn fault(&mut self, balancer: Option<&str>) -> Result<(), ArmError> {
        let kinds = [
            ArmErrorKind::Busy,
            ArmErrorKind::Unavailable,
            ArmErrorKind::Throttled(ms(1500)),
            ArmErrorKind::Refused,
            ArmErrorKind::NotFound,
        ];
        let by_chance = self
            .is_unlucky()
            .then(|| kinds[self.random.usize(..kinds.len())]);
        let kind = balancer
            .and_then(|name| self.balancers[name].fault)
            .or(by_chance);
        kind.map_or(Ok(()), |kind| Err(ArmError::new(kind, "simulated")))
    }

    pub fn patch(&mut self, name: &str, patch: Patch) -> Patched {
        let failed = Patched::Failed("simulated".into());
        let Some(node) = self.nodes.get(name).cloned().filter(|_| !self.is_unlucky()) else {
            return failed;
        };
        let written = match patch {
            Patch::Edit(edit) if edit.resource_version != node.resource_version => {
                return Patched::Conflict(node);
            }
            Patch::Edit(edit) => self.change(name, |node| edit.apply(node)),
            Patch::Ack { ack, .. } => {
                ack.iter().for_each(|ack| self.check_ack(&node, ack));
                self.change(name, |node| node.ack = ack.into())
            }
        };
        written
            .filter(|_| !self.is_unlucky())
            .map_or(failed, Patched::Written)
    }

    fn check_ack(&self, node: &Node, ack: &Ack) {
        let n = node.name[1..].parse().unwrap();
        let is_down = |pool: &SimPool| !pool.members.contains(&n) || pool.down.contains(&n);
        let is_true = ack.result != AckResult::Down || self.pools().all(is_down);
        assert!(is_true, "a false ack for {} at {:?}", node.name, self.now);
    }

    pub fn call(&mut self, life: u32, ticket: Ticket, call: Call) -> Option<Reply> {
        self.calls += 1;
        Some(match call {
            Call::List(_) => Reply::Listed(self.fault(None).map(|()| self.list())),
            Call::Read { balancer, .. } => Reply::Read(
                self.fault(Some(&balancer.name))
                    .map(|()| self.read(&balancer.name)),
            ),
            Call::Write {
                balancer,
                pool,
                changes,
            } => {
                let accepted = self
                    .fault(Some(&balancer.name))
                    .and_then(|()| self.write(&balancer.name, &pool, &changes));
                if accepted.is_err() {
                    return Some(Reply::Written(accepted));
                }
                self.after(
                    self.write_time,
                    Step::Finish(life, ticket, balancer.name, pool.name.clone()),
                );
                // The operation cannot be followed.
                return self.is_unlucky().then_some(Reply::Written(Ok(())));
            }
        })
    }

    fn list(&self) -> Vec<ListedBalancer> {
        let listed = self.balancers.iter().filter(|(_, b)| !b.unlisted);
        listed
            .map(|(name, _)| ListedBalancer::named(name))
            .collect()
    }

    fn read(&self, balancer: &str) -> Vec<Pool> {
        let balancer = &self.balancers[balancer];
        let read = |(name, pool): (&String, &SimPool)| {
            let entry = |n: &usize| Entry {
                ip: Some(address(*n)),
                down: pool.shown.contains(n),
                ..Entry::default()
            };
            Pool {
                name: name.clone(),
                etag: balancer.version.to_string(),
                provisioning: pool.provisioning,
                has_rules: true,
                entries: pool.members.iter().map(entry).collect(),
                ..Pool::default()
            }
        };
        balancer.pools.iter().map(read).collect()
    }

    fn write(
        &mut self,
        balancer: &str,
        read: &Pool,
        changes: &[(usize, AdminState)],
    ) -> Result<(), ArmError> {
        let balancer = self.balancers.get_mut(balancer).unwrap();
        let pool = balancer.pools.get_mut(&read.name).unwrap();
        pool.writes += 1;
        if balancer.busy || read.etag != balancer.version.to_string() {
            return Err(ArmError::new(ArmErrorKind::Busy, "another operation"));
        }
        for &(index, state) in changes {
            let n = pool.members[index];
            if state == AdminState::Down {
                pool.shown.insert(n);
            } else {
                let holds = |node: &&Node| node.addresses.contains(&address(n));
                let holder = self
                    .nodes
                    .values()
                    .filter(holds)
                    .max_by_key(|node| node.ready);
                let ack = holder.and_then(|node| node.ack.get());
                assert!(
                    ack.is_none_or(|ack| ack.result != AckResult::Down),
                    "n{n} was restored while its ack said down"
                );
                pool.shown.remove(&n);
            }
        }
        assert!(
            pool.shown.len() < pool.members.len(),
            "a pool lost its last backend"
        );
        pool.provisioning = Provisioning::Updating;
        balancer.busy = true;
        balancer.version += 1;
        Ok(())
    }

    pub fn finish(&mut self, balancer: &str, pool: &str) -> Result<(), ArmError> {
        let ending = self.is_unlucky().then(|| self.random.bool());
        let balancer = self.balancers.get_mut(balancer).unwrap();
        balancer.busy = false;
        balancer.version += 1;
        let pool = balancer.pools.get_mut(pool).unwrap();
        pool.provisioning = Provisioning::Succeeded;
        match ending {
            None => pool.down = pool.shown.clone(),
            Some(true) => pool.shown = pool.down.clone(),
            Some(false) => pool.provisioning = Provisioning::Failed,
        }
        let fault = |canceled| {
            ArmError::new(
                if canceled {
                    ArmErrorKind::Busy
                } else {
                    ArmErrorKind::Unavailable
                },
                "simulated",
            )
        };
        ending.map(fault).map_or(Ok(()), Err)
    }
}
