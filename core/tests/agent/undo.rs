//! Undos that fail, and undos after a restart with an edited config.

use std::time::Duration;

use lastcall_core::action::{Action, Exit, Observation};
use lastcall_core::agent::{AgentOptions, AgentState, Input, Mode, UndoResult};
use lastcall_core::config::{Config, Settings};
use lastcall_core::protocol::{Ending, Node, Notice, Reason, Source, Stored};
use lastcall_core::warning::Warnings;

use crate::case::{clock, event};

/// A plain VM on which every command works at once, except an undo called `fails` or `hangs`.
struct Vm {
    agent: AgentState,
    node: Node,
    ms: u64,
    /// The last word of each argv that was run.
    ran: Vec<String>,
    others: Vec<Action>,
}

/// One phase. Each pair is a command's last argument and its undo.
fn settings(commands: &[(&str, &str)]) -> Settings {
    let command = |(run, undo): &(&str, &str)| format!("{{run: [sh, {run}], undo: [{undo}]}}");
    let commands: Vec<_> = commands.iter().map(command).collect();
    let yaml = format!("phases: [{{name: p, commands: [{}]}}]", commands.join(","));
    Config::parse(yaml.as_bytes(), "test").unwrap().base()
}

fn agent(mode: Mode, seed: u64, commands: &[(&str, &str)]) -> AgentState {
    let options = AgentOptions {
        standalone: true,
        mode,
        seed,
        ..AgentOptions::default()
    };
    AgentState::new(options, settings(commands).into())
}

impl Vm {
    fn new(mode: Mode, commands: &[(&str, &str)]) -> Self {
        let mut vm = Self {
            agent: agent(mode, 0, commands),
            node: Node::default(),
            ms: 0,
            ran: Vec::new(),
            others: Vec::new(),
        };
        vm.feed(Input::NodeListed(Some(Node::default())));
        vm
    }

    fn drained(commands: &[(&str, &str)]) -> Self {
        let mut vm = Self::new(Mode::Live, commands);
        vm.feed(Input::Warnings(Warnings {
            list: vec![event("Reboot", 600_000)],
            ..Warnings::default()
        }));
        vm
    }

    fn cancel(&mut self) {
        self.feed(Input::Warnings(Warnings::default()));
    }

    fn restart(&mut self, commands: &[(&str, &str)], keeps_journal: bool) {
        let journal = self.agent.journal().clone();
        self.agent = agent(Mode::Live, self.ms, commands);
        if keeps_journal {
            let is_own = true;
            self.feed(Input::JournalRead { journal, is_own });
        }
        self.feed(Input::NodeListed(Some(self.node.clone())));
    }

    /// Gives the agent an input, and lets 1.2 s pass.
    fn feed(&mut self, input: Input) {
        self.agent.handle(clock(self.ms), input);
        self.wait(1200);
    }

    fn wait(&mut self, ms: u64) {
        for _ in 0..ms / 100 {
            self.ms += 100;
            for action in self.agent.poll(clock(self.ms)).actions {
                if let Some(input) = self.perform(action) {
                    self.agent.handle(clock(self.ms), input);
                }
            }
        }
    }

    fn perform(&mut self, action: Action) -> Option<Input> {
        match action {
            Action::Write(edit) => {
                edit.apply(&mut self.node);
                Some(Input::Written(Ok(self.node.clone())))
            }
            Action::Run { task, .. } => {
                self.ran.push(task.command()?.run[1].clone());
                Some(Input::TaskEnded {
                    name: task.name,
                    ending: Ending::Clean,
                    note: None,
                })
            }
            Action::Undo(task) => {
                self.ran.push(task.command()?.undo[0].clone());
                let result = match self.ran.last()?.as_str() {
                    "hangs" => return None,
                    "fails" => UndoResult::Failed("exit status: 1".into()),
                    _ => UndoResult::Done,
                };
                let name = task.name;
                Some(Input::UndoEnded { name, result })
            }
            other => {
                self.others.push(other);
                None
            }
        }
    }

    fn is_back(&self) -> bool {
        !self.agent.is_out_of_service() && !self.node.is_marked()
    }

    fn left_to_undo(&self) -> &[String] {
        &self.node.notice.get().unwrap().added.tasks
    }
}

#[test]
fn a_failed_undo_keeps_the_marks_until_new_settings_correct_it() {
    let mut vm = Vm::drained(&[("a", "undo-a"), ("b", "fails")]);
    vm.cancel();
    vm.wait(2000);
    assert_eq!(vm.ran, ["a", "b", "fails", "undo-a", "fails"]);
    assert_eq!(vm.left_to_undo(), ["p#2:sh"]);
    assert!(vm.agent.is_out_of_service());

    vm.feed(Input::Settings(settings(&[("b", "undo-b")]).into()));
    assert_eq!(vm.ran[5..], ["undo-b"]);
    assert!(vm.is_back());
}

#[test]
fn removing_the_notice_gives_up_a_failed_undo_even_an_earlier_agents() {
    for restarts in [false, true] {
        let mut vm = Vm::drained(&[("a", "fails")]);
        if restarts {
            vm.restart(&[], true);
        }
        vm.cancel();
        assert_eq!(vm.agent.failed_undos().count(), 1);
        vm.node = Node::default();
        vm.feed(Input::Node(Node::default()));
        assert!(vm.is_back());
    }
}

#[test]
fn a_notice_that_goes_during_an_earlier_agents_undos_strands_none() {
    let mut vm = Vm::drained(&[("a", "undo-a"), ("b", "hangs")]);
    vm.restart(&[], true);
    vm.cancel();
    vm.node.notice = Stored::Absent;
    vm.feed(Input::Node(vm.node.clone()));
    vm.feed(Input::UndoEnded {
        name: "p#2:sh".into(),
        result: UndoResult::Done,
    });
    assert_eq!(vm.ran, ["a", "b", "hangs", "undo-a"]);
}

#[test]
fn sigterm_does_not_wait_for_a_retry() {
    let mut vm = Vm::drained(&[("a", "fails")]);
    vm.cancel();
    vm.feed(Input::Settings(settings(&[("a", "hangs")]).into()));
    vm.feed(Input::Stop { at_once: false });
    assert_eq!(vm.ran, ["a", "fails", "hangs"]);
    assert!(vm.others.contains(&Action::Exit(Exit::Fine)));
    assert_eq!(vm.left_to_undo(), ["p#1:sh"]);
}

#[test]
fn a_simulation_exits_unclean_and_the_service_takes_over_at_once() {
    let mut vm = Vm::new(Mode::Simulation, &[("a", "fails")]);
    vm.feed(Input::Simulate {
        reason: Reason::SpotEviction,
        notice: Duration::from_secs(600),
    });
    assert!(vm.others.contains(&Action::Exit(Exit::Unclean)));
    vm.restart(&[("a", "undo-a")], true);
    vm.cancel();
    vm.wait(2000);
    assert_eq!(vm.ran, ["a", "fails", "fails", "undo-a"]);
    assert!(vm.is_back());
}

#[test]
fn a_resumed_drain_runs_a_new_command_under_an_old_name_but_not_one_that_moved() {
    let mut vm = Vm::drained(&[("a", "undo-a")]);
    vm.restart(&[("new", "undo-new"), ("a", "undo-a")], true);
    vm.cancel();
    assert_eq!(vm.ran, ["a", "new", "undo-new", "undo-a"]);
    assert!(vm.is_back());
}

#[test]
fn without_a_journal_the_config_is_used_unless_its_commands_have_shifted() {
    let undone_with = |commands: &[(&str, &str)]| {
        let mut vm = Vm::drained(&[("a", "undo-a")]);
        vm.agent = agent(Mode::Live, vm.ms, commands);
        vm.cancel();
        vm.feed(Input::NodeListed(Some(vm.node.clone())));
        vm.cancel();
        assert!(vm.is_back());
        let report = Action::Emit(Observation::CannotUndo("p#1:sh".into()));
        (vm.ran[1..].join(" "), vm.others.contains(&report))
    };
    assert_eq!(undone_with(&[("a", "undo-a")]), ("undo-a".into(), false));
    let shifted = [("new", "undo-new"), ("a", "undo-a")];
    assert_eq!(undone_with(&shifted), (String::new(), true));
}

#[test]
fn the_journal_is_undone_though_no_notice_lists_it_once_the_cloud_has_answered() {
    let mut vm = Vm::drained(&[("a", "undo-a"), ("b", "undo-b")]);
    vm.node = Node::default();
    vm.restart(&[], true);
    assert_eq!(vm.ran, ["a", "b"], "the event may still be listed");
    assert!(vm.agent.is_out_of_service());

    vm.agent
        .handle(clock(vm.ms), Input::Warnings(Warnings::default()));
    vm.wait(100);
    assert_eq!(vm.ran[2..], ["undo-b"]);
    vm.wait(200);
    assert_eq!(vm.ran[2..], ["undo-b", "undo-a"]);
    assert!(vm.is_back());
}

#[test]
fn the_expiry_of_a_rehearsal_gives_up_no_undo() {
    let mut vm = Vm::new(Mode::Live, &[]);
    vm.agent = AgentState::new(AgentOptions::default(), settings(&[("a", "fails")]).into());
    let mut notice = Notice::new(
        "rehearsal".into(),
        Source::Rehearsal,
        Reason::Reboot,
        clock(5000).wall,
    );
    notice.expires = Some(clock(6000).wall);
    vm.node.notice = Some(notice).into();
    vm.feed(Input::PodsListed(Vec::new()));
    vm.feed(Input::NodeListed(Some(vm.node.clone())));
    vm.wait(6000 - vm.ms);
    assert_eq!(vm.ran, ["a", "fails"]);

    // The controller clears the notice, and the retry still comes 2 s after the failure.
    vm.node = Node::default();
    vm.feed(Input::Node(Node::default()));
    vm.wait(7900 - vm.ms);
    assert_eq!(vm.ran, ["a", "fails"]);
    vm.wait(100);
    assert_eq!(vm.ran, ["a", "fails", "fails"]);
}

#[test]
fn a_resumed_drain_runs_again_what_the_earlier_agent_had_undone() {
    let commands = [("a", "hangs"), ("b", "undo-b")];
    let mut vm = Vm::drained(&commands);
    vm.cancel();
    vm.restart(&commands, true);
    assert_eq!(vm.ran, ["a", "b", "undo-b", "hangs", "b"]);
}

#[test]
fn a_resumed_drain_stops_a_unit_that_it_had_found_stopped_but_that_was_started_since() {
    let yaml = "phases: [{name: p, commands: [{run: [sh, a], undo: [hangs]}]}, {units: [u]}]";
    let mut vm = Vm::new(Mode::Live, &[]);
    let settings = Config::parse(yaml.as_bytes(), "test").unwrap().base();
    let reboot = |id: &str| {
        let mut warning = event("Reboot", 600_000);
        warning.id = id.into();
        Input::Warnings(Warnings {
            list: vec![warning],
            ..Warnings::default()
        })
    };
    let ended = |ending| Input::TaskEnded {
        name: "u.service".into(),
        ending,
        note: None,
    };
    let undone = |result| Input::UndoEnded {
        name: "u.service".into(),
        result,
    };
    vm.feed(Input::Settings(settings.clone().into()));
    vm.feed(reboot("first"));
    vm.feed(ended(Ending::Clean));
    vm.cancel();
    vm.feed(reboot("second"));
    vm.feed(undone(UndoResult::Interrupted));
    vm.feed(ended(Ending::Idle));
    vm.cancel();
    vm.feed(undone(UndoResult::Done));

    let journal = vm.agent.journal().clone();
    let is_own = true;
    vm.agent = agent(Mode::Live, 99, &[]);
    vm.feed(Input::Settings(settings.into()));
    vm.feed(Input::JournalRead { journal, is_own });
    vm.feed(Input::NodeListed(Some(vm.node.clone())));
    assert!(vm.agent.is_draining(), "the unit has to be stopped again");
}
