//! What the agent's loop shares with its HTTP port.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lastcall_core::agent::AgentState;
use lastcall_core::protocol::Notice;
use tokio::time::Instant;

use super::health::Health;
use crate::os::clock::Clock;

pub struct LoopState {
    pub state: AgentState,
    pub clock: Clock,
    pub last_turn: Instant,
    pub node_group: Option<String>,
    pub health: Health,
    /// The last drain's final notice.
    pub last_drain: Option<Notice>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<LoopState>>);

impl Shared {
    pub fn new(state: AgentState, clock: Clock) -> Self {
        Self(Arc::new(Mutex::new(LoopState {
            state,
            clock,
            last_turn: Instant::now(),
            node_group: None,
            health: Health::default(),
            last_drain: None,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, LoopState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
