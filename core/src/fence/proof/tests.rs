//! Each case differs from a good proof in one fact.

use jiff::SignedDuration;

use super::*;

const ID: &str = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6";

fn wall(second: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_800_000_000 + second)
}

fn at(second: u64) -> Now {
    Now {
        mono: Moment(second * 1000),
        wall: wall(second as i64),
    }
}

fn beat(second: u64) -> Heartbeat {
    Heartbeat {
        renewed: wall(second as i64),
        duration: Duration::from_secs(40),
    }
}

/// The VM was seen running at 0 s, last renewed its Lease at 1,000 s, and is asked about at 1,012 s.
struct Case {
    node: Node,
    last: u64,
    last_sign: u64,
    vm: Vm,
    is_missing: bool,
}

impl Case {
    fn with(change: impl FnOnce(&mut Self)) -> Self {
        let known = KnownVm {
            id: ID.into(),
            boot_id: "one".into(),
            seen: wall(0),
            changed: Some(wall(-60)),
        };
        let mut case = Self {
            node: Node {
                boot_id: "one".into(),
                system_uuid: ID.into(),
                vm: Some(known).into(),
                ..Node::default()
            },
            last: 1000,
            last_sign: 0,
            vm: Vm {
                id: ID.into(),
                power: Power::Deallocated,
                busy: false,
                changed: Some(wall(1005)),
            },
            is_missing: false,
        };
        change(&mut case);
        case
    }

    /// The boot was first seen 100 s before the question.
    fn young(&mut self) {
        let known = self.node.vm.get().cloned();
        let seen = wall(912);
        self.node.vm = known.map(|known| KnownVm { seen, ..known }).into();
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            node: &self.node,
            last: LastHeartbeat::new(at(self.last), beat(self.last)),
            last_sign: at(self.last_sign).mono,
        }
    }

    fn reported(&self) -> Result<ReportedOff, String> {
        let report = if self.is_missing {
            VmReport::Missing
        } else {
            VmReport::Found(self.vm.clone())
        };
        ReportedOff::judge(at(1012), self.facts(), &report)
    }
}

#[test]
fn a_vm_that_is_stopped_deallocated_or_deleted_is_proven_off() {
    let end = |change: fn(&mut Case)| Case::with(change).reported().unwrap().end;
    assert_eq!(end(|_| {}), VmEnd::Deallocated);
    assert_eq!(end(Case::young), VmEnd::Deallocated);
    assert_eq!(end(|case| case.is_missing = true), VmEnd::Deleted);
    let shut_down_from_inside = |case: &mut Case| {
        case.vm.power = Power::Stopped;
        case.vm.changed = Some(wall(-60));
    };
    assert_eq!(end(shut_down_from_inside), VmEnd::Stopped);
}

#[test]
fn nothing_else_counts_as_reported_off() {
    let refused = |why: &str, change: fn(&mut Case)| {
        let error = Case::with(change).reported().unwrap_err();
        assert!(error.contains(why), "{error:?} lacks {why:?}");
    };
    refused("is running", |case| case.vm.power = Power::Running);
    refused("is hibernated", |case| case.vm.power = Power::Hibernated);
    refused("neither", |case| case.vm.power = Power::Unsettled);
    refused("an operation", |case| case.vm.busy = true);
    refused("another VM", |case| case.vm.id = ID.replace('7', "8"));
    refused("older than", |case| case.vm.changed = Some(wall(-61)));
    refused("not seen", |case| case.node.vm = None.into());
    refused("not seen", |case| case.node.boot_id = "two".into());
    refused("not seen", |case| case.node.system_uuid.clear());
    refused("not been silent", |case| case.last = 1001);
    refused("not been silent", |case| case.last_sign = 1012);
    refused("old answer", |case| {
        case.young();
        case.is_missing = true;
    });
    refused("old answer", |case| {
        case.young();
        case.vm.changed = Some(wall(900));
    });
    refused("old answer", |case| {
        case.young();
        case.vm.changed = None;
    });
}

#[test]
fn a_proof_needs_the_same_lease_and_ends_with_time_or_any_sign_of_life() {
    let case = Case::with(|_| {});
    let confirm = |second, lease| case.reported().unwrap().confirm(at(second), beat(lease));
    assert!(confirm(1013, 1010).is_none());

    let proof = confirm(1013, 1000).unwrap();
    assert!(proof.is_current(at(1017).mono, case.facts()));
    assert!(!proof.is_current(at(1018).mono, case.facts()));
    assert_eq!(confirm(1020, 1000).unwrap().until(), at(1022).mono);
    for changed in [
        Case::with(|case| case.last = 1014),
        Case::with(|case| case.last_sign = 1014),
        Case::with(|case| case.node.boot_id = "two".into()),
    ] {
        assert!(!proof.is_current(at(1015).mono, changed.facts()));
    }
}
