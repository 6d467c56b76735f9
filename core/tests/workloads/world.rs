//! The clock, the queue of things to happen, the Nodes, and the course of one run.
//!
//! Times are milliseconds from the start of the run.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::Timestamp;
use lastcall_core::agent::Input;
use lastcall_core::controller::Input as ToController;
use lastcall_core::protocol::Node;
use lastcall_core::time::{Moment, Now};

use crate::agent::Agent;
use crate::controller::Controller;
use crate::deployments::Deployment;
use crate::pods::Pod;

/// The first notice comes at this time, when every pod is Ready.
pub const FIRST_NOTICE: u64 = 10_000;
/// No fault starts after this time.
pub const STORM: u64 = 45_000;
/// This leaves time for the longest notice, and for the controller to give up measuring its impact.
const END: u64 = 660_000;
const MAX_STEPS: u64 = 100_000;
pub const NAMESPACE: &str = "shop";

type Job = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: u64,
    pub rng: Rng,
    pub machines: Vec<Machine>,
    pub controller: Option<Controller>,
    pub deployments: Vec<Deployment>,
    /// The pods in the API server, by UID.
    pub pods: BTreeMap<String, Pod>,
    /// How many pods the namespace's ResourceQuota allows, if it has one.
    pub quota: Option<usize>,
    /// Nothing goes wrong in this run, and no notice is shorter than 30 s or cancelled.
    pub is_calm: bool,
    pub replaying: bool,
    happened: BTreeSet<&'static str>,
    jobs: BTreeMap<(u64, u64), Job>,
    last_number: u64,
}

/// A VM and its Node.
#[derive(Default)]
pub struct Machine {
    pub node: Option<Node>,
    pub agent: Option<Agent>,
    /// The node's group has `replace: never`.
    pub opts_out: bool,
    /// When the VM goes, while it has a notice.
    pub deadline: Option<u64>,
    pub is_off: bool,
}

/// Prints a step, when a seed is replayed.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.replaying {
            println!("{:>6} {}", $world.now, format_args!($($text)*));
        }
    };
}
pub(crate) use trace;

pub fn wall(ms: u64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + ms as i64).unwrap()
}

pub fn node_name(machine: usize) -> String {
    format!("node-{machine}")
}

impl World {
    pub fn new(mut rng: Rng) -> Self {
        let is_calm = rng.u8(..3) == 0;
        let machine = |index| Machine {
            node: Some(Node {
                name: node_name(index),
                uid: node_name(index),
                resource_version: "0".into(),
                ready: true,
                ..Node::default()
            }),
            opts_out: !is_calm && rng.u8(..8) == 0,
            ..Machine::default()
        };
        let machines = (0..3).map(machine).collect();
        let deployments = (0..rng.usize(1..=4)).map(|index| Deployment::any(index, &mut rng));
        let deployments: Vec<_> = deployments.collect();
        let replicas: usize = deployments.iter().map(|it| it.replicas).sum();
        Self {
            now: 0,
            machines,
            controller: None,
            quota: (!is_calm && rng.u8(..5) == 0).then(|| replicas + rng.usize(..2)),
            deployments,
            pods: BTreeMap::new(),
            is_calm,
            replaying: crate::seeds::replaying(),
            happened: BTreeSet::new(),
            jobs: BTreeMap::new(),
            last_number: 0,
            rng,
        }
    }

    /// Plays one run, and returns the cases that its invariants had to judge.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        trace!(self, "{:#?} quota {:?}", self.deployments, self.quota);
        self.place_first_pods();
        (0..self.machines.len()).for_each(|machine| self.start_agent(machine));
        self.start_controller();
        self.plan_notices_and_faults();
        let mut steps = 0;
        while let Some(job) = self.jobs.first_entry().filter(|job| job.key().0 <= END) {
            self.now = job.key().0;
            job.remove()(&mut self);
            steps += 1;
            assert!(steps < MAX_STEPS, "[no spin] at {}", self.now);
        }
        self.check_the_end();
        self.happened
    }

    pub fn clock(&self) -> Now {
        Now {
            mono: Moment(self.now),
            wall: wall(self.now),
        }
    }

    pub fn at(&mut self, time: u64, job: impl FnOnce(&mut Self) + 'static) {
        let place = (time.max(self.now), self.next_number());
        self.jobs.insert(place, Box::new(job));
    }

    pub fn within(&mut self, longest: u64, job: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.u64(1..longest);
        self.at(self.now + delay, job);
    }

    /// A number that is greater than all before it, for names and resource versions.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Notes that an invariant has had a case to judge.
    pub fn count(&mut self, what: &'static str) {
        self.happened.insert(what);
    }

    /// Changes the Node if there is one, tells its watchers, and returns its new state.
    pub fn change_node(&mut self, machine: usize, change: impl FnOnce(&mut Node)) -> Option<Node> {
        let version = self.next_number();
        let node = self.machines[machine].node.as_mut()?;
        change(node);
        node.resource_version = version.to_string();
        let node = node.clone();
        self.watch_agent(machine, Input::Node(node.clone()));
        self.watch_controller(None, ToController::Node(node.clone()));
        self.wake_control_plane();
        Some(node)
    }
}
