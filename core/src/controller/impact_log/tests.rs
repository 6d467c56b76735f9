//! Tests of the measurement, on a cluster whose watches answer at once.

use jiff::Timestamp;

use super::*;
use crate::protocol::{ItemRecord, Notice, Progress, Reason, Source};
use crate::record::Impact;
use crate::workloads::{
    Cache, Endpoint, Lifecycle, Object, Owner, Ownership, PodQueries, ServiceSpec, Traits,
    Workload, WorkloadId, WorkloadKind, WorkloadPod,
};

/// The StatefulSet `shop/db` is behind the Service `shop/store`. Node `a` gets the notice.
struct World {
    log: ImpactLog,
    now: Now,
    nodes: [Node; 2],
    services: ServiceIndex,
    cache: Cache,
    open: PodQueries,
    pods: Vec<WorkloadPod>,
    replicas: u32,
    leading: bool,
    is_open: bool,
    queries: BTreeSet<Query>,
    reports: Vec<(u64, Impact)>,
}

impl World {
    fn new(ready_on: &str) -> Self {
        let node = |name: &str| Node {
            name: name.into(),
            ready: true,
            ..Node::default()
        };
        let mut world = Self {
            log: ImpactLog::default(),
            now: Now {
                mono: Moment(0),
                wall: Timestamp::UNIX_EPOCH,
            },
            nodes: [node("a"), node("b")],
            services: ServiceIndex::default(),
            cache: Cache::default(),
            open: PodQueries::default(),
            pods: Vec::new(),
            replicas: ready_on.len() as u32,
            leading: true,
            is_open: true,
            queries: BTreeSet::new(),
            reports: Vec::new(),
        };
        world.services.apply_service(Change::Applied(ServiceSpec {
            namespace: "shop".into(),
            name: "store".into(),
            ..ServiceSpec::default()
        }));
        world.change_slices(Change::Listed(Vec::new()));
        world.ready_on(0, ready_on);
        world
    }

    fn change_slices(&mut self, change: Change<EndpointSlice>) {
        self.log
            .slice_changing(self.now.mono, &change, &self.services);
        self.services.apply_slice(self.now.mono, change);
    }

    /// From `ms` on there is one Ready pod for each letter, on the node of that name.
    fn ready_on(&mut self, ms: u64, nodes: &str) {
        self.run_to(ms);
        let pod = |(index, node): (usize, char)| WorkloadPod {
            uid: format!("{node}{index}").into(),
            name: format!("db-{index}").into(),
            node: node.into(),
            lifecycle: Lifecycle::Ready,
            traits: Traits {
                namespace: "shop".into(),
                ownership: Ownership::Controlled(
                    Owner {
                        kind: "StatefulSet".into(),
                        name: "db".into(),
                        ..Owner::default()
                    }
                    .into(),
                ),
                ..Traits::default()
            }
            .into(),
            ..WorkloadPod::default()
        };
        self.pods = nodes.chars().enumerate().map(pod).collect();
        let endpoint = |pod: &WorkloadPod| Endpoint {
            node: Fingerprint::of(&pod.node),
            ..Endpoint::default()
        };
        self.change_slices(Change::Applied(EndpointSlice {
            namespace: "shop".into(),
            service: "store".into(),
            ready: self.pods.iter().map(endpoint).collect(),
            ..EndpointSlice::default()
        }));
        self.pass();
    }

    /// The deadline is 30 s later.
    fn notice(&mut self, ms: u64) {
        self.run_to(ms);
        let deadline = self.now.at(Moment(ms + 30_000)).wall;
        let item = ItemRecord {
            name: "shop/db-0".into(),
            ..ItemRecord::default()
        };
        let notice = Notice {
            started: Some(self.now.wall),
            progress: Some(Progress {
                items: vec![item],
                ..Progress::default()
            }),
            ..Notice::new("n".into(), Source::Imds, Reason::SpotEviction, deadline)
        };
        self.nodes[0].notice = Some(notice).into();
        self.log.present(self.now.mono, &self.nodes[0], false);
        self.pass();
    }

    fn end(&mut self, ms: u64) {
        self.run_to(ms);
        let record = Record::from_notice("a", self.nodes[0].notice.get().unwrap(), None);
        self.log.ended(self.now.mono, &record);
        self.is_open = false;
        self.pass();
    }

    fn run_to(&mut self, ms: u64) {
        while let Some(due) = self.log.due().filter(|due| due.0 < ms) {
            self.now = self.now.at(due);
            self.pass();
        }
        self.now = self.now.at(Moment(ms));
    }

    fn pass(&mut self) {
        loop {
            self.cache.keep_open(&self.queries);
            for query in &self.queries {
                let objects = self.list(query);
                self.cache.apply(query, Change::Listed(objects));
            }
            let node = |name: &str| self.nodes.iter().find(|node| node.name == name);
            let scene = Scene::new(&self.cache, &self.services, &mut self.open, &node);
            self.log.set_leading(self.now.mono, self.leading);
            let pass = self.log.reconcile(self.now, scene, |_, _| self.is_open);
            let impacts = pass.reports.into_iter().flat_map(|record| record.impact);
            self.reports.extend(impacts.map(|it| (self.now.mono.0, it)));
            if std::mem::replace(&mut self.queries, pass.queries) == self.queries {
                return;
            }
        }
    }

    fn list(&self, query: &Query) -> Vec<Object> {
        let pods = |on: &dyn Fn(&str) -> bool| {
            let pods = self.pods.iter().filter(|pod| on(&pod.node));
            pods.map(|pod| Object::Pod(pod.clone())).collect()
        };
        match query {
            Query::PodsOnNode(name) => pods(&|node| node == name.as_str()),
            Query::StatefulSets(namespace) => vec![Object::Workload(Box::new(Workload {
                id: WorkloadId {
                    namespace: namespace.clone(),
                    kind: WorkloadKind::StatefulSet,
                    name: "db".into(),
                },
                replicas: self.replicas,
                ..Workload::default()
            }))],
            _ => pods(&|_| true),
        }
    }

    /// When the only report came, the dark time in it, and when the workload was whole.
    fn result(&mut self) -> (u64, u64, Option<u64>) {
        self.run_to(3_600_000);
        assert!(self.log.entries.is_empty() && self.queries.is_empty());
        let [(at, impact)] = &self.reports[..] else {
            panic!("{:?}", self.reports)
        };
        assert_eq!(impact.services[0].name, "shop/store");
        (
            *at,
            impact.services[0].dark_ms,
            impact.workloads[0].whole_ms,
        )
    }
}

#[test]
fn the_dark_time_is_the_sum_of_the_gaps_whenever_the_end_comes() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut world = World::new("a");
        world.notice(10_000);
        let (mut time, mut dark) = (10_000, 0);
        let gaps = random.u32(1..4);
        let ends_in = random.u32(..gaps);
        for gap in 0..gaps {
            time += random.u64(1..1900);
            world.ready_on(time, "");
            if gap == ends_in {
                world.end(time);
            }
            let length = random.u64(1000..60_000);
            (time, dark) = (time + length, dark + length);
            world.ready_on(time, "b");
        }
        assert_eq!(world.result(), (time + 2000, dark, Some(time - 10_000)));
    }
}

#[test]
fn a_pod_that_went_before_its_notice_was_seen_still_counts() {
    let mut world = World::new("a");
    world.ready_on(9_800, "");
    world.notice(10_000);
    world.end(10_500);
    world.ready_on(15_000, "b");
    assert_eq!(world.result(), (17_000, 5_200, Some(5_000)));
}

#[test]
fn a_replica_that_was_broken_before_is_not_waited_for() {
    let mut world = World::new("ab");
    world.replicas = 3;
    world.notice(10_000);
    world.ready_on(12_000, "b");
    world.end(13_000);
    world.ready_on(16_000, "bb");
    assert_eq!(world.result(), (18_000, 0, Some(6_000)));
}

#[test]
fn an_endpoint_that_outlives_its_vm_was_dark_from_the_deadline() {
    for dies in [true, false] {
        let mut world = World::new("a");
        world.notice(10_000);
        world.end(38_000);
        world.ready_on(50_000, "ab");
        world.run_to(80_000);
        if dies {
            world.nodes[0].ready = false;
        } else {
            world.nodes[0].notice = None.into();
        }
        world.pass();
        let dark = if dies { 10_000 } else { 0 };
        assert_eq!(world.result(), (82_000, dark, Some(40_000)));
    }
}

#[test]
fn what_never_recovers_is_reported_after_five_minutes_or_when_the_term_ends() {
    for (leads_on, reported) in [(true, 313_000), (false, 20_000)] {
        let mut world = World::new("a");
        world.notice(10_000);
        world.ready_on(12_000, "");
        world.end(13_000);
        world.run_to(20_000);
        world.leading = leads_on;
        world.pass();
        assert_eq!(world.result(), (reported, reported - 12_000, None));
        let impact = &world.reports[0].1;
        assert_eq!(
            (impact.services[0].still_dark, impact.partial),
            (true, !leads_on)
        );
    }
}

#[test]
fn a_follower_measures_without_a_watch_so_that_it_can_take_over() {
    let mut world = World::new("a");
    world.leading = false;
    world.notice(10_000);
    world.ready_on(12_000, "");
    assert!(world.queries.is_empty());
    world.leading = true;
    world.end(15_000);
    world.ready_on(17_000, "b");
    assert_eq!(world.result(), (19_000, 5_000, Some(7_000)));
}
