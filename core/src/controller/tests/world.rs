//! A cluster, its load balancers and the controller, with delays between them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use jiff::Timestamp;

use crate::balancer::{ArmErrorKind, Provisioning};
use crate::config::{LoadBalancer, LoadBalancerMode};
use crate::controller::*;
use crate::protocol::{self, AckResult, Marks, Node, Notice, Reason, Source};
use crate::record::{Record, Stage};
use crate::time::{Moment, Now};

pub const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub fn name(n: usize) -> String {
    format!("n{n}")
}

pub fn address(n: usize) -> IpAddr {
    Ipv4Addr::from(0x0a00_0001 + n as u32).into()
}

/// A world whose controller leads and has read every pool.
pub fn warm(nodes: usize, pools: &[&str]) -> World {
    let mut world = World::new(1, nodes, pools);
    world.run(ms(2000));
    world
}

#[derive(Default)]
pub struct Balancer {
    pub version: u64,
    pub busy: bool,
    pub pools: BTreeMap<String, SimPool>,
    /// The error with which every request is answered.
    pub fault: Option<ArmErrorKind>,
    /// The resource group's list leaves this load balancer out.
    pub unlisted: bool,
}

#[derive(Default)]
pub struct SimPool {
    pub members: Vec<usize>,
    /// The `Down` members that reads show, and those in force.
    pub shown: BTreeSet<usize>,
    pub down: BTreeSet<usize>,
    pub provisioning: Provisioning,
    pub writes: usize,
}

pub enum Step {
    /// The first field is the life of the controller that it belongs to.
    Deliver(u32, Box<Input>),
    Arrive(u32, Box<Action>),
    Finish(u32, Ticket, String, String),
}

pub struct World {
    pub now: Moment,
    pub random: fastrand::Rng,
    pub settings: LoadBalancer,
    pub nodes: BTreeMap<String, Node>,
    pub balancers: BTreeMap<String, Balancer>,
    pub controller: ControllerState,
    pub write_time: Duration,
    /// How many in a hundred requests and operations fail.
    pub fault_rate: u8,
    pub reports: Vec<(Stage, Record)>,
    pub observations: Vec<Observation>,
    pub calls: usize,
    life: u32,
    version: u64,
    /// What is still to happen, by time and then by order of creation.
    steps: BTreeMap<(Moment, u64), Step>,
    order: u64,
    watch_at: Moment,
}

impl World {
    /// Each of `pools`, given as `balancer/pool`, holds every node.
    pub fn new(seed: u64, nodes: usize, pools: &[&str]) -> Self {
        let settings = LoadBalancer {
            mode: LoadBalancerMode::AdminState,
            ..LoadBalancer::default()
        };
        let vms =
            "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines";
        let node = |n| Node {
            name: name(n),
            uid: format!("uid-{n}"),
            resource_version: "0".into(),
            ready: true,
            provider_id: Some(format!("{vms}/{n}")),
            addresses: vec![address(n)],
            ..Node::default()
        };
        let mut world = Self {
            now: Moment(0),
            random: fastrand::Rng::with_seed(seed),
            controller: ControllerState::new(Role::Cluster, settings.clone(), seed),
            settings,
            nodes: (0..nodes).map(|n| (name(n), node(n))).collect(),
            balancers: BTreeMap::new(),
            write_time: ms(1000),
            fault_rate: 0,
            reports: Vec::new(),
            observations: Vec::new(),
            calls: 0,
            life: 0,
            version: 0,
            steps: BTreeMap::new(),
            order: 0,
            watch_at: Moment(0),
        };
        for path in pools {
            let (balancer, pool) = path.split_once('/').unwrap();
            let pools = &mut world.balancers.entry(balancer.into()).or_default().pools;
            pools.entry(pool.into()).or_default().members = (0..nodes).collect();
        }
        world.restart();
        world
    }

    /// Kills the controller. Its successor has its ledger, and starts after its requests have arrived.
    pub fn restart(&mut self) {
        let ledger = self.controller.ledger();
        self.life += 1;
        self.controller =
            ControllerState::new(Role::Cluster, self.settings.clone(), self.random.u64(..));
        self.feed(Input::Nodes(self.nodes.values().cloned().collect()));
        self.feed(Input::Services(Services::new()));
        self.feed(Input::Ledger(ledger));
        self.after(
            ms(100),
            Step::Deliver(self.life, Input::LeadUntil(Moment(u64::MAX)).into()),
        );
    }

    pub fn wall(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + ms(self.now.0)
    }

    pub fn feed(&mut self, input: Input) {
        self.controller.handle(self.clock(), input);
    }

    fn clock(&self) -> Now {
        Now {
            mono: self.now,
            wall: self.wall(),
        }
    }

    pub fn change(&mut self, node: &str, change: impl FnOnce(&mut Node)) -> Option<Node> {
        let node = self.nodes.get_mut(node)?;
        change(node);
        self.version += 1;
        node.resource_version = self.version.to_string();
        let node = node.clone();
        self.watch(Input::Node(node.clone()));
        Some(node)
    }

    /// Marks the node with a notice whose deadline is 30 s away.
    pub fn mark(&mut self, n: usize) {
        self.mark_for(n, Reason::SpotEviction, ms(30_000));
    }

    /// Puts the draining label on the node, as a person would.
    pub fn label(&mut self, n: usize) {
        self.change(&name(n), |node| {
            node.labels
                .insert(protocol::DRAINING.into(), "maintenance".into());
        });
    }

    pub fn mark_for(&mut self, n: usize, reason: Reason, notice: Duration) {
        let id = protocol::new_id(&mut self.random);
        let notice = Notice::new(id, Source::Imds, reason, self.wall() + notice);
        self.change(&name(n), |node| {
            protocol::mark(node, notice, &Marks::default()).inspect(|edit| edit.apply(node));
        });
    }

    pub fn unmark(&mut self, n: usize) {
        self.change(&name(n), |node| {
            protocol::restore(node).inspect(|edit| edit.apply(node));
            node.labels.remove(protocol::DRAINING);
        });
    }

    pub fn delete(&mut self, n: usize) {
        if let Some(node) = self.nodes.remove(&name(n)) {
            self.watch(Input::NodeDeleted(node));
        }
    }

    /// The result of the ack, if it answers the mark.
    pub fn result(&self, n: usize) -> Option<AckResult> {
        let node = self.nodes.get(&name(n))?;
        let ack = node.ack.get()?;
        let id = node
            .notice
            .get()
            .map_or(protocol::MANUAL_ID, |notice| &notice.id);
        (ack.id == id).then_some(ack.result)
    }

    pub fn pool(&mut self, path: &str) -> &mut SimPool {
        let (balancer, pool) = path.split_once('/').unwrap();
        let balancer = self.balancers.get_mut(balancer).unwrap();
        balancer.pools.get_mut(pool).unwrap()
    }

    pub fn pools(&self) -> impl Iterator<Item = &SimPool> {
        self.balancers.values().flat_map(|b| b.pools.values())
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            for action in self.controller.poll(self.clock()) {
                match action {
                    Action::Report(stage, record) => self.reports.push((stage, *record)),
                    Action::Observe(observation) => self.observations.push(observation),
                    Action::CheckRights(_) | Action::CheckTurn(_) | Action::Replace(_) => {}
                    request => self.soon(Step::Arrive(self.life, request.into())),
                }
            }
            let wake = self.controller.wake_at().unwrap_or(Moment(u64::MAX));
            assert!(wake > self.now, "the controller would spin");
            let step = self
                .steps
                .keys()
                .next()
                .map_or(Moment(u64::MAX), |key| key.0);
            self.now = wake.min(step).min(end);
            if step == self.now {
                let (_, step) = self.steps.pop_first().unwrap();
                self.take(step);
            } else if wake > end {
                return;
            }
        }
    }

    pub fn after(&mut self, delay: Duration, step: Step) {
        self.order += 1;
        self.steps.insert((self.now + delay, self.order), step);
    }

    fn soon(&mut self, step: Step) {
        let delay = ms(self.random.u64(1..50));
        self.after(delay, step);
    }

    /// A watch lags, but keeps its order.
    fn watch(&mut self, input: Input) {
        self.watch_at = self.watch_at.max(self.now + ms(self.random.u64(1..30)));
        self.after(
            self.watch_at.since(self.now),
            Step::Deliver(self.life, input.into()),
        );
    }

    fn reply(&mut self, life: u32, input: Input) {
        if self.is_unlucky() {
            self.after(ms(700), Step::Deliver(life, input.clone().into()));
        }
        self.soon(Step::Deliver(life, input.into()));
    }

    pub fn is_unlucky(&mut self) -> bool {
        self.random.u8(..100) < self.fault_rate
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Deliver(life, input) if life == self.life => self.feed(*input),
            Step::Deliver(..) => {}
            Step::Arrive(life, action) => match *action {
                Action::Patch {
                    ticket,
                    node,
                    patch,
                } => {
                    let result = self.patch(&node, patch);
                    self.reply(
                        life,
                        Input::Patched {
                            ticket,
                            node,
                            result,
                        },
                    );
                }
                Action::Azure(ticket, call) => {
                    if let Some(reply) = self.call(life, ticket, call) {
                        self.reply(life, Input::Azure(ticket, reply));
                    }
                }
                _ => unreachable!(),
            },
            Step::Finish(life, ticket, balancer, pool) => {
                let result = self.finish(&balancer, &pool);
                self.reply(life, Input::Azure(ticket, Reply::Written(result)));
            }
        }
    }
}
