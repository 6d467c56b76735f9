//! What counts as proof that a node's VM is off. Fencing a VM that runs corrupts its data.
//!
//! A proof has three parts, in this order:
//!
//! 1. The node has missed a heartbeat.
//! 2. Asked after that, the cloud says that the very VM that ran this boot is off or deleted, and
//!    the answer cannot date from before the boot.
//! 3. Read again after that, the Lease still holds the same heartbeat, and the Node the same boot.
//!
//! Only this file can make a [`Proof`], and no write that takes anything from a node is made without one.

use std::time::Duration;

use jiff::Timestamp;

use super::heartbeat::{Heartbeat, LastHeartbeat};
use super::identity::known_vm;
use super::vm::{Power, Vm, VmReport};
use crate::protocol::{KnownVm, Node, VmEnd};
use crate::time::{Moment, Now};

/// A cloud's answer is taken to be no older than this. A VM that is new, or has just been started
/// again, can still be reported as missing or off.
pub const STALEST_REPLY: Duration = Duration::from_mins(5);
/// Anyone may start a VM that is off, so each part of a proof lapses long before a boot could end.
const CLOUD_WORD_LASTS: Duration = Duration::from_secs(10);
const LEASE_READ_LASTS: Duration = Duration::from_secs(5);

/// What the controller knows of a node when it judges.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub node: &'a Node,
    pub last: LastHeartbeat,
    /// When the node last showed life in any other way than its Lease.
    pub last_sign: Moment,
}

/// The first two parts of a proof.
#[derive(Clone, Debug)]
pub struct ReportedOff {
    vm: KnownVm,
    end: VmEnd,
    heartbeat: Heartbeat,
    asked: Moment,
}

#[derive(Clone, Debug)]
pub struct Proof {
    reported: ReportedOff,
    until: Moment,
    time: Timestamp,
}

impl ReportedOff {
    /// Judges the answer to a question that was sent at `asked`. An error says why it is no proof.
    pub fn judge(asked: Now, facts: Facts, report: &VmReport) -> Result<Self, String> {
        let known = known_vm(facts.node).ok_or("its VM was not seen running on this boot")?;
        let (end, changed) = match report {
            VmReport::Missing => (VmEnd::Deleted, None),
            VmReport::Found(vm) => (end_of(known, vm)?, vm.changed),
        };
        let age = Duration::try_from(asked.wall.duration_since(known.seen)).unwrap_or_default();
        let is_dated_later = changed > Some(known.seen) && changed > known.changed;
        if age < STALEST_REPLY && !is_dated_later {
            return Err(format!(
                "the cloud says that its VM is {end}, but the boot is so new that this may be an old answer"
            ));
        }
        let reported = Self {
            vm: known.clone(),
            end,
            heartbeat: facts.last.heartbeat,
            asked: asked.mono,
        };
        if !reported.is_current(asked.mono, facts) {
            return Err(format!(
                "the cloud says that its VM is {end}, but the node has not been silent for long enough"
            ));
        }
        Ok(reported)
    }

    /// Whether this is fresh, and nothing has been heard from the node since well before it.
    pub fn is_current(&self, now: Moment, facts: Facts) -> bool {
        now < self.asked + CLOUD_WORD_LASTS
            && known_vm(facts.node) == Some(&self.vm)
            && facts.last.heartbeat == self.heartbeat
            && facts.last.missed_at() <= self.asked
            && facts.last_sign < self.asked
    }

    /// Completes the proof with the Lease, as a request that was sent at `asked` found it.
    pub fn confirm(self, asked: Now, lease: Heartbeat) -> Option<Proof> {
        (lease == self.heartbeat).then(|| Proof {
            until: (self.asked + CLOUD_WORD_LASTS).min(asked.mono + LEASE_READ_LASTS),
            time: asked.wall,
            reported: self,
        })
    }
}

fn end_of(known: &KnownVm, vm: &Vm) -> Result<VmEnd, String> {
    // The answer may as well be about the VM's predecessor as about its successor.
    if !vm.id.eq_ignore_ascii_case(&known.id) {
        return Err("another VM has its providerID".into());
    }
    let end = match vm.power {
        Power::Stopped => VmEnd::Stopped,
        Power::Deallocated => VmEnd::Deallocated,
        power => return Err(format!("its VM is {power}")),
    };
    if vm.busy {
        return Err(format!("its VM is {end}, but an operation is running"));
    }
    if vm.changed.is_some() && vm.changed < known.changed {
        return Err("the cloud's answer is older than one that showed its VM running".into());
    }
    Ok(end)
}

impl Proof {
    pub fn is_current(&self, now: Moment, facts: Facts) -> bool {
        now < self.until && self.reported.is_current(now, facts)
    }

    /// The moment at which this proof lapses.
    pub fn until(&self) -> Moment {
        self.until
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn vm(&self) -> &KnownVm {
        &self.reported.vm
    }

    pub fn end(&self) -> VmEnd {
        self.reported.end
    }

    pub fn last_heartbeat(&self) -> Timestamp {
        self.reported.heartbeat.renewed
    }
}

#[cfg(test)]
mod tests;
