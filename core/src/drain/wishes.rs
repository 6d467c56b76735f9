//! What one pod asks of this drain, and what the agent offers the controller for it.

use super::stop_time::StopTime;
use crate::config::{Replace, Settings};
use crate::pod::Pod;
use crate::pod_preferences::Preferences;
use crate::protocol::PodOffer;
use crate::time::Moment;

/// These are fixed when the drain takes the pod on, so a later change of its annotations has no effect.
#[derive(Clone, Debug)]
pub struct Wishes {
    pub preferences: Preferences,
    pub stop_time: StopTime,
    pub offer: PodOffer,
    /// Why the offer does not allow a replacement, if it does not.
    pub not_replaced: Option<&'static str>,
    /// The pod stops late, so the offer does not allow its replacement yet.
    pub is_replaced_later: bool,
    pub replacement: Replacement,
}

/// What the controller has said of a replacement that the pod's budget is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    None,
    Starting,
    /// The replacement became Ready at this moment, or the controller gave up on it.
    Settled(Moment),
}

impl Wishes {
    pub fn of(pod: &Pod, settings: &Settings) -> Self {
        let preferences = Preferences::of(pod, settings);
        let not_replaced = why_not_replaced(pod, &preferences, settings);
        Self {
            stop_time: StopTime::of(pod, preferences.stop_time),
            offer: PodOffer {
                replace: not_replaced.is_none(),
                withdraw: !preferences.withdraw.is_zero(),
                notify: preferences.notify,
                ..PodOffer::default()
            },
            not_replaced,
            preferences,
            is_replaced_later: false,
            replacement: Replacement::None,
        }
    }
}

/// Why the agent allows no replacement before the pod's SIGTERM. The controller has further reasons.
fn why_not_replaced(
    pod: &Pod,
    preferences: &Preferences,
    settings: &Settings,
) -> Option<&'static str> {
    if !pod.of_deployment {
        Some("it is not a Deployment's pod")
    } else if settings.replace == Replace::Never {
        Some("`replace` is `never` on this node")
    } else if !preferences.replace {
        Some("it has `lastcall/replace: \"false\"`")
    } else if pod.ignores_cordon {
        Some("its replacement could land on this node again")
    } else {
        None
    }
}
