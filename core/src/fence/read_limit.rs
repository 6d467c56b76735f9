//! Keeps the reads of VMs well within what a cloud allows.
//!
//! The cloud provider and the disk driver read the same VMs from the same allowance, and a pod
//! cannot come back until they have moved its disk.

use std::time::Duration;

use crate::time::Moment;

/// A token bucket, kept as the moment at which it is full again.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    burst: u32,
    refill: Duration,
    /// This is ahead of the clock by the time that the spent tokens take to return.
    full_at: Moment,
}

impl ReadLimit {
    pub const ONE_VM: Self = Self::new(20, Duration::from_secs(8));
    pub const ALL_VMS: Self = Self::new(50, Duration::from_millis(200));
    /// The part of `ALL_VMS` that may go on nodes that are not suspected.
    pub const ROUTINE: Self = Self::new(20, Duration::from_millis(500));

    const fn new(burst: u32, refill: Duration) -> Self {
        Self {
            burst,
            refill,
            full_at: Moment(0),
        }
    }

    /// The earliest moment for the next read.
    pub fn next(&self) -> Moment {
        self.full_at - self.refill * (self.burst - 1)
    }

    pub fn spend(&mut self, now: Moment) {
        self.full_at = self.full_at.max(now) + self.refill;
    }

    /// Allows no read before `time`, and no burst then.
    pub fn pause_until(&mut self, time: Moment) {
        self.full_at = self.full_at.max(time + self.refill * (self.burst - 1));
    }
}
