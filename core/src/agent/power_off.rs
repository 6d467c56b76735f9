//! When the agent powers the VM off: with `powerOff: true`, after the drain for a Spot eviction.

use crate::action::{Action, Step};
use crate::config::Settings;
use crate::protocol::{Reason, Source};
use crate::warning::ActiveWarning;

#[derive(Clone, Debug, Default)]
pub struct PowerOff {
    requested: bool,
}

impl PowerOff {
    /// The drain must be over, and no shutdown pending.
    pub fn poll(&mut self, step: &mut Step, warnings: &[ActiveWarning], settings: &Settings) {
        let is_eviction =
            |w: &ActiveWarning| w.source == Source::Imds && w.reason == Reason::SpotEviction;
        if settings.power_off && !self.requested && warnings.iter().any(is_eviction) {
            self.requested = true;
            step.act(Action::PowerOff);
        }
    }
}
