//! The clock, the network, and the course of one run. Times are milliseconds from its start.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use lastcall_core::config::{Approve, EventAction, HoldPods, LoadBalancerMode, Settings};
use lastcall_core::selector::{Operator, Requirement, Selector};

use crate::arm::Balancer;
use crate::controller::Replica;
use crate::vm::Vm;

/// Faults start until then, and all have ended by `CALM`.
pub const STORM: u64 = 40_000;
pub const CALM: u64 = 55_000;
/// A notice that the controller wrote for an Event takes up to three minutes to expire.
const RECOVERY: u64 = 240_000;
const MAX_STEPS: u64 = 100_000;

type Job = Box<dyn FnOnce(&mut World)>;

/// One way to a service.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub cut_until: u64,
    /// A watch delivers in order, so nothing on it arrives before this.
    busy_until: u64,
}

pub struct World {
    pub now: u64,
    pub rng: Rng,
    pub settings: Settings,
    pub vms: Vec<Vm>,
    pub replicas: [Replica; 2],
    pub lease: (lastcall_core::controller::election::Lease, u64),
    pub balancers: Vec<Balancer>,
    /// The VMs that have an endpoint of the one `Local` Service.
    pub service: Vec<usize>,
    pub version: u64,
    /// Of a thousand messages, how many are delayed, dropped or repeated.
    pub loss: u32,
    pub replaying: bool,
    pub seed: u64,
    pub recording: String,
    tally: BTreeMap<&'static str, u64>,
    jobs: BTreeMap<(u64, u64), Job>,
    queued: u64,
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

pub fn ms(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

pub fn has_label(key: &str) -> Selector {
    Selector(vec![Requirement {
        key: key.into(),
        operator: Operator::Exists,
        values: Vec::new(),
    }])
}

fn any_settings(rng: &mut Rng) -> Settings {
    let mut settings = Settings {
        taint: rng.bool(),
        margin: Duration::from_secs(rng.u64(..4)),
        ..Settings::default()
    };
    if rng.bool() {
        settings.extra_labels.insert("extra".into(), "ours".into());
    }
    settings.ack.required = rng.u8(..8) > 0;
    if rng.u8(..4) == 0 {
        settings.ack.hold_pods = HoldPods::All;
    }
    settings.events.reboot.lead = Some(Duration::from_secs(rng.u64(10..60)));
    if rng.bool() {
        settings.events.freeze.action = EventAction::Drain;
        settings.events.freeze.approve = Approve::User;
        settings.events.freeze.selector = rng.bool().then(|| has_label("serving"));
    }
    if rng.u8(..8) > 0 {
        settings.load_balancer.mode = LoadBalancerMode::AdminState;
    }
    settings.load_balancer.restore_after = Duration::from_secs(rng.u64(..8));
    settings
}

impl World {
    pub fn new(mut rng: Rng) -> Self {
        let seed = rng.get_seed();
        let count = rng.usize(2..=3);
        Self {
            seed,
            recording: String::new(),
            now: 0,
            settings: any_settings(&mut rng),
            vms: (0..count).map(|index| Vm::new(index, &mut rng)).collect(),
            replicas: Default::default(),
            lease: Default::default(),
            balancers: Balancer::any(count, &mut rng),
            service: (0..count).filter(|_| rng.bool()).collect(),
            version: 0,
            loss: [0, 20, 60, 200][rng.usize(..4)],
            replaying: crate::seeds::replaying(),
            tally: BTreeMap::new(),
            jobs: BTreeMap::new(),
            queued: 0,
            rng,
        }
    }

    /// Gives how often each thing of note happened.
    pub fn run(mut self) -> BTreeMap<&'static str, u64> {
        trace!(self, "{:?}", self.settings);
        for vm in 0..self.vms.len() {
            self.register(vm);
            (0..self.rng.usize(..4)).for_each(|_| self.schedule_pod(vm));
            self.start_agent(vm);
        }
        (0..2).for_each(|replica| self.start_replica(replica));
        for _ in 0..self.rng.usize(4..24) {
            self.within(STORM, Self::any_fault);
        }
        self.run_until(CALM);
        self.end_faults();
        self.run_until(CALM + 3000);
        while let Some(what) = self.out_of_service() {
            assert!(self.now < CALM + RECOVERY, "[back in service] {what}");
            // Polls that can tell nothing new are skipped, but a real agent never stops polling.
            (0..self.vms.len()).for_each(|vm| self.poll_imds(vm, 500));
            self.run_until(self.now + 1000);
        }
        self.check_next_drain();
        self.save_recording();
        self.tally
    }

    pub fn run_until(&mut self, end: u64) {
        while let Some(job) = self.jobs.first_entry().filter(|job| job.key().0 <= end) {
            self.now = job.key().0;
            job.remove()(self);
            assert!(self.queued < MAX_STEPS, "[no spin] at {}", self.now);
        }
        self.now = end;
    }

    pub fn at(&mut self, time: u64, job: impl FnOnce(&mut Self) + 'static) {
        self.queued += 1;
        (self.jobs).insert((time.max(self.now), self.queued), Box::new(job));
    }

    pub fn after(&mut self, delay: u64, job: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + delay, job);
    }

    pub fn within(&mut self, longest: u64, job: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.u64(..longest);
        self.after(delay, job);
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    pub fn unlucky(&mut self) -> bool {
        self.now < STORM && self.rng.u32(..1000) < self.loss
    }

    /// Whether a process dies between two of its actions.
    pub fn crashes(&mut self) -> bool {
        self.unlucky() && self.rng.u8(..10) == 0
    }

    pub fn latency(&mut self) -> u64 {
        let longest = if self.unlucky() { 4000 } else { 40 };
        self.rng.u64(1..longest)
    }

    /// When the next message of a watch arrives.
    pub fn in_order(&mut self, link: impl Fn(&mut Self) -> &mut Link) -> u64 {
        let soonest = self.now + self.latency();
        let link = link(self);
        link.busy_until = soonest.max(link.busy_until).max(link.cut_until);
        link.busy_until
    }

    /// A request or its reply may be lost, and the caller then gets `None` after a timeout. A
    /// request can be carried out after that, and a reply can come twice.
    pub fn request<T: Clone + 'static>(
        &mut self,
        link: Link,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        reply: impl Fn(&mut Self, Option<T>) + Clone + 'static,
    ) {
        const TIMEOUT: u64 = 3000;
        let lost = self.now < link.cut_until || self.unlucky();
        let (there, back) = (self.latency(), self.latency());
        let answered = !lost && !self.unlucky() && there + back < TIMEOUT;
        if !answered {
            let reply = reply.clone();
            self.after(TIMEOUT, move |world| reply(world, None));
        }
        if lost {
            return;
        }
        self.after(there, move |world| {
            let answer = serve(world);
            if answered && world.unlucky() {
                let (reply, answer) = (reply.clone(), answer.clone());
                world.after(back + 50, move |world| reply(world, Some(answer)));
            }
            if answered {
                world.after(back, move |world| reply(world, Some(answer)));
            }
        });
    }
}
