//! The offer in the notice: the pods that the controller may replace first, withdraw or notify.

use super::exemptions::Exemption;
use super::item::ItemKey;
use super::items::Items;
use super::observed::Observed;
use crate::config::Settings;
use crate::pod::PodState;
use crate::pod_preferences::Preferences;
use crate::protocol::{Offer, PodOffer, Reason};

/// An offer of this many pods still leaves the notice within its size limit.
const MAX_PODS: usize = 600;

pub fn build(items: &Items, seen: &Observed, settings: &Settings, reason: Reason) -> Offer {
    let to_stop = items.iter().filter_map(|(key, item)| {
        let ItemKey::Pod(uid) = key else { return None };
        let wishes = item.wishes.as_ref()?;
        let offer = PodOffer {
            replace: wishes.offer.replace && !wishes.is_replaced_later,
            ..wishes.offer
        };
        // Nothing replaces a pod with no owner, so the controller can do little for one.
        let matters = seen.pods.get(uid)?.owner.is_some() || offer.withdraw || offer.notify;
        (item.is_running() && matters).then(|| (uid.clone(), offer))
    });
    let staying = items.exempt(seen).filter_map(|(pod, exemption)| {
        let preferences = Preferences::of(pod, settings);
        let offer = PodOffer {
            // Only a Spot eviction takes the VM at a known moment and with no shutdown.
            withdraw: !preferences.withdraw.is_zero() && reason == Reason::SpotEviction,
            notify: preferences.notify,
            stays: true,
            ..PodOffer::default()
        };
        let is_workload = pod.state == PodState::Running && exemption != Exemption::Agent;
        (is_workload && (offer.withdraw || offer.notify)).then(|| (pod.uid.clone(), offer))
    });
    to_stop.chain(staying).take(MAX_PODS).collect()
}
