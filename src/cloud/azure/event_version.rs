//! Which version of Scheduled Events to ask for.
//!
//! Only an undocumented version shows `SpotRebalanceRecommendation`. An agent must never be deaf for
//! its sake, so any error from it means the documented one for a while.

use std::time::{Duration, Instant};

use super::imds::EventVersion;
use crate::cloud::metadata::ImdsError;

const AFTER_REFUSAL: Duration = Duration::from_hours(1);
const AFTER_ERROR: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct VersionChoice {
    falls_back_until: Option<Instant>,
    was_refused: bool,
}

impl VersionChoice {
    pub fn pick(&self, now: Instant, wants_advisories: bool) -> EventVersion {
        if wants_advisories && self.falls_back_until.is_none_or(|until| until <= now) {
            EventVersion::WithAdvisories
        } else {
            EventVersion::Documented
        }
    }

    /// Takes in an error from the version with advisories. Returns whether it is the first refusal.
    pub fn on_error(&mut self, now: Instant, error: &ImdsError) -> bool {
        let is_refusal = matches!(error, ImdsError::Status(400 | 404, _));
        let pause = if is_refusal {
            AFTER_REFUSAL
        } else {
            AFTER_ERROR
        };
        self.falls_back_until = self.falls_back_until.max(Some(now + pause));
        is_refusal && !std::mem::replace(&mut self.was_refused, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_falls_back_for_a_minute_and_a_refusal_for_an_hour() {
        let start = Instant::now();
        let asks_at = |choice: &VersionChoice, minutes| {
            choice.pick(start + Duration::from_mins(minutes), true) == EventVersion::WithAdvisories
        };
        let mut choice = VersionChoice::default();
        assert_eq!(choice.pick(start, false), EventVersion::Documented);
        assert!(asks_at(&choice, 0));
        assert!(!choice.on_error(start, &ImdsError::Malformed("html".into())));
        assert!(!asks_at(&choice, 0) && asks_at(&choice, 1));
        let refusal = ImdsError::Status(400, String::new());
        assert!(choice.on_error(start, &refusal) && !choice.on_error(start, &refusal));
        assert!(!asks_at(&choice, 59) && asks_at(&choice, 60));
    }
}
