//! An advisory: the cloud says that the VM is at risk, and names no deadline.
//!
//! Its sources come and go, so an advisory lasts for `expireAfter` from its first sight, listed or not.
//! Advisories come in storms, so in a cluster the agent acts only once the controller has given it a turn.

use crate::action::Step;
use crate::config::{EventAction, Settings};
use crate::protocol::{ADVISORY_ID, ComingEvent, Notice, Reason, Source};
use crate::time::Now;
use crate::warning::{ActiveWarning, recorded_deadline};

#[derive(Clone, Debug, Default)]
pub enum Advisory {
    #[default]
    None,
    /// The deadline of this warning is when the advisory expires.
    Open(ActiveWarning),
    /// The advisory is over. Another can begin only after its sources have fallen silent.
    Spent,
}

impl Advisory {
    /// Begins and ends the advisory. `cloud_now` is the present on the cloud's clock.
    pub fn follow(&mut self, step: &mut Step, cloud_now: Now, at_risk: bool, settings: &Settings) {
        let is_ignored = settings.events.rebalance.action == EventAction::Ignore;
        if matches!(self, Self::None) && at_risk && !is_ignored {
            let expires = cloud_now.at(cloud_now.mono + settings.events.advisory_expires_after);
            *self = Self::open(cloud_now, expires);
        }
        if matches!(self, Self::Open(open) if is_ignored || step.reached(open.deadline.mono)) {
            *self = Self::Spent;
        }
        if matches!(self, Self::Spent) && !at_risk {
            *self = Self::None;
        }
    }

    /// Carries on the advisory for which an earlier agent wrote `notice` during this boot.
    pub fn recall(&mut self, now: Now, notice: &Notice) {
        *self = Self::open(now, recorded_deadline(now, notice, true));
    }

    /// Ends the advisory, because what it warned of has come, or because a person restored the node.
    pub fn end(&mut self) {
        if matches!(self, Self::Open(_)) {
            *self = Self::Spent;
        }
    }

    pub fn warning(&self) -> Option<&ActiveWarning> {
        match self {
            Self::Open(warning) => Some(warning),
            Self::None | Self::Spent => None,
        }
    }

    pub fn as_coming_event(&self) -> Option<ComingEvent> {
        let expires = self.warning()?.deadline.wall;
        Some(ComingEvent {
            wants_turn: true,
            ..ComingEvent::new(ADVISORY_ID, Reason::Rebalance, expires)
        })
    }

    fn open(now: Now, expires: Now) -> Self {
        Self::Open(ActiveWarning::new(
            Source::Imds,
            Reason::Rebalance,
            expires,
            now.mono,
        ))
    }
}
