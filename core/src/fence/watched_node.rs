//! Applies the rules to one node, which has one request in flight at a time.

use std::time::Duration;

use jiff::Timestamp;

use super::fence_limit::{FENCES_A_MINUTE, FenceLimit};
use super::heartbeat::{Heartbeat, LastHeartbeat};
use super::identity::{self, known_vm};
use super::lift::{has_returned, lift};
use super::messages::{Call, Observation, Reply};
use super::pods::Removal;
use super::proof::{Facts, Proof, ReportedOff};
use super::read_limit::ReadLimit;
use super::recovery::Recovery;
use super::steps::{self, Step, standing_fence};
use super::suspicion::Suspicion;
use super::vm::{Power, ReadError, VmReport};
use crate::protocol::{Edit, KnownVm, Node};
use crate::reconciler::{Backoff, Ticket};
use crate::time::{Alarm, Moment, Now};

const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// One heartbeat may have been on its way when the VM went. A second shows that the cloud was wrong.
const BEATS_THAT_REFUTE: u8 = 2;

pub struct WatchedNode {
    pub node: Node,
    /// The Node has been deleted in mid-fence, and is kept until its pods have been removed.
    pub is_deleted: bool,
    pub last: Option<LastHeartbeat>,
    last_sign: Moment,
    evidence: Evidence,
    /// The pods that the last list left to remove.
    removal: Option<Removal>,
    /// A change to the `lastcall/vm` annotation that has yet to be written.
    new_vm: Option<Option<KnownVm>>,
    /// The heartbeats since the cloud said that the VM was off, if it has said so.
    beats_since_off: Option<u8>,
    newest_beat: Option<Timestamp>,
    reads: ReadLimit,
    last_read: Option<Moment>,
    /// The reads in a row that have left the VM unknown.
    vain_reads: u32,
    known_since: Moment,
    /// The limit on fences allows none before this.
    limited_until: Moment,
    /// AKS's Deployment Safeguards refuse every taint. The pods are removed all the same.
    is_taint_refused: bool,
    pending: Option<Pending>,
    backoff: Backoff,
    /// The last reason that was given, so that it is not given again.
    last_said: String,
    pub observations: Vec<Observation>,
}

#[derive(Default)]
enum Evidence {
    #[default]
    None,
    ReportedOff(ReportedOff),
    Proof(Proof),
}

struct Pending {
    ticket: Ticket,
    sent: Now,
    /// What to report if the request is a write that succeeds.
    on_success: Option<Observation>,
}

/// What a node wants next.
pub enum Want {
    Nothing,
    /// A read of its VM, when the limit on all reads allows it.
    Read {
        is_suspected: bool,
        last_read: Moment,
    },
    /// A call, with the moment at which its proof lapses.
    Call(Call, Option<Moment>),
}

impl WatchedNode {
    pub fn new(now: Moment, node: Node, last: Option<LastHeartbeat>) -> Self {
        Self {
            node,
            is_deleted: false,
            last,
            last_sign: now,
            evidence: Evidence::None,
            removal: None,
            new_vm: None,
            beats_since_off: None,
            newest_beat: None,
            reads: ReadLimit::ONE_VM,
            last_read: None,
            vain_reads: 0,
            known_since: now,
            limited_until: now,
            is_taint_refused: false,
            pending: None,
            backoff: Backoff::default(),
            last_said: String::new(),
            observations: Vec::new(),
        }
    }

    pub fn update(&mut self, now: Moment, node: Node) {
        let old = std::mem::replace(&mut self.node, node);
        let node = &self.node;
        let progress = node.notice.get().and_then(|n| n.progress.as_ref());
        let old_progress = old.notice.get().and_then(|n| n.progress.as_ref());
        if (node.ready && !old.ready) || (progress.is_some() && progress != old_progress) {
            self.last_sign = now;
        }
        if node.boot_id != old.boot_id {
            self.last_sign = now;
            self.new_vm = None;
            self.beats_since_off = None;
            self.is_taint_refused = false;
            self.vain_reads = 0;
        } else if node.ready && standing_fence(&old).is_some() {
            self.problem(
                "the node is Ready again on the boot that was fenced, so its VM was not off; check its disks, and restart it to lift the fence".into(),
            );
            self.new_vm = Some(None);
        }
    }

    pub fn beat(&mut self, now: Now, heartbeat: Heartbeat) {
        if self.last.is_some_and(|last| last.heartbeat == heartbeat) {
            return;
        }
        self.last = Some(LastHeartbeat::new(now, heartbeat));
        // A watch that lags can repeat what a direct read has shown.
        if self.newest_beat >= Some(heartbeat.renewed) {
            return;
        }
        self.newest_beat = Some(heartbeat.renewed);
        self.beats_since_off = self.beats_since_off.map(|beats| beats + 1);
        if self.beats_since_off == Some(BEATS_THAT_REFUTE) {
            self.beats_since_off = None;
            self.new_vm = Some(None);
            self.problem(
                "the cloud said that the VM was off, but the node renews its Lease; it cannot be fenced until the cloud shows it running".into(),
            );
        }
    }

    pub fn forget_evidence(&mut self) {
        self.evidence = Evidence::None;
        self.removal = None;
    }

    /// Whether nothing more can be done for a Node that has been deleted. Its Lease goes with it,
    /// so a proof that lapses cannot be renewed.
    pub fn is_over(&self) -> bool {
        self.is_deleted && self.pending.is_none() && !matches!(self.evidence, Evidence::Proof(_))
    }

    fn facts(&self) -> Option<Facts<'_>> {
        let is_doubted = self.new_vm == Some(None);
        Some(Facts {
            node: &self.node,
            last: self.last.filter(|_| !is_doubted)?,
            last_sign: self.last_sign,
        })
    }

    pub fn want(
        &mut self,
        now: Now,
        recovery: Option<&Recovery>,
        limit: &mut FenceLimit,
        alarm: &mut Alarm,
    ) -> Want {
        if self.pending.is_some() || !alarm.reached(self.backoff.until) {
            return Want::Nothing;
        }
        let record = recovery.map(|recovery| &recovery.fence);
        let record = record.or(self.node.fence.get());
        let is_cleared =
            standing_fence(&self.node).is_some() && record.is_some_and(|f| f.cleared.is_some());
        let stands = self.facts().is_some_and(|facts| match &self.evidence {
            Evidence::None => false,
            Evidence::ReportedOff(reported) => reported.is_current(now.mono, facts),
            Evidence::Proof(proof) => proof.is_current(now.mono, facts),
        });
        if !stands || is_cleared {
            self.forget_evidence();
        }
        match &self.evidence {
            Evidence::Proof(proof) => self.fence(now.mono, &proof.clone(), limit, alarm),
            _ if self.is_deleted => Want::Nothing,
            Evidence::ReportedOff(_) => Want::Call(Call::ReadLease, None),
            Evidence::None => match self.upkeep(recovery) {
                Some(edit) => Want::Call(Call::Edit(Box::new(edit)), None),
                None if is_cleared => Want::Nothing,
                None => self.read(now, alarm),
            },
        }
    }

    fn fence(
        &mut self,
        now: Moment,
        proof: &Proof,
        limit: &mut FenceLimit,
        alarm: &mut Alarm,
    ) -> Want {
        let can_taint = !self.is_deleted && !self.is_taint_refused;
        let call = match steps::next(&self.node, can_taint, proof) {
            Step::MarkNotReady(_) if self.is_deleted => {
                self.forget_evidence();
                return Want::Nothing;
            }
            Step::MarkNotReady(fence) => {
                if let Err(until) = limit.begin(now, &self.node.uid) {
                    self.not_fenced(format!(
                        "its VM is off, but {FENCES_A_MINUTE} fences have begun within a minute"
                    ));
                    self.forget_evidence();
                    self.limited_until = until;
                    alarm.reached(until);
                    return Want::Nothing;
                }
                Call::MarkNotReady {
                    resource_version: self.node.resource_version.clone(),
                    fence,
                }
            }
            Step::Taint(edit) => Call::Edit(edit),
            Step::RemovePods => self.removal.take().map_or(Call::ListPods, Call::RemovePods),
        };
        Want::Call(call, Some(proof.until()))
    }

    /// The writes that take nothing from the node, and so need no proof.
    fn upkeep(&mut self, recovery: Option<&Recovery>) -> Option<Edit> {
        let node = &self.node;
        if has_returned(node) {
            return lift(node);
        }
        self.new_vm.take_if(|vm| vm.as_ref() == node.vm.get());
        let record = recovery.map(|recovery| &recovery.fence);
        let edit = Edit {
            vm: self.new_vm.clone(),
            fence: record
                .filter(|record| Some(*record) != node.fence.get())
                .map(|record| Some(record.clone())),
            ..Edit::of(node)
        };
        (edit.vm.is_some() || edit.fence.is_some()).then_some(edit)
    }

    fn read(&self, now: Now, alarm: &mut Alarm) -> Want {
        let node = &self.node;
        if node.provider_id.is_none() || node.boot_id.is_empty() {
            return Want::Nothing;
        }
        let is_known = known_vm(node).is_some();
        let last = self.last.filter(|_| is_known);
        let suspicion = last.and_then(|last| Suspicion::of(now, node, last, alarm));
        let after = |wait| self.last_read.map_or(Moment(0), |read| read + wait);
        let due = match suspicion {
            Some(suspicion) => after(suspicion.interval()).max(self.limited_until),
            None if is_known => self.last_read.unwrap_or(self.known_since) + identity::RECHECK,
            None => after(identity::retry_after(self.vain_reads)),
        };
        if alarm.reached(due.max(self.reads.next())) {
            Want::Read {
                is_suspected: suspicion.is_some(),
                last_read: self.last_read.unwrap_or_default(),
            }
        } else {
            Want::Nothing
        }
    }

    /// Notes that `call` is being sent.
    pub fn send(&mut self, now: Now, ticket: Ticket, call: &Call) {
        let on_success = match call {
            Call::ReadVm(_) => {
                self.reads.spend(now.mono);
                self.last_read = Some(now.mono);
                None
            }
            Call::MarkNotReady { fence, .. } => Some(Observation::Fenced(fence.clone())),
            Call::Edit(edit) if edit.fence == Some(None) => Some(Observation::Lifted),
            _ => None,
        };
        self.pending = Some(Pending {
            ticket,
            sent: now,
            on_success,
        });
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.pending.as_ref().is_some_and(|p| p.ticket == ticket)
    }

    /// Takes the reply to the request in flight. The caller stores any Node that is in it.
    pub fn receive(&mut self, now: Now, reply: Reply, recovery: Option<&mut Recovery>) {
        let Some(Pending {
            sent, on_success, ..
        }) = self.pending.take()
        else {
            return;
        };
        match reply {
            Reply::Vm(Ok(report)) => self.vm_read(sent, now, &report),
            Reply::Vm(Err(error)) => self.vm_unread(now.mono, error),
            Reply::Lease(heartbeat, node) => {
                if let Evidence::ReportedOff(reported) = std::mem::take(&mut self.evidence)
                    && node.uid == self.node.uid
                    && let Some(proof) = reported.confirm(sent, heartbeat)
                {
                    self.evidence = Evidence::Proof(proof);
                    self.backoff = Backoff::default();
                }
                self.beat(now, heartbeat);
            }
            Reply::Written(_) => {
                self.observations.extend(on_success);
                self.pace(now.mono);
            }
            Reply::Conflict(_) | Reply::PodsRemoved => self.pace(now.mono),
            Reply::Pods(pods) => {
                // Without its proof, the list may be that of a node that has come back.
                let is_proven = matches!(self.evidence, Evidence::Proof(_));
                if let Some(recovery) = recovery.filter(|_| is_proven) {
                    self.removal = Removal::of(pods);
                    match &self.removal {
                        Some(removal) => recovery.removing(&removal.delete),
                        None => recovery.fence.cleared = Some(now.wall),
                    }
                }
            }
            Reply::TaintRefused(why) if on_success.is_none() => {
                self.is_taint_refused = true;
                self.problem(format!("going on without the out-of-service taint: {why}"));
            }
            Reply::TaintRefused(why) | Reply::Failed(why) => {
                self.backoff.fail(now.mono, LONGEST_RETRY);
                self.problem(why);
            }
        }
    }

    /// Slows a long run of writes, in case an admission webhook undoes each one.
    fn pace(&mut self, now: Moment) {
        const AT_FULL_SPEED: u32 = 8;
        if self.backoff.until + LONGEST_RETRY * 5 < now {
            self.backoff = Backoff::default();
        }
        self.backoff.fail(now, LONGEST_RETRY);
        if self.backoff.failures <= AT_FULL_SPEED {
            self.backoff.until = now;
        }
    }

    fn vm_read(&mut self, asked: Now, now: Now, report: &VmReport) {
        if known_vm(&self.node).is_none() {
            self.vain_reads = self.vain_reads.saturating_add(1);
            match identity::identify(now, &self.node, report) {
                Ok(vm) => self.new_vm = Some(Some(vm)),
                // Azure can take a few seconds to know a new VM.
                Err(_) if *report == VmReport::Missing && self.vain_reads == 1 => {}
                Err(why) => self.problem(format!("the node could not be fenced: {why}")),
            }
            return;
        }
        self.vain_reads = 0;
        let says_off = match report {
            VmReport::Missing => true,
            VmReport::Found(vm) => {
                matches!(vm.power, Power::Stopped | Power::Deallocated) && !vm.busy
            }
        };
        self.beats_since_off = says_off.then(|| self.beats_since_off.unwrap_or(0));
        let Some(facts) = self.facts() else { return };
        let is_silent = facts.last.missed_at() <= asked.mono;
        match ReportedOff::judge(asked, facts, report) {
            Ok(reported) => self.evidence = Evidence::ReportedOff(reported),
            Err(why) if is_silent => self.not_fenced(why),
            Err(_) => {}
        }
    }

    fn vm_unread(&mut self, now: Moment, error: ReadError) {
        self.vain_reads = self.vain_reads.saturating_add(1);
        if let Some(wait) = error.retry_after {
            self.reads.pause_until(now + wait);
        }
        self.problem(format!("cannot read the VM: {}", error.message));
    }

    fn not_fenced(&mut self, why: String) {
        if self.is_news(&why) {
            self.observations.push(Observation::NotFenced(why));
        }
    }

    fn problem(&mut self, message: String) {
        if self.is_news(&message) {
            self.observations.push(Observation::Problem(message));
        }
    }

    fn is_news(&mut self, text: &str) -> bool {
        std::mem::replace(&mut self.last_said, text.into()) != text
    }
}
