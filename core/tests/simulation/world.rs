//! The clock, the queue of things to happen, and the course of one run.
//!
//! Times are milliseconds from the start of the run.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use lastcall_core::config::Settings;
use lastcall_core::controller::election::Lease;

use crate::arm::Balancer;
use crate::controller::Replica;
use crate::events::Event;
use crate::settings::any_settings;
use crate::vm::Vm;

/// No fault starts after this time.
pub const STORM: u64 = 40_000;
/// Every fault has ended by this time.
pub const CALM: u64 = 55_000;
/// A notice that the controller wrote for an Event takes up to three minutes to expire.
const RECOVERY: u64 = 240_000;
const MAX_STEPS: u64 = 100_000;

type Job = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: u64,
    pub rng: Rng,
    pub settings: Settings,
    /// The cluster's VMs, and after them any plain VM.
    pub vms: Vec<Vm>,
    /// The Scheduled Events that Azure lists now, by id.
    pub events: BTreeMap<String, Event>,
    pub replicas: [Replica; 2],
    pub lease: Lease,
    pub lease_version: u64,
    pub balancers: Vec<Balancer>,
    /// The VMs that have an endpoint of the one `Local` Service.
    pub service: Vec<usize>,
    /// Of a thousand messages, how many are delayed, dropped or repeated.
    pub loss: u32,
    pub replaying: bool,
    tally: BTreeMap<&'static str, u64>,
    jobs: BTreeMap<(u64, u64), Job>,
    queued: u64,
    last_number: u64,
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

impl World {
    pub fn new(mut rng: Rng) -> Self {
        let count = rng.usize(2..=3);
        let mut vms: Vec<_> = (0..count).map(|_| Vm::any(&mut rng)).collect();
        if rng.u8(..3) == 0 {
            vms.push(Vm::any_plain(&mut rng));
        }
        Self {
            now: 0,
            settings: any_settings(&mut rng),
            vms,
            events: BTreeMap::new(),
            replicas: Default::default(),
            lease: Lease::default(),
            lease_version: 0,
            balancers: Balancer::any(count, &mut rng),
            service: (0..count).filter(|_| rng.bool()).collect(),
            loss: [0, 20, 60, 200][rng.usize(..4)],
            replaying: crate::seeds::replaying(),
            tally: BTreeMap::new(),
            jobs: BTreeMap::new(),
            queued: 0,
            last_number: 0,
            rng,
        }
    }

    /// Plays the storm, the recovery and one more drain. Returns how often each tally was counted.
    pub fn run(mut self) -> BTreeMap<&'static str, u64> {
        trace!(self, "{:?}", self.settings);
        for vm in 0..self.vms.len() {
            if !self.vms[vm].is_plain() {
                self.register(vm);
                self.schedule_first_pods(vm);
            }
            self.boot_units(vm);
            self.start_agent(vm);
        }
        (0..2).for_each(|replica| self.start_replica(replica));
        for _ in 0..self.rng.usize(4..28) {
            self.within(STORM, Self::any_fault);
        }
        self.run_until(CALM);
        self.end_faults();
        self.run_until(CALM + 3000);
        while let Some(what) = self.out_of_service() {
            assert!(self.now < CALM + RECOVERY, "{what}");
            // Polls that can tell nothing new are skipped, but a real agent never stops polling.
            (0..self.vms.len()).for_each(|vm| self.resume_polling(vm, 500));
            self.run_until(self.now + 1000);
        }
        self.check_next_drain();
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
        let place = (time.max(self.now), self.queued);
        self.jobs.insert(place, Box::new(job));
    }

    pub fn after(&mut self, delay: u64, job: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + delay, job);
    }

    pub fn within(&mut self, longest: u64, job: impl FnOnce(&mut Self) + 'static) {
        let delay = self.rng.u64(..longest);
        self.after(delay, job);
    }

    /// A number that is greater than all before it, for names and resource versions.
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Notes that an invariant has had a case to judge.
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }
}
