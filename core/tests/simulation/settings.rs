//! Draws the settings that every agent and replica of one run shares.

use std::time::Duration;

use fastrand::Rng;
use lastcall_core::config::{
    Approve, Budgets, Command, DaemonSets, EventAction, Events, HoldPods, LoadBalancerMode, Phase,
    Settings,
};
use lastcall_core::selector::{Operator, Requirement, Selector};

pub fn has_label(key: &str) -> Selector {
    Selector(vec![Requirement {
        key: key.into(),
        operator: Operator::Exists,
        values: Vec::new(),
    }])
}

pub fn any_settings(rng: &mut Rng) -> Settings {
    let mut settings = Settings {
        taint: rng.bool(),
        margin: Duration::from_secs(rng.u64(..4)),
        events: any_event_policies(rng),
        ..Settings::default()
    };
    if rng.bool() {
        settings.extra_labels.insert("extra".into(), "ours".into());
    }
    if rng.u8(..3) == 0 {
        settings.daemon_sets = DaemonSets::Stop;
    }
    if rng.bool() {
        for phase in &mut settings.phases {
            add_tasks(phase, rng);
        }
    }
    settings.ack.required = rng.u8(..8) > 0;
    if rng.u8(..4) == 0 {
        settings.ack.hold_pods = HoldPods::All;
    }
    if rng.u8(..8) > 0 {
        settings.load_balancer.mode = LoadBalancerMode::AdminState;
    }
    if rng.u8(..4) == 0 {
        crate::turns::take_turns(&mut settings);
    }
    settings.load_balancer.restore_after = Duration::from_secs(rng.u64(..8));
    settings
}

fn any_event_policies(rng: &mut Rng) -> Events {
    let mut events = Events::default();
    events.reboot.lead = Some(Duration::from_secs(rng.u64(10..60)));
    if rng.bool() {
        events.freeze.action = EventAction::Drain;
        events.freeze.approve = Approve::User;
        events.freeze.selector = rng.bool().then(|| has_label("serving"));
        if rng.bool() {
            events.freeze.disruption_budgets = Budgets::OverrideAtDeadline;
        }
    }
    events
}

fn add_tasks(phase: &mut Phase, rng: &mut Rng) {
    if rng.bool() {
        phase.units.push(format!("{}.service", phase.name));
    }
    if rng.bool() {
        let has_undo = rng.u8(..4) > 0;
        phase.commands.push(Command {
            run: vec!["pause".into()],
            undo: Vec::from_iter(has_undo.then(|| "resume".into())),
        });
    }
}
