//! Runs two replicas of the fencer, over a network that delays, loses and stalls.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use lastcall_core::fence::{
    Action, Call, Fencer, Input, Observation, Pod, Reply, Request, STALEST_REPLY,
};
use lastcall_core::protocol::Node;
use lastcall_core::time::{Moment, Now};

use crate::cluster::{Cluster, ClusterNode};
use crate::machine::Machine;
use crate::verdict::Verdict;
use crate::{SECOND, cloud, seeds};

pub fn wall(time: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_millis(1_800_000_000_000 + time as i64)
}

/// What goes wrong around the VMs. Chances are for each request, or for each second.
#[derive(Default)]
pub struct Weather {
    pub cloud_errors: f64,
    pub stalest_answer: u64,
    api_errors: f64,
    slowest_request: u64,
    watch_stalls: f64,
    leader_changes: f64,
}

impl Weather {
    pub fn random(random: &mut Rng) -> Self {
        let stalest = STALEST_REPLY.as_millis() as u64;
        Self {
            cloud_errors: [0.0, 0.1, 0.7][random.usize(..3)],
            stalest_answer: [0, 40 * SECOND, stalest][random.usize(..3)],
            api_errors: [0.0, 0.05, 0.4][random.usize(..3)],
            slowest_request: [0, 500, 3500][random.usize(..3)],
            watch_stalls: [0.0, 0.01][random.usize(..2)],
            leader_changes: [0.0, 0.002, 0.02][random.usize(..3)],
        }
    }
}

enum Event {
    Tick,
    /// A request reaches its server. The number is that of the process that sent it.
    Arrives(usize, Request),
    Delivered(usize, Input),
}

struct Replica {
    fencer: Fencer,
    /// This is new with each restart, so that replies to the old process are lost.
    process: usize,
    /// The watch of Nodes and that of Leases each deliver nothing before these times.
    stalled_until: [u64; 2],
}

pub struct World {
    pub time: u64,
    pub machines: Vec<Machine>,
    pub cluster: Cluster,
    pub weather: Weather,
    pub verdict: Verdict,
    random: Rng,
    has_provider: bool,
    replicas: [Replica; 2],
    leader: usize,
    events: BTreeMap<(u64, usize), Event>,
    count: usize,
}

impl World {
    pub fn new(mut random: Rng, machines: Vec<Machine>, weather: Weather) -> Self {
        let mut world = Self {
            time: 0,
            cluster: Cluster::default(),
            verdict: Verdict::default(),
            has_provider: random.bool(),
            replicas: [0, 1].map(|process| Replica {
                fencer: Fencer::default(),
                process,
                stalled_until: [0; 2],
            }),
            leader: 0,
            events: BTreeMap::new(),
            count: 2,
            machines,
            weather,
            random,
        };
        world.verdict.is_cloud_current = world.weather.stalest_answer == 0;
        (world.cluster.nodes).resize_with(world.machines.len(), ClusterNode::default);
        world.at(0, Event::Tick);
        world
    }

    fn now(&self) -> Now {
        Now {
            mono: Moment(self.time),
            wall: wall(self.time),
        }
    }

    fn at(&mut self, time: u64, event: Event) {
        self.count += 1;
        self.events.insert((time, self.count), event);
    }

    fn later(&mut self, event: Event) {
        let delay = 5 + self.random.u64(..=self.weather.slowest_request);
        self.at(self.time + delay, event);
    }

    /// A replica is polled only after an input or at its own wake-up, so one that forgets to ask sleeps.
    pub fn run_until(&mut self, end: u64) {
        loop {
            let next = self.events.keys().next().map_or(end, |(time, _)| *time);
            let wake = self.replicas[self.leader].fencer.wake_at();
            let wake = wake.map_or(u64::MAX, |at| at.0);
            if next.min(wake) >= end {
                return;
            }
            self.time = next.min(wake);
            if wake < next {
                self.poll(self.leader);
            } else if let Some((_, event)) = self.events.pop_first() {
                self.happen(event);
            }
        }
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::Tick => self.tick(),
            Event::Arrives(process, request) => {
                let reply = self.serve(&request);
                if seeds::replaying() {
                    println!("{}: {request:?}\n  {reply:?}", self.time);
                }
                let Request { node, ticket, .. } = request;
                let input = Input::Reply {
                    node,
                    ticket,
                    reply,
                };
                self.later(Event::Delivered(process, input));
            }
            Event::Delivered(process, input) => {
                if let Some(index) = self.replicas.iter().position(|r| r.process == process) {
                    let now = self.now();
                    self.replicas[index].fencer.handle(now, input);
                    self.poll(index);
                }
            }
        }
        for change in std::mem::take(&mut self.cluster.changes) {
            let watch = usize::from(matches!(change, Input::Heartbeat(..)));
            for index in 0..2 {
                let replica = &self.replicas[index];
                let time = (self.time + 5).max(replica.stalled_until[watch]);
                self.at(time, Event::Delivered(replica.process, change.clone()));
            }
        }
    }

    fn tick(&mut self) {
        for (index, machine) in self.machines.iter().enumerate() {
            (self.cluster).tick(self.time, index, machine, self.has_provider);
        }
        if self.random.f64() < self.weather.watch_stalls {
            let until = &mut self.replicas[self.leader].stalled_until[self.random.usize(..2)];
            *until = (*until).max(self.time + self.random.u64(..120 * SECOND));
        }
        if self.random.f64() < self.weather.leader_changes {
            if self.random.bool() {
                self.restart_leader();
            } else {
                self.leader = 1 - self.leader;
                self.verdict.new_leader();
                (0..2).for_each(|index| self.poll(index));
            }
        }
        self.at(self.time + SECOND, Event::Tick);
    }

    pub fn restart_leader(&mut self) {
        self.count += 1;
        let mut fencer = Fencer::default();
        let nodes = self.cluster.nodes.iter().filter_map(|n| n.node.clone());
        fencer.handle(self.now(), Input::Nodes(nodes.collect()));
        for (state, machine) in self.cluster.nodes.iter().zip(&self.machines) {
            if let Some(lease) = state.lease {
                fencer.handle(self.now(), Input::Heartbeat(machine.name.clone(), lease));
            }
        }
        self.replicas[self.leader] = Replica {
            fencer,
            process: self.count,
            stalled_until: [0; 2],
        };
        self.verdict.new_leader();
        self.poll(self.leader);
    }

    fn poll(&mut self, index: usize) {
        let (now, leading) = (self.now(), index == self.leader);
        for action in self.replicas[index].fencer.poll(now, leading) {
            assert!(leading, "a follower acts: {action:?}");
            match action {
                Action::Request(request) => {
                    if let Call::ReadVm(address) = &request.call {
                        self.verdict.read(self.time, address.parse().unwrap());
                    }
                    self.later(Event::Arrives(self.replicas[index].process, request));
                }
                Action::Observe(_, Observation::Ended(fence)) => self.verdict.records.push(*fence),
                Action::Observe(..) => {}
            }
        }
    }

    /// A request that fails may or may not have taken effect.
    fn serve(&mut self, request: &Request) -> Reply {
        let index: usize = request.node["node-".len()..].parse().unwrap();
        if let Call::ReadVm(_) = request.call {
            let machine = &self.machines[index];
            return Reply::Vm(cloud::read(
                self.time,
                machine,
                &self.weather,
                &mut self.random,
            ));
        }
        let fails = self.random.f64() < self.weather.api_errors;
        let is_served = !fails || self.random.bool();
        let reply = is_served.then(|| self.serve_api(index, &request.call));
        let reply = reply.flatten().filter(|_| !fails);
        reply.unwrap_or_else(|| Reply::Failed("no answer".into()))
    }

    fn serve_api(&mut self, index: usize, call: &Call) -> Option<Reply> {
        let state = &self.cluster.nodes[index];
        let node = state.node.clone();
        Some(match call {
            Call::ReadVm(_) => return None,
            Call::ReadLease => Reply::Lease(state.lease?, Box::new(node?)),
            Call::ListPods => Reply::Pods(state.pods.clone()),
            Call::FindPods(_) => {
                let ready = state
                    .removed
                    .iter()
                    .filter(|(at, _)| at + SECOND <= self.time);
                let replacement = |(at, pod): &(u64, Pod)| Pod {
                    uid: format!("{}-again", pod.uid),
                    ready_since: Some(wall(at + SECOND)),
                    ..pod.clone()
                };
                Reply::Pods(ready.map(replacement).collect())
            }
            Call::RemovePods(removal) => {
                self.check_is_off(index, "a removal of pods");
                let state = &mut self.cluster.nodes[index];
                let removed = state
                    .pods
                    .extract_if(.., |pod| removal.delete.contains(pod));
                state.removed.extend(removed.map(|pod| (self.time, pod)));
                Reply::PodsRemoved
            }
            Call::MarkNotReady {
                resource_version,
                fence,
            } => self.write(index, node?, resource_version, |world, node| {
                world.check_is_off(index, "a Ready=False");
                world.verdict.fence_begun(world.time);
                node.fence = Some((**fence).clone()).into();
                node.ready = false;
                node.volumes_in_use.clear();
            }),
            Call::Edit(edit) => self.write(index, node?, &edit.resource_version, |world, node| {
                world.check_edit(index, node, edit);
                edit.apply(node);
            }),
        })
    }

    fn write(
        &mut self,
        index: usize,
        mut node: Node,
        version: &str,
        change: impl FnOnce(&mut Self, &mut Node),
    ) -> Reply {
        if node.resource_version != version {
            return Reply::Conflict(Box::new(node));
        }
        change(self, &mut node);
        Reply::Written(Box::new(self.cluster.write(index, node, self.has_provider)))
    }
}
