//! Requests and watches, which are delayed, dropped and repeated during the storm.

use crate::world::{STORM, World};

const TIMEOUT: u64 = 3000;

/// The connection from one process to one service.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// Requests are lost until this time.
    pub cut_until: u64,
    /// The service takes requests in, but carries out none until this time.
    pub frozen_until: u64,
    /// A watch delivers in order, so nothing on it arrives before this time.
    busy_until: u64,
}

impl World {
    /// Whether this message goes wrong.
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
        let open_from = link.cut_until.max(link.frozen_until);
        link.busy_until = soonest.max(link.busy_until).max(open_from);
        link.busy_until
    }

    pub fn request<T: Clone + 'static>(
        &mut self,
        link: Link,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        reply: impl Fn(&mut Self, Option<T>) + Clone + 'static,
    ) {
        self.request_with_timeout(TIMEOUT, link, serve, reply);
    }

    /// A request or its reply may be lost, and the caller then gets `None` after the timeout. A
    /// request can be carried out after that, and a reply can come twice.
    pub fn request_with_timeout<T: Clone + 'static>(
        &mut self,
        timeout: u64,
        link: Link,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        reply: impl Fn(&mut Self, Option<T>) + Clone + 'static,
    ) {
        let lost = self.now < link.cut_until || self.unlucky();
        let there = link.frozen_until.saturating_sub(self.now) + self.latency();
        let back = self.latency();
        let answered = !lost && !self.unlucky() && there + back < timeout;
        if !answered {
            let reply = reply.clone();
            self.after(timeout, move |world| reply(world, None));
        }
        if lost {
            return;
        }
        self.after(there, move |world| {
            let answer = serve(world);
            if answered && world.unlucky() {
                let reply = reply.clone();
                let copy = answer.clone();
                world.after(back + 50, move |world| reply(world, Some(copy)));
            }
            if answered {
                world.after(back, move |world| reply(world, Some(answer)));
            }
        });
    }
}
