//! The truth about one VM, as a timeline that is written before the run.

use fastrand::Rng;
use lastcall_core::fence::{Power, Vm};

use crate::world::wall;
use crate::{MINUTE, SECOND};

/// The shortest time from the order to start a VM until its kernel runs.
const QUICKEST_START: u64 = 20 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Deallocated,
    Deleted,
    /// The guest powers itself off, which is no operation, and so leaves the cloud's answer undated.
    ShutDown,
}

/// One boot of one VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Boot {
    pub id: String,
    pub vm: String,
    /// The boot's memory is on disk, and its processes will go on.
    pub is_hibernated: bool,
}

pub struct Machine {
    pub name: String,
    vm: String,
    /// What is really running from each time on.
    boots: Vec<(u64, Option<Boot>)>,
    /// What an up-to-date cloud says from each time on. `None` is a 404.
    reports: Vec<(u64, Option<Vm>)>,
    partitions: Vec<(u64, u64)>,
    /// When each notice comes, and its deadline.
    pub notices: Vec<(u64, u64)>,
    /// When the last operation ended.
    changed: u64,
}

fn latest<T>(timeline: &[(u64, Option<T>)], time: u64) -> Option<&T> {
    timeline.iter().rfind(|(from, _)| *from <= time)?.1.as_ref()
}

impl Machine {
    /// A VM that is created at the start of the run, and unknown to the cloud before.
    pub fn new(number: usize) -> Self {
        let mut machine = Self {
            name: format!("node-{number}"),
            vm: format!("{:032x}", (number as u128 + 1) << 32),
            boots: Vec::new(),
            reports: Vec::new(),
            partitions: Vec::new(),
            notices: Vec::new(),
            changed: 0,
        };
        machine.starts(0, QUICKEST_START);
        machine
    }

    pub fn with_random_life(number: usize, random: &mut Rng) -> Self {
        let mut machine = Self::new(number);
        let mut time = QUICKEST_START;
        while time < 20 * MINUTE {
            // Short lives matter most, since stale answers are about the life before.
            let longest = [30 * SECOND, 3 * MINUTE, 12 * MINUTE][random.usize(..3)];
            time += random.u64(SECOND..longest);
            match machine.next_episode(time, random) {
                Some(end) => time = end,
                None => return machine,
            }
            if random.u8(..3) == 0 {
                let from = time + random.u64(..40 * SECOND) - 10 * SECOND;
                machine.cut_off(from, from + random.u64(15 * SECOND..7 * MINUTE));
            }
        }
        machine
    }

    /// Returns when the VM runs again, if it ever does.
    fn next_episode(&mut self, time: u64, random: &mut Rng) -> Option<u64> {
        let pause = random.u64(QUICKEST_START..2 * MINUTE);
        match random.u8(..10) {
            0 => self.cut_off(time, time + 3 * pause),
            // The VM outlives its deadline by 150 s, perhaps with its network gone.
            1 => {
                self.notices.push((time, time + 30 * SECOND));
                let went = time + 180 * SECOND;
                if random.bool() {
                    self.cut_off(time + 30 * SECOND, went);
                }
                let off = self.ends(went, Fate::Deallocated, false, random);
                return Some(self.starts(off + pause, QUICKEST_START));
            }
            // A reboot from inside shows as running, and a redeploy as stopped in an operation.
            2 => {
                self.boots.push((time, None));
                if random.bool() {
                    self.says(time, Power::Stopped, true);
                    self.changed = time + pause;
                }
                self.boots_at(time + pause);
            }
            3 => {
                let boot = latest(&self.boots, time).cloned()?;
                let asleep = Boot {
                    is_hibernated: true,
                    ..boot.clone()
                };
                self.boots
                    .extend([(time, Some(asleep)), (time + pause, Some(boot))]);
                self.changed = time;
                self.says(time, Power::Hibernated, false);
                self.says(time + pause - 10 * SECOND, Power::Deallocated, true);
                self.changed = time + pause;
                self.says(time + pause, Power::Running, false);
            }
            kind => {
                let fate =
                    [Fate::Deallocated, Fate::Deleted, Fate::ShutDown][usize::from(kind % 3)];
                let off = self.ends(time, fate, random.bool(), random);
                if random.u8(..4) == 0 {
                    return None;
                }
                if fate == Fate::Deleted {
                    // Another VM gets the instance id, and with it the Node's name.
                    self.vm = format!("{:032x}", random.u128(1..u128::MAX));
                }
                let start = off + random.u64(..2 * MINUTE);
                return Some(self.starts(start, random.u64(QUICKEST_START..MINUTE)));
            }
        }
        Some(time + pause)
    }

    pub fn cut_off(&mut self, from: u64, to: u64) {
        self.partitions.push((from, to));
    }

    /// Takes the power away at `time`, and returns when the cloud says so.
    pub fn ends(&mut self, time: u64, fate: Fate, has_notice: bool, random: &mut Rng) -> u64 {
        if has_notice {
            let began = time.saturating_sub(random.u64(5 * SECOND..30 * SECOND));
            self.notices.push((began, began + 30 * SECOND));
        }
        self.boots.push((time, None));
        self.says(time, Power::Unsettled, true);
        let off = time + random.u64(..25 * SECOND);
        match fate {
            Fate::Deleted => self.reports.push((off, None)),
            Fate::ShutDown => self.says(off, Power::Stopped, false),
            Fate::Deallocated => {
                self.changed = off;
                self.says(off, Power::Deallocated, false);
            }
        }
        off
    }

    fn starts(&mut self, time: u64, takes: u64) -> u64 {
        self.says(time, Power::Stopped, true);
        self.changed = time + takes;
        self.boots_at(time + takes);
        time + takes
    }

    fn boots_at(&mut self, time: u64) {
        let boot = Boot {
            id: format!("boot-{}", self.boots.len()),
            vm: self.vm.clone(),
            is_hibernated: false,
        };
        self.boots.push((time, Some(boot)));
        self.says(time, Power::Running, false);
    }

    fn says(&mut self, time: u64, power: Power, busy: bool) {
        let vm = Vm {
            id: self.vm.clone(),
            power,
            busy,
            changed: Some(wall(self.changed)),
        };
        self.reports.push((time, Some(vm)));
    }

    pub fn boot(&self, time: u64) -> Option<&Boot> {
        latest(&self.boots, time)
    }

    pub fn report(&self, time: u64) -> Option<&Vm> {
        latest(&self.reports, time)
    }

    /// The boot whose kubelet can reach the API server.
    pub fn connected(&self, time: u64) -> Option<&Boot> {
        let is_cut_off = (self.partitions.iter()).any(|(from, to)| (*from..*to).contains(&time));
        self.boot(time).filter(|b| !b.is_hibernated && !is_cut_off)
    }
}
