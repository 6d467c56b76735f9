//! One workload on nodes that drain, under all the rules that hold pods. One tick is a second.

use std::rc::Rc;

use jiff::Timestamp;

use super::*;
use crate::protocol::{Holds, Node, Notice, PodOffer, Reason, Source};
use crate::replace::advice;
use crate::replace::case::Case;
use crate::workloads::{Known, Owner, Ownership, Workload};

const SPARE: &str = "spare";
const PACE_SECONDS: u64 = 400;

#[derive(Default)]
struct World {
    workload: Workload,
    nodes: Vec<Node>,
    /// Each pod, and the second at which it becomes Ready.
    pods: Vec<(WorkloadPod, u64)>,
    pacer: Pacer,
    second: u64,
    start_seconds: u64,
    /// How many more pods the spare node can take.
    room: usize,
    /// The second of each eviction.
    evictions: Vec<u64>,
    fewest_ready: usize,
}

fn wall(second: u64) -> Timestamp {
    Timestamp::from_second(second as i64).unwrap()
}

impl World {
    /// The replicas are spread over three nodes, and a fourth is spare.
    fn new(replicas: u32, max_surge: u32, max_unavailable: u32, start_seconds: u64) -> Self {
        let node = |name: &str| Node {
            name: name.into(),
            ready: true,
            ..Node::default()
        };
        let mut world = Self {
            workload: Workload {
                replicas,
                strategy: Strategy::Rolling {
                    max_surge,
                    max_unavailable,
                },
                ..Workload::default()
            },
            nodes: ["0", "1", "2", SPARE].map(node).into(),
            start_seconds,
            room: usize::MAX,
            fewest_ready: usize::MAX,
            ..Self::default()
        };
        for number in 0..replicas {
            world.create(&(number % 3).to_string(), Lifecycle::Ready);
        }
        world
    }

    fn stateful_set(replicas: u32, start_seconds: u64) -> Self {
        Self::new(replicas, 0, 1, start_seconds)
    }

    fn create(&mut self, node: &str, lifecycle: Lifecycle) {
        let name = format!("pod-{:03}", self.pods.len());
        let pod = WorkloadPod {
            uid: name.as_str().into(),
            name: name.into(),
            node: node.into(),
            lifecycle,
            ..WorkloadPod::default()
        };
        self.pods.push((pod, self.second + self.start_seconds));
    }

    fn drain(&mut self, indexes: &[usize]) -> &mut Self {
        for &index in indexes {
            let mut notice = Notice::new("id".into(), Source::Imds, Reason::Reboot, wall(900));
            notice.pace_until = Some(wall(PACE_SECONDS));
            self.nodes[index].notice = Some(notice).into();
        }
        self
    }

    fn run(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            self.release();
            self.advise();
            self.evict();
            self.replace();
            let ready = self.pods.iter().filter(|(pod, _)| pod.is_ready()).count();
            self.fewest_ready = self.fewest_ready.min(ready);
            self.second += 1;
        }
        self
    }

    fn release(&mut self) {
        let surges = !matches!(
            self.workload.strategy,
            Strategy::Rolling { max_surge: 0, .. }
        );
        for (pod, _) in &mut self.pods {
            if surges
                && self
                    .nodes
                    .iter()
                    .any(|node| pod.node == node.name && node.is_marked())
            {
                pod.ownership = Ownership::Released(Owner::default().into());
            }
        }
    }

    fn advise(&mut self) {
        let fleet = Fleet::new(self.nodes.iter().map(|node| (node, node.is_marked())));
        let siblings: Rc<[_]> = self.pods.iter().map(|(pod, _)| pod).collect();
        let on_draining_nodes = siblings
            .iter()
            .filter(|pod| pod.is_active() && fleet.is_leaving(pod));
        let cases: Vec<_> = on_draining_nodes
            .map(|pod| Case {
                pod,
                node: fleet.node(&pod.node),
                notice: fleet.node(&pod.node).and_then(|node| node.notice.get()),
                offer: Some(PodOffer::default()),
                workload: Some(&self.workload),
                siblings: siblings.clone(),
                services: Vec::new(),
                budgets: Vec::new(),
                knowledge: Known::Yes(()),
            })
            .collect();
        let now = Now {
            mono: Moment(self.second * 1000),
            wall: wall(self.second),
        };
        let alarm = &mut Alarm::new(now.mono);
        let advice = advice::by_node(
            &cases,
            &BTreeSet::new(),
            &mut self.pacer,
            &fleet,
            now,
            alarm,
        );
        let answers: Vec<_> = advice
            .into_iter()
            .map(|(node, it)| (node.to_owned(), it.pods))
            .collect();
        for (name, pods) in answers {
            let node = self
                .nodes
                .iter_mut()
                .find(|node| node.name == name)
                .unwrap();
            node.holds = Some(Holds {
                id: "id".into(),
                pods,
            })
            .into();
        }
    }

    fn evict(&mut self) {
        for (pod, _) in self.pods.iter_mut().filter(|(pod, _)| pod.is_active()) {
            let node = self.nodes.iter().find(|node| pod.node == node.name);
            let holds = node.and_then(|node| node.holds.get());
            if holds.is_some_and(|holds| {
                holds
                    .pods
                    .get(pod.uid.as_str())
                    .is_none_or(|it| it.hold.is_none())
            }) {
                pod.lifecycle = Lifecycle::Ended;
                self.evictions.push(self.second);
            }
        }
    }

    fn replace(&mut self) {
        let replicas = self
            .pods
            .iter()
            .filter(|(pod, _)| pod.is_active() && !pod.is_released());
        for _ in replicas.count()..self.workload.replicas as usize {
            self.create("", Lifecycle::Unschedulable);
        }
        for (pod, ready_at) in &mut self.pods {
            if pod.lifecycle == Lifecycle::Unschedulable && self.room > 0 {
                self.room -= 1;
                pod.node = SPARE.into();
                pod.lifecycle = Lifecycle::Starting;
                *ready_at = self.second + self.start_seconds;
            } else if pod.lifecycle == Lifecycle::Starting && *ready_at <= self.second {
                pod.lifecycle = Lifecycle::Ready;
            }
        }
    }

    fn held_for(&self, reason: HoldReason) -> usize {
        let holds = self.nodes.iter().filter_map(|node| node.holds.get());
        let advice = holds.flat_map(|holds| holds.pods.values());
        advice.filter(|advice| advice.hold == Some(reason)).count()
    }
}

#[test]
fn a_stateful_set_loses_one_pod_at_a_time_whenever_its_nodes_drain_and_its_leader_changes() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::stateful_set(3, 10);
        for node in [2, 0, 1] {
            world.drain(&[node]).run(random.u64(..15));
        }
        world.run(1).pacer = Pacer::default();
        world.run(40);
        assert_eq!(
            (world.fewest_ready, world.evictions.len()),
            (2, 3),
            "seed {seed}"
        );
    }
}

#[test]
fn a_deployment_is_short_of_its_max_unavailable_at_most() {
    for (max_surge, max_unavailable, fewest) in [(3, 2, 10), (3, 0, 12), (0, 3, 9)] {
        let mut world = World::new(12, max_surge, max_unavailable, 10);
        world.drain(&[0, 1, 2]).run(60);
        assert_eq!((world.fewest_ready, world.evictions.len()), (fewest, 12));
    }
}

#[test]
fn a_replica_that_was_failing_at_the_notice_stalls_nothing() {
    let mut world = World::stateful_set(6, 10);
    world.pods[2].0.lifecycle = Lifecycle::Failing;
    assert_eq!(world.drain(&[0, 1]).run(60).evictions, [0, 11, 22, 33]);
}

#[test]
fn a_hundred_slow_replicas_leave_in_a_steady_stream_by_the_notices_time() {
    let mut world = World::stateful_set(100, 60);
    world.drain(&[0, 1, 2]).run(PACE_SECONDS + 1);
    assert_eq!(world.evictions.len(), 100);
    let in_one_second = world
        .evictions
        .chunk_by(|a, b| a == b)
        .map(<[_]>::len)
        .max();
    assert_eq!(in_one_second, Some(1));
    assert!(world.fewest_ready >= 84, "{}", world.fewest_ready);
}

#[test]
fn as_many_pods_move_as_there_is_room_for_and_the_rest_when_a_node_comes() {
    for (mut world, moved) in [
        (World::new(6, 2, 1, 10), 2),
        (World::stateful_set(6, 10), 3),
    ] {
        world.room = 2;
        world.drain(&[0, 1, 2]).run(PACE_SECONDS + 100);
        assert_eq!(
            (world.evictions.len(), world.held_for(HoldReason::NoRoom)),
            (moved, 6 - moved)
        );
        world.room = 4;
        assert_eq!(world.run(100).evictions.len(), 6);
        assert!(world.fewest_ready >= 5);
    }
}

#[test]
fn a_sole_pod_that_cannot_be_replaced_first_stays_only_if_no_node_is_open() {
    let mut world = World::stateful_set(1, 10);
    assert_eq!(
        world
            .drain(&[0, 1, 2, 3])
            .run(100)
            .held_for(HoldReason::NoRoom),
        1
    );
    assert_eq!(World::stateful_set(1, 10).drain(&[0]).run(1).evictions, [0]);
}

#[test]
fn a_replacement_that_is_starting_on_a_draining_node_replaces_nothing() {
    for (node, lifecycle, is_replaced) in [
        ("1", Lifecycle::Starting, false),
        (SPARE, Lifecycle::Ready, true),
    ] {
        let mut world = World::new(1, 1, 0, 10);
        world.drain(&[0, 1]).release();
        world.create(node, lifecycle);
        world.advise();
        let holds = world.nodes[0].holds.get().unwrap();
        assert_eq!(holds.pods["pod-000"].replaced, is_replaced, "on {node}");
    }
}

#[test]
fn a_short_notice_paces_nothing() {
    let mut world = World::stateful_set(3, 10);
    for node in &mut world.nodes[..3] {
        node.notice = Some(Notice::new(
            "id".into(),
            Source::Imds,
            Reason::SpotEviction,
            wall(30),
        ))
        .into();
    }
    assert_eq!(world.run(1).evictions, [0, 0, 0]);
}
