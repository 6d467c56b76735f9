//! Plays a case against one machine, and records what it does.
//!
//! Every run also checks that the machine neither spins nor sleeps through something that is due.

use std::collections::BTreeMap;
use std::time::Duration;

use lastcall_core::action::{Action, Observation};
use lastcall_core::agent::{AgentOptions, AgentState, Input, UndoResult, WriteError};
use lastcall_core::pod::{Answer, PodState, PodTermination, Selection, Verb};
use lastcall_core::protocol::{Ack, Ending, Node, Notice, Outcome};
use lastcall_core::readiness::{Change, Gate, ReadinessWrite};
use lastcall_core::report::Report;
use lastcall_core::selector::{Operator, Requirement, Selector};
use lastcall_core::time::{Moment, Now};

use crate::case::{Case, Cue, NEVER, Workload, clock};

const HORIZON: u64 = 1_000_000;
const MAX_POLLS: usize = 20_000;

type Job = Box<dyn FnOnce(&mut Bench)>;

pub struct Bench {
    pub case: Case,
    pub machine: AgentState,
    pub node: Node,
    pub actions: Vec<(u64, Action)>,
    /// When each pod ended, and when its volume went.
    pub ended: BTreeMap<String, u64>,
    pub unmounted: BTreeMap<String, u64>,
    pub acked: Option<u64>,
    /// Each state that the agent wrote.
    pub written: Vec<(u64, Node)>,
    pods: BTreeMap<String, Workload>,
    now: u64,
    booted: Option<u64>,
    agents: u64,
    jobs: BTreeMap<(u64, u64), Job>,
    queued: u64,
    replaying: bool,
}

impl Case {
    pub fn run(self) -> Bench {
        let mut bench = self.prepare();
        for (at, cue) in bench.case.cues.clone() {
            bench.after(at, move |bench| bench.play(cue));
        }
        bench.run();
        bench
    }

    /// An agent with full caches, to which nothing has happened yet.
    pub fn prepare(self) -> Bench {
        let mut bench = Bench {
            machine: AgentState::new(AgentOptions::default(), self.settings.clone().into()),
            node: self.node.clone(),
            pods: self
                .pods
                .iter()
                .map(|w| (w.pod.uid.clone(), w.clone()))
                .collect(),
            case: self,
            actions: Vec::new(),
            ended: BTreeMap::new(),
            unmounted: BTreeMap::new(),
            acked: None,
            written: Vec::new(),
            now: 0,
            booted: None,
            agents: 0,
            jobs: BTreeMap::new(),
            queued: 0,
            replaying: crate::seeds::replaying(),
        };
        for Workload { pod, .. } in bench.case.pods.clone() {
            bench
                .node
                .volumes_in_use
                .extend(pod.claims.iter().map(|claim| format!("csi^{claim}")));
            if let PodState::Stopping(grace) = pod.state {
                bench.terminate(&pod.uid, grace);
            }
        }
        bench.start_agent();
        bench.fill_caches();
        bench
    }
}

impl Bench {
    fn run(&mut self) {
        let mut was_draining = false;
        for _ in 0..MAX_POLLS {
            while let Some(job) = self.jobs.first_entry().filter(|j| j.key().0 <= self.now) {
                job.remove()(self);
            }
            let step = self.machine.poll(self.clock(self.now));
            // The agent lists its pods again when a drain begins.
            if !std::mem::replace(&mut was_draining, self.machine.is_draining()) && was_draining {
                self.after(self.case.latency, Self::list_pods);
            }
            let exits = step.actions.iter().any(|a| matches!(a, Action::Exit(_)));
            step.actions.into_iter().for_each(|a| self.perform(a));
            if exits {
                return;
            }
            let wake = step
                .wake
                .map(|at| self.now + at.ms_since(self.clock(self.now).mono));
            assert_ne!(wake, Some(self.now), "the machine spins");
            let job = self.jobs.keys().next().map(|(at, _)| *at);
            let next = wake.into_iter().chain(job).fold(HORIZON, u64::min);
            if next > self.now {
                let overdue = self.machine.clone().poll(self.clock(next - 1)).actions;
                assert_eq!(overdue, [], "it sleeps from {} to {next}", self.now);
            }
            if next == HORIZON {
                return;
            }
            self.now = next;
        }
        panic!("the machine spins");
    }

    fn clock(&self, ms: u64) -> Now {
        let mono = self.booted.map(|booted| Moment(20_000 + ms - booted));
        Now {
            mono: mono.unwrap_or(clock(ms).mono),
            ..clock(ms)
        }
    }

    fn after(&mut self, delay: u64, job: impl FnOnce(&mut Self) + 'static) {
        self.queued += 1;
        self.jobs
            .insert((self.now + delay, self.queued), Box::new(job));
    }

    fn feed(&mut self, input: Input) {
        if self.replaying {
            println!("{:>7} < {input:?}", self.now);
        }
        self.machine.handle(self.clock(self.now), input);
    }

    /// Lost if the agent is restarted meanwhile.
    fn answer(&mut self, delay: u64, input: Input) {
        let agent = self.agents;
        self.after(delay, move |bench| {
            if bench.agents == agent {
                bench.feed(input);
            }
        });
    }

    fn start_agent(&mut self) {
        self.agents += 1;
        let me = AgentOptions {
            boot_id: format!("boot-{:?}", self.booted),
            standalone: false,
            mode: self.case.mode,
            seed: self.agents,
        };
        self.machine = AgentState::new(me, self.case.settings.clone().into());
    }

    fn fill_caches(&mut self) {
        self.feed(Input::NodeListed(Some(self.node.clone())));
        self.list_pods();
        self.feed(Input::Serving(vec![Selection {
            namespace: "shop".into(),
            selector: Selector(vec![Requirement {
                key: "serving".into(),
                operator: Operator::Exists,
                values: Vec::new(),
            }]),
        }]));
    }

    fn list_pods(&mut self) {
        let pods = self.pods.values().map(|w| w.pod.clone()).collect();
        self.feed(Input::PodsListed(pods));
    }

    fn play(&mut self, cue: Cue) {
        match cue {
            Cue::Input(input) => self.feed(input),
            Cue::Edit(edit) => self.change_node(edit),
            Cue::Schedule(workload) => {
                self.feed(Input::Pod(workload.pod.clone()));
                self.pods.insert(workload.pod.uid.clone(), workload);
            }
            Cue::ListPods => self.list_pods(),
            Cue::KubeletSync => {
                for Workload { pod, .. } in self.pods.values_mut() {
                    pod.ready = matches!(pod.readiness.gate, Gate::Undeclared | Gate::Open);
                    pod.readiness.made_unready = false;
                }
                self.list_pods();
            }
            Cue::StaleList => self.feed(Input::NodeListed(Some(self.case.node.clone()))),
            Cue::Restart(delay) => {
                self.start_agent();
                match delay {
                    0 => self.fill_caches(),
                    _ => self.after(delay, Self::fill_caches),
                }
            }
            Cue::Reboot => {
                self.booted = Some(self.now);
                self.play(Cue::Restart(0));
            }
        }
    }

    fn change_node(&mut self, change: impl FnOnce(&mut Node)) {
        change(&mut self.node);
        let version: u64 = self.node.resource_version.parse().unwrap();
        self.node.resource_version = (version + 1).to_string();
        self.feed(Input::Node(self.node.clone()));
    }

    fn perform(&mut self, action: Action) {
        if self.replaying {
            println!("{:>7} > {action:?}", self.now);
        }
        self.actions.push((self.now, action.clone()));
        let latency = self.case.latency;
        match action {
            Action::Write(edit) => self.after(latency, move |bench| {
                if bench.case.read_only_node {
                    return bench.feed(Input::Written(Err(WriteError::Refused("no".into()))));
                }
                if edit.resource_version != bench.node.resource_version {
                    bench.feed(Input::Node(bench.node.clone()));
                    return bench.feed(Input::Written(Err(WriteError::Conflict)));
                }
                let before = bench.node.notice.get().map(|notice| notice.id.clone());
                bench.change_node(|node| edit.apply(node));
                bench.written.push((bench.now, bench.node.clone()));
                bench.feed(Input::Written(Ok(bench.node.clone())));
                let id = bench.node.notice.get().map(|notice| notice.id.clone());
                if let Some(id) = id.filter(|id| Some(id) != before.as_ref()) {
                    bench.after(bench.case.ack.0, |bench| bench.ack(id));
                }
            }),
            Action::Announce(edit) => self.after(latency, move |bench| {
                if edit.resource_version != bench.node.resource_version {
                    return bench.feed(Input::Announced(Err(WriteError::Conflict)));
                }
                bench.change_node(|node| edit.apply(node));
                bench.feed(Input::Announced(Ok(bench.node.clone())));
            }),
            Action::Evict(stop) => self.after(latency, move |bench| {
                let answer = match bench.pods.get(&stop.uid) {
                    Some(w) if w.hangs => return,
                    Some(Workload { lie: Some(lie), .. }) => lie.clone(),
                    Some(w) if bench.now < w.refused_until => Answer::Refused("a budget".into()),
                    _ => bench.stop(&stop),
                };
                bench.feed(Input::Answered {
                    uid: stop.uid,
                    verb: Verb::Evict,
                    answer,
                });
            }),
            Action::Delete(stop) => self.after(latency, move |bench| {
                let answer = bench.stop(&stop);
                bench.feed(Input::Answered {
                    uid: stop.uid,
                    verb: Verb::Delete,
                    answer,
                });
            }),
            Action::SetReadiness(write) => self.after(latency, move |bench| {
                let (answer, uid) = (bench.set_readiness(&write), write.uid);
                bench.feed(Input::ReadinessWritten { uid, answer });
            }),
            Action::ResolveClaim(claim) => {
                let handle = self
                    .case
                    .readable_claims
                    .then(|| claim.replace("shop/", ""));
                self.answer(latency, Input::Claim { claim, handle });
            }
            Action::Run { task, .. } => {
                let ended = Input::TaskEnded {
                    name: task.name,
                    ending: Ending::Clean,
                    note: None,
                };
                self.answer(self.case.task_time, ended);
            }
            Action::Undo(task) => self.answer(
                self.case.task_time,
                Input::UndoEnded {
                    name: task.name,
                    result: UndoResult::Done,
                },
            ),
            Action::Approve(id) => {
                self.answer(latency, Input::ApprovalEnded { id, accepted: true })
            }
            _ => {}
        }
    }

    fn ack(&mut self, id: String) {
        self.acked = Some(self.now);
        let ack = Ack {
            id,
            result: self.case.ack.1,
            message: None,
            time: None,
        };
        self.change_node(|node| node.ack = Some(ack).into());
    }

    fn set_readiness(&mut self, write: &ReadinessWrite) -> Answer {
        let Some(Workload { pod, .. }) = self.pods.get_mut(&write.uid) else {
            return Answer::NotFound;
        };
        if self.case.read_only_pods {
            return Answer::Refused("no".into());
        }
        pod.ready = matches!(write.change, Change::MakeReady | Change::OpenGate);
        pod.readiness.made_unready = !pod.ready;
        match write.change {
            Change::CloseGate => pod.readiness.gate = Gate::Closed,
            Change::OpenGate => pod.readiness.gate = Gate::Open,
            Change::MakeUnready | Change::MakeReady => {}
        }
        let pod = pod.clone();
        self.feed(Input::Pod(pod));
        Answer::Accepted
    }

    fn stop(&mut self, stop: &PodTermination) -> Answer {
        let Some(Workload { pod, .. }) = self.pods.get_mut(&stop.uid) else {
            return Answer::NotFound;
        };
        if pod.state == PodState::Running {
            pod.state = PodState::Stopping(stop.grace);
            let pod = pod.clone();
            self.feed(Input::Pod(pod));
            self.terminate(&stop.uid, stop.grace);
            let mut next = self.pods[&stop.uid].clone();
            if next.comes_back {
                next.pod.state = PodState::Running;
                next.pod.name.push('+');
                next.pod.uid.push('+');
                self.after(50, |bench| bench.play(Cue::Schedule(next)));
            }
        }
        Answer::Accepted
    }

    fn terminate(&mut self, uid: &str, grace: Duration) {
        let (needs, grace) = (self.pods[uid].needs, grace.as_millis() as u64);
        let (takes, ending) = if self.case.immortal {
            (NEVER, Ending::Unknown)
        } else if needs <= grace {
            (needs, Ending::Clean)
        } else {
            (grace, Ending::Killed)
        };
        let uid = uid.to_owned();
        self.after(takes, move |bench| {
            let mut pod = bench.pods.remove(&uid).unwrap().pod;
            pod.state = PodState::Ended {
                ending,
                terminated: true,
            };
            bench.ended.insert(uid.clone(), bench.now);
            if !pod.claims.is_empty() {
                bench.after(bench.case.unmount, move |bench| {
                    bench.change_node(|node| {
                        node.volumes_in_use
                            .retain(|name| *name != format!("csi^{uid}"))
                    });
                    bench.unmounted.insert(uid, bench.now);
                });
            }
            bench.feed(Input::PodDeleted(pod));
        });
    }
}

/// What happened.
impl Bench {
    pub fn times(&self, is: impl Fn(&Action) -> bool) -> Vec<u64> {
        let found = self.actions.iter().filter(|(_, action)| is(action));
        found.map(|(at, _)| *at).collect()
    }

    /// The time and the grace in seconds of the first eviction of this pod.
    pub fn asked(&self, name: &str) -> Option<(u64, u64)> {
        self.actions.iter().find_map(|(at, action)| match action {
            Action::Evict(stop) if stop.name == name => Some((*at, stop.grace.as_secs())),
            _ => None,
        })
    }

    pub fn starts<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        names.map(|name| self.asked(name).map_or(NEVER, |(at, _)| at))
    }

    pub fn deleted(&self, name: &str) -> Option<(u64, u64)> {
        self.actions.iter().find_map(|(at, action)| match action {
            Action::Delete(stop) if stop.name == name => Some((*at, stop.grace.as_secs())),
            _ => None,
        })
    }

    pub fn evictions(&self) -> Vec<u64> {
        self.times(|action| matches!(action, Action::Evict(_)))
    }

    pub fn problems(&self) -> Vec<String> {
        self.report().1.notice.progress.clone().unwrap().problems
    }

    pub fn released(&self) -> Vec<u64> {
        self.times(|action| *action == Action::ReleaseLock)
    }

    pub fn approved(&self) -> Vec<u64> {
        self.times(|action| matches!(action, Action::Approve(_)))
    }

    pub fn restored(&self) -> Vec<u64> {
        self.times(|action| *action == Action::Emit(Observation::Restored))
    }

    /// The last report, and when it came.
    pub fn report(&self) -> (u64, &Report) {
        let last = self
            .actions
            .iter()
            .rev()
            .find_map(|(at, action)| match action {
                Action::Emit(Observation::DrainFinished(report)) => Some((*at, &**report)),
                _ => None,
            });
        last.expect("a finished drain")
    }

    pub fn finished(&self) -> (u64, Outcome) {
        let (at, report) = self.report();
        (at, report.outcome().unwrap())
    }

    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.written
            .iter()
            .filter_map(|(_, node)| node.notice.get())
    }

    pub fn drains(&self) -> usize {
        let mut ids: Vec<_> = self.notices().map(|notice| &notice.id).collect();
        ids.dedup();
        ids.len()
    }
}
