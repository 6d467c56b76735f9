//! The controller's acks are true, its writes leave every pool a backend, and one replica leads.

use lastcall_core::balancer::Pool;
use lastcall_core::protocol::{Ack, AckResult};
use lastcall_core::time::Moment;

use crate::nodes::node_name;
use crate::world::World;

impl World {
    pub fn check_ack(&mut self, vm: usize, ack: &Ack) {
        self.count(match ack.result {
            AckResult::Down => "ack down",
            AckResult::Skipped => "ack skipped",
            AckResult::Failed => "ack failed",
            AckResult::Unknown => panic!("the controller wrote {ack:?}"),
        });
        if ack.result == AckResult::Down {
            // Another writer may have undone it since the controller read it back.
            let since = self.vms[vm].marked_since.get(&ack.id).copied();
            let down = self.backends(vm).all(|b| b.down || b.last_down >= since);
            let in_a_pool = self.backends(vm).next().is_some();
            assert!(down && in_a_pool, "[ack before the pools] vm {vm}: {ack:?}");
        }
    }

    /// Judges a write as it is sent. If a node's readiness has changed, the replica may believe
    /// either state.
    pub fn check_pool_write(
        &self,
        replica: usize,
        place: (usize, usize),
        read: &Pool,
        down: &[bool],
    ) {
        let readiness = &self.replicas[replica].process.as_ref().unwrap().readiness;
        let members = &self.balancers[place.0].pools[place.1].members;
        let may_be = |ready: bool, index: usize| {
            let seen = readiness.get(&node_name(members[index].vm));
            seen.map_or(!ready, |seen| seen.contains(&ready))
        };
        let all: Vec<_> = (0..members.len()).collect();
        let hosts = all
            .iter()
            .copied()
            .filter(|&i| self.service.contains(&members[i].vm));
        for group in [hosts.collect(), all.clone()] {
            let takes = group
                .iter()
                .any(|&i| down[i] && !read.entries[i].down && !may_be(false, i));
            let leaves = group.iter().any(|&i| !down[i] && may_be(true, i));
            assert!(leaves || !takes, "[last backend] of {group:?} in {place:?}");
        }
    }

    /// Judges the pools as a write takes effect.
    pub fn check_pools(&self) {
        for pool in self.balancers.iter().flat_map(|balancer| &balancer.pools) {
            let serves = pool.members.iter().any(|backend| !backend.down);
            assert!(
                serves || pool.members.is_empty(),
                "[last backend] all are Down at {}",
                self.now
            );
        }
    }

    pub fn check_leaders(&self) {
        let now = Moment(self.now);
        let processes = self.replicas.iter().flat_map(|replica| &replica.process);
        let leaders = processes.filter(|process| process.machine.is_leading(now));
        assert!(leaders.count() < 2, "[one leader] both lead at {now:?}");
    }

    /// Whether the VM is in a pool, and each of its pools has another backend that can stand in.
    pub(super) fn can_be_spared(&self, vm: usize) -> bool {
        let pools = self.balancers.iter().flat_map(|balancer| &balancer.pools);
        let mut own = pools
            .filter(|pool| pool.members.iter().any(|b| b.vm == vm))
            .peekable();
        let stands_in =
            |other| other != vm && (self.service.contains(&other) || !self.service.contains(&vm));
        own.peek().is_some() && own.all(|pool| pool.members.iter().any(|b| stands_in(b.vm)))
    }
}
