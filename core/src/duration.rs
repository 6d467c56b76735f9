//! The one parser for the durations that people type, in the config and in flags.

use jiff::SignedDuration;

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Reads `30s`, `1m30s`, `1.5h`, `2d`, `PT90S` or a number of seconds, in any letter case.
///
/// The result can be negative, so that the caller's message can give its own range.
pub fn parse(text: &str) -> Option<SignedDuration> {
    let text = text.trim().to_ascii_lowercase();
    // jiff's fixed durations have no days, because a calendar's days vary in length.
    let (number, unit) = match text.strip_suffix('d') {
        Some(days) => (days, SECONDS_PER_DAY),
        None => (text.as_str(), 1.0),
    };
    match number.parse::<f64>() {
        Ok(number) => SignedDuration::try_from_secs_f64(number * unit).ok(),
        Err(_) => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_duration() {
        for text in [
            "90",
            " 90.0 ",
            "90s",
            "1M30S",
            "1.5m",
            "90 seconds",
            "PT90S",
            "00:01:30",
        ] {
            assert_eq!(parse(text), Some(SignedDuration::from_secs(90)), "{text}");
        }
        assert_eq!(parse("0.5d"), Some(SignedDuration::from_hours(12)));
        for text in ["", "soon", "NaN", "inf", "1e30", "d"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
