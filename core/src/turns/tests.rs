//! The reconciler among nodes whose agents do as their turns say. One tick is a second.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::config::NodeCount;
use crate::protocol::{
    ADVISORY_ID, ComingEvent, ComingEvents, Notice, Outcome, Progress, Reason, Source, TurnState,
    TurnWait,
};
use crate::topology::{self, Cluster, Endpoint, Family, Routing, Service};

const DRAIN_SECONDS: u32 = 5;
const REBOOT_SECONDS: u32 = 20;

#[derive(Default)]
struct Vm {
    node: Node,
    zone: &'static str,
    control_plane: bool,
    /// A budget keeps it from draining.
    is_blocked: bool,
    drained_for: u32,
    down_for: u32,
}

#[derive(Default)]
struct World {
    turns: Turns,
    vms: Vec<Vm>,
    services: Vec<Service>,
    seconds: u64,
    /// The indexes of the VMs, in the order in which they went down.
    rebooted: Vec<usize>,
    most_marked: usize,
    most_down: usize,
    /// The writes that are on their way, and whether each tick leaves some of them there.
    in_flight: Vec<(usize, Edit)>,
    faults: Option<fastrand::Rng>,
}

/// The first tick is on a Saturday at midnight.
fn wall(seconds: u64) -> Timestamp {
    "2027-01-02T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds as i64)
}

fn reboot(id: &str, hours: u64) -> ComingEvent {
    ComingEvent {
        drain_at: Some(wall(hours * 3600 - 900)),
        wants_turn: true,
        ..ComingEvent::new(id, Reason::Reboot, wall(hours * 3600))
    }
}

impl World {
    fn of(events: impl IntoIterator<Item = ComingEvent>) -> Self {
        let mut world = Self::default();
        for event in events {
            world.add().node.events = Some(ComingEvents {
                events: vec![event],
            })
            .into();
        }
        world
    }

    fn same_deadline(nodes: usize) -> Self {
        Self::of((0..nodes).map(|n| reboot(&format!("event-{n}"), 5)))
    }

    fn add(&mut self) -> &mut Vm {
        let name = format!("node-{}", self.vms.len());
        let node = Node {
            uid: name.clone(),
            name,
            ready: true,
            ..Node::default()
        };
        self.vms.push_mut(Vm {
            node,
            ..Vm::default()
        })
    }

    fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.seconds += 1;
            self.run_controller();
            self.deliver_writes();
            (0..self.vms.len()).for_each(|index| self.run_agent(index));
            let count = |test: fn(&Vm) -> bool| self.vms.iter().filter(|vm| test(vm)).count();
            let (marked, down) = (count(|vm| vm.node.is_marked()), count(|vm| vm.down_for > 0));
            self.most_marked = self.most_marked.max(marked);
            self.most_down = self.most_down.max(down);
        }
        self
    }

    fn happens(&mut self, one_in: u32) -> bool {
        self.faults
            .as_mut()
            .is_some_and(|random| random.u32(..one_in) == 0)
    }

    fn run_controller(&mut self) {
        let now = Now {
            mono: Moment(self.seconds * 1000),
            wall: wall(self.seconds),
        };
        if self.happens(15) {
            self.turns.start_leading(now.mono);
        }
        let nodes: Vec<_> = self.vms.iter().map(|vm| &vm.node).collect();
        if let Some(check) = self.turns.reconcile(now, &nodes).check {
            let objection = check.objection(&self.cluster());
            self.turns
                .handle(now.mono, Input::Checked(check, objection));
        }
        for (index, vm) in self.vms.iter().enumerate() {
            self.in_flight
                .extend(self.turns.edit(&vm.node).map(|edit| (index, edit)));
        }
    }

    fn deliver_writes(&mut self) {
        for (index, edit) in std::mem::take(&mut self.in_flight) {
            if self.happens(2) {
                self.in_flight.push((index, edit));
            } else if !self.happens(4)
                && edit.resource_version == self.vms[index].node.resource_version
            {
                edit.apply(&mut self.vms[index].node);
                self.vms[index].node.resource_version.push('+');
            }
        }
    }

    fn run_agent(&mut self, index: usize) {
        let vm = &mut self.vms[index];
        let event = vm.node.events.get().map(|list| list.events[0].clone());
        let turn = vm.node.turn.get().filter(|turn| turn.is_granted()).cloned();
        if vm.down_for > 0 {
            vm.down_for -= 1;
            vm.node.ready = vm.down_for == 0 || vm.down_for > REBOOT_SECONDS / 2;
        } else if let Some((event, turn)) = event.zip(turn) {
            vm.drained_for += u32::from(!vm.is_blocked);
            let mut notice = Notice::new("id".into(), Source::Imds, event.reason, event.deadline);
            notice.event_ids = vec![event.id];
            notice.progress = Some(Progress {
                outcome: (vm.drained_for > DRAIN_SECONDS).then_some(Outcome::Clean),
                ..Progress::default()
            });
            vm.node.notice = Some(notice).into();
            if turn.state == TurnState::Approved {
                assert!(vm.drained_for > DRAIN_SECONDS);
                vm.node.events = Stored::Absent;
                vm.down_for = REBOOT_SECONDS;
                self.rebooted.push(index);
            }
        } else {
            vm.drained_for = 0;
            vm.node.notice = Stored::Absent;
        }
    }

    fn cluster(&self) -> Cluster {
        let node = |vm: &Vm| topology::Node {
            name: vm.node.name.clone(),
            zone: Some(vm.zone.into()),
            control_plane: vm.control_plane,
            ready: vm.node.ready,
            draining: vm.node.is_marked(),
            ..topology::Node::default()
        };
        Cluster {
            nodes: self.vms.iter().map(node).collect(),
            services: Ok(self.services.clone()),
        }
    }

    fn waits(&self) -> Vec<Option<TurnWait>> {
        self.vms
            .iter()
            .map(|vm| vm.node.turn.get()?.waits_for)
            .collect()
    }
}

#[test]
fn nodes_go_one_at_a_time_by_deadline_and_leave_no_annotation() {
    let mut world = World::of([reboot("a", 9), reboot("b", 3), reboot("c", 5)]);
    let queued = Some(TurnWait::OtherNodes);
    assert_eq!(world.run(3).waits(), [queued, None, queued]);
    assert_eq!(
        world.vms[0].node.turn.get().unwrap().until,
        Some(wall(9 * 3600 - 900))
    );
    assert_eq!(world.run(120).rebooted, [1, 2, 0]);
    assert_eq!(world.most_marked, 1);
    assert!(world.vms.iter().all(|vm| vm.node.turn.is_absent()));
    assert_eq!(world.turns.due(), None);
}

#[test]
fn max_nodes_is_a_number_or_a_share_and_zero_stops_all_turns() {
    for (max_nodes, at_once) in [
        (NodeCount::Nodes(2), 2),
        (NodeCount::Percent(35), 3),
        (NodeCount::Percent(1), 1),
        (NodeCount::Nodes(0), 0),
    ] {
        let mut world = World::same_deadline(10);
        world.turns.settings.max_nodes = max_nodes;
        assert_eq!(world.run(100).most_marked, at_once, "{max_nodes:?}");
    }
}

#[test]
fn a_node_that_cannot_drain_gives_its_turn_up_and_tries_ever_more_seldom() {
    let mut world = World::same_deadline(2);
    world.vms[0].is_blocked = true;
    assert_eq!(world.run(600).rebooted, [0; 0]);
    assert_eq!(world.run(60).rebooted, [1]);
    assert_eq!(world.waits(), [Some(TurnWait::Retry), None]);
    assert!(!world.run(3500).vms[0].node.is_marked());
    assert!(world.run(100).vms[0].node.is_marked());
    world.run(600).vms[0].is_blocked = false;
    assert_eq!(world.run(7000).rebooted, [1]);
    assert_eq!(world.run(300).rebooted, [1, 0]);
    assert_eq!(world.most_marked, 1);
}

#[test]
fn an_approved_node_keeps_its_turn_until_it_is_back_or_deleted() {
    let mut world = World::same_deadline(2);
    world.run(15).vms[0].down_for = u32::MAX;
    assert_eq!(world.run(3000).rebooted, [0]);
    world.vms.remove(0);
    assert_eq!(world.run(15).rebooted.len(), 2);
}

#[test]
fn a_turn_starts_only_inside_its_window() {
    let in_window = |id, window: &str| ComingEvent {
        window: Some(window.into()),
        ..reboot(id, 48)
    };
    let mut world = World::of([
        in_window("a", "Sat 01:10-02:00 Europe/Berlin"),
        in_window("b", "soon"),
    ]);
    assert_eq!(world.run(595).waits(), [Some(TurnWait::Window); 2]);
    assert_eq!(world.run(100).rebooted, [0]);
}

#[test]
fn the_vms_of_one_event_are_one_turn_and_are_approved_once_all_have_drained() {
    let shared = |id, vms| ComingEvent {
        vms: Some(vms),
        ..reboot(id, 5)
    };
    let mut world = World::of([shared("a", 2), shared("A", 2), shared("b", 2)]);
    world.vms[1].is_blocked = true;
    assert_eq!(
        world.run(100).waits(),
        [None, None, Some(TurnWait::OtherVms)]
    );
    assert_eq!((world.most_marked, world.most_down), (2, 0));
    world.vms[1].is_blocked = false;
    assert_eq!(world.run(100).rebooted, [0, 1]);
}

#[test]
fn no_turn_costs_the_control_plane_its_quorum() {
    let mut world = World::same_deadline(4);
    world.turns.settings.max_nodes = NodeCount::Nodes(4);
    world.vms[..3]
        .iter_mut()
        .for_each(|vm| vm.control_plane = true);
    let quorum = Some(TurnWait::Quorum);
    assert_eq!(world.run(7).waits(), [None, quorum, quorum, None]);
    assert_eq!(world.run(200).rebooted, [0, 3, 1, 2]);

    // A member that fails during another's drain stops that one's approval.
    let mut world = World::same_deadline(3);
    world.vms.iter_mut().for_each(|vm| vm.control_plane = true);
    world.run(4).vms[2].node.ready = false;
    assert_eq!(world.run(1000).rebooted, [0; 0]);
}

#[test]
fn no_turn_costs_a_zone_its_last_endpoint() {
    let mut world = World::same_deadline(3);
    let mut endpoints = Vec::new();
    for (vm, zone) in world.vms.iter_mut().zip(["1", "2", "2"]) {
        vm.zone = zone;
        endpoints.push(Endpoint {
            node: Some(vm.node.name.as_str().into()),
            zone: Some(zone.into()),
            ..Endpoint::default()
        });
    }
    world.services.push(Service {
        namespace: "shop".into(),
        name: "web".into(),
        routing: Routing::SameZone,
        families: vec![Family {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            ..Family::default()
        }],
        ..Service::default()
    });
    assert_eq!(world.run(100).rebooted, [1, 2]);
    let message = world.vms[0].node.turn.get().unwrap().message.clone();
    assert_eq!(
        message.unwrap(),
        "zone 1 would lose its last endpoint of shop/web"
    );
}

#[test]
fn an_advisory_on_every_node_moves_a_share_of_each_pool() {
    let advisory = ComingEvent {
        wants_turn: true,
        ..ComingEvent::new(ADVISORY_ID, Reason::Rebalance, wall(600))
    };
    let mut world = World::of(vec![advisory; 13]);
    for (index, vm) in world.vms.iter_mut().enumerate() {
        vm.node.pool = Some(if index < 10 { "large" } else { "small" }.into());
    }
    let marked = |world: &World| -> Vec<_> {
        (0..13)
            .filter(|&index| world.vms[index].node.is_marked())
            .collect()
    };
    assert_eq!(marked(world.run(30)), [0, 1, 10]);
    world.vms[0].node.events = Stored::Absent;
    assert_eq!(marked(world.run(30)), [1, 2, 10]);
    assert_eq!((world.most_marked, world.most_down), (3, 0));
}

#[test]
fn whatever_happens_to_leaders_and_their_writes_one_node_is_down_at_a_time() {
    for seed in 0..200 {
        let mut world = World::same_deadline(5);
        world.turns.settings.timeout = Duration::from_secs(40);
        world.vms[seed % 5].is_blocked = true;
        world.faults = Some(fastrand::Rng::with_seed(seed as u64));
        world.run(900);
        assert_eq!(
            (world.most_down, world.rebooted.len()),
            (1, 4),
            "seed {seed}"
        );
    }
}
