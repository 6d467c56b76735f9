//! Pods that come back to the node, and pods that were in trouble before the notice.

use std::time::Duration;

use lastcall_core::agent::Input;
use lastcall_core::pod::{PodState, Role};
use lastcall_core::protocol::{Ending, Outcome};
use lastcall_core::warning::Warnings;

use crate::case::{Case, Cue, HIGH, NEVER, Workload, clock, event, pod};
use crate::notices::CHOSEN_FREEZE;

fn returning() -> Workload {
    pod("a", 0, 30, 1000).with(|w| {
        w.comes_back = true;
        w.pod.owner = Some("replica-set".into());
    })
}

fn terminate(case: Case) -> Case {
    case.imds(0, [event("Terminate", 302_000)])
}

#[test]
fn a_pinned_workload_is_stopped_once_and_any_other_twice() {
    for (pinned, owned, evictions) in [(true, true, 1), (false, true, 2), (false, false, 2)] {
        let a = returning().label("app").with(|w| {
            w.pod.ignores_cordon = pinned;
            w.pod.owner.take_if(|_| !owned);
        });
        let run = terminate(Case::new("", [a, pod("b", HIGH, 30, 0)])).run();
        assert_eq!(run.evictions().len(), evictions + 1);
        assert!(run.ended.contains_key("b"));
        assert_eq!(run.approved().len(), 1);
    }
}

#[test]
fn a_pod_that_gets_in_while_the_cordon_is_lifted_is_evicted_each_time() {
    let replica = |name| pod(name, 0, 30, 0).with(|w| w.pod.owner = Some("web".into()));
    let mut case = Case::new("", [replica("a")]).preempt(32_000);
    for (at, name) in [(5000, "b"), (10_000, "c")] {
        let uncordon = Cue::Edit(|node| node.unschedulable = false);
        case = case.at(at, uncordon).at(at, Cue::Schedule(replica(name)));
    }
    assert!(!case.run().starts(["a", "b", "c"]).contains(&NEVER));
}

#[test]
fn without_a_cordon_a_replacement_is_left_running_and_reported() {
    let case = Case::new("ack: {required: false}", [returning()]);
    let run = terminate(case.with(|case| case.read_only_node = true)).run();
    assert_eq!((run.evictions(), run.approved()), (vec![0], vec![]));
    let problem = "left running: shop/a+ (came back, since the Node is not cordoned)";
    assert_eq!(run.problems(), [problem]);
}

#[test]
fn a_loop_in_which_no_pod_resembles_the_last_still_ends() {
    let stranger = returning().with(|w| w.pod.owner = None);
    let run = terminate(Case::new("", [stranger])).run();
    assert_eq!(run.evictions().len(), 17, "the first pod, and 16 waves");
    assert_eq!(run.finished().1, Outcome::Unclean);
}

/// A pod that was deleted `ago` ms before the notice, with 30 s of grace, and never goes.
fn deleted_before(ago: u64) -> Case {
    let stuck = pod("a", 0, 30, NEVER).with_volume().with(|w| {
        w.pod.state = PodState::Stopping(Duration::from_secs(30));
        w.pod.deletion_deadline = Some(clock(30_000).wall - Duration::from_millis(ago));
    });
    let case = Case::new("", [stuck, pod("b", HIGH, 30, 0)]);
    terminate(case.with(|case| case.immortal = true))
}

#[test]
fn a_pod_that_was_deleted_before_the_notice_is_waited_for_only_within_its_own_grace() {
    assert_eq!(deleted_before(600_000).run().starts(["b"]), [0]);
    assert_eq!(deleted_before(20_000).run().starts(["b"]), [15_000]);
    let alone = deleted_before(600_000)
        .with(|case| case.pods.truncate(1))
        .run();
    assert_eq!(alone.finished(), (0, Outcome::Clean));
    assert!(alone.report().1.left_alone[0].reason.starts_with("stuck"));
}

#[test]
fn only_a_kill_during_the_drain_spoils_it() {
    let outcome = |kills: &[&str]| {
        let a = pod("a", 0, 30, NEVER).with(|w| w.pod.kills = vec!["before".into()]);
        let mut last = a.pod.clone();
        last.kills = kills.iter().map(|kill| kill.to_string()).collect();
        last.state = PodState::Ended {
            ending: Ending::Killed,
            terminated: true,
        };
        let case = terminate(Case::new("", [a]));
        case.input(1000, Input::PodDeleted(last)).run().finished().1
    };
    assert_eq!(outcome(&["before"]), Outcome::Clean);
    assert_eq!(outcome(&["before", "now"]), Outcome::Unclean);
}

#[test]
fn a_volume_that_was_stuck_before_the_notice_is_not_waited_for() {
    let case = Case::new("", [pod("a", 0, 5, 1000).with_volume()]).with(|case| {
        case.node.volumes_in_use.push("csi^stale".into());
        case.readable_claims = true;
        case.unmount = 5000;
    });
    assert_eq!(terminate(case).run().finished(), (6000, Outcome::Clean));
}

#[test]
fn a_storage_plugin_is_stopped_after_the_unmount_whatever_its_priority() {
    for priority in [0, HIGH, 2_000_000_000] {
        let plugin = pod("plugin", priority, 30, 0).with(|w| w.pod.role = Role::DaemonSet);
        let pods = [plugin, pod("db", HIGH, 30, 1000).with_volume()];
        let case = Case::new("daemonSets: stop", pods).with(|case| case.unmount = 5000);
        let run = terminate(case).at(3000, Cue::ListPods).run();
        assert_eq!(run.starts(["db", "plugin"]), [0, 6000]);
    }
}

#[test]
fn a_pod_that_a_narrower_warning_let_go_is_not_taken_for_its_own_replacement() {
    let a = pod("a", 0, 5, 0).with(|w| w.pod.ignores_cordon = true);
    let freeze = || event("Freeze", 200_000);
    let case = Case::new(CHOSEN_FREEZE, [a.refused_until(5000)]);
    let case = case.imds(0, [freeze(), event("Reboot", 600_000)]);
    let case = case.imds(1000, [freeze()]);
    let run = case.imds(9000, [freeze(), event("Preempt", 40_000)]).run();
    assert_eq!(run.evictions(), [0, 9000]);
}

#[test]
fn a_restart_does_not_make_a_pod_that_was_let_go_pass_for_its_own_replacement() {
    for restart in [1000, 5000] {
        let a = pod("a", 0, 5, 0).with(|w| w.pod.ignores_cordon = true);
        let freeze = || event("Freeze", 200_000);
        let both = || [freeze(), event("Reboot", 600_000)];
        let case = Case::new(CHOSEN_FREEZE, [a.refused_until(8000)]).imds(0, both());
        let case = case.at(restart, Cue::Restart(0)).imds(1100, both());
        let case = case.imds(3000, [freeze()]).imds(5100, [freeze()]);
        let run = case.imds(9000, [freeze(), event("Preempt", 40_000)]).run();
        assert_eq!(run.evictions().last(), Some(&9000), "restart at {restart}");
    }
}

#[test]
fn a_vm_clock_that_is_ahead_makes_no_terminating_pod_look_stuck() {
    // By the cloud's clock, which is an hour behind the VM's, the pod was deleted just now.
    let cloud_time = clock(0).wall - Duration::from_hours(1);
    let a = pod("a", 0, 30, 4000).with(|w| {
        w.pod.state = PodState::Stopping(Duration::from_secs(30));
        w.pod.deletion_deadline = Some(cloud_time + Duration::from_secs(30));
    });
    let reply = Warnings {
        server_time: Some(cloud_time),
        ..Warnings::default()
    };
    let case = Case::new("", [a]).input(0, Input::Warnings(reply));
    assert_eq!(case.shutdown(0, 32_000).run().released(), [4000]);
}
